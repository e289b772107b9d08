package drill

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/pool"
	"muster/internal/traffic/load"
)

const (
	// A phase lasts at least requestsPerPhase times as long as a request, within
	// these bounds.
	requestsPerPhase = 4
	shortestPhase    = 5 * time.Second
	briefPhase       = 2 * time.Second
	longestPhase     = 2 * time.Minute
	// A phase under a fault goes on for up to twice that to see enoughRequests,
	// and any phase for mostPhases while its attainment is in doubt.
	enoughRequests = 100
	mostPhases     = 4

	lookEvery = 20 * time.Millisecond
)

// trial is one run of one scenario: load, a phase before, the fault, and a phase
// after. Its methods belong to the goroutine that plays the scenario.
type trial struct {
	*drill
	// grace is how long the victim goes on working after its fault. Long streams outlast it.
	grace time.Duration
	// ctx ends when the drill is stopped, which abandons the open requests.
	ctx    context.Context
	sender *load.Sender
	// clients are the goroutines that send; they start no request once enough is closed.
	clients sync.WaitGroup
	enough  chan struct{}
	seen    *observations

	// fault and undone bound the phase "during". Attainment is judged from
	// judgedFrom, which leaves out the time that the pool is allowed for detection.
	began, fault, judgedFrom, undone time.Time
	// overloaded says that refusals and misses are what the fault asks for.
	overloaded bool
	// planned says that replicas leave only by draining, so no stream should have to move.
	planned bool
	// cutsStreams says that the fault is meant to break streams in mid-answer.
	cutsStreams bool
	// endedBefore counts the requests that had ended at the fault.
	endedBefore int
	result      Scenario
}

func newTrial(ctx context.Context, d *drill, name string) *trial {
	now := time.Now()
	return &trial{
		drill: d, ctx: ctx, sender: load.New(d.Traffic), enough: make(chan struct{}),
		seen: newObservations(now), began: now, result: Scenario{Name: name},
	}
}

// run plays the phases and settles the result.
func (t *trial) run(play func(*trial) error) {
	defer t.sender.Close()
	defer t.Pool.Watch(t.seen.attempt)()
	watching, stopWatching := context.WithCancel(t.ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		_ = t.Pool.Await(watching, func(status pool.Status) bool { t.seen.pool(status); return false }) // it ends with watching
	})
	t.startLoad()

	err := t.before()
	if err == nil {
		err = play(t)
		t.undone = time.Now()
	}
	if err == nil {
		t.mark("over")
		t.observe(t.undone, fewestRequests)
	}
	close(t.enough)
	t.clients.Wait()
	stopWatching()
	watcher.Wait()
	t.judge(err)
}

// before shows that the pool carries the load while nothing is wrong.
func (t *trial) before() error {
	t.say("loading the pool")
	for t.seen.tally().Requests == 0 && pause.For(t.ctx, lookEvery) {
	}
	t.observe(t.began, 0)
	f := t.seen.tally()
	if f.Cut > 0 || f.Broken() > t.limits.MaxFailed || t.judgesAttainment() && clearlyUnder(t.attainment(t.began, time.Now()), t.limits.MinAttainment) {
		return blamed{CauseCapacity, "the pool does not carry this load even with no fault, so none was injected"}
	}
	return t.ctx.Err()
}

// phase is the least length of a phase.
func (t *trial) phase() time.Duration {
	least := shortestPhase
	if t.Brief {
		least = briefPhase
	}
	return cmp.Or(t.Phase.Duration(), min(max(requestsPerPhase*t.seen.usual().E2E, least), longestPhase))
}

// endure is observe for the time in which the pool has to do without a replica.
func (t *trial) endure() { t.observe(t.judgedFrom, enoughRequests) }

func (t *trial) attainment(from, to time.Time) slo.Attainment {
	return t.attainmentOf(t.seen.between(from, to))
}

func (t *trial) attainmentOf(records []record) slo.Attainment {
	samples := make([]slo.Sample, len(records))
	for i, r := range records {
		samples[i] = r.Sample
	}
	return t.Target.Attain(samples)
}

func (t *trial) say(format string, a ...any) {
	t.Progress(t.result.Name + ": " + fmt.Sprintf(format, a...))
}

func (t *trial) mark(label string) {
	t.result.Timeline.Marks = append(t.result.Timeline.Marks, Mark{At: unit.Since(t.began), Label: label})
}

func (t *trial) failf(format string, a ...any) {
	t.result.Reasons = append(t.result.Reasons, fmt.Sprintf(format, a...))
}

func (t *trial) notef(format string, a ...any) {
	t.result.Notes = append(t.result.Notes, fmt.Sprintf(format, a...))
}
