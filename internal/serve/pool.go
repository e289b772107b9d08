package serve

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/local"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/step/drain"
	"muster/internal/step/drill"
	"muster/internal/step/route"
	"muster/internal/step/size/autoscale"
	"muster/internal/traffic/load"
	"muster/internal/traffic/shape"
	"muster/internal/traffic/workload"
)

// servedPool is one pool with the parts that work for it.
type servedPool struct {
	server    *Server
	name      string
	engine    engine.Options
	pool      *pool.Pool
	fleet     fleet.Fleet
	rollout   *drain.Controller
	scaler    *autoscale.Loop
	health    *healthLog
	leaks     leaks
	seat      lead.Seat
	colleague colleague
	trace     *workload.Recorder // nil unless traffic is recorded
	shape     *shape.Recorder

	// drilled hears of real requests while a drill runs.
	drilled atomic.Pointer[drill.RealTraffic]
	// basis is replaced whole, under Server.settling.
	basis atomic.Pointer[basis]
	// outgrown is the peak that has passed the sizing since it was made, or nil.
	outgrown atomic.Pointer[unit.Rate]
	// warned holds the topics of the warnings already given; under Server.settling.
	warned []string
	// undecided is set until settleStart has chosen the sizing; under Server.settling.
	undecided bool

	// markReady says that the pool has first reached its strength, or failed to.
	markReady func()
	parts     sync.WaitGroup
	stopParts context.CancelFunc
}

// newPool checks a pool's settings and builds its parts. It starts nothing.
func (s *Server) newPool(ctx context.Context, given config.Pool) (p *servedPool, err error) {
	cfg, standby := s.given.Load(), !s.kin.household.IsHead()
	p = &servedPool{server: s, name: given.Name}
	p.health = newHealthLog(given.Name, p.recordIfLeading)
	p.colleague.servedPool = p
	if p.seat, err = lead.Join(ctx, lead.Options{Store: s.store, Pool: p.name, Dir: cfg.Dir, Sole: hasChildren(&given), Household: s.kin.household}); err != nil {
		return nil, err
	}
	if p.engine, err = engineOptions(&given); err != nil {
		return nil, err
	}
	b, err := s.startingBasis(ctx, given, engine.Identity{})
	if err != nil {
		return nil, err
	}
	p.basis.Store(b)
	p.undecided = b.undecided
	p.shape = shape.NewRecorder(p.name, s.store, schedule.BlockBytes)
	if given.RecordTrace != "" {
		if p.trace, err = workload.NewRecorder(given.RecordTrace, given.RecordTraceBytes); err != nil {
			return nil, err
		}
	}
	if p.fleet, err = newFleet(cfg.Dir, b.settings, standby); err != nil {
		return nil, err
	}
	warmUps, err := engine.ReadWarmUps(given.WarmUp)
	if err != nil {
		return nil, err
	}
	p.pool = pool.New(pool.Options{
		WarmUps: warmUps, NoBuiltInWarmUp: !given.BuiltInWarmUp,
		Name: p.name, Settings: b.poolSettings(), Notify: p.noteHealth,
		Connect: func(url string) pool.Engine {
			options := p.engine
			options.Command = func() []string { return local.CommandAt(p.fleet, url) }
			return engine.NewClient(url, options)
		},
	})
	p.pool.Inherit(s.provedBefore(p.name))
	if err = p.syncLeaks(ctx); err != nil {
		return nil, err
	}
	p.rollout, err = drain.New(ctx, drain.Options{
		Pool: p.pool, Fleet: p.fleet, Store: s.store, Recorder: s.recorder, Flags: b.flags(),
		StartTimeout: given.StartTimeout, KeepReplicas: cfg.KeepReplicas, ReplicaTLS: func() *tls.Config { return p.engine.Now().TLS },
		Base: func() int { return p.basis.Load().base() }, Traffic: p.traffic, Progress: p.say, Seat: p.seat, TakesOver: standby,
	})
	if err == nil {
		p.scaler, err = p.newScaler()
	}
	return p, err
}

// engineOptions reads what is needed to reach a pool's replicas.
func engineOptions(settings *config.Pool) (options engine.Options, err error) {
	options.Model, options.Renewed = settings.Model, new(atomic.Pointer[engine.Credentials])
	if options.Key, err = settings.EngineKey.Read(); err == nil {
		options.TLS, err = settings.ReplicaTLS.Load()
	}
	return options, err
}

func (p *servedPool) start() {
	ctx, cancel := context.WithCancel(p.server.running)
	p.stopParts = cancel
	p.parts.Go(func() { p.pool.Run(ctx) })
	p.parts.Go(func() {
		if err := p.rollout.Run(ctx); err != nil && ctx.Err() == nil {
			p.server.fail(fmt.Errorf("pool %s: %w", p.name, err))
		}
	})
	ready := make(chan struct{})
	p.markReady = sync.OnceFunc(func() { close(ready) })
	p.parts.Go(func() { p.runScaler(ctx, ready) })
	p.parts.Go(func() {
		if err := p.seat.Run(ctx, &p.colleague); err != nil {
			p.server.fail(err)
		}
	})
	p.parts.Go(func() { p.shape.Run(ctx) })
	if p.trace != nil {
		p.parts.Go(func() { p.trace.Run(ctx) })
	}
}

// awaitReady must follow start.
func (p *servedPool) awaitReady(ctx context.Context) error {
	defer p.markReady()
	if err := p.rollout.AwaitReady(ctx); err != nil {
		return err
	}
	return p.settleStart(ctx)
}

// stop drains and stops the replicas, unless they are to be kept, and then the
// pool's own parts.
func (p *servedPool) stop(hurry context.Context, keepReplicas bool) error {
	err := p.rollout.Shutdown(hurry, keepReplicas)
	p.stopParts()
	p.parts.Wait()
	return err
}

// say passes a line to the operator's terminal, naming the pool if there are several.
// Of several processes, only the one that serves does.
func (p *servedPool) say(line string) {
	if p.server.kin.household.IsHead() {
		p.server.opt.By.Say(p.named(line))
	}
}

func (p *servedPool) named(line string) string {
	if len(p.server.given.Load().Pools) > 1 {
		return p.name + ": " + printable.WithFlag(line, "--pool", p.name)
	}
	return line
}

func (p *servedPool) noteHealth(event pool.Event) {
	p.health.note(event)
	if event.Kind != pool.EventWarmed {
		p.say(headline(event) + ": " + event.Evidence)
	}
}

// traffic says how muster's own requests reach the pool through the router.
func (p *servedPool) traffic() load.Options {
	s := p.server
	options := load.Options{URL: s.ListenURL(), Key: s.guard.SyntheticKey(), TLS: s.inference.trust(), Model: p.name}
	if identity, known := p.pool.Identity(); known && len(s.allPools()) == 1 {
		options.Model = identity.Model
	}
	if m := p.basis.Load().measurement; m != nil {
		options.Mix = m.WarmMix()
	}
	return options
}

func (s *Server) allPools() []*servedPool { return *s.pools.Load() }

func (s *Server) poolNames() (names []string) {
	for _, p := range s.allPools() {
		names = append(names, p.name)
	}
	return names
}

// poolNamed returns nil for a pool that a reload has just removed.
func (s *Server) poolNamed(name string) *servedPool {
	pools := s.allPools()
	if i := slices.IndexFunc(pools, func(p *servedPool) bool { return p.name == name }); i >= 0 {
		return pools[i]
	}
	return nil
}

// setPools publishes the pools, and their settings, to everything that serves them.
func (s *Server) setPools(pools []*servedPool) {
	backends := make([]route.Backend, len(pools))
	for i, p := range pools {
		b, reach := p.basis.Load(), p.engine.Now()
		p.pool.Configure(b.poolSettings())
		s.telemetry.SetPool(p.name, b.settings.Target)
		backends[i] = route.Backend{
			Pool: p.pool, Model: b.settings.Model, Aliases: b.settings.Aliases,
			EngineKey: reach.Key, TLS: reach.TLS, AllowFields: b.settings.AllowFields, ScalesToZero: b.scalesToZero(),
			Responses: responseLimits(b.settings),
		}
	}
	s.pools.Store(&pools)
	s.router.SetBackends(backends)
}

func (p *servedPool) entry(by *change.Change, kind store.Kind, summary string) store.Entry {
	return store.Entry{Pool: p.name, Kind: kind, Actor: by.Actor, Why: by.Why, Summary: summary}
}
