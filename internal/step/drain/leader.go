package drain

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

// recordKey is the state that holds a fleet.Shared's record.
const recordKey = "replicas"

// order is a drain that the other routers are told of. Controller.mu guards it.
type order struct {
	lead.Drain
	// serial is that of the member it is for.
	serial int
	// awaited is set until the drain returns. From then on the order stands
	// for as long as the replica is out of rotation here.
	awaited bool
}

// MayLead reports whether the controller would take a term.
func (c *Controller) MayLead() bool { return c.interrupted.Load() == nil }

// Lead takes the pool over as the store has it, finishes what the last leader
// left, and accepts changes until the seat is lost or Interrupt is called.
// beside runs meanwhile, and must return when its context ends. Lead returns
// once nothing of the term is left running.
func (c *Controller) Lead(seat lead.Term, beside func(leading context.Context)) error {
	t := c.newTerm(seat)
	defer t.endLeading(lead.ErrFollowing)
	if err := t.takeOver(); err != nil {
		return err
	}
	c.latest.Store(t)
	c.markPlaced()
	if !c.MayLead() {
		t.endLeading(ErrStopping)
	}
	t.duties.Go(func() { beside(t.leading) })
	t.lead()
	_ = c.pool.Await(c.running, func(pool.Status) bool { return c.Status().Change == nil }) // Or else nothing runs any more.
	if seat.Err() == nil {
		t.trySave() // What keepSaved had yet to write.
	}
	c.stepDown()
	return nil
}

// stepDown forgets the term's own state. The pool routes as it did until the next leader's orders.
func (c *Controller) stepDown() {
	c.mu.Lock()
	for _, o := range c.following.drains {
		o.cancel()
	}
	trial := c.trial
	c.orders, c.trial, c.following = nil, nil, newFollowing()
	if c.MayLead() { // Or else the shutdown would wait for a store in trouble.
		delete(c.troubles, storeTrouble)
	}
	c.mu.Unlock()
	if trial != nil && trial.spoiler != nil {
		trial.spoiler.close()
	}
}

func (t *term) takeOver() error {
	t.markBriefed()
	select {
	case <-t.synced:
	case <-t.leading.Done():
		return context.Cause(t.leading)
	}
	ctx, cancel := context.WithTimeout(t.leading, storeTimeout)
	defer cancel()
	err := t.loadIntent(ctx)
	if shared, ok := t.fleet.(fleet.Shared); ok && err == nil {
		err = t.seat.Succeed(ctx, recordKey, func(record json.RawMessage) error { return shared.Lead(record, fleetSeat{t.seat}) })
	}
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	// The last leader's orders end with it. Its canary keeps its share until restore has looked.
	t.following.orders.Drains = nil
	t.obeyLocked()
	if phase := t.intent.Work.Phase; phase != phaseCanary && phase != phaseUndoing {
		t.following.orders.Canary = lead.Canary{}
		t.guardCanaryLocked()
	}
	t.following.orders = lead.Orders{}
	return nil
}

// fleetSeat is a term as a fleet.Shared needs it.
type fleetSeat struct{ lead.Term }

func (s fleetSeat) Keep(record json.RawMessage) error {
	for {
		ctx, cancel := context.WithTimeout(s.Context(), storeTimeout)
		err := s.PutState(ctx, recordKey, record)
		cancel()
		if err == nil || !pause.For(s.Context(), lookEvery) {
			return err
		}
	}
}

// Orders is what the other routers must do to route as this one does.
func (c *Controller) Orders() (orders lead.Orders) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dropSpentOrdersLocked()
	for _, o := range c.orders {
		orders.Drains = append(orders.Drains, o.Drain)
	}
	if t := c.trial; t != nil {
		orders.Canary = lead.Canary{Replica: t.name, Share: t.share}
		// A drill deploys the version that runs already, so only the name tells its canary.
		if target := c.intent.Work.Target.Version(); target != c.intent.Spec.Version() {
			orders.Canary.Version = target
		}
	}
	return orders
}

func (c *Controller) dropSpentOrdersLocked() {
	if len(c.orders) > 0 {
		status := c.pool.Status()
		c.orders = slices.DeleteFunc(c.orders, func(o *order) bool {
			m := c.findLocked(o.Replica)
			r, _ := status.Replica(o.Replica)
			return !o.awaited && (m == nil || m.serial != o.serial || r.Lifecycle == pool.LifecycleWanted)
		})
	}
}

// orderDrain tells the other routers of a drain, if this one leads. The
// caller drains the replica here, and then calls finish with the result.
func (c *Controller) orderDrain(name string, timeout time.Duration) (finish func(context.Context, *DrainReport, error, func(string, ...any)) error) {
	t, began := c.latest.Load(), time.Now()
	if t.leading.Err() != nil {
		return func(_ context.Context, _ *DrainReport, err error, _ func(string, ...any)) error { return err }
	}
	overtime := c.pool.DrainOvertime(timeout)
	timeout = cmp.Or(timeout, c.pool.DrainTimeout())
	o := &order{Drain: t.seat.NewDrain(name, timeout), awaited: true}
	o.Overtime = unit.Seconds(overtime)
	c.mu.Lock()
	if m := c.findLocked(name); m != nil {
		o.serial = m.serial
	}
	c.dropSpentOrdersLocked()
	c.orders = append(slices.DeleteFunc(c.orders, func(old *order) bool { return old.Replica == name && !old.awaited }), o)
	c.mu.Unlock()
	c.opt.Seat.Hurry()

	return func(ctx context.Context, report *DrainReport, err error, say func(string, ...any)) error {
		defer func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			o.awaited = false
		}()
		if err != nil {
			return err
		}
		ctx, cancel := t.whileLeading(ctx)
		defer cancel()
		tally, err := t.seat.AwaitDrained(ctx, o.Drain, began.Add(timeout), func(line string) { say("draining %s", line) })
		if err != nil {
			return fmt.Errorf("draining %s on the other routers: %w", name, err)
		}
		report.add(tally)
		report.Drain = unit.Since(began)
		return nil
	}
}

func (r *DrainReport) add(tally lead.Tally) {
	r.InFlight, r.Interrupted = r.InFlight+tally.InFlight, r.Interrupted+tally.Moved
	r.Failed, r.Left = r.Failed+tally.Failed, r.Left+tally.Left
	r.TimedOut, r.Unknown, r.Late = r.Interrupted > 0, tally.Unknown, tally.Late
	r.Warnings = append(r.Warnings, r.routerWarnings()...)
}

// routerWarnings name no replica, so that a change with many drains gives each once.
func (r *DrainReport) routerWarnings() (warnings []string) {
	for _, name := range r.Unknown {
		warnings = append(warnings, fmt.Sprintf("router %s stayed silent until the deadline, so it may have had requests there; %s", name, lead.ForgetHint(name)))
	}
	for _, name := range r.Late {
		warnings = append(warnings, fmt.Sprintf("router %s is reporting, but had not finished the drain by the deadline, so it may have had requests there; see `muster status` on that router", name))
	}
	return warnings
}
