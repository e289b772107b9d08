package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/lead"
)

// unfiled is a drain that was asked for while the store could not take it to the leader.
// It binds this router, leader or not, until the leader has made it every router's.
type unfiled struct {
	asked *change.Change
	// filed is the id of the change that has gone to the leader since, if one has.
	filed string
}

// doUnfiled drains a replica on this router, or takes such a drain back.
func (c *Controller) doUnfiled(ctx context.Context, asked *change.Change) (change.Outcome, error) {
	r, err := c.find(asked.Replica)
	if err != nil {
		return change.Outcome{}, err
	}
	if asked.Action == change.Resume {
		return change.OutcomeOf(c.resumeUnfiled(r))
	}
	c.mu.Lock()
	c.unfiled[r.Name] = &unfiled{asked: asked}
	c.mu.Unlock()
	report, err := c.drainHere(ctx, r.Name, "drain", asked.Drain.Timeout.Duration(), asked.Sayf)
	if err != nil {
		report.Error = err.Error()
	}
	report.Warnings = append(report.Warnings, unfiledTrouble(r.Name))
	c.drainEntry(asked, &report) // The leader writes the entry, once it hears of the drain.
	return change.OutcomeOf(report, err)
}

func unfiledTrouble(name string) string {
	return fmt.Sprintf("%s is drained on this router only, since the store does not answer; "+
		"run `muster drain %[1]s` on every other router, or they follow once the store is back", name)
}

func (c *Controller) resumeUnfiled(r replica) (ChangeReport, error) {
	began := time.Now()
	c.mu.Lock()
	u := c.unfiled[r.Name]
	mine := u != nil && u.filed == "" && !r.drained
	if mine {
		delete(c.unfiled, r.Name)
	}
	size := c.size(c.intent)
	c.mu.Unlock()
	if !mine || !c.resumeUnlessKeptOut(r.Name) {
		return ChangeReport{}, fmt.Errorf("nothing was changed, because the store that the routers share does not answer; "+
			"until it does, only a drain made on this router meanwhile can be taken back, and %s has none", r.Name)
	}
	outcome := Outcome{Summary: "Resumed " + r.Name + " on this router.", Took: unit.Since(began)}
	return ChangeReport{Action: string(change.Resume), From: size, To: size, Outcome: outcome}, nil
}

// FileDrains hands the unfiled drains to the leader, in their askers' names, and lets go of
// those that it has dealt with. Call it regularly, from one goroutine.
func (c *Controller) FileDrains(desk *lead.Desk) {
	c.mu.Lock()
	all := maps.Clone(c.unfiled)
	c.mu.Unlock()
	for name, u := range all {
		if u.filed != "" {
			view, err := desk.Get(u.filed)
			if slices.Contains(c.wanted().Drained, name) || view.Done && heard(view) && time.Since(view.Ended) > lead.DefaultLease {
				c.dropUnfiled(name, u) // By now this router has followed whatever the leader made of it.
				continue
			} else if err == nil && (!view.Done || heard(view)) {
				continue
			}
		}
		request := u.asked.Request
		request.Replica = name
		view, err := desk.Begin(change.New(u.asked.Actor, request))
		if err != nil {
			return
		}
		c.mu.Lock()
		u.filed = view.ID
		c.mu.Unlock()
	}
}

func (c *Controller) dropUnfiled(name string, u *unfiled) {
	c.mu.Lock()
	if c.unfiled[name] == u {
		delete(c.unfiled, name)
	}
	c.mu.Unlock()
	c.resumeUnlessKeptOut(name)
}

// heard tells a change that a leader has ended from one that waited for a leader in vain.
func heard(view change.View) bool { return view.Error == "" || view.Invalid || view.Next > 0 }
