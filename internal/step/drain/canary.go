package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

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
// beside says that it runs beside them all, and not in the place of one.
func (ch *turn) beginTrial(d *deployment, isCanary func(replica) bool, beside bool) (err error) {
	in := ch.wanted()
	among := ch.size(in) - len(in.Drained)
	if beside {
		among++
	}
	t := &trial{isNew: isCanary, share: 1 / float64(max(among, 2))}
	if d.spoil {
		if t.spoiler, err = startSpoiler(ch.opt.ReplicaTLS); err != nil {
			return err
		}
	}
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.trial, ch.following.canary = t, nil
	for _, m := range ch.members {
		t.admit(ch.pool, m)
	}
	return nil
}

// guardCanaryLocked holds another router's canary to its share.
func (c *Controller) guardCanaryLocked() {
	canary, known := c.roller.guestLocked()
	if last := c.following.canary; known && c.trial == nil && (last == nil || *last != canary) {
		c.following.canary = &canary
		c.pool.SetCanary(canary.Replica, canary.Share)
	}
}

func (ch *turn) endTrial() {
	ch.mu.Lock()
	t := ch.trial
	ch.trial = nil
	ch.pool.SetCanary("", 0)
	ch.mu.Unlock()
	if t != nil && t.spoiler != nil {
		t.spoiler.close()
	}
}

// judgeCanary returns the verdict on a serving canary, as an error if it is against it.
func (ch *turn) judgeCanary(ctx context.Context, d *deployment) error {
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
		return ch.canaryError(name, report.Reason)
	case skipped && !report.Forced:
		return fmt.Errorf("the canary %s %s; give it a longer --canary, or accept it uncompared with --force", name, report.Reason)
	case report.Verdict != Good:
		ch.warn("the canary %s %s", name, report.Reason)
	}
	ch.say("the canary %s %s", name, report.Reason)
	return nil
}

// canaryError leads from a failed canary to its log.
func (ch *turn) canaryError(name, reason string) error {
	account := fmt.Sprintf("the canary %s %s", name, reason)
	switch r, _ := ch.find(name); {
	case r.deaths > 0 && strings.HasPrefix(reason, r.lastDeath.Evidence):
		return r.deathError(account)
	case r.Owned:
		return fmt.Errorf("%s; see `muster logs %s`", account, name)
	default:
		return errors.New(account)
	}
}
