package rollout

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"muster/internal/config"
	"muster/internal/load"
	"muster/internal/pause"
	"muster/internal/pool"
	"muster/internal/workload"
)

const (
	judgeEvery = 200 * time.Millisecond
	// pinHeader sends a synthetic caller's request to one replica.
	pinHeader = "X-Muster-Replica"
)

// trial is a canary's place in the pool. Controller.mu guards it.
type trial struct {
	isNew func(replica) bool
	share float64
	name  string
	// spoiler, if set, stands between the pool and the canary.
	spoiler *spoiler
}

// admit makes m the canary if it is the first new replica, before it can get
// any request. It returns the URL at which the pool should reach m.
func (t *trial) admit(p *pool.Pool, m *member) string {
	if t.name != "" && t.name != m.Name || !t.isNew(replica{member: *m}) {
		return m.URL
	}
	t.name = m.Name
	p.SetCanary(m.Name, t.share)
	if t.spoiler != nil {
		return t.spoiler.front(m.URL)
	}
	return m.URL
}

// beginTrial gives the canary the share that it will have as a member, so
// that its load is the same as that of the replicas it is compared with.
func (ch *change) beginTrial(d *deployment) *trial {
	in := ch.wanted()
	among := ch.size(in)
	if slots := ch.slots(in); slots == 0 || slots > ch.strength(in) {
		among++
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.trial == nil {
		ch.trial = &trial{isNew: d.isNew, share: 1 / float64(max(among-len(in.Drained), 2))}
		if ch.orchestrator != nil {
			ch.trial.isNew = func(r replica) bool { return r.Canary && !r.leaving && r.version == d.target.Version() }
		}
		for _, m := range ch.members {
			ch.trial.admit(ch.pool, m)
		}
	}
	return ch.trial
}

func (ch *change) endTrial() {
	ch.mu.Lock()
	t := ch.trial
	ch.trial = nil
	ch.pool.SetCanary("", 0)
	ch.mu.Unlock()
	if t != nil && t.spoiler != nil {
		t.spoiler.close()
	}
}

// prepareTrial is beginTrial, with the relay of a drill's bad version.
func (ch *change) prepareTrial(d *deployment) error {
	t := ch.beginTrial(d)
	if d.spoil {
		s, err := startSpoiler(ch.opt.ReplicaTLS)
		if err != nil {
			return err
		}
		ch.mu.Lock()
		t.spoiler = s
		ch.mu.Unlock()
	}
	return nil
}

// tryCanary starts the first new replica and judges it. After an error the
// trial goes on, so that the canary gets no more than its share until it is removed.
func (ch *change) tryCanary(ctx context.Context, d *deployment) error {
	if err := ch.prepareTrial(d); err != nil {
		return err
	}
	for !slices.ContainsFunc(ch.managed(), d.isNew) {
		if done, err := ch.advance(ctx, d, true); err != nil {
			return err
		} else if done {
			ch.endTrial()
			return nil
		}
	}
	if err := ch.awaitServing(ctx, d.opt.Timeout.Duration(), d.isNew); err != nil {
		return err
	}
	if err := ch.judgeCanary(ctx, d); err != nil {
		return err
	}
	ch.endTrial()
	return nil
}

// judgeCanary returns the verdict on a serving canary, as an error if it is against it.
func (ch *change) judgeCanary(ctx context.Context, d *deployment) error {
	ch.mu.Lock()
	name := ch.trial.name
	ch.mu.Unlock()
	report, err := ch.compare(ctx, name, cmp.Or(d.opt.Canary.Duration(), DefaultCanary))
	if err != nil {
		return err
	}
	d.report.Canary = &report
	report.Forced = report.Verdict == Slower && d.opt.Force
	switch {
	case report.Verdict == Slower && !report.Forced:
		return fmt.Errorf("the canary %s %s; --force accepts a slower version", name, report.Reason)
	case report.Verdict == Failing || d.spoil: // A spoiled canary can never join the pool.
		return fmt.Errorf("the canary %s %s", name, report.Reason)
	case report.Verdict != Good:
		ch.warn("the canary %s %s", name, report.Reason)
	}
	ch.say("the canary %s %s", name, report.Reason)
	return nil
}

// compare watches the canary and the old replicas until there is a verdict.
func (ch *change) compare(ctx context.Context, name string, window time.Duration) (CanaryReport, error) {
	first, err := ch.find(name)
	if err != nil {
		return CanaryReport{}, err
	}
	ch.say("comparing %s with the old replicas, for up to %s", name, config.Seconds(window))
	watch := &watcher{canary: name}
	defer ch.pool.Watch(watch.observe)()
	var generators sync.WaitGroup
	defer generators.Wait()
	generating, stopGenerating := context.WithCancel(ctx)
	defer stopGenerating()

	began, reminded := time.Now(), time.Now()
	for pause.For(ctx, judgeEvery) {
		seen := watch.evidence()
		seen.elapsed, seen.window = time.Since(began), window
		canary, err := ch.find(name)
		if err != nil {
			return CanaryReport{}, fmt.Errorf("the canary %s vanished", name)
		}
		seen.open, seen.fault = canary.status.InFlight, faultOf(canary, first)
		if verdict, reason := judge(seen); verdict != Undecided {
			return CanaryReport{
				Replica: name, Verdict: verdict, Reason: reason, Took: config.Seconds(seen.elapsed),
				New: seen.canary.report(), Old: seen.old.report(),
			}, nil
		}
		if status := ch.pool.Status(); ch.opt.Traffic != nil && seen.starved() && status.InFlight < status.Serving && watch.useGenerated() {
			ch.say("the pool is nearly idle, so the comparison uses generated requests")
			for _, pin := range toCompare(status, name) {
				generators.Go(func() { ch.generate(generating, pin) })
			}
		}
		if time.Since(reminded) >= remindEvery {
			reminded = time.Now()
			ch.say("comparing: %s has answered %d, and the old replicas %d", name, seen.canary.requests, seen.old.requests)
		}
	}
	return CanaryReport{}, context.Cause(ctx)
}

// faultOf says what has happened to a canary that was serving at first, if anything.
func faultOf(canary, first replica) string {
	switch {
	case canary.deaths > first.deaths:
		return canary.lastDeath.Evidence
	case canary.status.Health != pool.HealthPassing && !canary.drained:
		return "was taken out of rotation (" + config.OneLine(config.MaskText(canary.status.Reason)) + ")"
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

func (ch *change) generate(ctx context.Context, pin string) {
	opt := ch.opt.Traffic()
	opt.Header = opt.Header.Clone()
	if opt.Header == nil {
		opt.Header = http.Header{}
	}
	opt.Header.Set(pinHeader, pin)
	if opt.Mix.IsZero() {
		opt.Mix = workload.FixedMix(64, 16)
	}
	sender := load.New(opt)
	defer sender.Close()
	// The pool's observations are the evidence, as for real requests.
	sender.Run(ctx, load.Plan{Streams: 1}, func(load.Result) {})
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

// useGenerated reports whether this is the first call.
func (w *watcher) useGenerated() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.generated {
		return false
	}
	w.generated, w.seen.canary.times, w.seen.old.times = true, times{}, times{}
	return true
}

func (w *watcher) evidence() evidence {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := w.seen
	seen.canary.times, seen.old.times = seen.canary.clone(), seen.old.clone()
	return seen
}
