package admin

import (
	"context"
	"net/http"
	"time"

	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/serve/api"
)

const (
	maxBackup = 16 << 30
	// transferTime replaces the server's own limits while a backup travels.
	transferTime = time.Hour
)

func (s *server) redact(r *request, by api.By) (store.Entry, error) {
	id, err := entryID(r)
	if err != nil {
		return store.Entry{}, err
	}
	record, err := s.Store.Redact(r.Context(), r.actor(by.As), by.Why, id)
	if record.ID != 0 {
		s.redacted.Store(new(time.Now()))
	}
	return record, err
}

// withoutRedacted leaves only the bare facts of a change that ended before a
// redaction. Its words repeat those of its entries, and nothing says which those are.
func (s *server) withoutRedacted(c change.View) change.View {
	if at := s.redacted.Load(); at == nil || !c.Done || c.Ended.After(*at) {
		return c
	}
	return c.Bare()
}

// learnRedactions hears of those made through other routers. While the store is away, the last one known stands.
func (s *server) learnRedactions(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	last, _ := s.Store.List(ctx, store.Query{Kinds: []store.Kind{store.KindRedaction}, Limit: 1})
	if at := s.redacted.Load(); len(last) > 0 && (at == nil || last[0].Time.After(*at)) {
		s.redacted.Store(&last[0].Time)
	}
}

func allowTransfer(w http.ResponseWriter) {
	control, deadline := http.NewResponseController(w), time.Now().Add(transferTime)
	// A writer that has no deadlines has none to extend.
	_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)
}

// download sends its headers with its first byte, so that an earlier error can still be answered.
type download struct {
	w     http.ResponseWriter
	begun bool
}

func (d *download) Write(p []byte) (int, error) {
	if !d.begun {
		d.begun = true
		d.w.Header().Set("Content-Type", "application/vnd.sqlite3")
		d.w.Header().Set("Content-Disposition", `attachment; filename="muster-backup.db"`)
	}
	return d.w.Write(p)
}

func (s *server) backup(w http.ResponseWriter, r *request) error {
	allowTransfer(w)
	file := &download{w: w}
	err := s.Store.Backup(r.Context(), file, s.Dir)
	if err != nil && file.begun {
		panic(http.ErrAbortHandler) // half a backup must not pass for a whole one
	}
	return err
}

// restore takes the backup as its body, and who and why as ?as= and ?why=.
func (s *server) restore(w http.ResponseWriter, r *request) error {
	allowTransfer(w)
	backup, err := store.OpenBackup(r.Context(), http.MaxBytesReader(w, r.Body, maxBackup), s.Dir)
	if err != nil {
		return err
	}
	defer backup.Close()
	query := r.URL.Query()
	record, err := s.Store.Restore(r.Context(), backup, s.Dir, r.actor(query.Get("as")), query.Get("why"))
	if err != nil {
		return err
	}
	// If this fails, the backup's tokens come into force at the guard's next refresh.
	_ = s.Guard.Refresh(r.Context())
	return writeJSON(w, http.StatusCreated, record)
}
