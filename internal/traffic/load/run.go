package load

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/slo"
	"muster/internal/traffic/workload"
)

// MaxInFlight bounds the requests that one run keeps open. An arrival beyond it
// is reported as failed, with the fault Exhausted.
const MaxInFlight = 20_000

const (
	// rateCheck is how often a run looks at a rate that may change.
	rateCheck = 100 * time.Millisecond
	// failurePause keeps a stream that fails at once from spinning.
	failurePause = 100 * time.Millisecond
)

// Plan says when a run's requests arrive: at a rate, or else as Streams. A run
// stops sending at the first of Duration, Requests and Stop that is set.
type Plan struct {
	// Rate is the mean of Poisson arrivals, per second.
	Rate float64
	// RateNow replaces Rate with one that may change during the run, or be zero.
	RateNow func() float64
	// Streams keeps that many requests open, each following the one before.
	Streams int

	Duration time.Duration
	Requests int
	Stop     <-chan struct{}
}

// Run sends the plan's requests and returns when they have all ended. report
// gets each result as it ends, one call at a time. Ending ctx abandons the open
// requests, which are not reported.
func (s *Sender) Run(ctx context.Context, plan Plan, report func(Result)) {
	r := run{sender: s, plan: plan, ctx: ctx, report: report}
	sending, stop := context.WithCancel(ctx)
	defer stop()
	if plan.Duration > 0 {
		defer time.AfterFunc(plan.Duration, stop).Stop()
	}
	if plan.Rate > 0 || plan.RateNow != nil {
		r.poisson(sending)
	} else {
		for range plan.Streams {
			r.open.Go(func() { r.stream(sending) })
		}
	}
	r.open.Wait()
}

// Replay sends a trace's requests at the trace's own times, and otherwise
// behaves as Run. The Sender's own mix gives only the route and the dialect.
func (s *Sender) Replay(ctx context.Context, trace *workload.Trace, report func(Result)) {
	r := run{sender: s, ctx: ctx, report: report}
	mix := workload.TraceMix(trace)
	mix.Path, mix.Dialect = s.options.Mix.Path, s.options.Mix.Dialect
	prompts := workload.NewPrompts(mix, s.options.Model, rand.Uint64())
	start := time.Now()
	for _, traced := range trace.Requests {
		request, planned := prompts.For(traced), start.Add(traced.At)
		if !r.waitUntil(ctx, planned) {
			break
		}
		r.launch(request, planned)
	}
	r.open.Wait()
}

type run struct {
	sender *Sender
	plan   Plan
	ctx    context.Context
	open   sync.WaitGroup

	reporting sync.Mutex
	report    func(Result)

	sent atomic.Int64
}

func (r *run) poisson(sending context.Context) {
	planned, request := time.Now(), r.sender.Next()
	for r.mayStart() {
		var ok bool
		if planned, ok = r.nextArrival(sending, planned); !ok {
			return
		}
		r.launch(request, planned)
		request = r.sender.Next()
	}
}

// nextArrival waits for the arrival after last. Poisson arrivals have no
// memory, so a long gap can be drawn afresh whenever the rate is looked at.
func (r *run) nextArrival(sending context.Context, last time.Time) (time.Time, bool) {
	for {
		rate := r.plan.Rate
		if r.plan.RateNow != nil {
			rate = r.plan.RateNow()
		}
		if gap := rand.ExpFloat64() / rate; rate > 0 && gap < rateCheck.Seconds() {
			next := last.Add(time.Duration(gap * float64(time.Second)))
			return next, r.waitUntil(sending, next)
		}
		if last = last.Add(rateCheck); !r.waitUntil(sending, last) {
			return last, false
		}
	}
}

func (r *run) stream(sending context.Context) {
	for next := time.Now(); r.waitUntil(sending, next) && r.mayStart(); {
		request := r.sender.Next()
		result := r.sender.Send(r.ctx, request, time.Now(), nil)
		r.deliver(result)
		if result.Outcome != slo.Whole {
			next = time.Now().Add(failurePause)
		}
	}
}

func (r *run) launch(request workload.Request, planned time.Time) {
	if r.sender.InFlight() >= MaxInFlight {
		r.deliver(Result{
			Sample: slo.Sample{Outcome: slo.Failed}, Planned: planned,
			Fault: Exhausted, Error: "the sender has too many requests open",
		})
		return
	}
	r.open.Go(func() { r.deliver(r.sender.Send(r.ctx, request, planned, nil)) })
}

func (r *run) mayStart() bool {
	return r.plan.Requests == 0 || r.sent.Add(1) <= int64(r.plan.Requests)
}

// waitUntil reports whether the run is still sending at that time.
func (r *run) waitUntil(sending context.Context, at time.Time) bool {
	timer := time.NewTimer(time.Until(at))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-sending.Done():
	case <-r.plan.Stop:
	}
	select {
	case <-r.plan.Stop:
		return false
	default:
		return sending.Err() == nil
	}
}

func (r *run) deliver(result Result) {
	if result.Fault == Abandoned {
		return
	}
	r.reporting.Lock()
	defer r.reporting.Unlock()
	r.report(result)
}
