package autoscale

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/step/size/sizing"
)

const (
	// idleInterval is how often a loop that is off looks for new settings.
	idleInterval = 5 * time.Second
	// retryAfter keeps a pool that cannot be scaled from filling the thread.
	retryAfter = time.Minute
)

// State is what the loop needs to know of a pool.
type State struct {
	// Replicas is the count that the pool is meant to have, so warming ones are in it.
	Replicas int
	Serving  int
	// Parked counts those of Replicas that an operator drained.
	Parked            int
	InFlight, Waiting int
	// Behind says that open requests are late, and that most requests miss the target now.
	Behind bool
	// Held says that a deploy, a drill or another change has the pool.
	Held bool
	// StartUp is how long the last replica took to serve, or zero.
	StartUp time.Duration
}

// ErrHeld is Scale's error when another change took the pool first.
var ErrHeld = errors.New("another change holds the pool")

// Pool is what a loop steers. Live makes one of a running pool.
type Pool interface {
	State() State
	// Scale starts replicas or starts to drain them, and waits for neither.
	Scale(ctx context.Context, replicas int, why string) error
}

// Options wire a loop.
type Options struct {
	Name string
	Pool Pool
	// Settings is asked before each decision, so a reload or a new measurement takes effect.
	Settings func() Settings
	// Record takes each decision's entry. It must not block.
	Record func(store.Entry)
}

// Loop scales one pool.
type Loop struct {
	opt   Options
	meter meter
	// wake is signalled by an arrival while empty is set.
	wake    chan struct{}
	empty   atomic.Bool
	desired atomic.Int64 // -1 while there is none

	// Only Run touches these.
	scaler   sizing.Scaler
	startUp  time.Duration
	imagined int  // a dry run's count, or -1
	capped   bool // the thread already says that the maximum binds
	retryAt  time.Time
	// backlogged is when the pool was first seen with the backlog that it has, or zero.
	backlogged time.Time
	// offered is the rate that a backlog last stood for.
	offered float64
}

// New returns a loop, which counts arrivals from now.
func New(opt Options) (*Loop, error) {
	if err := opt.Settings().Check(); err != nil {
		return nil, err
	}
	l := &Loop{opt: opt, meter: meter{started: time.Now()}, wake: make(chan struct{}, 1), imagined: -1}
	l.desired.Store(-1)
	return l, nil
}

// Arrived counts one request, before it is admitted or refused. muster's own
// traffic is not demand. It never blocks.
func (l *Loop) Arrived() {
	l.meter.add(time.Now())
	if l.empty.CompareAndSwap(true, false) {
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

// Desired is the count that the policy wants, also in a dry run, for an outside
// autoscaler to follow. ok is false while autoscaling is off.
func (l *Loop) Desired() (replicas int, ok bool) {
	n := l.desired.Load()
	return int(max(n, 0)), n >= 0
}

// Run decides at the policy's interval until ctx ends.
func (l *Loop) Run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
			timer.Reset(l.step(ctx, false))
		case <-l.wake:
			timer.Reset(l.step(ctx, true))
		}
	}
}

// step makes one decision, and returns the time until the next.
func (l *Loop) step(ctx context.Context, woken bool) time.Duration {
	settings := l.opt.Settings()
	if !settings.Range.Enabled() || settings.Check() != nil {
		l.scaler, l.imagined = sizing.Scaler{}, -1
		l.desired.Store(-1)
		return idleInterval
	}
	// Set before the look at the pool, so that no arrival falls between the two.
	l.empty.Store(true)
	state := l.opt.Pool.State()
	if settings.DryRun && l.imagined >= 0 {
		state.Replicas = l.imagined
	}
	if woken {
		state.Waiting = max(state.Waiting, 1)
	}
	// An adopted replica seems to start at once, so the longest time counts.
	l.startUp = max(l.startUp, settings.StartUp, state.StartUp)
	policy := settings.policy(l.startUp, state.Parked)
	d := l.decide(settings, policy, state)
	if d.To > state.Parked {
		l.empty.Store(false)
	}
	if state.Held {
		l.desired.Store(int64(d.From))
		return min(policy.Interval(), idleInterval)
	}
	l.desired.Store(int64(d.To))
	l.act(ctx, settings, d)
	return policy.Interval()
}

func (l *Loop) decide(settings Settings, policy sizing.Policy, state State) Decision {
	seen := sizing.Observation{Replicas: max(state.Replicas-state.Parked, 0), Waiting: state.Waiting > 0 || state.Behind}
	seen.Rate, seen.Known = l.meter.rate(time.Now(), policy.Window())
	arrivals, weight := seen.Rate, cmp.Or(settings.Weight, 1)
	seen.Rate *= weight
	if offered := float64(settings.PerReplica) * l.backlog(state, policy.Window()); offered > seen.Rate {
		seen.Rate, l.offered = offered, offered
	}
	wanted := l.scaler.Decide(time.Since(l.meter.started), policy, seen)
	d := Decision{
		From: state.Replicas, To: wanted.Replicas + state.Parked, DryRun: settings.DryRun, Reason: wanted.Reason,
		Window: unit.Seconds(policy.Window()), Planned: unit.Rate(wanted.Demand), Hold: unit.Seconds(policy.HoldTime()),
		StartUp: unit.Seconds(cmp.Or(policy.StartUp, sizing.DefaultStartUp)), PerReplica: settings.PerReplica,
		Base: wanted.Base, Spare: settings.Spare, Min: settings.Range.Min, Max: settings.Range.Max,
		Serving: state.Serving, Parked: state.Parked, Waiting: state.Waiting,
	}
	if seen.Known {
		d.Rate = new(unit.Rate(arrivals))
	}
	if weight != 1 {
		d.Weight = weight
	}
	d.Backlog = l.offered > 0 && wanted.Demand == l.offered
	d.Sum = d.sum()
	return d
}

// backlog is how many replicas the open requests would fill, once they have been
// too many for a whole window; until then it is zero. Arrivals cannot show this
// load: clients that wait send no more, and requests may be longer than measured.
func (l *Loop) backlog(state State, window time.Duration) float64 {
	if state.Held || state.Serving == 0 || state.Waiting == 0 && !state.Behind {
		l.backlogged = time.Time{}
		return 0
	}
	if l.backlogged.IsZero() {
		l.backlogged = time.Now()
	}
	if time.Since(l.backlogged) < window {
		return 0
	}
	// It counts from those that serve, so it asks for no more while new ones warm.
	serving := float64(state.Serving)
	return min(max(serving*(1+float64(state.Waiting)/float64(max(state.InFlight, 1))), serving+1), 2*serving)
}

// act carries a decision out. One that changes nothing is recorded only when
// demand first passes what the maximum can carry.
func (l *Loop) act(ctx context.Context, settings Settings, d Decision) {
	wasCapped := l.capped
	l.capped, l.imagined = d.Base > d.Max-d.Parked, -1
	if d.DryRun {
		l.imagined = d.To
	}
	switch {
	case d.To == d.From && (wasCapped || !l.capped):
		return
	case d.To == d.From, d.DryRun:
	case time.Now().Before(l.retryAt):
		return
	default:
		err := l.opt.Pool.Scale(ctx, d.To, d.Sum)
		if errors.Is(err, ErrHeld) || ctx.Err() != nil {
			return
		}
		if err != nil {
			d.Error, l.retryAt = err.Error(), time.Now().Add(retryAfter)
		}
	}
	l.opt.Record(store.Entry{
		Pool: l.opt.Name, Kind: store.KindAutoscale, Actor: store.Muster, Why: "autoscaling follows demand",
		Summary: d.Summary(), Data: store.Encode(d), RestsOn: settings.RestsOn,
	})
}
