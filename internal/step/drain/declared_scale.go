package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

// resize leaves the count as it was asked for even if new replicas fail: the
// cluster goes on trying, and may be adding a machine for them.
func (k declared) resize(ctx context.Context, ch *turn, edit func(*intent), victims ...string) (settle, error) {
	if err := k.reachCluster(ctx); err != nil {
		return nil, err
	}
	in, isNew := k.wanted(), k.newInstances()
	had := in.Count
	if edit(&in); len(in.Addresses) > 0 {
		return nil, invalid.Errorf("the replicas of pool %s are a Deployment's Pods, so none can be added by URL; use `muster scale N`", k.pool.Name())
	}
	return func(ctx context.Context, until stage) error {
		if until == placed { // The count is declared at once, however long the cluster takes to find room.
			return nil
		}
		err := k.awaitInstances(ctx, ch, k.opt.StartTimeout, func(i fleet.Instance) bool { return isNew(i) && !i.Canary }, atCount)
		now := k.declaration()
		if now.Count != in.Count {
			ch.warn("someone else has since set the count to %d", now.Count)
		} else if err != nil {
			ch.warn("%s still asks for %d; `muster scale %d` takes that back", now.Name, in.Count, had)
		}
		if i := slices.IndexFunc(now.Instances, func(i fleet.Instance) bool { return slices.Contains(victims, i.Name) }); err == nil && i >= 0 {
			return fmt.Errorf("the count is now %d, but Kubernetes ended another Pod, as it does when one is not Ready; %s is still there", now.Count, now.Instances[i].Name)
		}
		return err
	}, k.setCount(ctx, ch, in.Count, victims...)
}

// setCount writes the count. If it falls, the victims go first, then the cheapest to lose.
func (k declared) setCount(ctx context.Context, ch *turn, replicas int, victims ...string) error {
	others := cheapestFirst(where(ch.managed(), func(r replica) bool { return !r.Canary && !slices.Contains(victims, r.Name) }))
	victims = append(victims, names(others[:max(len(others)-replicas, 0)])...)
	if len(victims) > 0 {
		k.cause(ch)
	}
	if err := k.borrow(ch, func(l *loan) { l.To = replicas }); err != nil {
		return err
	}
	return k.cluster.Scale(ch.seat.Fence(ctx), replicas, victims)
}

func (k declared) awaitDepartures(ctx context.Context, ch *turn) error {
	return ch.await(ctx, func([]replica) (bool, error) { return ch.departures() == 0, nil })
}

func (ch *turn) departures() int {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.departing
}

// newInstances returns a test for the instances that appear after this call.
func (k declared) newInstances() func(fleet.Instance) bool {
	known := map[string]bool{}
	for _, instance := range k.declaration().Instances {
		known[instance.ID] = true
	}
	return func(instance fleet.Instance) bool { return !known[instance.ID] }
}

// awaitInstances waits until shaped holds, those that pick selects serve, and
// those that leave have drained. The timeout starts anew whenever one begins to serve.
func (k declared) awaitInstances(ctx context.Context, ch *turn, timeout time.Duration, pick func(fleet.Instance) bool, shaped func(fleet.Declaration) (bool, error)) error {
	progress, seen, served := time.Now(), map[string]time.Time{}, map[string]bool{}
	var said string
	return ch.await(ctx, func(replicas []replica) (bool, error) {
		now := k.declaration()
		done, err := shaped(now)
		if err != nil {
			return false, err
		}
		awaited := ""
		for _, instance := range now.Instances {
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
			awaited = "Kubernetes to act on " + now.Name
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
func atCount(now fleet.Declaration) (bool, error) {
	have := 0
	for _, instance := range now.Instances {
		if !instance.Canary {
			have++
		}
	}
	return have == now.Count, nil
}
