package admin

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/change"
	"muster/internal/serve/api"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

// recordPatience bounds the dashboard's wait for the store. It must work while that is away.
const recordPatience = 3 * time.Second

// pageStatus is status for a page, where a pool that does not exist is not found.
func (s *server) pageStatus(r *request) (api.Status, error) {
	status, err := s.status(r)
	if err != nil {
		err = failure{err, http.StatusNotFound}
	}
	return status, err
}

func (s *server) dashboard(w http.ResponseWriter, r *request) error {
	status, err := s.pageStatus(r)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	page := pages.Dashboard{Status: status, Now: time.Now(), Live: query.Get("live") != "off", Only: query.Get("pool"), Recent: query.Get("span") == "15m"}
	ctx, cancel := context.WithTimeout(r.Context(), recordPatience)
	defer cancel()
	var unread error
	for _, p := range status.Pools {
		record, err := pages.Reader{Store: s.Store, Status: &status}.Record(ctx, p.Name, page.Now)
		page.Records, unread = append(page.Records, record), cmp.Or(unread, err)
	}
	if unread != nil {
		cause, _, _ := strings.Cut(secret.MaskText(unread.Error()), "\n")
		page.Warnings = append(page.Warnings, "the store cannot be read now, so earlier failures and hours may be missing below: "+cause)
	}
	return s.show(w, r, http.StatusOK, page)
}

func formAction(word string) (change.Action, error) {
	if action := change.Action(word); action == change.Drain || action == change.Resume || action == change.Scale {
		return action, nil
	}
	return "", invalid.Errorf("the dashboard can drain, resume and scale; use the command line for %q", word)
}

func (s *server) emptyForm(r *request, action change.Action) (pages.ChangeForm, api.Status, error) {
	status, err := s.pageStatus(r)
	if err == nil && len(status.Pools) != 1 {
		err = invalid.Errorf("the link names no pool; follow one from the dashboard")
	}
	if err != nil {
		return pages.ChangeForm{}, status, err
	}
	return pages.NewChangeForm(action, status), status, nil
}

func (s *server) changeForm(w http.ResponseWriter, r *request) error {
	action, err := formAction(r.URL.Query().Get("action"))
	if err != nil {
		return err
	}
	form, status, err := s.emptyForm(r, action)
	if err != nil {
		return err
	}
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
	return s.forms.once(w, r, form, func() (string, error) {
		if req.Action == change.Scale && req.Count != nil && form.Get("confirm") != strconv.Itoa(*req.Count) {
			if asked, err := s.askAgain(w, r, req); asked || err != nil {
				return "", err
			}
		}
		view, err := s.begin(r, req)
		if err != nil {
			return "", err
		}
		return "/changes/" + view.ID, nil
	})
}

// askAgain shows the form once more, if the pool cannot afford the scale.
func (s *server) askAgain(w http.ResponseWriter, r *request, req change.Request) (asked bool, err error) {
	if req, err = s.allowChange(r, req); err != nil {
		return false, err
	}
	r.pool, r.visitor.Declared = req.Pool, cmp.Or(req.As, r.visitor.Declared)
	form, _, err := s.emptyForm(r, change.Scale)
	if form.Risk = pages.Risk(form.Pool, form.Count, *req.Count); err != nil || form.Risk == "" {
		return false, err
	}
	form.Count, form.Why = *req.Count, req.Why
	return true, s.show(w, r, http.StatusConflict, form)
}

func (s *server) changePage(w http.ResponseWriter, r *request) error {
	view, err := s.allowedChange(r, keys.Read)
	if err != nil {
		return err
	}
	return s.show(w, r, http.StatusOK, pages.Change{View: view})
}
