package admin

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/record/change"
	"muster/internal/serve/api"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

func (s *server) dashboardRoutes() []route {
	return []route{
		{pattern: "GET /{$}", scope: keys.Read, page: true, handle: s.dashboard},
		{pattern: "GET /dashboard.json", scope: keys.Read, handle: s.dashboard},
		{pattern: "GET /changes/new", scope: keys.Operate, page: true, handle: s.changeForm},
		{pattern: "POST /changes", scope: keys.Operate, page: true, handle: s.submitChange},
		{pattern: "GET /changes/{id}", scope: keys.Read, page: true, handle: s.changePage},
	}
}

func (s *server) dashboard(w http.ResponseWriter, r *request) error {
	status, err := s.status(r)
	if err != nil {
		return err
	}
	return s.show(w, r, http.StatusOK, pages.Dashboard{Status: status, Now: time.Now(), Live: r.URL.Query().Get("live") != "off"})
}

func formAction(word string) (change.Action, error) {
	if action := change.Action(word); action == change.Drain || action == change.Resume || action == change.Scale {
		return action, nil
	}
	return "", invalid.Errorf("the dashboard can drain, resume and scale; use the command line for %q", word)
}

func (s *server) changeForm(w http.ResponseWriter, r *request) error {
	action, err := formAction(r.URL.Query().Get("action"))
	if err != nil {
		return err
	}
	status, err := s.status(r)
	if err != nil {
		return err
	}
	if len(status.Pools) != 1 {
		return invalid.Errorf("the link names no pool; follow one from the dashboard")
	}
	form := pages.ChangeForm{Action: action, Pool: status.Pools[0]}
	if action != change.Scale {
		name := r.URL.Query().Get("replica")
		i := slices.IndexFunc(status.Replicas, func(replica api.Replica) bool { return replica.Name == name })
		if i < 0 {
			return failf(http.StatusNotFound, "pool %s has no replica %q; it may have been removed since", form.Pool.Name, name)
		}
		form.Replica = status.Replicas[i]
	}
	return s.show(w, r, http.StatusOK, form)
}

func (s *server) submitChange(w http.ResponseWriter, r *request) error {
	form, err := readForm(w, r)
	if err != nil {
		return err
	}
	req := change.Request{Pool: form.Get("pool"), Replica: form.Get("replica"), As: strings.TrimSpace(form.Get("name")), Why: strings.TrimSpace(form.Get("why"))}
	if req.Action, err = formAction(form.Get("action")); err != nil {
		return err
	}
	if req.Why == "" {
		return invalid.Errorf("a change from the dashboard needs its reason; go back and say why")
	}
	if count, err := strconv.Atoi(strings.TrimSpace(form.Get("count"))); err == nil {
		req.Count = &count // begin refuses a scale without one
	}
	view, err := s.begin(r, req)
	if err != nil {
		return err
	}
	http.Redirect(w, r.Request, "/changes/"+view.ID, http.StatusSeeOther)
	return nil
}

func (s *server) changePage(w http.ResponseWriter, r *request) error {
	view, err := s.allowedChange(r, keys.Read)
	if err != nil {
		return err
	}
	return s.show(w, r, http.StatusOK, pages.Change{View: view})
}
