package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/route/keys"
)

// Control is the running server, as the admin port sees it. Requests reach it
// checked: complete, allowed, and for a pool that it had a moment ago.
type Control interface {
	// Config is the configuration in force, with the artifacts laid under it.
	// The result is not changed afterwards.
	Config() *config.Config
	// Status reports every pool; see api.Status.Add.
	Status() api.Status
	// Plan says what a deploy or a rollback would do.
	Plan(ctx context.Context, req change.Request) (drain.Plan, error)
}

// checkPool refuses a ?pool= that names no pool.
func (s *server) checkPool(r *request) error {
	if r.pool == "" {
		return nil
	}
	_, err := s.Control.Config().Pool(r.pool)
	return err
}

// status is what the request may see of the server.
func (s *server) status(r *request) (api.Status, error) {
	status := s.Control.Status()
	status.Changes = slices.DeleteFunc(s.Changes.List(), func(c change.View) bool { return c.Done })
	return status.Only(r.pool), s.checkPool(r)
}

func (s *server) getConfig(r *request) (config.InForce, error) {
	return s.Control.Config().InForce().ForPool(r.pool), s.checkPool(r)
}

// allowChange completes a request and holds it to every rule but require-why.
func (s *server) allowChange(r *request, req change.Request) (change.Request, error) {
	needed := keys.Operate
	if req.SetsCode() {
		needed = keys.Admin
	}
	if req.Pool = cmp.Or(req.Pool, r.pool); req.Action.ConcernsAllPools() {
		req.Pool = ""
	}
	// Only a token for all pools gets past this with no pool named.
	if err := r.allow(needed, req.Pool); err != nil {
		return req, err
	}
	secret.RegisterCommand(req.Deploy.Command)
	req, err := api.Normal(req)
	if err != nil || req.Action.ConcernsAllPools() {
		return req, err
	}
	if req.Pool == "" && req.Action.NamesReplica() {
		req.Pool = s.poolOf(req.Replica)
	}
	settings, err := s.Control.Config().Pool(req.Pool)
	if err == nil {
		req.Pool = settings.Name
	}
	return req, err
}

// poolOf names the one pool that has the replica, or is empty.
func (s *server) poolOf(replica string) string {
	holders := slices.DeleteFunc(s.Control.Status().Replicas, func(r api.Replica) bool { return r.Name != replica && r.URL != replica })
	if len(holders) != 1 {
		return ""
	}
	return holders[0].Pool
}

const maxWhy = 4096

// begin is the one way in for a change, from the API or the dashboard.
func (s *server) begin(r *request, req change.Request) (change.View, error) {
	req, err := s.allowChange(r, req)
	if err != nil {
		return change.View{}, err
	}
	for _, p := range s.Control.Config().Pools {
		concerned := (req.Pool == "" || req.Pool == p.Name) && req.Action != change.Check
		if concerned && p.RequireWhy && strings.TrimSpace(req.Why) == "" {
			return change.View{}, invalid.Errorf("pool %s requires a reason for every change; add --why", p.Name)
		}
	}
	actor := r.actor(req.As)
	// The thread has limits too, but would apply them after the change was made.
	if len(actor.Declared) > store.MaxName || len(req.Why) > maxWhy {
		return change.View{}, invalid.Errorf("--as takes at most %d bytes and --why %d; put the rest in a note", store.MaxName, maxWhy)
	}
	return s.Changes.Take(change.New(actor, req))
}

func (s *server) plan(r *request, req change.Request) (drain.Plan, error) {
	req, err := s.allowChange(r, req)
	if err != nil {
		return drain.Plan{}, err
	}
	if req.Action != change.Deploy && req.Action != change.Rollback {
		return drain.Plan{}, invalid.Errorf("only a deploy and a rollback have a plan")
	}
	return s.Control.Plan(r.Context(), req)
}

func (s *server) listChanges(r *request) (api.ChangeList, error) {
	changes := slices.DeleteFunc(s.Changes.List(), func(c change.View) bool { return r.pool != "" && c.Pool != r.pool })
	s.learnRedactions(r.Context())
	for i, view := range changes {
		changes[i] = s.withoutRedacted(view)
	}
	return api.ChangeList{Changes: changes}, s.checkPool(r)
}

// allowedChange finds the change in the path, if the request may use scope on its pool.
func (s *server) allowedChange(r *request, scope keys.Scope) (change.View, error) {
	view, err := s.Changes.Get(r.PathValue("id"))
	if err != nil {
		return view, err
	}
	if view.Done {
		s.learnRedactions(r.Context())
	}
	return s.withoutRedacted(view), r.allow(scope, view.Pool)
}

// followChange answers at once, or with ?after=N when there is more than N lines or an end.
func (s *server) followChange(r *request) (change.View, error) {
	view, err := s.allowedChange(r, keys.Read)
	if err == nil && r.URL.Query().Has("after") {
		var after int
		if after, err = countParameter(r, "after"); err == nil {
			ctx, cancel := context.WithTimeout(r.Context(), api.LongPoll)
			defer cancel()
			view, err = s.Changes.Follow(ctx, view.ID, after)
		}
	}
	return s.withoutRedacted(view), err
}

func (s *server) abortChange(r *request, req api.AbortRequest) (change.View, error) {
	view, err := s.allowedChange(r, keys.Operate)
	if err != nil {
		return view, err
	}
	reason := fmt.Sprintf("by %s", r.actor(req.As))
	if req.Why != "" {
		reason += ": " + req.Why
	}
	return s.Changes.Abort(view.ID, reason)
}

// countParameter reads a query parameter that is 0 if absent.
func countParameter(r *request, name string) (int, error) {
	n, err := strconv.Atoi(cmp.Or(r.URL.Query().Get(name), "0"))
	if err != nil || n < 0 {
		return 0, invalid.Errorf("%s must be a whole number, 0 or more", name)
	}
	return n, nil
}
