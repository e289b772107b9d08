package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/serve/api"
)

const (
	// claimPatience is how long a change waits for a leader: long enough for an election.
	claimPatience = 3 * lead.DefaultLease
	// relayEvery paces the reading and writing of a change that crosses routers.
	relayEvery = 100 * time.Millisecond
	// relayTimeout bounds one of those reads or writes.
	relayTimeout = 3 * time.Second
	// expiry ends a change that no leader took. The margin is for a claim that was on its way.
	expiry = claimPatience + relayTimeout
)

// Desk takes changes, and lets anyone follow or abort them. See Changes.
type Desk interface {
	Begin(actor store.Actor, req api.ChangeRequest, run ChangeFunc) (api.Change, error)
	Get(id string) (api.Change, error)
	List() []api.Change
	Follow(ctx context.Context, id string, after int) (api.Change, error)
	Abort(id, reason string) (api.Change, error)
	Close()
	closed() bool
}

// SharedChanges is the Desk of a router that shares its store. A change is
// filed there, run by its pool's leader (see Lead), and shown by every router.
// The router that was asked has checked it, so routers need no credential for
// each other, and no way to reach each other.
type SharedChanges struct {
	// Changes runs those that this router leads.
	*Changes
	Store *store.Store
	// Routers returns a pool's Member, or nil if no other router can have that
	// pool. With no name it returns that of the first pool that has one.
	Routers func(pool string) *lead.Member

	mu sync.Mutex
	// filed wakes Lead, by pool.
	filed map[string]chan struct{}
	// handedOn holds the changes that this router has left to the next leader.
	handedOn []string
}

// filing is the part of a change that only its leader reads.
type filing struct {
	Actor   store.Actor       `json:"actor"`
	Request api.ChangeRequest `json:"request"`
}

func storeAway(what string, err error) error {
	return failf(http.StatusServiceUnavailable, "%s, because the store that the routers share does not answer; inference goes on meanwhile: %w", what, err)
}

func relayContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, relayTimeout)
}

// Begin files a change for the leader. run is only for a pool that cannot be shared.
func (c *SharedChanges) Begin(actor store.Actor, req api.ChangeRequest, run ChangeFunc) (api.Change, error) {
	routers := c.Routers(req.Pool)
	if routers == nil || c.closed() {
		return c.Changes.Begin(actor, req, run)
	}
	ctx, cancel := relayContext(context.Background())
	defer cancel()
	change := newChange(actor, req)
	err := c.Store.AddChange(ctx, store.Change{
		ID: change.ID, Pool: routers.Pool(), Request: store.Encode(filing{actor, req}), View: storedView(change),
	})
	if err != nil {
		return api.Change{}, storeAway("nothing was changed", err)
	}
	select {
	case c.filedIn(routers.Pool()) <- struct{}{}:
	default:
	}
	return change, nil
}

func (c *SharedChanges) filedIn(pool string) chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.filed == nil {
		c.filed = map[string]chan struct{}{}
	}
	if c.filed[pool] == nil {
		c.filed[pool] = make(chan struct{}, 1)
	}
	return c.filed[pool]
}

// isElsewhere reports whether the store knows a change better than this router does.
func (c *SharedChanges) isElsewhere(id string, localErr error) bool {
	return localErr != nil || c.isHandedOn(id) && !c.closed()
}

// Get returns a change that any router was asked for.
func (c *SharedChanges) Get(id string) (api.Change, error) {
	local, err := c.Changes.Get(id)
	return c.orStored(id, local, err)
}

// orStored falls back on what this router last knew while the store is away.
func (c *SharedChanges) orStored(id string, local api.Change, localErr error) (api.Change, error) {
	if !c.isElsewhere(id, localErr) {
		return local, nil
	}
	ctx, cancel := relayContext(context.Background())
	defer cancel()
	switch row, err := c.Store.Change(ctx, id); {
	case err == nil:
		return viewOf(row), nil
	case localErr == nil || errors.Is(err, store.ErrNotFound):
		return local, localErr
	default:
		return local, storeAway("the change cannot be followed now", err)
	}
}

func storedView(change api.Change) store.View {
	return store.View{Full: store.Encode(change), Bare: store.Encode(bare(change))}
}

// Expire drops what was asked of no leader, since a command may hold secrets. Every router should call it regularly.
func (c *SharedChanges) Expire(ctx context.Context) error {
	return c.Store.ExpireChanges(ctx, expiry)
}

func viewOf(row store.Change) api.Change {
	view := api.Change{ID: row.ID, Pool: row.Pool}
	if err := json.Unmarshal(row.View.Full, &view); err != nil {
		view.Done, view.Error = true, fmt.Sprintf("this router cannot read the change: %v", err)
	}
	if row.Term == 0 && row.Age > expiry {
		view.Outcome, view.Ended = api.Outcome{}, view.Began.Add(expiry)
		view.Done, view.Error = true, fmt.Sprintf("nothing was changed, because no router led the pool for %s; see `muster status`", unit.Seconds(claimPatience))
	}
	return view
}

// Follow outlasts the leader: its successor goes on with the same change.
func (c *SharedChanges) Follow(ctx context.Context, id string, after int) (api.Change, error) {
	for {
		local, localErr := c.Changes.Follow(ctx, id, after)
		if !c.isElsewhere(id, localErr) {
			return local, nil
		}
		change, err := c.orStored(id, local, localErr)
		news := err == nil && (change.Done || change.Next > after)
		if news || err != nil && statusOf(err) == http.StatusNotFound || c.closed() || !pause.For(ctx, relayEvery) {
			change.Progress = change.Progress[len(change.Progress)-min(max(change.Next-after, 0), len(change.Progress)):]
			return change, err
		}
	}
}

// List has only this router's own changes while the store is away.
func (c *SharedChanges) List() []api.Change {
	list := c.Changes.List()
	if routers := c.Routers(""); routers == nil || routers.Err() != nil {
		return list
	}
	ctx, cancel := relayContext(context.Background())
	defer cancel()
	rows, _ := c.Store.Changes(ctx) // Status tells of a store in trouble.
	for _, row := range rows {
		view := viewOf(row)
		view.Progress, view.Result = nil, nil
		i := slices.IndexFunc(list, func(local api.Change) bool { return local.ID == row.ID })
		if i < 0 && c.Routers(row.Pool) != nil {
			list = append(list, view)
		} else if i >= 0 && c.isElsewhere(row.ID, nil) {
			list[i] = view
		}
	}
	slices.SortStableFunc(list, func(a, b api.Change) int { return a.Began.Compare(b.Began) })
	return list
}

// Abort leaves its reason in the store, for whichever router leads.
func (c *SharedChanges) Abort(id, reason string) (api.Change, error) {
	if _, err := c.Changes.Get(id); !c.isElsewhere(id, err) {
		return c.Changes.Abort(id, reason)
	}
	change, err := c.Get(id)
	if err != nil {
		return change, err
	} else if change.Done {
		return api.Change{}, failf(http.StatusConflict, "%s has already ended", change.What)
	}
	ctx, cancel := relayContext(context.Background())
	defer cancel()
	if err := c.Store.AbortChange(ctx, id, cmp.Or(secret.MaskText(reason), "by request")); err != nil {
		return api.Change{}, storeAway("nothing was aborted", err)
	}
	change.Progress, change.Aborted = nil, true
	return change, nil
}
