package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
)

// declared is the roller of a pool whose replicas Kubernetes replaces. The
// intent's count and version follow the cluster's: a change writes once, and
// then waits for whatever the cluster does about it.
type declared struct {
	*Controller
	cluster fleet.Orchestrator
}

// heed gives no flag a say, since the cluster keeps its own count and version.
func (declared) heed(Flags) Flags { return Flags{} }

func (declared) scales(fleet.Spec) bool { return true }

func (k declared) describeLocked(status *Status) { status.Orchestrator = k.declared.Name }

func (k declared) awaitReady(ctx context.Context) error { return k.awaitProbed(ctx) }

// loan is what a Hold has changed in the cluster. It is kept with the
// operator's intent, so that the next start can undo it if muster dies.
type loan struct {
	// From is the count before the Hold, and To the one that it set.
	From   int        `json:"from"`
	To     int        `json:"to"`
	Canary fleet.Spec `json:"canary,omitzero"`
}

// followLocked brings the intent in line with the cluster's declaration.
func (k declared) followLocked() {
	spec := k.declared.Spec
	if spec.IsZero() {
		return
	}
	// The old version stays the intent's until the deploy of the new one has succeeded.
	deploying := k.intent.Work.Phase != "" && k.intent.Work.Target.Version() == spec.Version()
	for _, in := range []*intent{&k.intent, k.operatorsLocked()} {
		in.Count = k.declared.Count
		if !deploying && in.Spec.Version() != spec.Version() {
			if !in.Spec.SameCommand(spec) {
				in.adopt(spec)
			}
			in.Spec, k.unsaved = spec, true
		}
	}
}

func (k declared) declaration() fleet.Declaration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.declared
}

// guestLocked goes by the cluster's mark, which routers that share no store see too.
func (k declared) guestLocked() (lead.Canary, bool) {
	if i := slices.IndexFunc(k.members, func(m *member) bool { return m.Canary }); i >= 0 {
		return lead.Canary{Replica: k.members[i].Name, Share: 1 / float64(max(k.declared.Count+1, 2))}, true
	}
	return lead.Canary{}, true
}

// restore writes nothing, unless an earlier muster left a deploy or a drill unfinished.
func (k declared) restore(ctx context.Context, ch *turn) (func() error, error) {
	present := names(k.snapshot())
	k.edit(func(in *intent) {
		in.Flags, in.Addresses = seenFlags{}, nil
		in.Drained = slices.DeleteFunc(in.Drained, func(name string) bool { return !slices.Contains(present, name) })
		if in.end(); in.Work.Target.Template == "" { // It was meant for another kind of fleet.
			in.Work = work{}
		}
		k.followLocked()
		ch.takeUpLocked(in.Work)
	})
	in := k.wanted()
	if in.Work.Phase == "" && in.Loan == nil {
		return nil, nil
	}
	return func() error {
		err := errors.Join(ch.awaitWarm(ctx), k.repay(ctx, ch))
		if in.Work.Phase == "" {
			return err
		}
		d := ch.resumed(in.Work)
		d.rolled = k.declaration().Spec.Version() == d.target.Version()
		_, deployErr := ch.carryOut(ctx, d)
		return errors.Join(err, deployErr)
	}, nil
}

// cause is change.cause, with a warning where the cluster would not wait for a drain.
func (k declared) cause(ch *turn) {
	ch.cause()
	now := k.declaration()
	ungated := "the engine of " + now.Name + " is not behind `muster gate`, so a Pod that Kubernetes ends may break its streams"
	if !now.Gated && !slices.Contains(ch.gathered().warnings, ungated) {
		ch.warn("%s", ungated)
	}
}

func (k declared) evict(ctx context.Context, ch *turn, name string) error {
	k.cause(ch)
	if err := k.cluster.Evict(ch.seat.Fence(ctx), name); err != nil {
		return err
	}
	return k.awaitDepartures(ctx, ch)
}

func (k declared) awaitStrength(ctx context.Context, ch *turn) error {
	return k.awaitInstances(ctx, ch, k.opt.StartTimeout, func(fleet.Instance) bool { return true }, atCount)
}

func (k declared) release(ch *turn, _ intent) error { return k.repay(ch.leading, ch) }

// reachCluster refuses a change that the cluster could not be told of.
func (k declared) reachCluster(ctx context.Context) error {
	if err := k.cluster.Refresh(ctx); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	return nil
}

// borrow notes what a Hold is about to change in the cluster.
func (k declared) borrow(ch *turn, change func(*loan)) error {
	if !ch.held {
		return nil
	}
	ch.mu.Lock()
	l := loan{From: ch.declared.Count, To: ch.declared.Count}
	if ch.kept.Loan != nil {
		l = *ch.kept.Loan
	}
	change(&l)
	ch.kept.Loan, ch.unsaved = &l, true
	ch.mu.Unlock()
	return ch.save()
}

// repay undoes a loan, but not a count that someone else has set since.
func (k declared) repay(ctx context.Context, ch *turn) error {
	l := ch.wanted().Loan
	if l == nil {
		return nil
	}
	err := k.dismissCanary(ctx, ch, l.Canary)
	if count := k.declaration().Count; err == nil && count == l.To && count != l.From {
		err = k.setCount(ctx, ch, l.From)
	}
	if err == nil {
		ch.note(func(in *intent) { in.Loan = nil })
	}
	return err
}
