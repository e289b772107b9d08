package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

// Scale sets how many replicas muster runs. It waits for new ones to serve,
// and drains the cheapest to lose. New replicas that fail are taken away
// again, and the count is left at what works.
func (c *Controller) Scale(ctx context.Context, by By, replicas int) (ChangeReport, error) {
	ctx, ch, err := c.begin(ctx, by, "scale", fmt.Sprintf("scale to %d", replicas))
	if err != nil {
		return ChangeReport{}, err
	}
	defer ch.end()
	return ch.scale(ctx, replicas)
}

func (ch *change) scale(ctx context.Context, replicas int) (ChangeReport, error) {
	before := ch.wanted()
	if !ch.traits.Scales || before.Spec.IsZero() {
		return ChangeReport{}, invalid.Errorf("pool %s cannot be scaled, because muster does not choose how many replicas it has; "+
			"use `muster add URL` and `muster remove NAME`, or serve it from a command", ch.pool.Name())
	}
	if err := ch.checkCount(replicas); err != nil {
		return ChangeReport{}, err
	}
	if ch.orchestrator != nil {
		return ch.scaleOrchestrated(ctx, func(int) int { return replicas })
	}
	if err := ch.commit(func(in *intent) { in.Count = replicas; in.begin(ch.work()) }); err != nil {
		return ChangeReport{}, err
	}
	if base := ch.base(); replicas < before.Count && replicas+len(before.Addresses) < base {
		ch.warn("the pool is now under its sized base of %d", base)
	}
	newer := ch.newerThanNow()
	err := ch.resize(ctx, before.Spec, ch.opt.StartTimeout)
	if err != nil && replicas > before.Count && !ch.stopping() {
		failed := where(ch.managed(), func(r replica) bool { return newer(r) && !r.serving() })
		works := max(before.Count, len(ch.managed())-len(failed))
		ch.note(func(in *intent) { in.Count = works })
		ch.warn("the count was set to %d", works)
		err = errors.Join(err, ch.resize(ch.leading, before.Spec, ch.opt.StartTimeout, names(failed)...))
	}
	return ch.finish(ch.size(before), fmt.Sprintf("Scaled from %d to %s", before.Count, unit.Count(replicas, "replica")), err)
}

// Add puts a replica that someone else runs into the pool, and waits for it to
// serve. One that cannot serve is taken out again, unless it only differs from
// its pool: then it stays listed, so that the difference can be seen and accepted.
func (c *Controller) Add(ctx context.Context, by By, url string) (ChangeReport, error) {
	url, err := fleet.ParseReplicaURL(url)
	if err != nil {
		return ChangeReport{}, err
	}
	if c.orchestrator != nil {
		return ChangeReport{}, invalid.Errorf("the replicas of pool %s are a Deployment's Pods, so none can be added by URL; use `muster scale`", c.pool.Name())
	}
	ctx, ch, err := c.begin(ctx, by, "add", "add "+url)
	if err != nil {
		return ChangeReport{}, err
	}
	defer ch.end()
	if r, err := c.find(url); err == nil {
		return ChangeReport{}, invalid.Errorf("%s is already in pool %s as %s, which is %s", url, c.pool.Name(), r.Name, r.status.State)
	}
	before := c.wanted()
	var address fleet.Address
	if err := c.commit(func(in *intent) { address = in.addURL(url); in.begin(ch.work(address.Name)) }); err != nil {
		return ChangeReport{}, err
	}
	if err = ch.resize(ctx, before.Spec, c.opt.StartTimeout); err == nil {
		err = ch.awaitOne(ctx, address.Name)
	}
	if r, _ := c.find(address.Name); r.status.Drift != nil {
		ch.warn("%s stays listed and out of rotation, until it is mended, accepted or removed", r.Name)
	} else if err != nil && !ch.stopping() {
		c.note(func(in *intent) { in.dropAddress(address.Name) })
		err = errors.Join(err, ch.resize(ch.leading, before.Spec, c.opt.StartTimeout))
	}
	return ch.finish(c.size(before), fmt.Sprintf("Added %s (%s)", address.Name, url), err)
}

// Remove drains a replica and takes it out of the pool. One that muster
// started is stopped, and lowers the count. During another change it drains the
// replica at once, and does the rest when that change has ended.
func (c *Controller) Remove(ctx context.Context, by By, nameOrURL string, opt DrainOptions) (ChangeReport, error) {
	if _, err := c.restoredTerm(ctx); err != nil {
		return ChangeReport{}, err
	}
	r, err := c.removable(nameOrURL)
	if err == nil && (c.Status().Change != nil || opt.Timeout > 0) {
		_, err = c.Drain(ctx, by, r.Name, DrainOptions{Timeout: opt.Timeout, Cause: "remove"})
	}
	if err != nil {
		return ChangeReport{}, err
	}
	ctx, ch, err := c.beginInTurn(ctx, by, "remove", "remove "+secret.MaskURL(nameOrURL))
	if err != nil {
		return ChangeReport{}, err
	}
	defer ch.end()
	if _, err := c.find(r.Name); err != nil {
		return ChangeReport{}, fmt.Errorf("%s has been stopped by another change, which set the count; `muster scale` lowers it", r.Name)
	}
	return ch.remove(ctx, r.Name)
}

func (c *Controller) removable(nameOrURL string) (replica, error) {
	r, err := c.find(nameOrURL)
	switch in := c.wanted(); {
	case err != nil:
	case r.leaving:
		err = invalid.Errorf("%s is being removed already", r.Name)
	case r.Canary:
		err = invalid.Errorf("%s is the canary of a deploy; abort that deploy, or delete the Pod", r.Name)
	case !r.Managed && !in.lists(r.Name):
		err = invalid.Errorf("%s comes from a DNS name, and would come back; drain it, then take it out of DNS", r.Name)
	}
	return r, err
}

func (ch *change) remove(ctx context.Context, nameOrURL string) (ChangeReport, error) {
	c := ch.Controller
	r, err := c.removable(nameOrURL)
	if err != nil {
		return ChangeReport{}, err
	}
	if c.orchestrator != nil {
		return ch.scaleOrchestrated(ctx, func(count int) int { return max(count-1, 0) }, r.Name)
	}
	before := c.wanted()
	err = c.commit(func(in *intent) {
		if in.begin(ch.work(r.Name)); in.lists(r.Name) {
			in.dropAddress(r.Name)
		} else {
			in.Count--
		}
	})
	if err != nil {
		return ChangeReport{}, err
	}
	if err = ch.resize(ctx, before.Spec, c.opt.StartTimeout, r.Name); err != nil && ctx.Err() != nil {
		ch.warn("%s is still removed once it has drained", r.Name)
	}
	if r.serving() && c.pool.Serving() == 0 {
		ch.warn("no replica is serving now")
	}
	return ch.finish(c.size(before), "Removed "+r.Name, err)
}

func (c *Controller) base() int {
	if c.opt.Base == nil {
		return 0
	}
	return c.opt.Base()
}

// newerThanNow returns a test for the replicas that appear after this call.
func (c *Controller) newerThanNow() func(replica) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	serial := c.serial
	return func(r replica) bool { return r.serial > serial }
}

// resize brings the fleet to the intent's strength and addresses, whatever the
// versions of its replicas. New ones start from spec, and are waited for.
func (ch *change) resize(ctx context.Context, spec fleet.Spec, timeout time.Duration, victims ...string) error {
	newer := ch.newerThanNow()
	if err := ch.converge(ctx, ch.resized(spec, ch.strength(ch.wanted()), victims)); err != nil {
		return err
	}
	return ch.awaitStarted(ctx, timeout, func(r replica) bool { return newer(r) && r.Owned })
}

// awaitStarted is awaitServing for new replicas, whose times it notes.
func (ch *change) awaitStarted(ctx context.Context, timeout time.Duration, pick func(replica) bool) error {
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

func (ch *change) noteStarted(start StartReport) {
	ch.mu.Lock()
	ch.started = append(ch.started, start)
	ch.mu.Unlock()
	ch.say("%s is serving after %s", start.Replica, start.Took)
}

// resized is what to ask of the fleet for it to hold total managed replicas:
// those that it has, less the victims and then the cheapest, plus new ones of spec.
func (c *Controller) resized(spec fleet.Spec, total int, victims []string) fleet.Desired {
	stay := cheapestFirst(where(c.managed(), func(r replica) bool { return !slices.Contains(victims, r.Name) }))
	excess := max(len(stay)-total, 0)
	want := fleet.Desired{Victims: slices.Concat(victims, names(stay[:excess])), Addresses: c.wanted().Addresses}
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
func (ch *change) converge(ctx context.Context, want fleet.Desired) error {
	if err := context.Cause(ctx); err != nil {
		return err
	}
	if err := ch.fleet.Apply(ctx, want); err != nil {
		return err
	}
	return ch.awaitShape(ctx, want)
}

func (ch *change) awaitShape(ctx context.Context, want fleet.Desired) error {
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
