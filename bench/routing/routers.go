package main

import (
	"math/rand/v2"
	"time"

	"muster/internal/schedule"
	"muster/internal/sim"
)

// Routers publish their counts once in sharePeriod, and read each other's
// shareDelay later.
const (
	sharePeriod = time.Second
	shareDelay  = 250 * time.Millisecond
)

// routers is several of the product's schedulers over the same replicas. Each
// request goes to one at random. They share nothing but their counts in flight.
type routers struct {
	each   []*schedule.Scheduler
	random *rand.Rand
	owner  map[*schedule.Ticket]*schedule.Scheduler
	// counts[router][replica] was published at published, and is nil once read.
	counts    [][]int
	replicas  int
	published time.Duration
	decided   []*schedule.Ticket
}

func newRouters(n int, config schedule.Config, replicas int, seed uint64) *routers {
	g := &routers{replicas: replicas, random: rand.New(rand.NewPCG(seed, 2)), owner: map[*schedule.Ticket]*schedule.Scheduler{}}
	for range n {
		g.each = append(g.each, sim.NewScheduler(config, replicas))
	}
	return g
}

func (g *routers) Submit(now time.Duration, t *schedule.Ticket) {
	g.owner[t] = g.each[g.random.IntN(len(g.each))]
	g.owner[t].Submit(now, t)
}

func (g *routers) Dispatch(now time.Duration) []*schedule.Ticket {
	if now >= g.nextShare() {
		g.share(now)
	}
	g.decided = g.decided[:0]
	for _, s := range g.each {
		g.decided = append(g.decided, s.Dispatch(now)...)
	}
	return g.decided
}

func (g *routers) nextShare() time.Duration {
	if g.counts != nil {
		return g.published + shareDelay
	}
	return g.published + sharePeriod
}

// share publishes the counts, or delivers those published last.
func (g *routers) share(now time.Duration) {
	if g.counts == nil {
		g.published, g.counts = now, make([][]int, len(g.each))
		for i, s := range g.each {
			for id := range schedule.ReplicaID(g.replicas) {
				g.counts[i] = append(g.counts[i], s.InFlight(id))
			}
		}
		return
	}
	for i, s := range g.each {
		for id := range g.replicas {
			others := -g.counts[i][id]
			for _, counts := range g.counts {
				others += counts[id]
			}
			s.Peers(now, schedule.ReplicaID(id), len(g.each)-1, others)
		}
	}
	g.counts = nil
}

func (g *routers) FirstToken(now time.Duration, t *schedule.Ticket) { g.owner[t].FirstToken(now, t) }

func (g *routers) Finish(now time.Duration, t *schedule.Ticket, usage schedule.Usage) {
	g.owner[t].Finish(now, t, usage)
	delete(g.owner, t)
}

func (g *routers) NextWake(now time.Duration) (time.Duration, bool) {
	wake := g.nextShare()
	for _, s := range g.each {
		if at, ok := s.NextWake(now); ok {
			wake = min(wake, at)
		}
	}
	return wake, true
}
