// Package rules has the routers that the benchmarks in virtual time put beside
// the product's: other projects' rules, and several schedulers over one pool.
package rules

import (
	"container/list"
	"time"

	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
)

// peerReplica is what a peer's router knows of one replica.
type peerReplica struct {
	away     bool
	inFlight int
	// queuedBytes is the uncached text of the requests with no first token yet.
	queuedBytes int
	cache       mirror
}

// rule picks a replica, given the bytes of the prompt that each has cached.
// It looks at the replicas starting from first, so that ties rotate.
type rule func(replicas []peerReplica, cached []int, promptBytes, first int) int

// lowest returns the replica with the lowest score.
func lowest(n, first int, score func(int) int) int {
	best := first % n
	for k := range n {
		if i := (first + k) % n; score(i) < score(best) {
			best = i
		}
	}
	return best
}

// sglang is the cache-aware rule of SGLang's gateway, with its defaults.
func sglang(replicas []peerReplica, cached []int, promptBytes, first int) int {
	const cacheThreshold, absoluteImbalance, relativeImbalance = 0.3, 64, 1.5
	n := len(replicas)
	idlest := lowest(n, first, func(i int) int { return replicas[i].inFlight })
	busiest := lowest(n, first, func(i int) int { return -replicas[i].inFlight })
	least, most := replicas[idlest].inFlight, replicas[busiest].inFlight
	if most-least > absoluteImbalance && float64(most) > relativeImbalance*float64(least) {
		return idlest
	}
	// Among equally long matches it is given the idlest, which can only help it.
	warmest := lowest(n, first, func(i int) int { return replicas[i].inFlight - cached[i]<<16 })
	if float64(cached[warmest]) > cacheThreshold*float64(promptBytes) {
		return warmest
	}
	return idlest
}

// lmetric is the rule of arXiv 2603.15202: the lowest product of the prefill
// that a request would wait for and the requests in flight.
func lmetric(replicas []peerReplica, cached []int, promptBytes, first int) int {
	return lowest(len(replicas), first, func(i int) int {
		return (replicas[i].queuedBytes + max(promptBytes-cached[i], 1)) * (replicas[i].inFlight + 1)
	})
}

// peer routes each request at once by a rule. Unlike muster's scheduler, it is
// told the size of each replica's cache.
type peer struct {
	rule     rule
	replicas []peerReplica
	charges  map[*schedule.Ticket]int
	bound    []*schedule.Ticket
	picks    int

	// Scratch space: the replicas that are not away, their numbers, and what each has cached.
	serving     []peerReplica
	ids, cached []int
}

// SGLang returns a router that follows the cache-aware rule of SGLang's gateway.
func SGLang(models []sim.Model) sim.SessionRouter { return newPeer(sglang, models) }

// LMetric returns a router that follows the rule of arXiv 2603.15202.
func LMetric(models []sim.Model) sim.SessionRouter { return newPeer(lmetric, models) }

func newPeer(r rule, models []sim.Model) *peer {
	p := &peer{rule: r, charges: map[*schedule.Ticket]int{}}
	for _, m := range models {
		cache := mirror{room: m.KVTokens / m.BlockTokens, order: list.New(), blocks: map[uint64]*list.Element{}}
		p.replicas = append(p.replicas, peerReplica{cache: cache})
	}
	return p
}

func (p *peer) Submit(_ time.Duration, t *schedule.Ticket) {
	p.ids, p.serving, p.cached = p.ids[:0], p.serving[:0], p.cached[:0]
	for i, r := range p.replicas {
		if !r.away {
			p.ids, p.serving = append(p.ids, i), append(p.serving, r)
			p.cached = append(p.cached, r.cache.match(t.Prompt.Blocks)*t.Prompt.BlockBytes)
		}
	}
	picked := p.rule(p.serving, p.cached, t.Prompt.Bytes, p.picks)
	p.picks++
	i := p.ids[picked]
	r := &p.replicas[i]
	p.charges[t] = t.Prompt.Bytes - p.cached[picked]
	r.inFlight++
	r.queuedBytes += p.charges[t]
	r.cache.add(t.Prompt.Blocks)
	t.Replica, p.bound = schedule.ReplicaID(i), append(p.bound, t)
}

func (p *peer) Dispatch(time.Duration) []*schedule.Ticket {
	bound := p.bound
	p.bound = p.bound[:0]
	return bound
}

func (p *peer) FirstToken(_ time.Duration, t *schedule.Ticket) {
	p.replicas[t.Replica].queuedBytes -= p.charges[t]
	delete(p.charges, t)
}

func (p *peer) Finish(now time.Duration, t *schedule.Ticket, _ schedule.Usage) {
	p.FirstToken(now, t)
	p.replicas[t.Replica].inFlight--
}

func (p *peer) NextWake(time.Duration) (time.Duration, bool) { return 0, false }

// Set takes a replica out, or puts it back. One at least must stay in.
func (p *peer) Set(id schedule.ReplicaID, routable bool, _ float64) { p.replicas[id].away = !routable }

func (p *peer) SetRoom(schedule.ReplicaID, int) {}

func (p *peer) Forget(id schedule.ReplicaID) {
	p.replicas[id].cache.order.Init()
	clear(p.replicas[id].cache.blocks)
}

// mirror follows a replica's LRU prefix cache, block by block.
type mirror struct {
	room   int
	order  *list.List // of block ids, newest first
	blocks map[uint64]*list.Element
}

func (m *mirror) match(blocks []uint64) int {
	for i, id := range blocks {
		if m.blocks[id] == nil {
			return i
		}
	}
	return len(blocks)
}

func (m *mirror) add(blocks []uint64) {
	for i := len(blocks) - 1; i >= 0; i-- {
		if e := m.blocks[blocks[i]]; e != nil {
			m.order.MoveToFront(e)
		} else {
			m.blocks[blocks[i]] = m.order.PushFront(blocks[i])
		}
	}
	for m.order.Len() > m.room {
		delete(m.blocks, m.order.Remove(m.order.Back()).(uint64))
	}
}
