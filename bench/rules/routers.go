package rules

import (
	"math/rand/v2"
	"strconv"
	"time"

	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
)

// Sharing is how routers hear of each other.
type Sharing struct {
	// Each reports once in Period, and hears the others' reports Delay later.
	Period, Delay time.Duration
	// CountsOnly strips the prefix hints from the reports.
	CountsOnly bool
}

// routers is several of the product's schedulers over the same replicas. Each
// request goes to one at random, and they share nothing but their reports.
type routers struct {
	Sharing
	each   []*schedule.Scheduler
	random *rand.Rand
	owner  map[*schedule.Ticket]*schedule.Scheduler
	// reports were made at published, and are nil once heard.
	reports   []schedule.Report
	published time.Duration
	decided   []*schedule.Ticket
}

// Several returns n of the product's schedulers over the same replicas.
func Several(n int, how Sharing, config schedule.Config, replicas int, seed uint64) sim.SessionRouter {
	g := &routers{Sharing: how, random: rand.New(rand.NewPCG(seed, 2)), owner: map[*schedule.Ticket]*schedule.Scheduler{}}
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
	if g.reports != nil {
		return g.published + g.Delay
	}
	return g.published + g.Period
}

// share delivers the reports that are on their way, or else makes new ones.
func (g *routers) share(now time.Duration) {
	if g.reports != nil {
		for _, s := range g.each {
			s.Hear(now, g.reports)
		}
		g.reports = nil
		return
	}
	g.published = now
	for i, s := range g.each {
		report := s.Report(now, strconv.Itoa(i), func(id schedule.ReplicaID) string { return strconv.Itoa(int(id)) })
		for r := 0; g.CountsOnly && r < len(report.Replicas); r++ {
			report.Replicas[r].Prefixes = nil
		}
		report.Age = g.Delay
		g.reports = append(g.reports, report)
	}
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

func (g *routers) Set(id schedule.ReplicaID, routable bool, weight float64) {
	for _, s := range g.each {
		s.Set(id, routable, weight)
	}
}

func (g *routers) SetRoom(id schedule.ReplicaID, tokens int) {
	for _, s := range g.each {
		s.SetRoom(id, tokens)
	}
}

func (g *routers) Forget(id schedule.ReplicaID) {
	for _, s := range g.each {
		s.Forget(id)
	}
}
