package drain

import (
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/record/change"
	"muster/internal/replica/fleet"
)

// Hold is the pool's change lock, taken by a drill or a measurement. Its
// changes are never stored: Release undoes them, and so does the next start if
// muster dies first. Its drains get entries; the rest is the holder's to
// record. Call its changes one at a time; its faults may be used meanwhile.
type Hold struct {
	ch  *turn
	ctx context.Context
	// injured is guarded by Controller.mu.
	injured []string
}

// Hold takes the change lock, or returns a *BusyError. The caller must call Release.
func (c *Controller) Hold(ctx context.Context, by *change.Change, what string) (*Hold, error) {
	ctx, ch, err := c.begin(ctx, by, "hold", what)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.held, c.kept = true, new(c.intent.clone())
	return &Hold{ch: ch, ctx: ctx}, nil
}

// Context is the one that the Hold was taken with. It also ends when an operator
// drains, resumes or rolls back: the holder must then stop, and call Release.
func (h *Hold) Context() context.Context { return h.ctx }

// Confine says that the Hold concerns one replica. It then outlasts the drain of
// another, unless that leaves none serving.
func (h *Hold) Confine(name string) {
	h.ch.mu.Lock()
	defer h.ch.mu.Unlock()
	h.ch.confined = name
}

var errReleased = errors.New("the hold was released")

// under runs one of the holder's changes with a report of its own.
func under[R any](ctx context.Context, h *Hold, action string, do func(context.Context) (R, error)) (R, error) {
	ch := h.ch
	ch.mu.Lock()
	held := ch.current == ch
	ch.task, ch.causing = task{action: action, began: time.Now()}, false
	ch.mu.Unlock()
	if !held {
		var none R
		return none, errReleased
	}
	ctx, cancel := ch.whileLeading(ctx)
	defer cancel()
	return do(ctx)
}

// Drain is a drain that lasts until Resume or Release.
func (h *Hold) Drain(ctx context.Context, name string, opt change.DrainOptions) (DrainReport, error) {
	return under(ctx, h, "drain", func(ctx context.Context) (DrainReport, error) { return h.ch.drainOnly(ctx, name, opt) })
}

// Resume is a resume that lasts until Release.
func (h *Hold) Resume(ctx context.Context, name string) (ChangeReport, error) {
	return under(ctx, h, "resume", func(ctx context.Context) (ChangeReport, error) { return h.ch.resume(ctx, name) })
}

// Scale is a scale that lasts until Release.
func (h *Hold) Scale(ctx context.Context, replicas int) (ChangeReport, error) {
	return under(ctx, h, "scale", func(ctx context.Context) (ChangeReport, error) { return h.ch.scale(ctx, replicas) })
}

// Deploy replaces every replica with a fresh one of the same version, by the
// path of a real deploy. It ignores the options' Command and Image.
func (h *Hold) Deploy(ctx context.Context, opt change.DeployOptions) (DeployReport, error) {
	return under(ctx, h, "deploy", func(ctx context.Context) (DeployReport, error) {
		d, err := h.deployment(opt)
		if err != nil {
			return DeployReport{}, err
		}
		return h.ch.deploy(ctx, d)
	})
}

// DeployBad deploys a version that is bad on purpose, on any engine: the
// pool's own command, behind a relay that lets it warm up and then answers 500
// to every request for inference. It should end in ErrRolledBack, with the
// canary's verdict Failing.
func (h *Hold) DeployBad(ctx context.Context, opt change.DeployOptions) (DeployReport, error) {
	return under(ctx, h, "deploy", func(ctx context.Context) (DeployReport, error) {
		d, err := h.deployment(opt)
		if err != nil {
			return DeployReport{}, err
		}
		d.target.Revision, d.renew, d.spoil = d.target.Revision+"+bad", nil, true
		return h.ch.deploy(ctx, d)
	})
}

// Plan says what Deploy would do, or why it would be refused.
func (h *Hold) Plan(opt change.DeployOptions) (Plan, error) {
	d, err := h.deployment(opt)
	if err != nil {
		return Plan{}, err
	}
	return h.ch.roller.plan(d)
}

func (h *Hold) deployment(opt change.DeployOptions) (*deployment, error) {
	spec := h.ch.Spec()
	if spec.IsZero() {
		return nil, invalid.Errorf("a deploy is %w: muster has no command to start them", fleet.ErrUnsupported)
	}
	newer := h.ch.newerThanNow()
	return &deployment{target: spec, opt: opt, renew: func(r replica) bool { return !newer(r) }}, nil
}

// AwaitStrength waits until every replica that is not drained serves, as after a kill.
func (h *Hold) AwaitStrength(ctx context.Context) error {
	ctx, cancel := h.ch.whileLeading(ctx)
	defer cancel()
	return h.ch.roller.awaitStrength(ctx, h.ch)
}

// Evict ends a replica as the drain of its node would, and returns once it has
// drained. It wraps fleet.ErrUnsupported where nothing evicts.
func (h *Hold) Evict(ctx context.Context, name string) ([]DrainReport, error) {
	return under(ctx, h, "evict", func(ctx context.Context) ([]DrainReport, error) {
		err := h.ch.roller.evict(ctx, h.ch, name)
		return h.ch.gathered().drains, err
	})
}

// Kill ends a replica with no warning; its fleet starts it again. Like the
// other faults, it wraps fleet.ErrUnsupported if it cannot be done to this replica.
func (h *Hold) Kill(ctx context.Context, name string) error {
	return h.injure(name, func(f fleet.Faults) error { return f.Kill(h.ch.seat.Fence(ctx), name) })
}

// Freeze stops a replica from running, with its port open, until Thaw or Release.
func (h *Hold) Freeze(ctx context.Context, name string) error {
	return h.injure(name, func(f fleet.Faults) error { return f.Freeze(ctx, name) })
}

// Slow makes a replica about factor times slower, until Thaw or Release.
func (h *Hold) Slow(ctx context.Context, name string, factor float64) error {
	return h.injure(name, func(f fleet.Faults) error { return f.Slow(ctx, name, factor) })
}

// Thaw undoes Freeze and Slow.
func (h *Hold) Thaw(ctx context.Context, name string) error {
	return h.injure(name, func(f fleet.Faults) error { return f.Thaw(ctx, name) })
}

func (h *Hold) injure(name string, fault func(fleet.Faults) error) error {
	h.ch.mu.Lock()
	held := h.ch.current == h.ch
	if !slices.Contains(h.injured, name) {
		h.injured = append(h.injured, name)
	}
	h.ch.mu.Unlock()
	if !held {
		return errReleased
	}
	return fault(h.ch.fleet)
}

// Release undoes the holder's faults and changes, and frees the lock. It takes
// no context, because an interrupted drill must be undone too; only a shutdown
// cuts it short. Later calls do nothing.
func (h *Hold) Release() error {
	ch := h.ch
	ch.mu.Lock()
	if ch.current != ch || ch.kept == nil {
		ch.mu.Unlock()
		return nil
	}
	scratch, injured := ch.intent, h.injured
	ch.intent, ch.kept = *ch.kept, nil
	ch.task = task{action: "scale", began: time.Now()}
	ch.mu.Unlock()
	defer ch.end()

	var err error
	for _, name := range injured {
		err = errors.Join(err, ch.fleet.Thaw(ch.running, name))
	}
	if ch.stopping() {
		return err
	}
	for _, name := range scratch.Drained {
		ch.resumeUnlessKeptOut(name)
	}
	return errors.Join(err, ch.roller.release(ch, scratch))
}
