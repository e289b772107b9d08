package drain

import (
	"context"
	"errors"
	"sync"

	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
)

// ErrFollowing refuses a change that was asked of a router that does not lead.
var ErrFollowing = errors.New("this router does not lead the pool")

// term is a time in which the controller may change the pool. With a store of
// its own it has one; among several routers, one each time it takes the lead.
type term struct {
	*Controller
	// leading lasts as long as the term. Every change ends with it, and leaves its
	// work in the intent for whoever leads next.
	leading    context.Context
	endLeading context.CancelCauseFunc
	// restored is closed once the first Apply is made, or startErr says why not.
	restored chan struct{}
	startErr error
	// duties are what runs throughout the term.
	duties sync.WaitGroup
	// seat is nil unless the pool has Routers.
	seat      *lead.Term
	inherited inheritance
}

func (c *Controller) newTerm(ctx context.Context, seat *lead.Term) *term {
	t := &term{Controller: c, seat: seat, restored: make(chan struct{})}
	t.leading, t.endLeading = context.WithCancelCause(ctx)
	t.inherited.ctx, t.inherited.abort = context.WithCancelCause(t.leading)
	t.inherited.done = make(chan struct{})
	return t
}

// firstTerm is over already if the pool has Routers, one of which must be elected.
func (c *Controller) firstTerm() *term {
	t := c.newTerm(c.running, nil)
	if c.opt.Routers != nil {
		t.endLeading(ErrFollowing)
		close(t.restored)
	}
	return t
}

// Leads reports whether this router may change the pool now.
func (c *Controller) Leads() bool { return c.latest.Load().leading.Err() == nil }

// deposed reports whether the pool is another router's to change, and to write the thread of.
func (t *term) deposed() bool { return t.opt.Routers != nil && t.leading.Err() != nil }

// lead does what only the one controller that may change the pool does, until the term ends.
func (t *term) lead() {
	defer t.duties.Wait()
	defer close(t.inherited.done)
	select {
	case <-t.synced:
	case <-t.leading.Done():
		t.startErr = context.Cause(t.leading)
		close(t.restored)
		return
	}
	t.duties.Go(t.replaceHung)
	t.duties.Go(t.keepSaved)
	t.restore()
}

// inheritance is the work that the last leader left, which restore finishes.
type inheritance struct {
	ctx   context.Context
	abort context.CancelCauseFunc
	done  chan struct{}

	// The rest is guarded by Controller.mu.
	progress func(string)
	report   reporter
	action   string
}

// sayInherited is the progress of restore.
func (t *term) sayInherited(line string) {
	By{Progress: t.opt.Progress}.say("%s", line)
	t.mu.Lock()
	by := By{Progress: t.inherited.progress}
	t.mu.Unlock()
	by.say("%s", line)
}

// Report is any of this package's reports.
type Report = reporter

// errNotInherited ends a change that its leader did not leave for another to finish.
var errNotInherited = errors.New("the router that led this change was lost, and left nothing to finish; `muster status` and `muster log` show how far it got")

// Inherit follows to its end a change that an earlier leader began, and which
// this one is finishing. If ctx ends, that aborts it. The report may be nil.
func (c *Controller) Inherit(ctx context.Context, by By, action string) (Report, error) {
	t := c.latest.Load()
	t.mu.Lock()
	t.inherited.progress = by.Progress
	t.mu.Unlock()
	defer context.AfterFunc(ctx, func() { t.inherited.abort(context.Cause(ctx)) })()
	select {
	case <-t.inherited.done:
	case <-t.leading.Done():
		return nil, context.Cause(t.leading)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch report := t.inherited.report; {
	case report == nil || t.inherited.action != action:
		return nil, errNotInherited
	case report.outcome().Error != "":
		return report, errors.New(report.outcome().Error)
	default:
		return report, nil
	}
}

// noteConcluded keeps the report of restore's change for Inherit.
func (ch *change) noteConcluded(report reporter) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.restoring {
		ch.inherited.report, ch.inherited.action = report, ch.action
	}
}

// fence lets a fleet be written to only while the term lasts by the clock.
func (t *term) fence(ctx context.Context) context.Context {
	if t.seat == nil {
		return ctx
	}
	return fleet.WithFence(ctx, t.seat.Err)
}
