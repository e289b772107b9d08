package drain

import (
	"context"

	"muster/internal/base/invalid"
	"muster/internal/record/change"
	"muster/internal/record/lead"
)

// Do carries out a change that has been checked, and returns when it is complete.
func (c *Controller) Do(ctx context.Context, asked *change.Change) (change.Outcome, error) {
	if lead.IsUnfiled(ctx) {
		return c.doUnfiled(ctx, asked)
	}
	switch asked.Action {
	case change.Add:
		return change.OutcomeOf(c.doAdd(ctx, asked, asked.Replica))
	case change.Drain:
		return change.OutcomeOf(c.doDrain(ctx, asked, asked.Replica, asked.Drain))
	case change.Resume:
		return change.OutcomeOf(c.doResume(ctx, asked, asked.Replica))
	case change.Remove:
		return change.OutcomeOf(c.doRemove(ctx, asked, asked.Replica, asked.Drain))
	case change.Scale:
		return change.OutcomeOf(c.doScale(ctx, asked, *asked.Count))
	case change.Deploy:
		return change.OutcomeOf(c.doDeploy(ctx, asked, asked.Deploy))
	case change.Rollback:
		return change.OutcomeOf(c.doRollback(ctx, asked, asked.Deploy))
	default:
		return change.Outcome{}, invalid.Errorf("this server cannot %s", asked.Action)
	}
}
