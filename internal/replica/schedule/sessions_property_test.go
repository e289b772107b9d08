package schedule

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"muster/internal/base/slo"
)

// crowd makes random calls for two routers' sessions, which do not fit their replicas.
type crowd struct {
	*rig
	other   *rig
	random  *rand.Rand
	prompts [12][]uint64
	open    map[*Ticket]*rig
	order   []*Ticket
}

func TestSessionsEndOnceAndLeaveTheLedgersSound(t *testing.T) {
	waited := 0
	for seed := range uint64(12) {
		config := Config{MaxQueue: 8, Concurrency: int(seed % 3 * 2), PrefillPerS: float64(seed%2) * 3000}
		if seed%4 > 0 {
			config.Target = slo.Target{TTFT: 10 * time.Second, TPOT: 50 * ms}
		}
		c := &crowd{rig: newRig(t, config, 3), other: newRig(t, config, 3), random: rand.New(rand.NewPCG(seed, 7)), open: map[*Ticket]*rig{}}
		for range 2500 {
			c.act()
			for _, r := range []*rig{c.rig, c.other} {
				r.dispatch()
				waited += c.settle(r)
				c.checkLedgers(r)
			}
		}
		for _, r := range []*rig{c.rig, c.other} {
			r.pass(MaxMemoryWait + DefaultMaxWait)
			if c.settle(r); r.Waiting() > 0 {
				t.Fatalf("seed %d: %d wait past every bound", seed, r.Waiting())
			}
		}
	}
	if waited < 100 {
		t.Errorf("only %d tickets waited for memory, which tests little", waited)
	}
}

func (c *crowd) act() {
	n, id := c.random.IntN, ReplicaID(c.random.IntN(3))
	r := []*rig{c.rig, c.other}[n(2)]
	switch action := n(40); {
	case action < 10:
		session := n(len(c.prompts))
		blocks := &c.prompts[session]
		if n(15) == 0 {
			*blocks = slices.Clone((*blocks)[:n(len(*blocks)+1)])
		}
		for grown := 0; grown < 1 || len(*blocks) < 60; grown++ {
			*blocks = append(*blocks, c.random.Uint64())
		}
		ticket := &Ticket{
			Prompt: Prompt{Bytes: len(*blocks) * BlockBytes, Blocks: *blocks}, Arrived: r.now, Stream: n(5) > 0, Hint: uint64(session % 3),
			Caller: []string{"x", "y"}[session%2], Priority: session / 10, Retry: n(20) == 0, Resumed: n(30) == 0,
		}
		if n(8) == 0 {
			ticket.Prompt = Prompt{Bytes: 300}
		} else if n(12) == 0 {
			ticket.Allow = only(id)
		}
		c.open[ticket], c.order = r, append(c.order, ticket)
		r.Submit(r.now, ticket)
	case action < 28 && len(c.order) > 0:
		ticket := c.order[n(len(c.order))]
		if r = c.open[ticket]; ticket.on != nil {
			r.FirstToken(r.now, ticket)
			r.Finish(r.now, ticket, Usage{InputTokens: ticket.Prompt.Bytes / 4, CachedTokens: int(ticket.cached / 4), Whole: n(9) > 0, CalledTool: n(2) > 0})
			c.close(ticket)
		} else if n(10) == 0 {
			r.Cancel(ticket)
			c.close(ticket)
		}
	case action == 28:
		r.Add(id)
		r.Set(id, n(8) > 0, 1)
		r.SetRoom(id, 20_000)
	case action == 29 && n(8) == 0:
		[]func(ReplicaID){r.Remove, r.Forget}[n(2)](id)
	case action < 34:
		reports := []Report{c.Report(c.now, "a", replicaName), c.other.Report(c.now, "b", replicaName)}
		r.Hear(r.now, reports)
	default:
		d := time.Duration(n(3000)) * ms
		c.pass(d)
		c.other.pass(d)
	}
}

func (c *crowd) close(ticket *Ticket) {
	delete(c.open, ticket)
	c.order = slices.DeleteFunc(c.order, func(t *Ticket) bool { return t == ticket })
}

// settle checks what Dispatch has returned, and counts those that waited for memory.
func (c *crowd) settle(r *rig) (waited int) {
	for _, ticket := range slices.Concat(r.bound, r.refused) {
		if c.open[ticket] != r || ticket.Owner != 0 || ticket.Err == nil && !ticket.allows(ticket.on) {
			c.t.Fatal("a ticket was returned twice, after Cancel, or for a replica that it does not allow")
		}
		if ticket.Owner = 1; ticket.WaitsForMemory() {
			waited++
		}
		if ticket.Err != nil {
			c.close(ticket)
		}
	}
	r.bound, r.refused = nil, nil
	waiting := 0
	for ticket, at := range c.open {
		if at == r && ticket.Owner == 0 {
			if waiting++; !ticket.WaitsForMemory() && r.now-ticket.Arrived >= DefaultMaxWait {
				c.t.Fatal("a ticket that does not wait for memory has passed the longest wait")
			}
		}
	}
	if waiting != r.Waiting() {
		c.t.Fatalf("%d wait, counted as %d", waiting, r.Waiting())
	}
	return waited
}

func (c *crowd) checkLedgers(r *rig) {
	held := map[*visit]bool{}
	for _, replica := range r.replicas {
		own := 0
		for i, v := range replica.cache.visits {
			if held[v] || v.on != replica || v.running != (i >= replica.cache.idle()) || v.from < 0 || v.from > v.bytes {
				c.t.Fatalf("visit %d of replica %d is out of place: %+v", i, replica.id, v)
			}
			if held[v] = true; v.running && v.router == "" {
				own++
			}
		}
		if own+replica.chats > replica.inFlight {
			c.t.Fatalf("%d visits and %d chats run, of %d in flight", own, replica.chats, replica.inFlight)
		}
	}
	for _, v := range r.sessions.byMark {
		if !held[v] || slices.Contains(r.sessions.spare, v) {
			c.t.Fatal("a mark leads to a visit that is in no ledger")
		}
	}
}

func TestLongPromptsStopWaitingForMemoryOnceTheSessionsHaveGone(t *testing.T) {
	r, _, waiting := fullPool(t)
	for _, ticket := range waiting {
		r.Cancel(ticket)
	}
	r.pass(time.Hour)
	for i := range uint64(12) {
		if r.submit(newAgent(50+i, 400).next()).WaitsForMemory() {
			t.Fatalf("prompt %d waits for memory", i)
		}
	}
}
