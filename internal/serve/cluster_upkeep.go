package serve

import (
	"context"
	"fmt"
	"os"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
)

// keepUp clears away what dead routers and absent leaders have left in the
// store, until ctx ends. What fails is tried again at the next round.
func (c *colleague) keepUp(ctx context.Context) {
	// Container runtimes set HOSTNAME to the Pod's name.
	for ownPod := os.Getenv("HOSTNAME"); ; {
		round, cancel := context.WithTimeout(ctx, storeTimeout)
		if pods, hosts := c.fleet.(fleet.Host); hosts && ownPod != "" {
			if runs, err := pods.PodRuns(round, ownPod); runs {
				c.pod.Store(new(ownPod))
				ownPod = ""
			} else if err == nil {
				ownPod = ""
			}
		}
		c.forgetEnded(round)
		_ = c.server.shared.Expire(round)
		cancel()
		if !pause.For(ctx, time.Second) {
			return
		}
	}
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
	for _, peer := range c.member.Peers() {
		if !peer.Silent {
			continue
		}
		if proof := c.proofOfEnd(ctx, peer.Place); proof != "" && c.member.Forget(ctx, peer.Name) == nil {
			c.server.recorder.Record(c.entry(drain.By{Actor: store.Muster, Why: proof}, store.KindNote, forgotten(peer.Name)))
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
func (p *servedPool) forget(ctx context.Context, by drain.By, router string) (report drain.ChangeReport, err error) {
	if p.colleague == nil {
		return report, invalid.Errorf("pool %s has no other routers, since its store is not PostgreSQL", p.name)
	}
	if err := p.colleague.member.Forget(ctx, router); err != nil {
		return report, fmt.Errorf("nothing was changed: %w", err)
	}
	count := len(p.pool.Status().Replicas)
	report = drain.ChangeReport{Action: string(api.Forget), From: count, To: count}
	report.Summary = forgotten(router)
	entry := p.entry(by, store.KindChange, report.Summary)
	entry.Data = store.Encode(report)
	stored, err := p.server.store.Append(ctx, entry)
	if report.Entry = stored.ID; err != nil {
		p.server.recorder.Record(entry) // It is done, whoever leads now.
	}
	return report, nil
}
