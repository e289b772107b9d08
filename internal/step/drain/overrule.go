package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"muster/internal/record/change"
)

// This file is how an operator's word gets past the change under way. A drain
// or a resume runs beside it. A removal, a rollback or a reload waits its turn.
// A change that the word makes pointless or unsafe is ended, as by an abort.

// beside begins a change that takes no lock, since it alters neither the count
// nor the version. The caller must call end.
func (c *Controller) beside(ctx context.Context, by *change.Change, action, what string) (context.Context, *turn, error) {
	t, err := c.restoredTerm(ctx)
	if err != nil {
		return nil, nil, err
	}
	ctx, ch, err := t.newChange(ctx, by, action, what)
	if err == nil {
		ch.beside = true
	}
	return ctx, ch, err
}

// beginInTurn is begin for a change that waits for the lock.
func (c *Controller) beginInTurn(ctx context.Context, by *change.Change, action, what string) (context.Context, *turn, error) {
	for {
		changing, ch, err := c.begin(ctx, by, action, what)
		busy, isBusy := errors.AsType[*BusyError](err)
		if !isBusy {
			return changing, ch, err
		}
		by.Sayf("waiting for %q to end", busy.Holder.What)
		select {
		case <-busy.ended:
		case <-ctx.Done():
		case <-c.latest.Load().leading.Done():
		}
	}
}

// setDrained notes that a replica is to be out of rotation or in it. An
// operator's word outlasts a Hold, and a Hold cannot take it back.
func (ch *turn) setDrained(r replica, drained bool) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.held && !drained && slices.Contains(ch.operatorsLocked().Drained, r.Name) {
		return fmt.Errorf("an operator has drained %s", r.Name)
	}
	if !drained {
		if err := ch.pool.Resume(r.Name); err != nil {
			return err
		}
		delete(ch.unfiled, r.Name)
	}
	ch.intent.setDrained(r.Name, drained)
	if !ch.held {
		ch.keepDrainedLocked(r.Name, drained)
		ch.overruleLocked(r, drained)
	}
	return nil
}

// overruleLocked ends the change under way if it cannot go on after this drain or resume.
func (ch *turn) overruleLocked(r replica, drained bool) {
	other := ch.current
	if other == nil {
		return
	}
	other.shortHanded = other.shortHanded || drained
	switch emptied := drained && r.serving() && ch.pool.Serving() == 1; {
	case other.held && (other.confined == "" || other.confined == r.Name || emptied):
		other.yieldTo(ch.by, ch.what)
	case drained && ch.trial != nil && ch.trial.name == r.Name:
		other.yieldTo(ch.by, ch.what+", its canary")
	}
}

func (ch *turn) yieldTo(by *change.Change, what string) {
	ch.abort(fmt.Errorf("%s asked to %s", by.Actor, what))
}

// clearWay ends the deploy, drill or measurement that a rollback would wait for.
// It returns the version to which a deploy so ended should return, or "".
func (c *Controller) clearWay(by *change.Change) (version string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch other := c.current; {
	case other == nil:
	case other.held:
		if !c.operatorsLocked().Previous.IsZero() {
			other.yieldTo(by, "roll back")
		}
	case other.action == "rollback": // A second would return to what the first is leaving.
		return "", other.busyLocked()
	case c.intent.Work.Phase != "":
		other.yieldTo(by, "roll back")
		return c.intent.Spec.Version(), nil
	}
	return "", nil
}

// resumeUnlessKeptOut returns a replica to the rotation if nobody wants it out, and reports whether it did.
func (c *Controller) resumeUnlessKeptOut(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	m := c.findLocked(name)
	return m != nil && !m.leaving && !c.keptOutLocked(name) && c.pool.Resume(name) == nil
}
