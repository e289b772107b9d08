package pool

import (
	"cmp"
	"context"
	"slices"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/replica/engine"
	"muster/internal/traffic/wire"
)

// State is health and lifecycle in the one word that operators see.
type State string

// A lifecycle other than wanted hides the health.
const (
	Warming   State = "warming"
	Serving   State = "serving"
	Unhealthy State = "unhealthy"
	Draining  State = "draining"
	Drained   State = "drained"
)

// ReplicaStatus is one replica at one moment.
type ReplicaStatus struct {
	Name     string `json:"name"`
	Pool     string `json:"pool"`
	URL      string `json:"url"`
	State    State  `json:"state"`
	InFlight int    `json:"in_flight"`
	PID      int    `json:"pid"`
	// Reason says why the replica is not serving, or is in doubt.
	Reason    string    `json:"reason,omitempty"`
	Health    Health    `json:"health"`
	Lifecycle Lifecycle `json:"lifecycle"`
	// Since is when its health last changed.
	Since   time.Time `json:"since"`
	Version string    `json:"version,omitempty"`
	Canary  bool      `json:"canary,omitempty"`
	// Hung says that it has been silent for so long that it should be replaced.
	Hung bool `json:"hung,omitempty"`
	// Leak says why a check keeps it out of rotation until it is accepted.
	Leak string `json:"leak,omitempty"`
	// WarmUpFailures lists the warm-up requests that it serves without.
	WarmUpFailures []string `json:"warm_up_failures,omitempty"`
	// Gone says that its process has ended.
	Gone bool `json:"gone,omitempty"`
	// Outside is the engine's count of requests that this router did not send.
	Outside int `json:"outside"`
	// Served counts its whole answers.
	Served      int64           `json:"served"`
	Startup     unit.Seconds    `json:"startup_s,omitempty"`
	PrefillPerS float64         `json:"prefill_per_s,omitempty"`
	Cache       Cache           `json:"cache"`
	Identity    engine.Identity `json:"identity,omitzero"`
	Fingerprint string          `json:"fingerprint,omitempty"`
	// Drift lists what keeps it out of its pool.
	Drift        []engine.Difference `json:"drift,omitempty"`
	Continuation wire.Continuation   `json:"continuation,omitzero"`
	// Problem is a wrong key or model: warming cannot end until it is mended.
	Problem error `json:"-"`
}

// Counts are totals since the pool was made.
type Counts struct {
	Requests      int64      `json:"requests"`
	Refused       int64      `json:"refused"`
	Retries       int64      `json:"retries"`
	Continuations int64      `json:"continuations"`
	Ejections     int64      `json:"ejections"`
	Returns       int64      `json:"returns"`
	Restarts      int64      `json:"restarts"`
	Kinds         KindCounts `json:"kinds"`
}

// Status is a pool at one moment.
type Status struct {
	Name     string          `json:"name"`
	Replicas []ReplicaStatus `json:"replicas"`
	Serving  int             `json:"serving"`
	InFlight int             `json:"in_flight"`
	Waiting  int             `json:"waiting"`
	Counts   Counts          `json:"counts"`
	Caches   Caches          `json:"cache"`
	// DrainTimeout and StallTimeout are those in force, set or learned.
	DrainTimeout unit.Seconds `json:"drain_timeout_s"`
	StallTimeout unit.Seconds `json:"stall_timeout_s"`
	// Startup is how long the replica that warmed last took.
	Startup unit.Seconds `json:"startup_s,omitempty"`
}

// Replica finds a replica by its name or URL.
func (s Status) Replica(nameOrURL string) (ReplicaStatus, bool) {
	i := slices.IndexFunc(s.Replicas, func(r ReplicaStatus) bool { return r.Name == nameOrURL || r.URL == nameOrURL })
	if i < 0 {
		return ReplicaStatus{}, false
	}
	return s.Replicas[i], true
}

// Status returns the pool as it is now.
func (p *Pool) Status() Status {
	p.mu.Lock()
	defer p.unlock()
	now := p.now()
	s := Status{
		Name: p.name, Replicas: make([]ReplicaStatus, len(p.replicas)), Serving: p.routable, Waiting: len(p.waiting),
		Counts: p.counts, Startup: unit.Seconds(p.startup),
		DrainTimeout: unit.Seconds(p.drainTimeoutLocked(now)), StallTimeout: unit.Seconds(p.stallTimeoutLocked(now)),
	}
	for i, r := range p.replicas {
		s.InFlight += len(r.leases)
		s.Replicas[i] = ReplicaStatus{
			Name: r.Name, Pool: p.name, URL: r.URL, State: r.state(), InFlight: len(r.leases), PID: r.PID,
			Reason: cmp.Or(r.Unready, r.reason, r.leak), Health: r.health, Lifecycle: r.lifecycle, Since: p.started.Add(r.changedAt),
			Version: r.Version, Canary: r.Name == p.canary.name, Hung: r.hung, Gone: r.gone, Outside: r.outside,
			Served: r.served, Startup: unit.Seconds(r.startup), PrefillPerS: p.scheduler.PrefillPerS(r.id),
			Identity: r.identity, Fingerprint: r.fingerprint + r.conduct.mark, Drift: slices.Concat(r.drift, r.conduct.drift), Continuation: p.continuationLocked(r),
			Problem: r.problem, Leak: r.leak, WarmUpFailures: r.warmUpFailures,
		}
		if r.gone {
			s.Replicas[i].PID = 0
		}
	}
	p.describeCachesLocked(now, &s)
	return s
}

func (r *replica) state() State {
	switch {
	case r.lifecycle == LifecycleDraining:
		return Draining
	case r.lifecycle == LifecycleDrained:
		return Drained
	case r.health == HealthWarming || r.Unready != "" && r.health == HealthPassing && r.served == 0:
		return Warming
	case r.health == HealthFailing || r.Unready != "" || r.leak != "":
		return Unhealthy
	default:
		return Serving
	}
}

// Identity is what the pool's serving replicas are, or failing that what a
// replica that has served was. Its Models include every replica's adapters.
// It is cheap enough to call for each request.
func (p *Pool) Identity() (identity engine.Identity, known bool) {
	p.mu.Lock()
	defer p.unlock()
	for _, r := range p.replicas {
		if r.routable && r.Name != p.canary.name {
			return p.withAdaptersLocked(r.identity), true
		}
		if r.startup != 0 && r.drift == nil {
			identity, known = r.identity, true
		}
	}
	return identity, known
}

// Serving counts the replicas in rotation.
func (p *Pool) Serving() int {
	p.mu.Lock()
	defer p.unlock()
	return p.routable
}

// Await returns once the pool's status satisfies done, or with ctx's cause. It
// looks after each change of a replica's state, and ten times a second.
func (p *Pool) Await(ctx context.Context, done func(Status) bool) error {
	for {
		p.mu.Lock()
		changed := p.changed
		p.unlock()
		if done(p.Status()) {
			return nil
		}
		if !pause.OrWake(ctx, tickInterval, changed) {
			return context.Cause(ctx)
		}
	}
}

// await is Await for a condition on the pool's own state, called under the lock.
func (p *Pool) await(ctx context.Context, doneLocked func() bool) error {
	for {
		p.mu.Lock()
		done, changed := doneLocked(), p.changed
		p.unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
