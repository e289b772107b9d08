// Package serve wires muster's parts together, and starts and stops them in order.
package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/record/telemetry"
	"muster/internal/replica/fleet/child"
	"muster/internal/serve/admin"
	"muster/internal/serve/api"
	"muster/internal/step/route"
	"muster/internal/step/route/keys"
)

// Options is what a server is opened with.
type Options struct {
	Config *config.Config
	// Reload resolves the flags and the file again.
	Reload  func() (*config.Config, error)
	Version string
	// By is who started the server and why. It is told what the server
	// does and waits for, and Warn what the operator should act on. Both must be set.
	By   *change.Change
	Warn func(line string)
}

// Server is one running muster: two ports and any number of pools.
type Server struct {
	opt       Options
	started   time.Time
	folder    *os.File // holds the state folder's lock
	inference port
	adminPort port

	store     *store.Store
	recorder  *store.Recorder
	guard     *keys.Guard
	telemetry *telemetry.Telemetry
	router    *route.Router
	admin     *http.Server
	desk      *lead.Desk
	withdraw  func()
	// reloaded names the last reload that was asked of any router, for the others to follow.
	reloaded atomic.Pointer[string]

	// background runs what lasts as long as the server.
	background     sync.WaitGroup
	running        context.Context
	stopBackground context.CancelFunc
	// failed ends, with the cause, when a part that the server needs has stopped.
	failed context.Context
	fail   context.CancelCauseFunc

	// unrenewed is the warning of a certificate or key that cannot be read again, or nil.
	unrenewed atomic.Pointer[string]
	// serves is closed once Start has set the pools.
	serves chan struct{}
	// settling is held while the set of pools or their settings change.
	settling sync.Mutex
	pools    atomic.Pointer[[]*servedPool]
	// given is what the flags and the file say, without the artifacts.
	given atomic.Pointer[config.Config]
}

// Open claims the state folder, opens the store and claims both ports. It serves
// nothing and starts no replica, so that `up` learns of a clash before it
// measures. The caller must Close the server.
func Open(ctx context.Context, opt Options) (*Server, error) {
	if err := opt.Config.CheckServable(); err != nil {
		return nil, err
	}
	s := &Server{opt: opt, started: time.Now(), serves: make(chan struct{})}
	s.given.Store(opt.Config)
	s.pools.Store(&[]*servedPool{})
	s.running, s.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	s.failed, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	s.desk = lead.NewDesk(s.seats)
	s.background.Go(s.work)
	if err := s.open(ctx, opt.Config); err != nil {
		return nil, errors.Join(err, s.release())
	}
	return s, nil
}

func (s *Server) open(ctx context.Context, cfg *config.Config) (err error) {
	if s.folder, err = lockFolder(cfg.Dir); err != nil {
		return err
	}
	if s.store, err = store.Open(ctx, cfg.StoreLocation()); err != nil {
		return err
	}
	s.store.KeepKeysIn(cfg.Dir)
	s.recorder = store.NewRecorder(s.store)
	s.guard, err = keys.Open(ctx, keys.Options{
		Store: s.store, Dir: cfg.Dir, Listen: cfg.Listen, AllowAnonymous: cfg.AllowAnonymous, RequireKey: cfg.RequireKey,
	})
	if err != nil {
		return err
	}
	// The guard comes first, so that an address that it refuses is never bound.
	if s.inference, err = openPort("listen", cfg.Listen, cfg.TLS); err != nil {
		return err
	}
	if s.adminPort, err = openPort("admin", cfg.Admin, cfg.AdminTLS); err != nil {
		return err
	}
	s.telemetry, err = telemetry.New(telemetry.Options{
		Version: s.opt.Version, AccessLog: cfg.AccessLog, OTLPEndpoint: cfg.OTLPEndpoint, OTLPSample: cfg.OTLPSample,
		State: func() []telemetry.PoolState { return s.Status().PoolStates() }, SaveDemand: s.saveDemand, History: s.store,
	})
	return err
}

// Store is the server's store, open until Close.
func (s *Server) Store() *store.Store { return s.store }

// ListenURL is how this machine reaches the listen port.
func (s *Server) ListenURL() string { return s.inference.url() }

// AdminURL is how this machine reaches the admin port.
func (s *Server) AdminURL() string { return s.adminPort.url() }

// SignInLink opens the thread, and signs one browser in as the owner.
func (s *Server) SignInLink() string {
	return admin.SignInLink(s.guard, s.AdminURL(), s.opt.By.Actor.Declared)
}

// Start reads each pool's artifacts, starts or adopts its replicas, and serves
// both ports. It does not wait for the replicas; see AwaitReady.
func (s *Server) Start(ctx context.Context) error {
	s.settling.Lock()
	defer s.settling.Unlock()
	cfg := s.given.Load()
	var pools []*servedPool
	var local []string
	for _, settings := range cfg.Pools {
		p, err := s.newPool(ctx, settings)
		if err != nil {
			return err
		}
		if pools = append(pools, p); p.fleet.Traits().Local {
			local = append(local, p.name)
		}
	}
	child.StopOthers(ctx, cfg.Dir, local, s.opt.Warn)
	s.router = route.New(route.Options{
		Guard: s.guard, Limits: route.Limits{Body: cfg.MaxBody}, CORS: cfg.CORS, TLS: s.inference.tls, Store: s.store,
		Arrived: s.arrived, Observe: s.observe, Traceparent: s.telemetry.Traceparent,
	})
	s.admin = &http.Server{
		Handler: admin.New(admin.Options{
			Store: s.store, Guard: s.guard, Control: s, Changes: s.desk, Metrics: s.telemetry.Metrics(),
			Dir: cfg.Dir, PublicThread: cfg.PublicThread, Hosts: cfg.AdminHosts,
		}),
		TLSConfig: s.adminPort.tls, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 64 << 10,
		// Its only complaints are of clients that fail their TLS handshake.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	s.setPools(pools)
	close(s.serves)
	s.recordRemovals(ctx)

	s.spawn("write the thread", s.recorder.Run)
	s.spawn("refresh tokens", s.guard.Run)
	s.background.Go(func() { s.telemetry.Run(s.running) })
	s.background.Go(s.followArtifacts)
	s.background.Go(s.followCredentials)
	s.background.Go(s.sweepResponses)
	s.background.Go(func() { s.store.KeepSecrets(s.running) })
	s.background.Go(s.padHeap)
	for _, p := range pools {
		p.start()
	}
	s.spawn("serve inference", func(ctx context.Context) error { return s.router.Serve(ctx, s.inference.listener) })
	s.spawn("serve the admin port", func(context.Context) error { return s.serveAdmin() })

	var err error
	s.withdraw, err = api.Announce(cfg.Dir, api.Server{
		PID: os.Getpid(), AdminURL: s.AdminURL(), ListenURL: s.ListenURL(), Certificate: s.adminPort.certificate(), Store: cfg.Store,
	})
	if err != nil {
		// A full disk must not keep inference from starting.
		s.opt.Warn(fmt.Sprintf("%v; commands need --admin %s and MUSTER_TOKEN to reach this server", err, s.AdminURL()))
	}
	s.opt.By.Say(fmt.Sprintf("listening on %s, admin on %s", s.ListenURL(), s.AdminURL()))
	return nil
}

// spawn runs a part whose failure ends the server.
func (s *Server) spawn(what string, run func(context.Context) error) {
	s.background.Go(func() {
		if err := run(s.running); err != nil && s.running.Err() != nil {
			s.opt.Warn(fmt.Sprintf("%s: %v", what, err))
		} else if err != nil {
			s.fail(fmt.Errorf("%s: %w", what, err))
		}
	})
}

func (s *Server) serveAdmin() (err error) {
	if s.adminPort.tls != nil {
		err = s.admin.ServeTLS(s.adminPort.listener, "", "")
	} else {
		err = s.admin.Serve(s.adminPort.listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// AwaitReady returns once every pool is at strength, or says why one will not
// get there.
func (s *Server) AwaitReady(ctx context.Context) error {
	pools := s.allPools()
	for _, p := range pools {
		if err := p.awaitReady(ctx); err != nil {
			if len(pools) > 1 {
				err = fmt.Errorf("pool %s: %w", p.name, err)
			}
			return cmp.Or(context.Cause(s.failed), err)
		}
	}
	return nil
}

// Wait returns nil when ctx ends, or the failure that ends the server sooner.
func (s *Server) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.failed.Done():
		return context.Cause(s.failed)
	}
}
