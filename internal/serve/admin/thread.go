package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

func (s *server) threadRoutes() []route {
	return []route{
		{pattern: "GET /thread", scope: keys.Read, page: true, public: true, handle: s.getThread},
		{pattern: "GET /thread.json", scope: keys.Read, public: true, handle: s.getThread},
		{pattern: "GET /thread/{id}", scope: keys.Read, page: true, public: true, handle: s.getEntry},
		{pattern: "POST /thread/notes", scope: keys.Operate, page: true, handle: s.submitNote},
		{pattern: "GET /api/thread", scope: keys.Read, handle: s.getThread},
		{pattern: "GET /api/thread/{id}", scope: keys.Read, handle: s.getEntry},
		{pattern: "POST /api/notes", scope: keys.Operate, handle: s.postNote},
	}
}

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
	}
	page, err := reader.Thread(r.Context(), query)
	if err != nil {
		return err
	}
	return s.show(w, r, http.StatusOK, page)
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

func (s *server) postNote(w http.ResponseWriter, r *request) error {
	req, err := readJSON[api.NoteRequest](w, r)
	if err != nil {
		return err
	}
	entry, err := s.addNote(r, req)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusCreated, entry)
}

func (s *server) submitNote(w http.ResponseWriter, r *request) error {
	form, err := readForm(w, r)
	if err != nil {
		return err
	}
	note := store.Note{Pool: form.Get("pool"), Text: form.Get("text")}
	if note.ReplyTo, err = strconv.ParseInt(cmp.Or(form.Get("reply_to"), "0"), 10, 64); err != nil {
		return invalid.Errorf("reply_to is not an entry's number")
	}
	entry, err := s.addNote(r, api.NoteRequest{Note: note})
	if err != nil {
		return err
	}
	http.Redirect(w, r.Request, fmt.Sprintf("/thread%s#entry-%d", pathOf(note.ReplyTo), entry.ID), http.StatusSeeOther)
	return nil
}

// pathOf leads from /thread to an entry, or nowhere for 0.
func pathOf(id int64) string {
	if id == 0 {
		return ""
	}
	return fmt.Sprintf("/%d", id)
}
