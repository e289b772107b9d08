package admin

import (
	"net/http"

	"muster/internal/access"
	"muster/internal/pages"
	"muster/internal/store"
)

func (s *server) threadRoutes() []route {
	return []route{
		{pattern: "GET /thread", scope: access.Read, page: true, public: true, handle: s.threadPage},
	}
}

func (s *server) threadPage(w http.ResponseWriter, r *request) error {
	thread := s.Store.Thread
	if !r.signedIn() {
		thread = thread.Public()
	}
	entries, err := thread.List(r.Context(), store.Query{Pool: r.pool, Limit: 50})
	if err != nil {
		return err
	}
	return s.show(w, r, http.StatusOK, pages.Thread{Entries: entries})
}
