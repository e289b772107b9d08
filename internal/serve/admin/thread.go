package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

// reader gives a stranger the public form. Anyone else may ask for it with ?form=public.
func (s *server) reader(r *request) pages.Reader {
	return pages.Reader{Store: s.Store, Pool: r.visitor.Pool, Public: !r.signedIn() || r.URL.Query().Get("form") == "public"}
}

func (s *server) getThread(w http.ResponseWriter, r *request) error {
	query, err := pages.ParseQuery(r.URL.Query())
	if err != nil {
		return err
	}
	reader := s.reader(r)
	if !strings.HasPrefix(r.URL.Path, "/api/") { // Commands take a short page for the last.
		reader.Reach = pages.PageReach
		if err := s.checkRecorded(r, query.Pool); err != nil {
			return err
		}
	}
	reader.Status = new(s.Control.Status())
	page, err := reader.Thread(r.Context(), query)
	if err != nil {
		return err
	}
	return s.show(w, r, http.StatusOK, page)
}

// checkRecorded finds no page for a pool that is neither served nor in the thread.
func (s *server) checkRecorded(r *request, pool string) error {
	if _, err := s.Control.Config().Pool(pool); err == nil || pool == "" {
		return nil
	}
	recorded, err := s.Store.Pools(r.Context())
	if err == nil && !slices.Contains(recorded, pool) {
		return failf(http.StatusNotFound, "there is no pool %q, and the thread has no entry of one", pool)
	}
	return err
}

func (s *server) getEntry(w http.ResponseWriter, r *request) error {
	id, err := entryID(r)
	if err != nil {
		return err
	}
	page, err := s.reader(r).Entry(r.Context(), id)
	if err != nil {
		return err
	}
	return s.show(w, r, http.StatusOK, page)
}

func entryID(r *request) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimSuffix(r.PathValue("id"), ".json"), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("entry %q: %w", r.PathValue("id"), store.ErrNotFound)
	}
	return id, nil
}

func (s *server) addNote(r *request, req api.NoteRequest) (store.Entry, error) {
	req.Pool = cmp.Or(req.Pool, r.pool)
	if err := r.allow(keys.Operate, req.Pool); err != nil {
		return store.Entry{}, err
	}
	return req.Add(r.Context(), s.Store, s.Control.Config(), r.actor(req.As))
}

// notePatience bounds a form's wait for the store.
const notePatience = 30 * time.Second

func (s *server) submitNote(w http.ResponseWriter, r *request) error {
	form, err := readForm(w, r)
	if err != nil {
		return err
	}
	note := store.Note{Pool: form.Get("pool"), Text: form.Get("text")}
	if note.ReplyTo, err = strconv.ParseInt(cmp.Or(form.Get("reply_to"), "0"), 10, 64); err != nil {
		return invalid.Errorf("reply_to is not an entry's number")
	}
	// A second click ends the first one's request, which must not leave in doubt whether the note was kept.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), notePatience)
	defer cancel()
	r.Request = r.WithContext(ctx)
	return s.forms.once(w, r, form, func() (string, error) {
		entry, err := s.addNote(r, api.NoteRequest{Note: note})
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("/thread%s#entry-%d", pathOf(note.ReplyTo), entry.ID), nil
	})
}

// pathOf leads from /thread to an entry, or nowhere for 0.
func pathOf(id int64) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("/%d", id)
}
