package drain

import (
	"context"
	"errors"
	"fmt"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/fleet"
)

// doScale sets how many replicas muster runs. It waits for new ones to serve,
// and drains the cheapest to lose. New replicas that fail are taken away
// again, and the count is left at what works.
func (c *Controller) doScale(ctx context.Context, by *change.Change, replicas int) (ChangeReport, error) {
	ctx, ch, err := c.begin(ctx, by, "scale", fmt.Sprintf("scale to %d", replicas))
	if err != nil {
		return ChangeReport{}, err
	}
	defer ch.end()
	return ch.scale(ctx, replicas)
}

func (ch *turn) scale(ctx context.Context, replicas int) (ChangeReport, error) {
	before, settle, err := ch.setCount(ctx, replicas, ch.work())
	if err != nil {
		return ChangeReport{}, err
	}
	err = settle(ctx, settled)
	return ch.finish(ch.size(before), fmt.Sprintf("Scaled from %d to %s", before.Count, unit.Count(replicas, "replica")), err)
}

// Resize is Scale for the autoscaler, which must be free to grow the pool again
// while replicas still warm or drain. Only its drains leave entries.
func (c *Controller) Resize(ctx context.Context, by *change.Change, replicas int) error {
	ctx, ch, err := c.begin(ctx, by, "scale", fmt.Sprintf("scale to %d", replicas))
	if err != nil {
		return err
	}
	defer ch.end()
	_, settle, err := ch.setCount(ctx, replicas, work{})
	if err != nil {
		return err
	}
	return settle(ctx, placed)
}

// Scales reports whether, under these flags, muster can start a replica more or stop one.
func (c *Controller) Scales(flags Flags) bool { return c.roller.scales(flags.Spec) }

func (ch *turn) setCount(ctx context.Context, replicas int, w work) (intent, settle, error) {
	if !ch.roller.scales(ch.wanted().Spec) {
		return intent{}, nil, invalid.Errorf("pool %s cannot be scaled, because muster does not choose how many replicas it has; "+
			"use `muster add URL` and `muster remove NAME`, or serve it from a command", ch.pool.Name())
	}
	if err := ch.checkCount(replicas); err != nil {
		return intent{}, nil, err
	}
	return ch.resize(ctx, func(in *intent) { in.Count = replicas; in.begin(w) })
}

// resize is every change of the count or the addresses. It returns the intent that edit was given.
func (ch *turn) resize(ctx context.Context, edit func(*intent), victims ...string) (before intent, _ settle, _ error) {
	var size int
	settle, err := ch.roller.resize(ctx, ch, func(in *intent) {
		before = in.clone()
		edit(in)
		size = ch.size(*in)
	}, victims...)
	if base := ch.base(); err == nil && size < min(ch.size(before), base) {
		ch.warn("the pool is now under its sized base of %d", base)
	}
	return before, settle, err
}

// doAdd puts a replica that someone else runs into the pool, and waits for it to
// serve. One that cannot serve is taken out again, unless it only differs from
// its pool: then it stays listed, so that the difference can be seen and accepted.
func (c *Controller) doAdd(ctx context.Context, by *change.Change, url string) (ChangeReport, error) {
	url, err := fleet.ParseReplicaURL(url)
	if err != nil {
		return ChangeReport{}, err
	}
	ctx, ch, err := c.begin(ctx, by, "add", "add "+url)
	if err != nil {
		return ChangeReport{}, err
	}
	defer ch.end()
	if r, err := c.find(url); err == nil {
		return ChangeReport{}, invalid.Errorf("%s is already in pool %s as %s, which is %s", url, c.pool.Name(), r.Name, r.status.State)
	}
	var address fleet.Address
	before, settle, err := ch.resize(ctx, func(in *intent) { address = in.addURL(url); in.begin(ch.work(address.Name)) })
	if err != nil {
		return ChangeReport{}, err
	}
	if err = settle(ctx, settled); err == nil {
		err = ch.awaitOne(ctx, address.Name)
	}
	if r, _ := c.find(address.Name); r.status.Drift != nil {
		ch.warn("%s stays listed and out of rotation, until it is mended, accepted or removed", r.Name)
	} else if err != nil && !ch.stopping() {
		c.note(func(in *intent) { in.dropAddress(address.Name) })
		err = errors.Join(err, settle(ch.leading, settled))
	}
	return ch.finish(c.size(before), fmt.Sprintf("Added %s (%s)", address.Name, url), err)
}

// doRemove drains a replica and takes it out of the pool. One that muster
// started is stopped, and lowers the count. During another change it drains the
// replica at once, and does the rest when that change has ended.
func (c *Controller) doRemove(ctx context.Context, by *change.Change, nameOrURL string, opt change.DrainOptions) (ChangeReport, error) {
	if _, err := c.restoredTerm(ctx); err != nil {
		return ChangeReport{}, err
	}
	r, err := c.removable(nameOrURL)
	if err == nil && (c.Status().Change != nil || opt.Timeout > 0) {
		_, err = c.doDrain(ctx, by, r.Name, change.DrainOptions{Timeout: opt.Timeout, Cause: "remove"})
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
		return ChangeReport{}, fmt.Errorf("%s has been stopped by another change, which set the count; `muster scale N` lowers it", r.Name)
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

func (ch *turn) remove(ctx context.Context, nameOrURL string) (ChangeReport, error) {
	c := ch.Controller
	r, err := c.removable(nameOrURL)
	if err != nil {
		return ChangeReport{}, err
	}
	before, settle, err := ch.resize(ctx, func(in *intent) {
		if in.begin(ch.work(r.Name)); in.lists(r.Name) {
			in.dropAddress(r.Name)
		} else {
			in.Count = max(in.Count-1, 0)
		}
	}, r.Name)
	if err != nil {
		return ChangeReport{}, err
	}
	if err = settle(ctx, settled); err != nil && ctx.Err() != nil {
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

func (ch *turn) noteStarted(start StartReport) {
	ch.mu.Lock()
	ch.started = append(ch.started, start)
	ch.mu.Unlock()
	ch.say("%s is serving after %s", start.Replica, start.Took)
}
