package drain

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/child"
	"muster/internal/replica/pool"
	"muster/internal/traffic/load"
)

// Flags is what the command line and the file say about a pool's replicas.
type Flags struct {
	// Spec starts a replica; zero if all are given by URL or DNS.
	Spec fleet.Spec
	// Replicas is how many to start from Spec.
	Replicas int
	// Unsized says that Replicas is a default, because the pool's sizing was made on
	// something else. Replicas that are running then keep their count.
	Unsized bool
	// URLs are in the form that fleet.ParseReplicaURL gives.
	URLs []string
}

// Options are what a Controller is made with. Pool, Fleet, Store, Recorder and Seat
// are required. The caller runs the Pool, the Recorder and the Seat; Run runs the Fleet.
type Options struct {
	Pool     *pool.Pool
	Fleet    fleet.Fleet
	Store    *store.Store
	Recorder *store.Recorder
	Flags    Flags
	// StartTimeout bounds a new replica's wait to become serving; zero means
	// DefaultStartTimeout.
	StartTimeout time.Duration
	// KeepReplicas leaves the children running if Run ends with no Shutdown.
	KeepReplicas bool
	// TakesOver says that the replicas are serving for another process, so a changed command gets its canary.
	TakesOver bool
	// Base returns the sized count without its spares, or zero if there is no sizing.
	Base func() int
	// Traffic says how to send generated requests through the router, with its
	// synthetic key, when a canary has too few real ones. A zero Mix gives short chats.
	Traffic func() load.Options
	// ReplicaTLS, if set, returns how replicas are reached over https now.
	ReplicaTLS func() *tls.Config
	// Progress is told what the start, and any work finished at the start, waits for.
	Progress func(line string)
	// Seat is the router's among those of the pool. Its Router calls Lead and Follow.
	Seat lead.Seat
}

// ErrStopping ends the change under way at a shutdown. The next start finishes it.
var ErrStopping = errors.New("muster is stopping")

// Controller keeps one pool's fleet in line with the operator's intent.
type Controller struct {
	opt    Options
	pool   *pool.Pool
	fleet  fleet.Fleet
	traits fleet.Traits
	roller roller

	// running lasts as long as the fleet's Run; drains use it.
	running    context.Context
	endRunning context.CancelFunc
	// latest is the term under way, or the last one.
	latest atomic.Pointer[term]
	// synced is closed once the fleet has reported what existed before.
	synced  chan struct{}
	workers sync.WaitGroup

	ran, shuttingDown atomic.Bool
	// interrupted is why the controller takes no more terms, or nil.
	interrupted atomic.Pointer[error]

	sharing

	// narrating is held by the one caller of AwaitReady that reports progress.
	narrating atomic.Bool

	// saving orders the writes of the intent. Take it before mu.
	saving sync.Mutex
	// stopping admits one Shutdown at a time.
	stopping sync.Mutex

	// mu is taken by the fleet's events, so never call the fleet under it.
	mu    sync.Mutex
	flags Flags
	// asked is the flags of the latest reload, which may be waiting its turn.
	asked Flags
	// signalled is set while a reload that nobody follows waits its turn.
	signalled bool
	// intent is what the pool is brought in line with. Under a Hold it is a
	// scratch copy, and kept is the operator's.
	intent   intent
	kept     *intent
	unsaved  bool
	members  []*member
	serial   int
	current  *turn
	trial    *trial
	troubles map[string]string
	declared fleet.Declaration
}

// New checks the flags against the fleet, reads the intent, and starts nothing.
func New(ctx context.Context, opt Options) (*Controller, error) {
	opt.StartTimeout = cmp.Or(opt.StartTimeout, DefaultStartTimeout)
	c := &Controller{
		opt: opt, pool: opt.Pool, fleet: opt.Fleet, traits: opt.Fleet.Traits(),
		synced: make(chan struct{}), troubles: map[string]string{}, sharing: newSharing(),
	}
	c.roller = newRoller(c)
	c.flags = c.roller.heed(opt.Flags)
	if err := c.checkFlags(c.flags); err != nil {
		return nil, err
	}
	if err := c.loadIntent(ctx); err != nil {
		return nil, err
	}
	c.running, c.endRunning = context.WithCancel(context.Background())
	before := c.newTerm(opt.Seat.Term())
	before.endLeading(lead.ErrFollowing)
	close(before.restored)
	c.latest.Store(before)
	if before.seat.Err() == nil { // It has no leader to hear from.
		c.markBriefed()
	}
	return c, nil
}

func (c *Controller) checkFlags(flags Flags) error {
	if flags.Spec.IsZero() && !c.traits.InPlace {
		return nil
	}
	if err := c.fleet.Check(flags.Spec); err != nil {
		return err
	}
	return c.checkCount(flags.Replicas)
}

func (c *Controller) checkCount(count int) error {
	if count < 0 {
		return invalid.Errorf("a pool cannot have %d replicas; give 0 or more", count)
	}
	if err := c.fleet.Fits(count); err != nil {
		return invalid.Errorf("%w", err)
	}
	return nil
}

// Run feeds the fleet's events to the pool, whether this router leads or follows.
// When ctx ends it shuts down, unless Shutdown has been called. Call it once.
func (c *Controller) Run(ctx context.Context) error {
	defer c.endRunning()
	c.ran.Store(true)
	fleetEnded := make(chan error, 1)
	go func() { fleetEnded <- c.runFleet() }()

	var err error
	select {
	case <-ctx.Done():
		// Whoever wanted a patient shutdown has called Shutdown by now.
		hurried, cancel := context.WithTimeout(c.running, 2*child.DefaultStopGrace)
		defer cancel()
		err = c.Shutdown(hurried, c.opt.KeepReplicas)
		c.endRunning()
		err = errors.Join(err, <-fleetEnded)
	case err = <-fleetEnded:
		c.interrupt(cmp.Or(err, ErrStopping))
		c.endRunning()
	}
	c.mu.Lock()
	c.mu.Unlock() //nolint:staticcheck // This waits out a Follow that is starting a worker.
	c.workers.Wait()
	return err
}

// Interrupt ends the change under way without undoing it, for the next start to
// finish, and refuses later ones. Shutdown begins with it.
func (c *Controller) Interrupt() { c.interrupt(ErrStopping) }

func (c *Controller) interrupt(cause error) {
	c.interrupted.CompareAndSwap(nil, &cause)
	c.latest.Load().endLeading(cause)
	c.markPlaced()
}

// Shutdown ends the change under way, which the next start finishes. Unless
// keepReplicas is set, it then drains every replica and stops those that
// muster started; if ctx ends first they are killed. Call it before Run's
// context ends. Only the first call does anything.
func (c *Controller) Shutdown(ctx context.Context, keepReplicas bool) error {
	c.stopping.Lock()
	defer c.stopping.Unlock()
	if c.shuttingDown.Swap(true) {
		return nil
	}
	c.Interrupt()
	if !c.ran.Load() || !isClosed(c.briefed) {
		return nil
	}
	defer c.trySave() // What keepSaved had yet to write.
	if keepReplicas {
		return nil
	}
	select {
	case <-c.synced: // Until then, the children of the last muster are unknown.
	case <-c.running.Done():
	case <-ctx.Done():
	}
	return c.drainAndStop(ctx)
}

func (c *Controller) drainAndStop(ctx context.Context) error {
	by := change.Own("muster is stopping").Tell(c.opt.Progress)
	replicas := c.snapshot()
	reports := make([]DrainReport, len(replicas))
	var drains sync.WaitGroup
	for i, r := range replicas {
		// A drain fails only when ctx ends, and then the replica is stopped regardless.
		drains.Go(func() { reports[i], _ = c.drain(ctx, r.Name, CauseShutdown, 0, by.Sayf) })
	}
	drains.Wait()
	began := time.Now()
	if err := c.fleet.Stop(ctx); err != nil {
		return fmt.Errorf("stop the replicas: %w", err)
	}
	for i, r := range replicas {
		if r.Owned && r.served && !r.leaving {
			reports[i].Stopped, reports[i].Stop = true, unit.Since(began)
			c.opt.Recorder.Record(c.drainEntry(by, &reports[i]))
		}
	}
	return nil
}
