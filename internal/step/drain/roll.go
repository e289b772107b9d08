package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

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
// replica with GPUs, that the operator has drained comes last:
// its replacement stays drained, so it
// would neither serve as a canary nor make up for the next one's absence.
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
func (c *Controller) slots(in intent) int {
	switch {
	case c.traits.InPlace:
		return len(in.Addresses)
	case c.traits.Slots == 0 && c.fleet.Fits(in.Count+1) != nil:
		return in.Count // There is no memory for one more.
	default:
		return c.traits.Slots
	}
}

// roll brings the pool to full strength on d's target. With strict set, every
// new replica must be serving before the next old one goes; without, only
// those still warming are waited for, so that one sick replica cannot block an undo.
func (ch *change) roll(ctx context.Context, d *deployment, strict bool) error {
	for {
		err := ch.awaitServing(ctx, d.opt.Timeout.Duration(), func(r replica) bool {
			return d.isNew(r) && (strict || r.status.Health == pool.HealthWarming && r.crashes == 0)
		})
		if err != nil {
			return err
		}
		if done, err := ch.advance(ctx, d, false); done || err != nil {
			return err
		}
	}
}

// advance makes a roll's next move. With one set, it starts no more than one replica.
func (ch *change) advance(ctx context.Context, d *deployment, one bool) (done bool, err error) {
	in, all := ch.wanted(), ch.managed()
	fresh, strength := where(all, d.isNew), ch.strength(in)
	switch next := nextMove(fresh, where(all, d.isOld), strength, ch.slots(in)); {
	case next.retire != "":
		if err := ch.checkRetiring(d, where(all, named(next.retire))[0]); err != nil {
			return false, err
		}
		ch.say("draining %s", next.retire)
		return false, ch.converge(ctx, ch.resized(d.target, len(all)-1, []string{next.retire}))
	case next.start > 0:
		if one {
			next.start = 1
		}
		newer := ch.newerThanNow()
		began, timeout := time.Now(), d.opt.Timeout.Duration()
		// A start command, or a scheduler, may take its time before the replica exists.
		starting, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the new replica had not started after %s", d.opt.Timeout))
		defer cancel()
		if err := ch.converge(starting, ch.resized(d.target, len(all)+next.start, nil)); err != nil {
			return false, err
		}
		return false, ch.awaitStarted(ctx, timeout-time.Since(began).Truncate(time.Second), func(r replica) bool { return r.Managed && newer(r) })
	case len(fresh) < strength:
		return false, fmt.Errorf("%w: %d replicas are wanted, and there is room for %d", fleet.ErrDoesNotFit, strength, len(fresh))
	default:
		return true, nil
	}
}
