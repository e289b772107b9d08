package schedule

import "math/bits"

// claim is how much of a prompt one replica is thought to have cached.
type claim struct {
	replica *replica
	// sent is the bytes of the prompt that the replica was sent before, and
	// likely those bytes weighed by the chance that it still has them.
	sent, likely float64
	age          uint8 // the recall class of the deepest part
}

// match is what the prefix index knows of one prompt.
type match struct {
	picks uint64 // the scheduler's count when it was looked up
	// common is the length of the prefix that every replica is taken to have.
	common float64
	// claims, best first, go beyond common.
	claims [holdersPerPrefix]claim
	// hot says that much of the prompt is a prefix that draws too many requests
	// for the replicas that hold it.
	hot bool
}

// of returns a replica's claim, or nil.
func (m *match) of(r *replica) *claim {
	for i := 0; i < len(m.claims) && m.claims[i].replica != nil; i++ {
		if m.claims[i].replica == r {
			return &m.claims[i]
		}
	}
	return nil
}

// size is the prefill that the prompt is likely to need on a replica.
func (m *match) size(p Prompt, r *replica) size {
	if c := m.of(r); c != nil {
		return sizeOf(p.Bytes, c.likely)
	}
	return sizeOf(p.Bytes, m.common)
}

// best is the most bytes that any replica is likely to have.
func (m *match) best() float64 { return max(m.common, m.claims[0].likely) }

// keep adds c if it is among the best.
func (m *match) keep(c claim) {
	for i := range m.claims {
		if c.likely > m.claims[i].likely {
			c, m.claims[i] = m.claims[i], c
		}
	}
}

// lookUp walks the prompt's checkpoints for as long as the index knows them.
func (s *Scheduler) lookUp(p Prompt, m *match) {
	claimants := s.claimants[:0]
	var covered, hot float64
	for i := 0; i < len(p.Blocks); i = nextCheckpoint(i) {
		e := s.index.find(prefixKey(p.Blocks[i]))
		if e == nil {
			break
		}
		end := float64(min((i+1)*p.blockBytes(), p.Bytes))
		holders, chance := 0, 1.0
		for h, slot := range e.slots {
			r := s.slots[slot]
			if r == nil || !r.remembers(e.stamps[h]) {
				continue
			}
			if r.tally.replica == nil {
				r.tally.replica, claimants = r, append(claimants, r)
			}
			r.tally.age = ageClass(r.cacheClock - e.stamps[h])
			r.tally.sent = end
			r.tally.likely += (end - covered) * s.recall.chance(r.tally.age)
			holders, chance = holders+1, min(chance, s.recall.chance(r.tally.age))
		}
		if holders >= min(holdersPerPrefix, len(s.replicas)) && chance > 0.5 {
			m.common = end
			for _, r := range claimants {
				r.tally.likely = 0
			}
		} else if e.hot() {
			hot += end - covered
		}
		covered = end
	}
	for _, r := range claimants {
		if r.tally.likely > 0 {
			r.tally.likely += m.common
			m.keep(r.tally)
		}
		r.tally = claim{}
	}
	s.claimants, m.hot = claimants, hot > float64(p.Bytes)/4
}

// recall learns how long the replicas keep a prefix: for each class of age, the
// share of expected cache hits that turned out to be hits. Age is counted in
// new text sent to the replica since, which is what pushes a prefix out. On an
// engine with no prefix cache every share falls to nothing.
type recall struct {
	lost [ageClasses]float64
	seen [ageClasses]uint8
}

const (
	ageClasses = 2 * 33
	// recallMemory is about how many outcomes each class remembers.
	recallMemory = 16
	// leastChance keeps ties going to the replica that saw a prefix, so that a
	// cache that starts to work is noticed.
	leastChance = 0.02
)

// ageClass has two classes for each doubling of age.
func ageClass(age uint32) uint8 {
	n := bits.Len32(age)
	if n < 2 {
		return uint8(2 * n)
	}
	return uint8(2*n) + uint8(age>>(n-2)&1)
}

func (c *recall) chance(class uint8) float64 { return max(1-c.lost[class], leastChance) }

// observe takes the share of one claim that proved true. Older classes that
// have no evidence of their own are taken to be no better.
func (c *recall) observe(class uint8, hit float64) {
	c.seen[class] = min(c.seen[class]+1, recallMemory)
	c.lost[class] += (1 - hit - c.lost[class]) / float64(c.seen[class]+1)
	for older := class + 1; older < ageClasses && c.seen[older] == 0; older++ {
		c.lost[older] = c.lost[class]
	}
}
