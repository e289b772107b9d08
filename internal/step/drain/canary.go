package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"muster/internal/replica/pool"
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
	report, rescues, err := ch.compare(ctx, name, cmp.Or(d.opt.Canary.Duration(), DefaultCanary), d.report.Action == "rollback")
	if err != nil {
		return err
	}
	d.report.Canary = &report
	skipped := report.Verdict == NotCompared && !rescues
	report.Forced = (report.Verdict == Slower || skipped) && d.opt.Force
	switch {
	case report.Verdict == Slower && !report.Forced:
		return fmt.Errorf("the canary %s %s; --force accepts a slower version", name, report.Reason)
	case report.Verdict == Failing || d.spoil: // A spoiled canary can never join the pool.
		return fmt.Errorf("the canary %s %s", name, report.Reason)
	case skipped && !report.Forced:
		return fmt.Errorf("the canary %s %s; give it a longer --canary, or accept it uncompared with --force", name, report.Reason)
	case report.Verdict != Good:
		ch.warn("the canary %s %s", name, report.Reason)
	}
	ch.say("the canary %s %s", name, report.Reason)
	return nil
}
