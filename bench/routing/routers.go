package main

import (
	"math/rand/v2"
	"strconv"
	"time"

	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
)

// sharing is how routers hear of each other.
type sharing struct {
	// Each reports once in period, and hears the others' reports delay later.
	period, delay time.Duration
	// countsOnly strips the prefix hints from the reports.
	countsOnly bool
}

// routers is several of the product's schedulers over the same replicas. Each
// request goes to one at random, and they share nothing but their reports.
type routers struct {
	sharing
	each   []*schedule.Scheduler
	random *rand.Rand
	owner  map[*schedule.Ticket]*schedule.Scheduler
	// reports were made at published, and are nil once heard.
	reports   []schedule.Report
	published time.Duration
	decided   []*schedule.Ticket
}

func newRouters(n int, how sharing, s setUp) *routers {
	g := &routers{sharing: how, random: rand.New(rand.NewPCG(s.replay.Seed, 2)), owner: map[*schedule.Ticket]*schedule.Scheduler{}}
	for range n {
		g.each = append(g.each, sim.NewScheduler(s.told, len(s.replay.Replicas)))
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
		return g.published + g.delay
	}
	return g.published + g.period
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
		for r := 0; g.countsOnly && r < len(report.Replicas); r++ {
			report.Replicas[r].Prefixes = nil
		}
		report.Age = g.delay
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
