// Package admin serves the admin port: the dashboard, the thread, the API and
// the metrics. One table holds every route, and a route that declares no scope
// is denied to everyone.
package admin

import (
	"net/http"
	"sync/atomic"
	"time"

	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/step/route/keys"
)

// Options is what the admin port stands on.
type Options struct {
	Store *store.Store
	Guard *keys.Guard
	// Control is the running server. Changes takes what is asked of it; its owner works that off.
	Control Control
	Changes *lead.Desk
	// Metrics serves /metrics.
	Metrics http.Handler
	// Dir is the state folder, where backups are staged.
	Dir string
	// PublicThread lets anyone read the thread, in its public form.
	PublicThread bool
	// Hosts are the names under which browsers reach this port. IP addresses,
	// localhost and the machine's own name need not be listed.
	Hosts []string
}

// anyone is the scope of the routes by which a browser signs in and out.
const anyone keys.Scope = "anyone"

type server struct {
	Options
	hosts     hostList
	crossSite *http.CrossOriginProtection
	failures  failures
	forms     sentForms
	// redacted is when an entry was last redacted, as far as this port knows.
	redacted atomic.Pointer[time.Time]
}

// New returns the admin port's handler.
func New(options Options) http.Handler {
	s := newServer(options)
	return s.handler(s.routes())
}

func newServer(options Options) *server {
	return &server{Options: options, hosts: newHostList(options.Hosts), crossSite: http.NewCrossOriginProtection()}
}

func (s *server) handler(routes []route) http.Handler {
	mux := http.NewServeMux()
	for _, rt := range routes {
		mux.Handle(rt.pattern, s.guarded(rt))
	}
	// Even that a route does not exist is told only to a known credential.
	mux.Handle("/", s.guarded(route{scope: keys.Metrics, handle: func(_ http.ResponseWriter, r *request) error {
		return failf(http.StatusNotFound, "the admin port has no route %s %s; inference is served on the listen port", r.Method, r.URL.Path)
	}}))
	return mux
}

func (s *server) metrics(w http.ResponseWriter, r *request) error {
	if s.Metrics == nil {
		return failf(http.StatusNotFound, "this server keeps no metrics")
	}
	s.Metrics.ServeHTTP(w, r.Request)
	return nil
}
