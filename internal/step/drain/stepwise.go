package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
)

// stepwise is the roller that replaces replicas itself. It tells the fleet the
// whole of what is wanted, one move at a time, and drains whatever then leaves.
type stepwise struct{ *Controller }

func (stepwise) heed(flags Flags) Flags { return flags }

func (s stepwise) scales(spec fleet.Spec) bool { return s.traits.Scales && !spec.IsZero() }

// followLocked has nothing to follow, since nobody else changes the pool.
func (stepwise) followLocked() {}

// restore makes the first Apply.
func (s stepwise) restore(ctx context.Context, ch *turn) (func() error, error) {
	adopted := where(s.snapshot(), func(r replica) bool { return r.Managed })
	want := s.mergeAtStart(ch, adopted)
	err := s.apply(ctx, ch, want)
	if kept := where(adopted, func(r replica) bool { return r.Adopted }); len(kept) > 0 {
		ch.say("adopted %s, still running from the last muster", list(names(kept)))
	}
	in := s.wanted()
	back := &deployment{target: in.Spec}
	if err != nil || in.Work.Action == "" && len(adopted) <= s.strength(in) && !slices.ContainsFunc(adopted, back.isOld) {
		return nil, err
	}
	return func() error { return s.finishWork(ctx, ch, want, len(adopted)) }, nil
}

// mergeAtStart settles the intent, and returns what to ask of the fleet first:
// the replicas that run, topped up to strength.
func (s stepwise) mergeAtStart(ch *turn, adopted []replica) fleet.Desired {
	ch.edit(func(in *intent) {
		if in.merge(ch.flags, len(adopted) > 0) {
			// Restarting with another command is being told to replace them.
			d := deployment{target: ch.flags.Spec, fromFlags: true, opt: change.DeployOptions{SkipCanary: !ch.opt.TakesOver}}
			in.Work = d.work(ch)
			in.Work.Action, in.Work.What, in.Work.Why = "deploy", "deploy", "muster was started with another command"
		}
		if slots := ch.traits.Slots; slots > 0 {
			in.Count = min(in.Count, slots)
		}
		ch.atStart = true
		if ch.takeUpLocked(in.Work); in.Work.Phase != "" {
			ch.recallVacanciesLocked()
		}
	})
	ch.workers.Go(func() { _ = ch.save() }) // A store in trouble must not keep replicas from starting.
	in := ch.wanted()
	spec, victims := in.Spec, in.Work.Victims
	if in.Work.Phase == phaseRolling {
		spec = in.Work.Target
	}
	if in.Work.Action != "remove" {
		victims = nil
	}
	// Any excess is left to the roll, which knows which replicas to keep.
	stay := where(ch.managed(), func(r replica) bool { return !slices.Contains(victims, r.Name) })
	total := max(ch.strength(in), len(stay))
	if ch.traits.Slots > 0 && slices.ContainsFunc(stay, func(r replica) bool { return r.Outdated }) {
		total = len(stay) // Which devices are free is the roll's to work out.
	}
	return s.resized(spec, total, victims)
}

func (s stepwise) finishWork(ctx context.Context, ch *turn, first fleet.Desired, adopted int) error {
	in := ch.wanted()
	w := in.Work
	d := ch.resumed(w)
	if w.Phase == phaseCanary || w.Phase == phaseUndoing {
		_ = s.beginTrial(ch, d) // A replica that has not passed gets no more than its share. Only a drill's trial can fail.
	}
	err := s.awaitShape(ctx, ch, first)
	if err == nil {
		err = ch.awaitWarm(ctx)
	}
	if w.Phase != "" {
		_, deployErr := ch.carryOut(ctx, d)
		return errors.Join(err, deployErr)
	}
	if err == nil {
		err = s.align(ctx, ch)
	}
	done := "Brought the pool in line with its settings"
	if d.report.Resumed {
		done = fmt.Sprintf("Finished %q after a restart", w.What)
	}
	_, err = ch.finish(ch.size(in)-ch.strength(in)+adopted, done, err)
	return err
}

func (s stepwise) awaitReady(ctx context.Context) error {
	err := s.awaitStart(ctx)
	if differences := s.Status().Differences; err != nil && ctx.Err() == nil && len(differences) > 0 {
		return fmt.Errorf("%w\nEarlier changes to the pool are in force: %s. A setting overrides them once it is itself changed",
			err, strings.Join(differences, "; "))
	}
	return err
}

func (s stepwise) awaitStart(ctx context.Context) error {
	w := waiter{say: func(string, ...any) {}, began: time.Now()}
	if s.narrating.CompareAndSwap(false, true) {
		defer s.narrating.Store(false)
		w.say = change.Own("").Tell(s.opt.Progress).Sayf
	}
	var firstServed time.Time
	return s.await(ctx, func(replicas []replica) (bool, error) {
		s.mu.Lock()
		starting, strength := s.current != nil && s.current.atStart, s.strength(s.intent)
		s.mu.Unlock()
		if starting {
			w.began = time.Now()
			return false, nil
		}
		replicas = where(replicas, func(r replica) bool { return !r.leaving })
		if len(where(replicas, func(r replica) bool { return r.Managed })) < strength {
			return false, nil
		}
		anyServes := slices.ContainsFunc(replicas, replica.serving)
		if anyServes && firstServed.IsZero() {
			firstServed = time.Now()
		}
		awaited := where(replicas, func(r replica) bool {
			switch {
			case r.settled() || !r.listed || r.status.Leak != "": // It can be accepted only while muster runs.
				return false
			case r.Owned: // One that differs from its pool is kept out, and status says why.
				return r.status.Drift == nil || !anyServes
			default:
				return !anyServes || r.failure() == nil && time.Since(firstServed) < addressPatience
			}
		})
		return w.judge(awaited, replicas, s.opt.StartTimeout)
	})
}

func (stepwise) evict(context.Context, *turn, string) error {
	return fmt.Errorf("an eviction is %w: they are not Pods", fleet.ErrUnsupported)
}

func (s stepwise) awaitStrength(ctx context.Context, ch *turn) error {
	return ch.awaitServing(ctx, s.opt.StartTimeout, func(replica) bool { return true })
}

func (s stepwise) release(ch *turn, scratch intent) error {
	if in := s.wanted(); scratch.Count == in.Count && scratch.Spec.Version() == in.Spec.Version() && scratch.Work.Phase == in.Work.Phase {
		return nil
	}
	return s.align(ch.leading, ch)
}

// guestLocked goes by the leader's orders, which name a version until its first replica exists.
func (s stepwise) guestLocked() (lead.Canary, bool) {
	canary := s.following.orders.Canary
	for _, m := range s.members {
		if canary.Version != "" && m.version == canary.Version {
			canary.Replica = cmp.Or(canary.Replica, m.Name)
		}
	}
	return canary, s.follows()
}

func (s stepwise) describeLocked(status *Status) {
	in := s.operatorsLocked()
	status.Differences = differences(*in, s.flags, s.traits)
	if status.Desired == 0 && in.Spec.IsZero() { // A DNS name wants what it lists.
		for _, m := range s.members {
			if !m.leaving {
				status.Desired++
			}
		}
	}
}

// differences says where the intent is not what the flags alone would give.
func differences(in intent, flags Flags, traits fleet.Traits) []string {
	var lines []string
	if !in.Spec.IsZero() && !in.Spec.SameCommand(flags.Spec) {
		lines = append(lines, fmt.Sprintf("the command is `%s`; the settings say `%s`", in.Spec, flags.Spec))
	}
	if traits.Scales && !in.Spec.IsZero() && in.Count != flags.Replicas {
		lines = append(lines, fmt.Sprintf("the count is %d; the settings say %d", in.Count, flags.Replicas))
	}
	for _, address := range in.Addresses {
		if !slices.Contains(flags.URLs, address.URL) {
			lines = append(lines, fmt.Sprintf("%s (%s) was added; the settings do not list it", address.Name, address.URL))
		}
	}
	for _, url := range in.Flags.URLs {
		if !slices.ContainsFunc(in.Addresses, func(a fleet.Address) bool { return a.URL == url }) {
			lines = append(lines, fmt.Sprintf("%s was removed; the settings list it", url))
		}
	}
	return lines
}
