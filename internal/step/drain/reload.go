package drain

import (
	"context"
	"fmt"
	"slices"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
)

// actedOnLocked reports whether a reload to these flags would change nothing.
func (c *Controller) actedOnLocked(flags Flags) bool {
	return flags.Spec.SameCommand(c.flags.Spec) && flags.Replicas == c.flags.Replicas && slices.Equal(flags.URLs, c.flags.URLs) &&
		flags.Spec.Version() == c.operatorsLocked().Flags.Version
}

// CheckReload says why Reload would refuse these flags. It changes nothing.
func (c *Controller) CheckReload(flags Flags) error {
	flags = c.roller.heed(flags)
	c.mu.Lock()
	actedOn := c.actedOnLocked(flags)
	c.mu.Unlock()
	if actedOn {
		return nil
	}
	return c.checkFlags(flags)
}

// Reload takes flags in place of those of any reload that still waits, and returns
// the work of acting on them. That work waits for the change under way. Each flag
// that has changed then overrides what the operator changed by command. Removals
// drain, and a new command is deployed with its canary.
func (c *Controller) Reload(flags Flags) func(context.Context, *change.Change) (ChangeReport, error) {
	flags = c.roller.heed(flags)
	err := c.CheckReload(flags)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		c.asked = flags
	}
	actedOn := c.actedOnLocked(flags)
	return func(ctx context.Context, by *change.Change) (ChangeReport, error) {
		switch {
		case err != nil:
			return ChangeReport{}, err
		case actedOn:
			return unchanged(), nil
		default:
			return c.reload(ctx, by)
		}
	}
}

func (c *Controller) setSignalled(waits bool) (waited bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	waited, c.signalled = c.signalled, waits
	return waited
}

func unchanged() ChangeReport {
	return ChangeReport{Action: "reload", Outcome: Outcome{Summary: "The replicas' settings are unchanged."}}
}

func (c *Controller) reload(ctx context.Context, by *change.Change) (ChangeReport, error) {
	// One waits for all signals, so that they cannot use up the room for changes.
	if by.Actor == store.Muster && c.setSignalled(true) {
		by.Sayf("the replicas follow when the change under way has ended")
		return unchanged(), nil
	}
	ctx, ch, err := c.beginInTurn(ctx, by, "reload", "reload")
	if by.Actor == store.Muster {
		c.setSignalled(false)
	}
	if err != nil && c.follows() {
		return c.noteFlags()
	} else if err != nil {
		return ChangeReport{}, err
	}
	defer ch.end()
	c.mu.Lock()
	old, flags, actedOn := c.flags, c.asked, c.actedOnLocked(c.asked)
	c.flags = flags
	c.mu.Unlock()
	if actedOn {
		return unchanged(), nil
	}
	running, deploy := len(c.managed()) > 0, false
	before, settle, err := ch.resize(ctx, func(in *intent) {
		had := slices.Clone(in.Addresses)
		deploy = in.merge(flags, running)
		var dropped []string
		for _, address := range had {
			if !in.lists(address.Name) {
				dropped = append(dropped, address.Name)
			}
		}
		in.begin(ch.work(dropped...))
	})
	if err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.flags = old
		return ChangeReport{}, err
	}
	if err = settle(ctx, settled); err == nil && deploy {
		if c.strength(c.wanted()) == 0 {
			c.note(func(in *intent) { in.merge(flags, false) })
		} else {
			_, err = ch.deploy(ctx, &deployment{target: flags.Spec, fromFlags: true})
		}
	}
	return ch.finish(c.size(before), fmt.Sprintf("Reloaded the replicas' settings, from %d to %s", c.size(before), unit.Count(c.size(c.wanted()), "replica")), err)
}
