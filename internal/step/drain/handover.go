package drain

import (
	"context"
	"errors"

	"muster/internal/record/change"
)

// This file is what a handover between two processes of a router asks of their controllers.

// Unrecorded says what another process would not find, in the store or the state folder, or is nil.
func (c *Controller) Unrecorded() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, topic := range []string{storeTrouble, "records"} {
		if trouble := c.troubles[topic]; trouble != "" {
			return errors.New(trouble)
		}
	}
	return nil
}

// HasFollowed reports whether the router lists the replicas as its leader does.
func (c *Controller) HasFollowed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.following.revision != unread
}

// AwaitStartsWork follows to its end what this process's settings asked of the
// replicas when it took the lead, as if by asked. If ctx ends, that aborts it.
func (c *Controller) AwaitStartsWork(ctx context.Context, asked *change.Change) error {
	t, err := c.restoredTerm(ctx)
	if err != nil || t.leading.Err() != nil {
		return err
	}
	t.inherited.by.Tell(asked.Say)
	defer context.AfterFunc(ctx, func() { t.inherited.abort(context.Cause(ctx)) })()
	<-t.inherited.done
	t.mu.Lock()
	report := t.inherited.report
	t.mu.Unlock()
	if report != nil && report.outcome().Error != "" {
		return errors.New(report.outcome().Error)
	}
	return c.AwaitReady(ctx)
}
