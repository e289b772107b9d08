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
	"muster/internal/step/route"
	"muster/internal/step/route/keys"
)

// Options is what a server is opened with.
type Options struct {
	// Settings resolves the flags and the file as they are now.
	Settings func() (*config.Config, error)
	Version  string
	// By is who started the server and why. It is told what the server
	// does and waits for, and Warn what the operator should act on. Both must be set.
	By   *change.Change
	Warn func(line string)
}

// Server is one running muster: two ports and any number of pools.
type Server struct {
	opt       Options
	began     time.Time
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

	kin       *kin
	turnstile *turnstile
	// inherited is what the last process left, and tookOver how that went. Both are nil in the first.
	inherited atomic.Pointer[estate]
	tookOver  atomic.Pointer[RestartReport]
	// orphaned says that the last process died before it had handed over.
	orphaned bool
	// yielded is when this one last handed over; under kin.turning.
	yielded time.Time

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
	// started is closed by AllowHandover.
	started   chan struct{}
	startOnce sync.Once
	// settling is held while the set of pools or their settings change.
	settling sync.Mutex
	pools    atomic.Pointer[[]*servedPool]
	// given is what the flags and the file say, without the artifacts.
	given atomic.Pointer[config.Config]
}

func newServer(ctx context.Context, opt Options, takesOver bool) *Server {
	s := &Server{opt: opt, began: time.Now(), serves: make(chan struct{}), started: make(chan struct{}), turnstile: newTurnstile(takesOver)}
	s.pools.Store(&[]*servedPool{})
	s.running, s.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	s.failed, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	s.desk = lead.NewDesk(s.seats)
	s.background.Go(s.work)
	return s
}

// open claims the state folder, opens the store and claims both ports. It serves
// nothing and starts no replica, so that `up` learns of a clash before it measures.
func (s *Server) open(ctx context.Context) error {
	defer s.kin.handed.Close()
	cfg, err := s.opt.Settings()
	if err == nil {
		err = cfg.CheckServable()
	}
	if err != nil {
		return err
	}
	s.given.Store(cfg)
	syntheticKey := ""
	if s.folder = s.kin.handed.Take(lockName); s.folder == nil {
		s.folder, err = lockFolder(cfg.Dir)
	} else if e, awaitErr := s.awaitPredecessor(ctx); e != nil {
		s.inherited.Store(e)
		syntheticKey = e.SyntheticKey
	} else {
		err = awaitErr
	}
	if err != nil {
		return err
	}
	if err = s.openStore(ctx, cfg); err != nil {
		return err
	}
	s.store.KeepKeysIn(cfg.Dir)
	s.recorder = store.NewRecorder(s.store)
	s.guard, err = keys.Open(ctx, keys.Options{
		Store: s.store, Dir: cfg.Dir, Listen: cfg.Listen, AllowAnonymous: cfg.AllowAnonymous, RequireKey: cfg.RequireKey, Synthetic: syntheticKey,
	})
	if err != nil {
		return err
	}
	// The guard comes first, so that an address that it refuses is never bound.
	if err = s.openPorts(cfg); err != nil {
		return err
	}
	s.telemetry, err = telemetry.New(telemetry.Options{
		Version: s.opt.Version, AccessLog: cfg.AccessLog, OTLPEndpoint: cfg.OTLPEndpoint, OTLPSample: cfg.OTLPSample,
		State: func() []telemetry.PoolState { return s.Status().PoolStates() }, SaveDemand: s.store.AddDemand, History: s.store,
	})
	return err
}

// Store is the server's store, open until Run returns.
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
	if err := s.assemble(ctx); err != nil {
		return err
	}
	s.kin.turning.Lock()
	defer s.kin.turning.Unlock()
	s.takeOver(nil)
	s.opt.By.Say(fmt.Sprintf("listening on %s, admin on %s", s.ListenURL(), s.AdminURL()))
	return nil
}

// assemble sets every part running, behind ports that are still shut.
func (s *Server) assemble(ctx context.Context) error {
	s.settling.Lock()
	defer s.settling.Unlock()
	cfg := s.given.Load()
	var pools []*servedPool
	for _, settings := range cfg.Pools {
		p, err := s.newPool(ctx, settings)
		if err != nil {
			return err
		}
		pools = append(pools, p)
	}
	first := s.kin.household.IsHead() // Or else the last process may still be using what the file has dropped.
	if first {
		s.stopOtherChildren(ctx, pools)
	}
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
	if first {
		s.recordRemovals(ctx)
	}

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
	s.spawn("serve inference", func(ctx context.Context) error { return s.router.Serve(ctx, s.inference.socket) })
	s.spawn("serve the admin port", func(context.Context) error { return s.serveAdmin() })
	return nil
}

// stopOtherChildren stops those that the state folder records for any pool but these.
func (s *Server) stopOtherChildren(ctx context.Context, pools []*servedPool) {
	var local []string
	for _, p := range pools {
		if p.fleet.Traits().Local {
			local = append(local, p.name)
		}
	}
	child.StopOthers(ctx, s.given.Load().Dir, local, s.opt.Warn)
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
		err = s.admin.ServeTLS(s.adminPort.socket, "", "")
	} else {
		err = s.admin.Serve(s.adminPort.socket)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

// AwaitReady returns once every pool is at strength, or says why one will not
// get there. After a handover, that is for the next process to see to.
func (s *Server) AwaitReady(ctx context.Context) error {
	pools := s.allPools()
	for _, p := range pools {
		if err := p.awaitReady(ctx); err != nil && s.kin.is(leading) {
			if len(pools) > 1 {
				err = fmt.Errorf("pool %s: %w", p.name, err)
			}
			return cmp.Or(context.Cause(s.failed), err)
		}
	}
	return nil
}

// AllowHandover says that the caller has no steps of its own left to take. Wait implies it.
func (s *Server) AllowHandover() { s.startOnce.Do(func() { close(s.started) }) }

// Wait returns nil when ctx ends or this process has handed over and finished, or
// else the failure that ends it sooner.
func (s *Server) Wait(ctx context.Context) error {
	s.AllowHandover()
	select {
	case <-s.kin.retired:
		return nil
	case <-ctx.Done():
		return nil
	case <-s.failed.Done():
		return context.Cause(s.failed)
	}
}
