package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

// This file and its two neighbours are the changes on a fleet.Orchestrator.
// There the intent's count and version follow the cluster's: a change writes
// once, and then waits for whatever the cluster does about it.

// loan is what a Hold has changed in the cluster. It is kept with the
// operator's intent, so that the next start can undo it if muster dies.
type loan struct {
	// From is the count before the Hold, and To the one that it set.
	From   int        `json:"from"`
	To     int        `json:"to"`
	Canary fleet.Spec `json:"canary,omitzero"`
}

// followLocked brings the intent in line with the cluster's declaration.
func (c *Controller) followLocked() {
	spec := c.declared.Spec
	if spec.IsZero() {
		return
	}
	// The old version stays the intent's until the deploy of the new one has succeeded.
	deploying := c.intent.Work.Phase != "" && c.intent.Work.Target.Version() == spec.Version()
	for _, in := range []*intent{&c.intent, c.operatorsLocked()} {
		in.Count = c.declared.Count
		if !deploying && in.Spec.Version() != spec.Version() {
			if !in.Spec.SameCommand(spec) {
				in.adopt(spec)
			}
			in.Spec, c.unsaved = spec, true
		}
	}
}

func (c *Controller) declaration() fleet.Declaration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.declared
}

// endDeploy forgets the deploy in the intent, whose version then follows the cluster's again.
func (c *Controller) endDeploy() {
	c.note(func(in *intent) {
		in.Work = work{}
		c.followLocked()
	})
}

// guestCanaryLocked holds another router's canary to a canary's share.
func (c *Controller) guestCanaryLocked(m *member, present bool) {
	switch {
	case !m.Canary || c.trial != nil:
	case present:
		c.pool.SetCanary(m.Name, 1/float64(max(c.declared.Count+1, 2)))
	default:
		c.pool.SetCanary("", 0)
	}
}

// restoreOrchestrated writes nothing, unless an earlier muster left a deploy or a drill unfinished.
func (ch *change) restoreOrchestrated(ctx context.Context) {
	present := names(ch.snapshot())
	ch.edit(func(in *intent) {
		in.Flags, in.Addresses = seenFlags{}, nil
		in.Drained = slices.DeleteFunc(in.Drained, func(name string) bool { return !slices.Contains(present, name) })
		if in.end(); in.Work.Target.Template == "" { // It was meant for another kind of fleet.
			in.Work = work{}
		}
		ch.followLocked()
		if w := in.Work; w.Action != "" {
			ch.by.Actor, ch.by.Why, ch.what, ch.action = w.Actor, w.Why, w.What, w.Action
		}
	})
	in := ch.wanted()
	if in.Work.Phase == "" && in.Loan == nil {
		ch.end()
		close(ch.restored)
		return
	}
	close(ch.restored)
	err := errors.Join(ch.awaitWarm(ctx), ch.repay(ctx))
	if w := in.Work; w.Phase != "" {
		ch.say("finishing %q, which %s began before muster stopped", w.What, w.Actor)
		_, deployErr := ch.carryOut(ctx, &deployment{target: w.Target, opt: w.Options, report: DeployReport{Resumed: true}})
		err = errors.Join(err, deployErr)
	}
	if err != nil && !ch.stopping() {
		ch.say("%v", err)
	}
}

// awaitOrchestrated is AwaitReady where the replicas are the cluster's to mend:
// the router must stay up while they are few or broken. It fails only for a
// wrong key or model.
func (c *Controller) awaitOrchestrated(ctx context.Context) error {
	began := time.Now()
	return c.await(ctx, func(replicas []replica) (bool, error) {
		ready := where(replicas, func(r replica) bool { return r.Unready == "" && !r.leaving })
		if len(ready) > 0 && !slices.ContainsFunc(ready, func(r replica) bool { return r.status.Problem == nil }) {
			return false, ready[0].failure()
		}
		warming := slices.ContainsFunc(ready, func(r replica) bool { return r.status.State == pool.Warming && r.failure() == nil })
		return !warming || time.Since(began) > adoptedPatience, nil
	})
}

// reachCluster refuses a change that the cluster could not be told of.
func (c *Controller) reachCluster(ctx context.Context) error {
	if err := c.orchestrator.Refresh(ctx); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	return nil
}

// cause marks the change as the reason why replicas leave from now on.
func (ch *change) cause() {
	ch.mu.Lock()
	ch.causing = true
	declared := ch.declared
	ch.mu.Unlock()
	const ungated = "the engine of %s is not behind `muster gate`, so a Pod that Kubernetes ends may break its streams"
	if !declared.Gated && !slices.Contains(ch.gathered().warnings, fmt.Sprintf(ungated, declared.Name)) {
		ch.warn(ungated, declared.Name)
	}
}

// borrow notes what a Hold is about to change in the cluster.
func (ch *change) borrow(change func(*loan)) error {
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
func (ch *change) repay(ctx context.Context) error {
	l := ch.wanted().Loan
	if l == nil {
		return nil
	}
	err := ch.dismissCanary(ctx, l.Canary)
	if count := ch.declaration().Count; err == nil && count == l.To && count != l.From {
		err = ch.setCount(ctx, l.From)
	}
	if err == nil {
		ch.note(func(in *intent) { in.Loan = nil })
	}
	return err
}

// Evict ends a replica as the drain of its node would, and returns once it has
// drained. It wraps fleet.ErrUnsupported off Kubernetes.
func (h *Hold) Evict(ctx context.Context, name string) ([]DrainReport, error) {
	ch := h.ch
	if ch.orchestrator == nil {
		return nil, fmt.Errorf("an eviction is %w: they are not Pods", fleet.ErrUnsupported)
	}
	return under(ctx, h, "evict", func(ctx context.Context) ([]DrainReport, error) {
		ch.cause()
		err := ch.orchestrator.Evict(ctx, name)
		if err == nil {
			err = ch.awaitDepartures(ctx)
		}
		return ch.gathered().drains, err
	})
}

func (ch *change) awaitDepartures(ctx context.Context) error {
	return ch.await(ctx, func([]replica) (bool, error) { return ch.departures() == 0, nil })
}

func (ch *change) departures() int {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.departing
}

// newInstances returns a test for the instances that appear after this call.
func (c *Controller) newInstances() func(fleet.Instance) bool {
	known := map[string]bool{}
	for _, instance := range c.declaration().Instances {
		known[instance.ID] = true
	}
	return func(instance fleet.Instance) bool { return !known[instance.ID] }
}

// awaitInstances waits until shaped holds, those that pick selects serve, and
// those that leave have drained. The timeout starts anew whenever one begins to serve.
func (ch *change) awaitInstances(ctx context.Context, timeout time.Duration, pick func(fleet.Instance) bool, shaped func(fleet.Declaration) (bool, error)) error {
	progress, seen, served := time.Now(), map[string]time.Time{}, map[string]bool{}
	var said string
	return ch.await(ctx, func(replicas []replica) (bool, error) {
		declared := ch.declaration()
		done, err := shaped(declared)
		if err != nil {
			return false, err
		}
		awaited := ""
		for _, instance := range declared.Instances {
			if !pick(instance) || served[instance.ID] {
				continue
			}
			why, err := obstacle(instance, replicas)
			switch first, waited := seen[instance.ID]; {
			case err != nil:
				return false, err
			case why == "":
				if served[instance.ID], progress = true, time.Now(); waited {
					ch.noteStarted(StartReport{Replica: instance.Name, Took: unit.Since(first)})
				}
			case !waited:
				seen[instance.ID] = time.Now()
				fallthrough
			default:
				awaited = instance.Name + " to serve (" + why + ")"
			}
		}
		if awaited == "" && !done {
			awaited = "Kubernetes to act on " + declared.Name
		}
		switch {
		case awaited == "":
			return ch.departures() == 0, nil
		case ch.departures() > 0: // A new replica may be waiting for the GPU of one that drains.
			progress = time.Now()
		case time.Since(progress) > timeout:
			return false, fmt.Errorf("muster waited %s for %s; see `kubectl describe`, or allow more time", unit.Seconds(timeout), awaited)
		}
		if awaited != said {
			said = awaited
			ch.say("waiting for %s", awaited)
		}
		return false, nil
	})
}

// obstacle says what an instance is waiting for, or by an error why it never will serve.
func obstacle(instance fleet.Instance, replicas []replica) (string, error) {
	listed := where(replicas, func(r replica) bool { return r.Name == instance.Name && !r.leaving })
	switch {
	case instance.Stuck:
		return "", errors.New(fleet.WithLog(instance.Name+" cannot serve: "+instance.Unready, instance.Log))
	case instance.Unready != "":
		return instance.Unready, nil
	case len(listed) == 0:
		return "it is not listed yet", nil
	case listed[0].settled():
		return "", nil
	default:
		return "it is " + string(listed[0].status.State) + ": " + printable.Line(listed[0].status.Reason), listed[0].failure()
	}
}

// atCount is a test for awaitInstances: the cluster has as many as it wants.
func atCount(declared fleet.Declaration) (bool, error) {
	have := 0
	for _, instance := range declared.Instances {
		if !instance.Canary {
			have++
		}
	}
	return have == declared.Count, nil
}
