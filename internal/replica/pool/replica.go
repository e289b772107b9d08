package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/wire"
)

// Health says whether a replica works.
type Health string

// A replica is warming until it has passed its probe and generated a token.
const (
	HealthWarming Health = "warming"
	HealthPassing Health = "passing"
	HealthFailing Health = "failing"
)

// Lifecycle says whether a replica is wanted.
type Lifecycle string

// Only Drain and Resume change a lifecycle.
const (
	LifecycleWanted   Lifecycle = "wanted"
	LifecycleDraining Lifecycle = "draining"
	LifecycleDrained  Lifecycle = "drained"
)

const (
	// slowStartTime is how long a replica that was ejected on suspicion takes
	// to get back its full share.
	slowStartTime = 10 * time.Second
	// departureGrace lets the router read what a dead replica had already sent.
	departureGrace = time.Second
)

// ErrReplicaGone interrupts requests whose replica ended without closing them.
var ErrReplicaGone = errors.New("the replica is gone")

// Member is a replica as its fleet reports it.
type Member struct {
	Name string
	URL  string // the base URL, with no /v1
	PID  int    // zero if muster does not run the process
	// Adopted marks a process that was running before this muster was.
	Adopted bool
	// Version names the command or image; empty if it is unknown. An answer is
	// never continued across versions.
	Version string
	// Drained adds the replica out of rotation, as an earlier drain left it.
	Drained bool
	// Unready says why its fleet keeps it out of rotation; see SetUnready.
	Unready string
}

// replica is one run of one member: a restart makes a new one.
type replica struct {
	Member
	id     schedule.ReplicaID
	engine Engine
	// progress is when output last came, on the pool's clock. The data path
	// stores it for every chunk without the lock.
	progress atomic.Int64
	// recheck and challenge wake the watcher for a probe and for a one-token
	// generation.
	recheck, challenge chan struct{}

	// The rest is guarded by Pool.mu.
	stopWatching context.CancelFunc
	lifecycle    Lifecycle
	health       Health
	reason       string
	problem      error // why warming cannot succeed without the operator
	addedAt      time.Duration
	changedAt    time.Duration
	startup      time.Duration
	gone         bool
	routable     bool
	leases       []*Lease
	served       int64
	// generating can cancel the pool's own generations on the engine.
	generating map[*context.CancelFunc]struct{}
	// life changes each time the replica returns, so that what failed on it
	// before no longer keeps a request away.
	life *life
	// outside is the engine's count of requests beyond ours.
	outside int
	hits    hits
	// leak says why a check keeps it out of rotation, if one does.
	leak string
	// warmed is set once this process has been sent the warm-up requests.
	warmed         bool
	warmUpFailures []string
	// tookAt is when it got the latest request that it has given output for.
	tookAt time.Duration
	// identifiedAt and listedAt are when it was last asked what it is, and for its
	// adapters. doubted asks for the former ahead of time.
	identifiedAt, listedAt time.Duration
	doubted                bool

	identity     engine.Identity
	fingerprint  string
	lineage      string
	conduct      conduct
	heard        bool // an attempt to identify it has ended, either way
	drift        []engine.Difference
	continuation wire.Continuation

	silence
	record
}

// life is a replica's time in rotation between two failures. Guarded by Pool.mu.
type life struct {
	// died is set when the engine proved to be dead or hung, which a broken
	// connection alone does not show.
	died bool
	// wasFull is set when its stall proved to be no more than a lack of slots.
	wasFull bool
	// checkedAt is when the last finished probe began.
	checkedAt time.Duration
}

// Add puts a replica in the pool, where it warms. It takes the place of a gone
// replica of the same name, and stays drained if that one was.
func (p *Pool) Add(m Member) error {
	p.mu.Lock()
	defer p.unlock()
	now := p.now()
	at := slices.IndexFunc(p.replicas, func(r *replica) bool { return r.Name == m.Name && r.gone })
	for _, r := range p.replicas {
		if !r.gone && (r.Name == m.Name || r.URL == m.URL) {
			return fmt.Errorf("%s (%s) is already in pool %s", r.Name, r.URL, p.name)
		}
	}
	p.lastID++
	r := &replica{
		Member: m, id: p.lastID, engine: p.connect(m.URL), life: &life{},
		generating: map[*context.CancelFunc]struct{}{},
		recheck:    make(chan struct{}, 1), challenge: make(chan struct{}, 1),
		lifecycle: LifecycleWanted, health: HealthWarming, reason: "starting", addedAt: now, changedAt: now,
	}
	r.leak = p.leakLocked(r)
	if m.Drained || at >= 0 && p.replicas[at].lifecycle != LifecycleWanted {
		r.lifecycle = LifecycleDrained
	}
	if at >= 0 {
		p.counts.Restarts++
		p.forgetLocked(p.replicas[at])
		p.replicas[at] = r
	} else {
		at, _ = slices.BinarySearchFunc(p.replicas, m.Name, func(r *replica, name string) int { return fleet.CompareNames(r.Name, name) })
		p.replicas = slices.Insert(p.replicas, at, r)
	}
	p.byID[r.id] = r
	p.scheduler.Add(r.id)
	p.changedLocked(now, r)
	signal(p.added)
	return nil
}

// SetUnready keeps a replica out of rotation on its fleet's word, whatever its
// probes find, until it is called with no reason. Its requests go on.
func (p *Pool) SetUnready(name, reason string) {
	p.mu.Lock()
	defer p.unlock()
	if r, err := p.findLocked(name); err == nil {
		r.Unready = reason
		p.changedLocked(p.now(), r)
		signal(r.recheck)
	}
}

// Gone says that a replica's process has ended. It leaves the rotation at once,
// and stays listed as unhealthy until it is added again or removed. The end of
// a drained replica is no failure, and makes no event.
func (p *Pool) Gone(name, evidence string) {
	p.mu.Lock()
	defer p.unlock()
	r, err := p.findLocked(name)
	if err != nil || r.gone {
		return
	}
	now := p.now()
	if r.lifecycle != LifecycleDrained {
		if r.health == HealthPassing {
			p.counts.Ejections++
		}
		p.emitLocked(r, EventExited, evidence)
	}
	r.health, r.reason, r.changedAt, r.life.died = HealthFailing, evidence, now, true
	p.departLocked(now, r)
}

// Remove takes a replica off the list. Drain it first: requests still on it are
// taken away.
func (p *Pool) Remove(name string) error {
	p.mu.Lock()
	defer p.unlock()
	r, err := p.findLocked(name)
	if err != nil {
		return err
	}
	if !r.gone {
		p.departLocked(p.now(), r)
	}
	p.forgetLocked(r)
	p.replicas = slices.DeleteFunc(p.replicas, func(other *replica) bool { return other == r })
	p.indexAdaptersLocked()
	p.announceLocked()
	return nil
}

func (p *Pool) departLocked(now time.Duration, r *replica) {
	r.gone, r.hung, r.changedAt = true, false, now
	if r.stopWatching != nil {
		r.stopWatching()
	}
	if len(r.leases) > 0 {
		p.departed = append(p.departed, r)
	}
	p.changedLocked(now, r)
}

func (p *Pool) forgetLocked(r *replica) {
	delete(p.byID, r.id)
	p.scheduler.Remove(r.id)
}

// abandonDepartedLocked frees requests whose replica vanished with their
// connections open, as when its machine is lost.
func (p *Pool) abandonDepartedLocked(now time.Duration) {
	p.departed = slices.DeleteFunc(p.departed, func(r *replica) bool {
		if now-r.changedAt < departureGrace {
			return false
		}
		p.interruptLocked(r, ErrReplicaGone)
		return true
	})
}

// changedLocked must follow every change of a replica's health or lifecycle.
func (p *Pool) changedLocked(now time.Duration, r *replica) {
	p.publishLocked(now, r)
	p.dispatchLocked(now)
	p.announceLocked()
}

func (p *Pool) announceLocked() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// publishLocked tells the scheduler whether r takes requests, and what share.
func (p *Pool) publishLocked(now time.Duration, r *replica) {
	routable := r.health == HealthPassing && r.lifecycle == LifecycleWanted && !r.gone && r.Unready == "" && r.leak == ""
	switch {
	case routable && !r.routable:
		p.routable++
	case !routable && r.routable:
		p.routable--
	}
	r.routable = routable
	weight := 1.0
	if r.slowStart != 0 && now-r.slowStart < slowStartTime {
		weight = 0.1 + 0.9*float64(now-r.slowStart)/float64(slowStartTime)
	} else {
		r.slowStart = 0
	}
	p.scheduler.Set(r.id, routable, weight)
}

// signal wakes the receiver of a one-place channel, unless it is already due to wake.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
