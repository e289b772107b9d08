package drain

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/lead"
	"muster/internal/replica/pool"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	judgeEvery = 200 * time.Millisecond
	// deathPatience is how long an ejected canary is watched for its end.
	deathPatience = 2 * time.Second
	// pinHeader sends a synthetic caller's request to one replica.
	pinHeader = "X-Muster-Replica"
	// The lengths of a short generated request.
	probeInput, probeOutput = 64, 16
)

// probing is what a comparison adds to real traffic. It only ever goes up.
type probing int

const (
	noProbes       probing = iota
	measuredProbes         // the measured workload, on a pool that has room for it
	shortProbes            // where a window has passed without enough answers
)

func (e evidence) needs(status pool.Status) probing {
	switch {
	case e.elapsed >= e.window && e.paired() < fewestTimes:
		return shortProbes
	case e.starved() && status.InFlight < status.Serving:
		return measuredProbes
	default:
		return noProbes
	}
}

// compare watches the canary and the old replicas until there is a verdict.
// rescues is evidence.rescues. A hurried one takes no extra time for its probes.
func (ch *turn) compare(ctx context.Context, name string, window time.Duration, hurried bool) (_ CanaryReport, rescues bool, _ error) {
	first, err := ch.find(name)
	if err != nil {
		return CanaryReport{}, false, err
	}
	ch.say("comparing %s with the old replicas, for about %s", name, unit.Seconds(window))
	watch := &watcher{canary: name}
	defer ch.pool.Watch(watch.observe)()
	probes, stopProbes := noProbes, func() {}
	defer func() { stopProbes() }()

	began, reminded := time.Now(), time.Now()
	for pause.For(ctx, judgeEvery) {
		seen, status := watch.evidence(), ch.pool.Status()
		seen.elapsed, seen.window = time.Since(began), window
		canary, err := ch.find(name)
		if err != nil {
			return CanaryReport{}, false, fmt.Errorf("the canary %s vanished", name)
		}
		// A process that dies is ejected a moment before its end is reported, which says more.
		if canary.Owned && canary.deaths == first.deaths && faultOf(canary, first) != "" {
			canary = ch.awaitDeath(ctx, canary)
		}
		pins := toCompare(status, name)
		seen.open, seen.fault, seen.rivals = canary.status.InFlight, faultOf(canary, first), len(pins)-1
		seen.patient = ch.opt.Traffic != nil && !hurried
		seen.hear(ch.opt.Seat.Peers(), name)
		if verdict, reason := judge(seen); verdict != Undecided {
			return CanaryReport{
				Replica: name, Verdict: verdict, Reason: reason, Took: unit.Seconds(seen.elapsed),
				New: seen.canary.report(), Old: seen.old.report(),
			}, seen.rescues(), nil
		}
		if needed := seen.needs(status); ch.opt.Traffic != nil && needed > probes {
			if probes == noProbes {
				ch.say("real traffic gives too few answers, so the comparison uses generated requests")
			}
			stopProbes()
			watch.useGenerated()
			probes, stopProbes = needed, ch.generate(ctx, pins, needed)
		}
		if time.Since(reminded) >= remindEvery {
			reminded = time.Now()
			ch.say("comparing: %s has answered %d, and the old replicas %d", name, seen.canary.requests-seen.canary.errors, seen.old.requests-seen.old.errors)
		}
	}
	return CanaryReport{}, false, context.Cause(ctx)
}

// awaitDeath returns r as it is once it has died, or as it was if it does not do so soon.
func (ch *turn) awaitDeath(ctx context.Context, r replica) replica {
	for began := time.Now(); time.Since(began) < deathPatience && pause.For(ctx, judgeEvery); {
		if now, _ := ch.find(r.Name); now.deaths > r.deaths {
			return now
		}
	}
	return r
}

// faultOf says what has happened to a canary that was serving at first, if anything.
func faultOf(canary, first replica) string {
	switch {
	case canary.deaths > first.deaths:
		return canary.lastDeath.Evidence
	case canary.status.Health != pool.HealthPassing && !canary.drained:
		return "was taken out of rotation (" + printable.Line(secret.MaskText(canary.status.Reason)) + ")"
	default:
		return ""
	}
}

// toCompare returns the canary and up to two old replicas. Each gets one
// generated request at a time, so that they are compared under the same load.
func toCompare(status pool.Status, canary string) []string {
	pins := []string{canary}
	for _, r := range status.Replicas {
		if r.State == pool.Serving && r.Name != canary && len(pins) < 3 {
			pins = append(pins, r.Name)
		}
	}
	return pins
}

// generate keeps one request open on each of the pins, until stop returns.
func (ch *turn) generate(ctx context.Context, pins []string, kind probing) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var generators sync.WaitGroup
	for _, pin := range pins {
		opt := ch.opt.Traffic()
		if opt.Header = opt.Header.Clone(); opt.Header == nil {
			opt.Header = http.Header{}
		}
		opt.Header.Set(pinHeader, pin)
		if measured := opt.Mix; measured.IsZero() || kind == shortProbes {
			opt.Mix = workload.FixedMix(min(cmp.Or(measured.InputTokens, probeInput), probeInput), probeOutput)
			opt.Mix.Path, opt.Mix.Dialect = measured.Path, measured.Dialect
		}
		generators.Go(func() {
			sender := load.New(opt)
			defer sender.Close()
			// The pool's observations are the evidence, as for real requests.
			sender.Run(ctx, load.Plan{Streams: 1}, func(load.Result) {})
		})
	}
	return func() { cancel(); generators.Wait() }
}

// watcher gathers a canary's evidence from the pool's observations.
type watcher struct {
	canary string

	mu        sync.Mutex
	seen      evidence
	generated bool
}

func (w *watcher) observe(o pool.Observation) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := &w.seen.old
	if o.Replica == w.canary {
		s = &w.seen.canary
	}
	// Once generated requests flow, the real ones meet unequal loads, and only their errors count.
	s.add(o, o.Synthetic || !w.generated)
}

// useGenerated drops the times so far, which are of other requests than those to come.
func (w *watcher) useGenerated() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.generated, w.seen.canary.times, w.seen.old.times = true, times{}, times{}
}

func (w *watcher) evidence() evidence {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := w.seen
	seen.canary.times, seen.old.times = seen.canary.clone(), seen.old.clone()
	return seen
}

// hear adds the requests and errors that other routers have seen, since a
// version may fail only what their clients send.
func (e *evidence) hear(peers []lead.Peer, canary string) {
	for _, peer := range peers {
		if seen := peer.Canary; seen.Replica == canary {
			e.canary.requests, e.canary.errors = e.canary.requests+seen.Requests, e.canary.errors+seen.Errors
			e.old.requests, e.old.errors = e.old.requests+seen.OldRequests, e.old.errors+seen.OldErrors
			if e.canary.lastError == "" && seen.Errors > 0 {
				e.canary.lastError = "seen by router " + peer.Name
			}
		}
	}
}

// Witness counts, for the leader, how a canary fares at a router that follows.
// Its zero value is ready, and it is safe for concurrent use.
type Witness struct {
	mu    sync.Mutex
	watch *watcher
	stop  func()
}

// Follow watches the named canary in p, or with no name, none.
func (w *Witness) Follow(p *pool.Pool, canary string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watch != nil && w.watch.canary != canary {
		w.stop()
		w.watch = nil
	}
	if w.watch == nil && canary != "" {
		w.watch = &watcher{canary: canary, generated: true} // so that it keeps no times
		w.stop = p.Watch(w.watch.observe)
	}
}

// Seen is what has become of this router's requests since the canary began.
func (w *Witness) Seen() lead.CanarySeen {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watch == nil {
		return lead.CanarySeen{}
	}
	e := w.watch.evidence()
	return lead.CanarySeen{Replica: w.watch.canary, Requests: e.canary.requests, Errors: e.canary.errors, OldRequests: e.old.requests, OldErrors: e.old.errors}
}
