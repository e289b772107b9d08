package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

func (stepwise) beforeDeploy(context.Context) error { return nil }

// target is a fresh revision of the present command, unless another is given.
func (stepwise) target(present fleet.Spec, opt change.DeployOptions) fleet.Spec {
	target := fleet.Spec{Command: opt.Command, Image: opt.Image}
	if target.IsZero() || target.SameCommand(present) {
		target = present
		target.Revision = strconv.FormatInt(time.Now().UnixNano(), 36)
	}
	return target
}

// tryCanary makes the roll's first moves, so a canary that passes stays.
func (s stepwise) tryCanary(ctx context.Context, ch *turn, d *deployment) error {
	err := s.beginTrial(ch, d)
	done := false
	for err == nil && !done && !slices.ContainsFunc(s.managed(), d.isNew) {
		done, err = s.advance(ctx, ch, d, true)
	}
	if err == nil && !done {
		if err = ch.awaitServing(ctx, d.opt.Timeout.Duration(), d.isNew); err == nil {
			err = ch.judgeCanary(ctx, d)
		}
	}
	if err == nil {
		ch.endTrial()
	}
	return err
}

func (s stepwise) beginTrial(ch *turn, d *deployment) error {
	in := s.wanted()
	slots := s.slots(in)
	return ch.beginTrial(d, d.isNew, slots == 0 || slots > s.strength(in))
}

func (s stepwise) roll(ctx context.Context, ch *turn, d *deployment, _ fleet.Spec) error {
	return s.rollTo(ctx, ch, d, true)
}

// rollBack takes away at once what does not work, and the rest one drain at a time.
func (s stepwise) rollBack(ch *turn, d *deployment, old fleet.Spec) error {
	broken := names(where(s.managed(), func(r replica) bool { return d.isNew(r) && (!r.settled() || r.status.Canary) }))
	if err := s.converge(ch.leading, ch, s.resized(old, len(s.managed())-len(broken), broken)); err != nil {
		return err
	}
	ch.endTrial()
	return s.align(ch.leading, ch)
}

// align brings the pool to the intent's version and strength, with no canary.
func (s stepwise) align(ctx context.Context, ch *turn) error {
	return s.rollTo(ctx, ch, &deployment{target: s.wanted().Spec, opt: change.DeployOptions{Timeout: unit.Seconds(s.opt.StartTimeout)}}, false)
}

// move is one step of a roll: start some new replicas, or retire one.
type move struct {
	start  int
	retire string
}

// nextMove decides a roll from where it stands, so that it can be taken up at
// any point. It starts before it drains whenever a slot is free, and is never
// more than one replica over strength. The zero move means that there is
// nothing to do, or no room to do it.
func nextMove(fresh, old []replica, strength, slots int) move {
	total, free := len(fresh)+len(old), strength+1
	if slots > 0 {
		free = slots
		for _, r := range slices.Concat(fresh, old) {
			free -= max(r.Slots, 1)
		}
	}
	switch {
	case len(fresh) > strength:
		return move{retire: cheapestFirst(fresh)[0].Name}
	case total > strength:
		return move{retire: nextToRetire(old)}
	case len(fresh) < strength && free > 0:
		return move{start: min(max(strength-total, 1), free)}
	case len(old) > 0:
		return move{retire: nextToRetire(old)}
	default:
		return move{}
	}
}

// nextToRetire takes broken replicas first, then the oldest. An address, or a
// replica with GPUs, that the operator has drained comes last: its replacement
// stays drained, so it would neither serve as a canary nor make up for the next one's absence.
func nextToRetire(old []replica) string {
	rank := func(r replica) int {
		switch {
		case r.drained && (!r.Owned || len(r.GPUs) > 0):
			return 2
		case r.serving():
			return 1
		default:
			return 0
		}
	}
	return slices.MinFunc(old, func(a, b replica) int { return cmp.Or(rank(a)-rank(b), fleet.CompareNames(a.Name, b.Name)) }).Name
}

// slots is how many managed replicas can exist at once; zero is no limit.
func (s stepwise) slots(in intent) int {
	switch {
	case s.traits.InPlace:
		return len(in.Addresses)
	case s.traits.Slots == 0 && s.fleet.Fits(in.Count+1) != nil:
		return in.Count // There is no memory for one more.
	default:
		return s.traits.Slots
	}
}

// rollTo brings the pool to full strength on d's target. With strict set, every
// new replica must be serving before the next old one goes; without, only
// those still warming are waited for, so that one sick replica cannot block an undo.
func (s stepwise) rollTo(ctx context.Context, ch *turn, d *deployment, strict bool) error {
	for {
		err := ch.awaitServing(ctx, d.opt.Timeout.Duration(), func(r replica) bool {
			return d.isNew(r) && (strict || r.status.Health == pool.HealthWarming && r.crashes == 0)
		})
		if err != nil {
			return err
		}
		if done, err := s.advance(ctx, ch, d, false); done || err != nil {
			return err
		}
	}
}

// advance makes a roll's next move. With one set, it starts no more than one replica.
func (s stepwise) advance(ctx context.Context, ch *turn, d *deployment, one bool) (done bool, err error) {
	in, all := ch.wanted(), ch.managed()
	fresh, strength := where(all, d.isNew), ch.strength(in)
	switch next := nextMove(fresh, where(all, d.isOld), strength, s.slots(in)); {
	case next.retire != "":
		if err := ch.checkRetiring(d, where(all, named(next.retire))[0]); err != nil {
			return false, err
		}
		ch.say("draining %s", next.retire)
		return false, s.converge(ctx, ch, s.resized(d.target, len(all)-1, []string{next.retire}))
	case next.start > 0:
		if one {
			next.start = 1
		}
		newer := ch.newerThanNow()
		began, timeout := time.Now(), d.opt.Timeout.Duration()
		// A start command, or a scheduler, may take its time before the replica exists.
		starting, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the new replica had not started after %s", d.opt.Timeout))
		defer cancel()
		if err := s.converge(starting, ch, s.resized(d.target, len(all)+next.start, nil)); err != nil {
			return false, err
		}
		return false, s.awaitStarted(ctx, ch, timeout-time.Since(began).Truncate(time.Second), func(r replica) bool { return r.Managed && newer(r) })
	case len(fresh) < strength:
		return false, fmt.Errorf("%w: %d replicas are wanted, and there is room for %d", fleet.ErrDoesNotFit, strength, len(fresh))
	default:
		return true, nil
	}
}

// checkRetiring keeps a deploy from stopping the last replica that serves, if a
// drain has spoiled the plan that it began with.
func (ch *turn) checkRetiring(d *deployment, r replica) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	forward := ch.intent.Work.Phase == phaseCanary || ch.intent.Work.Phase == phaseRolling
	if forward && ch.shortHanded && !d.opt.AllowBelowBase && r.serving() && ch.pool.Serving() == 1 {
		return fmt.Errorf("%w: since a drain, %s is the only one that does", ErrBelowBase, r.Name)
	}
	return nil
}

// plan plays the roll's own moves on a copy of the pool.
func (s stepwise) plan(d *deployment) (Plan, error) {
	in, all, serving := s.wanted(), s.managed(), s.pool.Serving()
	plan := Plan{From: versionOf(in.Spec), To: versionOf(d.target), Replicas: s.strength(in), Lowest: serving, Base: s.base()}
	fresh, old := where(all, d.isNew), where(all, d.isOld)
	atFirst, canary := serving, !d.opt.SkipCanary
	slots := s.slots(in)
	var vacated replica
	for {
		next := nextMove(fresh, old, plan.Replicas, slots)
		if next == (move{}) {
			break
		}
		if next.retire != "" {
			plan.DrainFirst = plan.DrainFirst || len(fresh)+len(old) <= plan.Replicas
			vacated = where(all, named(next.retire))[0]
			fresh, old = slices.DeleteFunc(fresh, named(next.retire)), slices.DeleteFunc(old, named(next.retire))
			if vacated.serving() {
				serving--
			}
			plan.Lowest = min(plan.Lowest, serving)
			plan.Steps = append(plan.Steps, fmt.Sprintf("drain %s and stop it (%d serving)", next.retire, serving))
			continue
		}
		started := replica{status: pool.ReplicaStatus{State: pool.Serving}}
		step := "start a new replica"
		if s.traits.InPlace && vacated.Name != "" {
			step = "start the new version on " + vacated.Name
		}
		if vacated.drained && (s.traits.InPlace || len(vacated.GPUs) > 0) {
			step += ", which stays drained"
		} else {
			serving++
			step += fmt.Sprintf(" and wait for it to serve (%d serving)", serving)
		}
		fresh, plan.Steps = append(fresh, started), append(plan.Steps, step)
		if canary {
			canary = false
			plan.Steps = append(plan.Steps, fmt.Sprintf("give it a share of the traffic and compare it with the old ones, for up to %s",
				cmp.Or(d.opt.Canary, unit.Seconds(DefaultCanary))))
		}
	}
	return plan, s.checkPlan(plan, atFirst, d.opt)
}
