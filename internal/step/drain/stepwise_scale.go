package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

// resize stores the intent, and leaves it to settle to tell the fleet. The new
// replicas of a scale that fail are taken away again, and the count is left at what works.
func (s stepwise) resize(_ context.Context, ch *turn, edit func(*intent), victims ...string) (settle, error) {
	had, newer := s.wanted().Count, s.newerThanNow()
	if err := s.commit(edit); err != nil {
		return nil, err
	}
	return func(ctx context.Context, until stage) error {
		err := s.reach(ctx, ch, until, victims)
		if err == nil || until == placed || ch.action != "scale" || s.wanted().Count <= had || ch.stopping() {
			return err
		}
		failed := where(s.managed(), func(r replica) bool { return newer(r) && !r.serving() })
		works := max(had, len(s.managed())-len(failed))
		s.note(func(in *intent) { in.Count = works })
		ch.warn("the count was set to %d", works)
		return errors.Join(err, s.reach(ch.leading, ch, settled, names(failed)))
	}, nil
}

// reach brings the fleet to the intent's strength and addresses, whatever the versions of its replicas.
func (s stepwise) reach(ctx context.Context, ch *turn, until stage, victims []string) error {
	in, newer := s.wanted(), s.newerThanNow()
	want := s.resized(in.Spec, s.strength(in), victims)
	if until == settled {
		if err := s.converge(ctx, ch, want); err != nil {
			return err
		}
		return s.awaitStarted(ctx, ch, s.opt.StartTimeout, func(r replica) bool { return newer(r) && r.Owned })
	}
	if err := s.apply(ctx, ch, want); err != nil {
		return err
	}
	// A replica may have to wait for its GPU, but the autoscaler must not wait for ever.
	ctx, cancel := context.WithTimeout(ctx, s.opt.StartTimeout)
	defer cancel()
	return s.await(ctx, func(all []replica) (bool, error) {
		return hasShape(where(all, func(r replica) bool { return !r.leaving }), want), nil
	})
}

func (s stepwise) apply(ctx context.Context, ch *turn, want fleet.Desired) error {
	ch.cause()
	return s.fleet.Apply(ctx, want)
}

// awaitStarted is awaitServing for new replicas, whose times it notes.
func (s stepwise) awaitStarted(ctx context.Context, ch *turn, timeout time.Duration, pick func(replica) bool) error {
	err := ch.awaitServing(ctx, timeout, pick)
	for _, r := range where(ch.snapshot(), func(r replica) bool { return pick(r) && r.serving() }) {
		took := r.status.Startup
		if !r.Started.IsZero() {
			took = unit.Seconds(r.status.Since.Sub(r.Started))
		}
		ch.noteStarted(StartReport{Replica: r.Name, Took: took})
	}
	return err
}

// resized is what to ask of the fleet for it to hold total managed replicas:
// those that it has, less the victims and then the cheapest, plus new ones of spec.
func (s stepwise) resized(spec fleet.Spec, total int, victims []string) fleet.Desired {
	stay := cheapestFirst(where(s.managed(), func(r replica) bool { return !slices.Contains(victims, r.Name) }))
	excess := max(len(stay)-total, 0)
	want := fleet.Desired{Victims: slices.Concat(victims, names(stay[:excess])), Addresses: s.wanted().Addresses}
	if !spec.IsZero() {
		want.Groups = []fleet.Group{{Spec: spec, Count: max(total-len(stay), 0)}}
	}
	for _, r := range stay[excess:] {
		i := slices.IndexFunc(want.Groups, func(g fleet.Group) bool { return g.Spec.Version() == r.version })
		if i < 0 {
			i, want.Groups = len(want.Groups), append(want.Groups, fleet.Group{Spec: r.Spec})
		}
		want.Groups[i].Count++
	}
	return want
}

// converge applies want, and waits until the fleet holds just that: those who
// leave are drained and gone, and the new ones exist, though they may not serve yet.
func (s stepwise) converge(ctx context.Context, ch *turn, want fleet.Desired) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := s.apply(ctx, ch, want); err != nil {
		return err
	}
	return s.awaitShape(ctx, ch, want)
}

func (s stepwise) awaitShape(ctx context.Context, ch *turn, want fleet.Desired) error {
	return ch.await(ctx, func(replicas []replica) (bool, error) {
		ch.mu.Lock()
		defer ch.mu.Unlock()
		if ch.departing > 0 {
			return false, nil
		}
		if err := ch.stopErr; err != nil {
			ch.stopErr = nil
			return false, err
		}
		return hasShape(replicas, want), nil
	})
}

func hasShape(replicas []replica, want fleet.Desired) bool {
	lacking := map[string]int{}
	for _, group := range want.Groups {
		lacking[group.Spec.Version()] += group.Count
	}
	for _, r := range replicas {
		if r.Managed {
			lacking[r.version]--
		}
	}
	for _, n := range lacking {
		if n != 0 {
			return false
		}
	}
	return true
}
