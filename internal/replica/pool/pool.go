// Package pool holds one pool's replicas: their health, their lifecycle, and
// the requests in flight on them.
//
// Health (does it work) and lifecycle (do we want it) are separate, so a passing
// probe never undoes a drain. Every attempt at a request takes one Acquire and
// one Release, and a replica is picked and counted under one lock. The pool
// starts and stops no process; it is told when one comes or goes.
package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/wire"
)

const (
	// tickInterval is how often silence, slow starts and waits are judged.
	tickInterval = 100 * time.Millisecond
	// reviewInterval is for what costs more to judge: speeds, and single streams.
	reviewInterval = time.Second
)

// Engine is the pool's own line to one replica, apart from client traffic.
// *engine.Client implements it.
type Engine interface {
	Identify(ctx context.Context) (engine.Identity, error)
	Probe(ctx context.Context) error
	Generate(ctx context.Context) error
	WarmUp(ctx context.Context, request engine.WarmUp) error
	ListAdapters(ctx context.Context) ([]string, error)
	Load(ctx context.Context) (engine.Load, error)
	CountTokens(ctx context.Context, text string) (int, error)
	ProbeContinuation(ctx context.Context, known wire.Continuation, patience time.Duration) (wire.Continuation, error)
	Close()
}

// Options is what a pool is made with.
type Options struct {
	Name     string
	Settings Settings
	// Connect makes the line to a replica's base URL. It must not do I/O. Nil
	// means an engine.Client with no key.
	Connect func(url string) Engine
	// Notify hears each change of a replica's health, in order and with no lock
	// held. It must not block for long.
	Notify func(Event)
	// WarmUps are the operator's requests for each new process, which follow the
	// built-in ones unless NoBuiltInWarmUp is set.
	WarmUps         []engine.WarmUp
	NoBuiltInWarmUp bool
}

// ErrUnknownReplica is wrapped by every call that names no member of the pool.
var ErrUnknownReplica = errors.New("no such replica")

// Pool is safe for concurrent use. Its replicas are probed only while Run runs.
type Pool struct {
	name    string
	connect func(url string) Engine
	notify  func(Event)
	started time.Time
	added   chan struct{} // tells Run that a replica lacks its watcher
	events  chan Event

	warmUps         []engine.WarmUp
	noBuiltInWarmUp bool
	cpuTimes        func(ctx context.Context, pid int) map[int32]float64

	mu         sync.Mutex
	settings   Settings
	scheduler  *schedule.Scheduler
	replicas   []*replica // by name
	byID       map[schedule.ReplicaID]*replica
	lastID     schedule.ReplicaID
	routable   int
	waiting    map[int64]*Lease
	lastLease  int64
	wake       *time.Timer
	retries    retryBudget
	canary     canary
	learned    learned
	lineages   lineages
	counts     Counts
	watchers   []*func(Observation) // replaced, never edited, so it is read unlocked
	departed   []*replica           // gone or removed, with requests still open
	changed    chan struct{}        // closed and replaced at each change of state
	deferred   []func()             // run by unlock, outside the lock
	stopped    bool
	startup    time.Duration // of the replica that warmed last
	lastStart  time.Duration // the same, of those that were not adopted
	reviewedAt time.Duration
	relistAt   time.Duration // when the latest round of Relist began, or will
	leaks      []Leak
	adapters   []string // of all the replicas, sorted; replaced, never edited
}

// New returns an empty pool.
func New(o Options) *Pool {
	p := &Pool{
		name: o.Name, connect: o.Connect, notify: o.Notify, started: time.Now(),
		added: make(chan struct{}, 1), events: make(chan Event, maxPendingEvents),
		settings: o.Settings, scheduler: schedule.New(o.Settings.Schedule),
		byID: map[schedule.ReplicaID]*replica{}, waiting: map[int64]*Lease{},
		retries: retryBudget{tokens: maxRetryTokens}, lineages: newLineages(),
		changed: make(chan struct{}),
		warmUps: o.WarmUps, noBuiltInWarmUp: o.NoBuiltInWarmUp, cpuTimes: cpuTimes,
	}
	if p.connect == nil {
		p.connect = func(url string) Engine { return engine.NewClient(url, engine.Options{}) }
	}
	p.wake = time.NewTimer(time.Hour)
	p.wake.Stop()
	return p
}

// Name is the pool's name.
func (p *Pool) Name() string { return p.name }

// now is the pool's clock. It is never zero, so zero can mean "not yet".
func (p *Pool) now() time.Duration { return time.Since(p.started) + 1 }

// unlock releases the lock, then does what must not be done under it.
func (p *Pool) unlock() {
	deferred := p.deferred
	p.deferred = nil
	p.mu.Unlock()
	for _, do := range deferred {
		do()
	}
}

// Run probes the replicas and keeps the pool's time until ctx ends. It then
// refuses waiting and later requests, and returns once its probes have stopped.
func (p *Pool) Run(ctx context.Context) {
	var watchers sync.WaitGroup
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			p.stop()
			watchers.Wait()
			for len(p.events) > 0 {
				p.deliver(<-p.events)
			}
			return
		case <-p.added:
			p.watchNew(ctx, &watchers)
		case event := <-p.events:
			p.deliver(event)
		case <-p.wake.C:
			p.mu.Lock()
			p.dispatchLocked(p.now())
			p.unlock()
		case <-ticker.C:
			p.tick()
		}
	}
}

func (p *Pool) watchNew(ctx context.Context, watchers *sync.WaitGroup) {
	p.mu.Lock()
	defer p.unlock()
	for _, r := range p.replicas {
		if r.stopWatching == nil && !r.gone {
			ctx, cancel := context.WithCancel(ctx)
			r.stopWatching = cancel
			watchers.Go(func() { p.watch(ctx, r) })
		}
	}
}

func (p *Pool) tick() {
	p.mu.Lock()
	defer p.unlock()
	now := p.now()
	for _, r := range p.replicas {
		p.judgeSilenceLocked(now, r)
		if r.slowStart != 0 {
			p.publishLocked(now, r)
		}
	}
	p.abandonDepartedLocked(now)
	if now-p.reviewedAt >= reviewInterval {
		p.reviewedAt = now
		p.judgeSpeedLocked(now)
		for _, r := range p.replicas {
			p.learnWidthLocked(now, r)
			p.moveLoneStallsLocked(now, r)
		}
	}
	p.expireStrandedLocked(now)
	p.dispatchLocked(now)
}

func (p *Pool) stop() {
	p.mu.Lock()
	defer p.unlock()
	p.stopped = true
	p.wake.Stop()
	for _, l := range p.waiting {
		p.withdrawLocked(l, Stopping)
	}
}

// Configure changes the settings of a running pool.
func (p *Pool) Configure(settings Settings) {
	p.mu.Lock()
	defer p.unlock()
	p.settings = settings
	p.scheduler.Configure(settings.Schedule)
	p.dispatchLocked(p.now())
}

// findLocked looks a replica up by its name or its URL.
func (p *Pool) findLocked(nameOrURL string) (*replica, error) {
	if i := slices.IndexFunc(p.replicas, func(r *replica) bool { return r.Name == nameOrURL || r.URL == nameOrURL }); i >= 0 {
		return p.replicas[i], nil
	}
	names := make([]string, len(p.replicas))
	for i, r := range p.replicas {
		names[i] = r.Name
	}
	return nil, fmt.Errorf("%w: %q is not in pool %s, which has %v", ErrUnknownReplica, nameOrURL, p.name, names)
}
