package schedule

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"muster/internal/base/slo"
)

// chaos makes random calls, and checks the promises that hold whatever they are.
type chaos struct {
	*rig
	random           *rand.Rand
	waiting, running []*Ticket
	routable         map[ReplicaID]bool
}

func TestEveryTicketEndsOnceWithinTheBounds(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		config := Config{
			Policy: []Policy{Work, Work, Work, LeastInFlight, RoundRobin}[seed%5], MaxQueue: 12, MaxWait: 4 * time.Second,
			Target:      []slo.Target{{}, {TTFT: time.Second, TPOT: 20 * ms}, {E2E: 3 * time.Second}}[random.IntN(3)],
			Concurrency: random.IntN(4), PrefillPerS: float64(random.IntN(2)) * 3000,
		}
		c := &chaos{rig: newRig(t, config, 0), random: random, routable: map[ReplicaID]bool{}}
		for range 800 {
			c.act()
			c.dispatch()
			c.check(seed)
		}
		c.pass(config.MaxWait)
		c.check(seed)
		for _, ticket := range c.running {
			c.finish(ticket)
			c.finish(ticket)
		}
		if len(c.waiting) > 0 || slices.ContainsFunc(c.replicas, func(r *replica) bool { return r.inFlight != 0 || r.charged != 0 }) {
			t.Fatalf("seed %d ends with %d waiting and %v in flight", seed, len(c.waiting), c.inFlight())
		}
	}
}

func (c *chaos) take(from *[]*Ticket) *Ticket {
	i := c.random.IntN(len(*from))
	ticket := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	return ticket
}

func (c *chaos) act() {
	n, id := c.random.IntN, ReplicaID(c.random.IntN(6))
	switch action := n(24); {
	case action < 8:
		ticket := saying([]string{"a", "b"}[n(2)], []string{"c", "d", "e"}[n(3)])
		if n(4) == 0 {
			ticket.Prompt = Prompt{}
		}
		ticket.Caller, ticket.Priority, ticket.Arrived = []string{"x", "y"}[n(2)], n(2), c.now
		ticket.Stream, ticket.Retry, ticket.Resumed = n(3) > 0, n(12) == 0, n(12) == 0
		if n(6) == 0 {
			ticket.Allow = only(id)
		}
		c.waiting = append(c.waiting, ticket)
		c.Submit(c.now, ticket)
	case action < 11 && len(c.running) > 0:
		c.FirstToken(c.now, c.running[n(len(c.running))])
	case action < 16 && len(c.running) > 0:
		c.Finish(c.now, c.take(&c.running), Usage{InputTokens: n(2) * 2000, CachedTokens: n(2) * 900, OutputTokens: n(30), Whole: n(5) > 0})
	case action == 16 && len(c.waiting) > 0:
		c.Cancel(c.take(&c.waiting))
	case action == 17:
		c.Add(id)
		c.routable[id] = n(5) > 0
		c.Set(id, c.routable[id], c.random.Float64())
		c.SetSlots(id, n(3))
	case action == 18 && n(4) == 0:
		c.Remove(id)
		c.routable[id] = false
	case action == 19:
		c.Forget(id)
	case action == 20:
		c.Outside(c.now, id, n(9), n(3))
	case action == 21 && n(20) == 0:
		report := c.Report(c.now, "this", func(id ReplicaID) string { return string(rune('a' + id)) })
		report.Router, report.Waiting = "other", n(2)
		c.Hear(c.now, []Report{report})
	default:
		c.pass(time.Duration(n(300)) * ms)
	}
}

func (c *chaos) check(seed uint64) {
	for _, ticket := range slices.Concat(c.bound, c.refused) {
		i := slices.Index(c.waiting, ticket)
		if i < 0 {
			c.t.Fatalf("seed %d: a ticket was returned twice, or after Cancel", seed)
		}
		if c.waiting = slices.Delete(c.waiting, i, i+1); ticket.Err != nil {
			continue
		}
		c.running = append(c.running, ticket)
		if !c.routable[ticket.Replica] || !ticket.allows(ticket.on) || math.IsNaN(ticket.charge) || ticket.charge < 0 {
			c.t.Fatalf("seed %d: bound to %d for %v s", seed, ticket.Replica, ticket.charge)
		}
	}
	c.bound, c.refused = nil, nil

	capped, ordinary := map[*replica]int{}, 0
	for _, ticket := range c.running {
		if !ticket.Resumed {
			if capped[ticket.on]++; c.config.Concurrency > 0 && capped[ticket.on] > c.config.Concurrency {
				c.t.Fatalf("seed %d: replica %d is past its cap", seed, ticket.Replica)
			}
		}
	}
	for _, ticket := range c.waiting {
		if !ticket.urgent() {
			ordinary++
		}
		idle := slices.ContainsFunc(c.replicas, func(r *replica) bool {
			return r.routable && r.inFlight == 0 && r.peers.staleAt == 0 && ticket.allows(r)
		})
		if idle || c.now-ticket.Arrived >= c.config.MaxWait {
			c.t.Fatalf("seed %d: a ticket has waited %v; beside an idle replica: %v", seed, c.now-ticket.Arrived, idle)
		}
	}
	if c.Waiting() != len(c.waiting) || ordinary > c.config.MaxQueue {
		c.t.Fatalf("seed %d: %d waiting, counted as %d", seed, len(c.waiting), c.Waiting())
	}
}
