// Package drill injects faults into a live pool under load, and judges the pool
// by what the drill's own clients saw through the router. Each scenario is one
// file; trial.go has the phases that they share, and verdict.go the rules.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
	"muster/internal/traffic/load"
	"muster/internal/traffic/wire"
	"muster/internal/traffic/workload"
)

// Pool is what a drill watches. *pool.Pool is one.
type Pool interface {
	Status() pool.Status
	Await(ctx context.Context, done func(pool.Status) bool) error
	Watch(observe func(pool.Observation)) (stop func())
}

// Hold is what a drill does to a pool. *drain.Hold is one, and documents it.
type Hold interface {
	Kill(ctx context.Context, name string) error
	Freeze(ctx context.Context, name string) error
	Slow(ctx context.Context, name string, factor float64) error
	Evict(ctx context.Context, name string) ([]drain.DrainReport, error)
	Thaw(ctx context.Context, name string) error
	Drain(ctx context.Context, name string, opt change.DrainOptions) (drain.DrainReport, error)
	Resume(ctx context.Context, name string) (drain.ChangeReport, error)
	Scale(ctx context.Context, replicas int) (drain.ChangeReport, error)
	Plan(opt change.DeployOptions) (drain.Plan, error)
	Deploy(ctx context.Context, opt change.DeployOptions) (drain.DeployReport, error)
	DeployBad(ctx context.Context, opt change.DeployOptions) (drain.DeployReport, error)
	AwaitStrength(ctx context.Context) error
	Release() error
}

// Job is one drill of one pool.
type Job struct {
	Options
	Pool Pool
	// Hold is released by Run, however the drill ends.
	Hold Hold
	// Fleet is what is wanted of the pool.
	Fleet drain.Status
	// Traffic reaches the pool through the router, as a synthetic caller.
	Traffic load.Options
	Real    *RealTraffic

	Target       slo.Target
	StartTimeout time.Duration
	// Peak, Base and PerReplica are the sizing's, and Concurrency is how many
	// requests one replica holds well. Each is zero if it is not known.
	Peak, PerReplica  unit.Rate
	Base, Concurrency int
	// LongestGeneration is as measured, or zero.
	LongestGeneration time.Duration

	// Earlier drills of the pool, newest first.
	Earlier  []*Report
	Progress func(line string)
}

// drill is a Job on its way.
type drill struct {
	Job
	// limits are the job's, with the defaults.
	limits Limits
	// strength is how many replicas served at the start, and sample one of them.
	strength int
	sample   pool.ReplicaStatus
	// kinds are those beside plain text that the pool has served, and kindTurns
	// counts the streams that have been asked for one.
	kinds     []wire.Kinds
	kindTurns atomic.Int64
}

// ErrDegraded is wrapped by the refusal to drill a pool that is not at full strength.
var ErrDegraded = errors.New("the pool is already degraded")

// Run plays the job's scenarios and undoes what it did. It returns an error only
// if it refuses to begin; Report.Err has the verdict. Ending ctx stops the drill.
func Run(ctx context.Context, job Job) (*Report, error) {
	d, err := newDrill(job)
	if err != nil {
		return nil, errors.Join(err, job.Hold.Release())
	}
	report := &Report{
		Pool: d.sample.Pool, Date: time.Now().UTC(), Simulated: d.sample.Identity.Simulated, Replicas: d.strength,
		Rate: d.Peak, Streams: d.streams(), Workload: d.Traffic.Mix.String(), Target: d.Target, Limits: d.limits,
		Named: len(d.Scenarios) > 0, Kinds: pool.KindTable(d.sample.Continuation, d.Pool.Status().Counts.Kinds),
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	d.Real.guard(d.Target, d.limits, stop)
	d.Progress("drilling " + report.Load())
	for _, s := range d.chosen(d.Fleet.Traits) {
		result := d.play(ctx, s)
		d.advise(&result)
		result.Passed, result.Previous = result.Status == Passed, d.previous(s.name)
		report.Scenarios = append(report.Scenarios, result)
		d.Progress(fmt.Sprintf("%s: %s", s.name, result.Status))
	}
	if ctx.Err() != nil {
		report.Stopped = stopReason(ctx)
		d.Progress("undoing the drill's changes")
	}
	if err := d.Hold.Release(); err != nil {
		report.Stopped = cmp.Or(report.Stopped, "its changes could not all be undone")
		report.Warnings = append(report.Warnings, "see `muster status`: undoing the drill failed: "+describe(err))
	}
	report.Took = unit.Since(report.Date)
	report.conclude()
	return report, nil
}

func newDrill(job Job) (*drill, error) {
	status := job.Pool.Status()
	if err := cmp.Or(job.Check(), degraded(status, job.Fleet.Desired)); err != nil {
		return nil, err
	}
	d := &drill{Job: job, strength: status.Serving, sample: status.Replicas[0]}
	d.limits = job.Limits.withDefaults(job.Target, status.StallTimeout.Duration(), job.StartTimeout)
	if d.Rate > 0 {
		if d.Peak, d.Base = d.Rate, 0; d.PerReplica > 0 {
			d.Base = int(math.Ceil(float64(d.Rate/d.PerReplica) - 1e-9))
		}
	}
	if slots := d.sample.Identity.Slots; slots > 0 {
		d.Concurrency = min(cmp.Or(d.Concurrency, slots), slots)
	}
	if d.Traffic.Mix.IsZero() {
		d.Traffic.Mix = workload.FixedMix(64, 64)
	}
	if !d.Traffic.Mix.Embeddings() {
		d.kinds = slices.Collect(status.Counts.Kinds.Served().Each())
	}
	// Long enough that only a request which the pool has lost runs into it.
	d.Traffic.Timeout = 2*d.limits.MaxGap.Duration() + max(time.Minute, 4*d.LongestGeneration)
	return d, nil
}

func degraded(status pool.Status, desired int) error {
	for _, r := range status.Replicas {
		if r.State != pool.Serving {
			return fmt.Errorf("%w: %s is %s; drill it once `muster status` shows every replica serving", ErrDegraded, r.Name, r.State)
		}
	}
	if status.Serving < max(desired, 1) {
		return fmt.Errorf("%w: %d of %d replicas serve; drill it once they all do", ErrDegraded, status.Serving, max(desired, 1))
	}
	return nil
}

const (
	// A scenario that showed too little is tried again; only once if that takes long.
	attempts     = 3
	retryUpTo    = time.Minute
	settleAtMost = 10 * time.Second
)

func (d *drill) play(ctx context.Context, s scenario) (result Scenario) {
	for attempt := 1; ; attempt++ {
		if err := d.obstacle(ctx, s); err != nil {
			result = Scenario{Name: s.name}
			result.settle(err)
			return result
		}
		t := newTrial(ctx, d, s.name)
		t.run(s.play)
		if result = t.result; !result.Unproved || attempt == attempts || attempt > 1 && result.Took.Duration() > retryUpTo {
			return result
		}
		t.say("trying again: %s", result.Reasons[0])
	}
}

func (d *drill) obstacle(ctx context.Context, s scenario) error {
	settling, cancel := context.WithTimeout(ctx, min(settleAtMost, d.limits.MaxRecovery.Duration()))
	defer cancel()
	err := d.Pool.Await(settling, func(status pool.Status) bool { return degraded(status, d.strength) == nil })
	switch {
	case ctx.Err() != nil:
		return skip("the drill was stopped first")
	case err != nil:
		return errors.New("it was not run, because the pool had not returned to full strength")
	case s.obstacle != nil:
		return s.obstacle(d)
	default:
		return nil
	}
}

func (d *drill) previous(name string) *Earlier {
	for _, report := range d.Earlier {
		i := slices.IndexFunc(report.Scenarios, func(s Scenario) bool { return s.Name == name && s.Status != Skipped && s.Requests > 0 })
		if i >= 0 && report.Simulated == d.sample.Identity.Simulated {
			return &Earlier{Entry: report.Entry, Date: report.Date, Status: report.Scenarios[i].Status, Figures: report.Scenarios[i].Figures}
		}
	}
	return nil
}

// needsPeer fails a pool of one without touching it: the outage is certain.
func needsPeer(d *drill) error {
	if d.strength == 1 {
		return blamed{CauseSize, "the pool is too small: it has one replica and no spare, so losing it is an outage; the replica was left alone"}
	}
	return nil
}

// needsFaults is for the scenarios that injure a replica.
func needsFaults(d *drill) error {
	if !slices.ContainsFunc(d.Fleet.Replicas, func(r drain.ReplicaStatus) bool { return r.Managed }) {
		return skip("muster does not start these replicas, so it cannot injure one; serve them from a command, or with --start-command, --stop-command and --kill-command")
	}
	return needsPeer(d)
}

// needsProcesses is for the faults that work by signals.
func needsProcesses(d *drill) error {
	if d.Fleet.Traits.InPlace {
		return skip("these replicas are not muster's own processes, so it cannot pause one")
	}
	return needsFaults(d)
}

func stopReason(ctx context.Context) string {
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return describe(cause)
	}
	return "interrupted"
}

func describe(err error) string { return printable.Line(secret.MaskText(err.Error())) }
