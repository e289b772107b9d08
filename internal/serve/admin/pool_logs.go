package admin

import (
	"cmp"
	"errors"
	"net/http"

	"muster/internal/replica/fleet/folder"
)

func (s *server) getLogs(w http.ResponseWriter, r *request) error {
	name := r.PathValue("replica")
	settings, err := s.Control.Config().Pool(cmp.Or(r.pool, s.poolOf(name)))
	if err != nil {
		return err
	}
	lines, err := countParameter(r, "lines")
	if err != nil {
		return err
	}
	out := &logStream{server: s, w: w, r: r}
	err = folder.WriteLog(r.Context(), out, s.Dir, settings.Name, name, folder.LogOptions{Lines: lines, Follow: r.URL.Query().Get("follow") == "true"})
	if out.begun {
		return nil // a reply that has begun can only end
	}
	return err
}

// logStream sends a log as it grows. WriteLog writes several times a second,
// if only nothing, so Write is also where a follower is turned away.
type logStream struct {
	server *server
	w      http.ResponseWriter
	r      *request
	begun  bool
}

func (l *logStream) Write(text []byte) (int, error) {
	if l.begun {
		if _, err := l.server.Guard.Identify(bearerToken(l.r.Request)); err != nil || l.server.Changes.Closed() {
			return 0, errors.New("the token was revoked, or the server is stopping")
		}
	}
	l.begun = true
	l.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	n, err := l.w.Write(text)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(l.w).Flush()
}
