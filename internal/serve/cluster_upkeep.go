package serve

import (
	"context"
	"fmt"
	"os"

	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/step/drain"
)

func (c *colleague) KeepUp(ctx context.Context) {
	// Container runtimes set HOSTNAME to the Pod's name.
	ownPod := os.Getenv("HOSTNAME")
	if pods, hosts := c.fleet.(fleet.Host); hosts && ownPod != "" && !c.podAsked {
		runs, err := pods.PodRuns(ctx, ownPod)
		if c.podAsked = err == nil; runs {
			c.pod.Store(&ownPod)
		}
	}
	c.forgetEnded(ctx)
	c.rollout.FileDrains(c.server.desk)
}

func (c *colleague) place() lead.Place {
	place := lead.Here()
	if pod := c.pod.Load(); pod != nil {
		place.Pod = *pod
	}
	return place
}

// forgetEnded needs no lead: only a router on the same machine can see that a process has gone.
func (c *colleague) forgetEnded(ctx context.Context) {
	for _, peer := range c.seat.Peers() {
		if !peer.Silent {
			continue
		}
		if proof := c.proofOfEnd(ctx, peer.Place); proof != "" && c.seat.Forget(ctx, peer.Name) == nil {
			c.server.recorder.Record(c.entry(change.Own(proof), store.KindNote, forgotten(peer.Name)))
			c.say("router " + peer.Name + " is forgotten: " + proof)
		}
	}
}

// proofOfEnd says why a router can hold no request, or nothing.
func (c *colleague) proofOfEnd(ctx context.Context, place lead.Place) string {
	if pods, hosts := c.fleet.(fleet.Host); hosts && place.Pod != "" {
		if runs, err := pods.PodRuns(ctx, place.Pod); !runs && err == nil {
			return "its Pod " + place.Pod + " has ended"
		}
	}
	if place.HasExited() {
		return "its process has ended"
	}
	return ""
}

func forgotten(router string) string {
	return "Forgot router " + router + ", so drains no longer wait for it."
}

// forget takes no change lock, since it is what frees a change that waits for the router.
func (p *servedPool) forget(ctx context.Context, by *change.Change, router string) (report drain.ChangeReport, err error) {
	if err := p.seat.Forget(ctx, router); err != nil {
		return report, fmt.Errorf("nothing was changed: %w", err)
	}
	count := len(p.pool.Status().Replicas)
	report = drain.ChangeReport{Action: string(change.Forget), From: count, To: count}
	report.Summary = forgotten(router)
	entry := p.entry(by, store.KindChange, report.Summary)
	entry.Data = store.Encode(report)
	stored, err := p.server.store.Append(ctx, entry)
	if report.Entry = stored.ID; err != nil {
		p.server.recorder.Record(entry) // It is done, whoever leads now.
	}
	return report, nil
}
