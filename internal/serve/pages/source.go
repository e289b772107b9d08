package pages

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"

	"muster/internal/record/store"
	"muster/internal/serve/api"
)

// Source is where a command reads the thread: a Reader, or a Remote.
type Source interface {
	// Thread returns the page that q selects.
	Thread(ctx context.Context, q store.Query) (Thread, error)
	// Entry returns an entry's page, or store.ErrNotFound.
	Entry(ctx context.Context, id int64) (Entry, error)
	// All yields every entry that q selects. q.Limit is ignored.
	All(ctx context.Context, q store.Query) iter.Seq2[store.Entry, error]
}

// All implements Source.
func (r Reader) All(ctx context.Context, q store.Query) iter.Seq2[store.Entry, error] {
	if q.Limit = 0; r.Pool != "" {
		q.Pool = r.Pool
	}
	return r.thread().All(ctx, q)
}

// Remote reads the thread through a server's admin port.
type Remote struct {
	Client *api.Client
	// Public selects the form without addresses, paths and environment.
	Public bool
}

func (r Remote) form() string { return when(r.Public, "form=public") }

// Thread implements Source.
func (r Remote) Thread(ctx context.Context, q store.Query) (Thread, error) {
	return api.Call[Thread](ctx, r.Client, http.MethodGet, "/api/thread?"+joined("&", QueryValues(q).Encode(), r.form()), nil)
}

// Entry implements Source.
func (r Remote) Entry(ctx context.Context, id int64) (Entry, error) {
	page, err := api.Call[Entry](ctx, r.Client, http.MethodGet, fmt.Sprintf("/api/thread/%d?%s", id, r.form()), nil)
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status == http.StatusNotFound {
		err = fmt.Errorf("%w: %w", store.ErrNotFound, err)
	}
	return page, err
}

// All implements Source.
func (r Remote) All(ctx context.Context, q store.Query) iter.Seq2[store.Entry, error] {
	q.Limit = MaxPageSize
	return store.Batches(ctx, q, func(ctx context.Context, q store.Query) ([]store.Entry, error) {
		page, err := r.Thread(ctx, q)
		if err == nil && page.Pool != "" && q.Pool == "" && q.OldestFirst {
			err = fmt.Errorf("the token is only for pool %s, and a chain runs through every pool; use a token for all pools", page.Pool)
		}
		if q.OldestFirst {
			slices.Reverse(page.Entries)
		}
		return page.Entries, err
	})
}

// Verify checks a server's chain here, from its entries, rather than taking
// the server's word. See store.Verify.
func (r Remote) Verify(ctx context.Context, known ...store.Head) (store.Verified, error) {
	top, err := r.Thread(ctx, store.Query{Limit: 1})
	if err != nil {
		return store.Verified{}, err
	}
	return store.Verify(r.All(ctx, store.Query{OldestFirst: true}), r.Public, append(slices.Clone(known), top.Head)...)
}
