package lead

import (
	"context"
	"errors"

	"muster/internal/record/change"
)

// Take is Begin for an operator, who can always take a replica out of rotation:
// while the store is away, this router does so alone.
func (d *Desk) Take(c *change.Change) (change.View, error) {
	view, err := d.Begin(c)
	refusal, refused := errors.AsType[change.Refusal](err)
	if refused && refusal.Reason == change.Unavailable && (c.Action == change.Drain || c.Action == change.Resume) {
		view = c.View()
		return view, d.Add(context.WithValue(context.Background(), unfiledKey{}, true), c, view)
	}
	return view, err
}

type unfiledKey struct{}

// IsUnfiled reports whether ctx is that of a change which the store could not take to the leader.
func IsUnfiled(ctx context.Context) bool { return ctx.Value(unfiledKey{}) != nil }
