package drain

import (
	"context"
	"errors"
	"slices"
	"sync"

	"muster/internal/record/change"
	"muster/internal/record/lead"
)

// term is a time in which the controller may change the pool: one each time that its router takes the lead.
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
	duties    sync.WaitGroup
	seat      lead.Term
	inherited inheritance
}

func (c *Controller) newTerm(seat lead.Term) *term {
	t := &term{Controller: c, seat: seat, restored: make(chan struct{})}
	t.leading, t.endLeading = context.WithCancelCause(seat.Context())
	t.inherited = inheritance{by: change.Own("muster started").Tell(c.opt.Progress), done: make(chan struct{})}
	t.inherited.ctx, t.inherited.abort = context.WithCancelCause(t.leading)
	return t
}

// Leads reports whether this router may change the pool now.
func (c *Controller) Leads() bool { return c.latest.Load().leading.Err() == nil }

// deposed reports whether the pool is another router's to change, and to write the thread of.
func (t *term) deposed() bool {
	return t.leading.Err() != nil && (t.seat.Err() != nil || t.opt.Seat.InCompany())
}

// lead does what only the one controller that may change the pool does, until the term ends.
func (t *term) lead() {
	defer t.duties.Wait()
	defer close(t.inherited.done)
	t.duties.Go(t.replaceHung)
	t.duties.Go(t.keepSaved)
	t.restore()
}

// inheritance is the work that the last leader left, which restore finishes.
type inheritance struct {
	by    *change.Change
	ctx   context.Context
	abort context.CancelCauseFunc
	done  chan struct{}

	// The rest is guarded by Controller.mu.
	report Report
	action string
}

// errNotInherited ends a change that its leader did not leave for another to finish.
var errNotInherited = errors.New("the router that led this change was lost, and left nothing to finish; `muster status` and `muster log` show how far it got")

// Inherit follows to its end a change that an earlier leader began, and which this
// one is finishing. If ctx ends, that aborts it. It returns neither a report nor an
// error for a change that is still to be done, as any is that was not inherited.
func (c *Controller) Inherit(ctx context.Context, asked *change.Change) (Report, error) {
	if !asked.Inherited || slices.Contains([]change.Action{change.Drain, change.Resume, change.Forget}, asked.Action) {
		return nil, nil // These wait for no other change.
	}
	t := c.latest.Load()
	t.inherited.by.Tell(asked.Say)
	defer context.AfterFunc(ctx, func() { t.inherited.abort(context.Cause(ctx)) })()
	select {
	case <-t.inherited.done:
	case <-t.leading.Done():
		return nil, context.Cause(t.leading)
	}
	t.mu.Lock()
	report, finished := t.inherited.report, t.inherited.action == string(asked.Action)
	t.mu.Unlock()
	switch _, listed := c.pool.Status().Replica(asked.Replica); {
	case asked.Action == change.Remove && listed: // It was still waiting its turn.
		return nil, nil
	case finished && report.outcome().Error != "":
		return report, errors.New(report.outcome().Error)
	case finished:
		return report, nil
	case asked.Action == change.Scale || asked.Action == change.Check: // Doing these again does no harm.
		return nil, nil
	default:
		return nil, errNotInherited
	}
}

// noteConcluded keeps the report of restore's change for Inherit.
func (ch *turn) noteConcluded(report Report) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.restoring {
		ch.inherited.report, ch.inherited.action = report, ch.action
	}
}
