package measure

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"muster/internal/base/slo"
)

// minDepartures is how many departures make one level of a chain.
const minDepartures = 20

// chain predicts the share of misses at any rate from requests sent at others.
// It is a birth-death chain over the count in flight: the chance of each count
// follows from how fast requests left it, and the share of misses from how the
// arrivals that found it fared.
//
// A TPOT or E2E miss also depends on what arrived after the request. Such a miss
// is weighted by how much likelier those arrivals are at the rate in question.
type chain struct {
	stay   []float64 // seconds at each count, per departure from it
	level  []int     // each count's level
	levels []level
	// parts is how many levels, from the second on, the lowest was split into.
	parts int
	// tailStay stands for the counts never reached, where every arrival is
	// taken to miss.
	tailStay float64
}

// level pools neighbouring counts that are too rare to tell apart.
type level struct {
	arrivals   float64
	misses     float64    // decided by what the request found
	lateMisses []exposure // decided also by what came during its life
}

// fit builds a chain from the stretches. It is nil if nothing departed in them.
func (s *Search) fit(stretches []*stretch) *chain {
	var seconds, departures []float64
	for _, b := range stretches {
		for n, span := range b.seconds {
			seconds = addAt(seconds, n, span)
		}
		for n, count := range b.departures {
			departures = addAt(departures, n, count)
		}
	}
	if len(departures) == 0 {
		return nil
	}
	top := max(len(seconds), len(departures)) - 1
	c := &chain{}
	c.pool(addAt(seconds, top, 0), addAt(departures, top, 0))
	c.refineLowest(s.loneSeconds(), s.lightestMiss(stretches))
	for _, b := range stretches {
		for i := b.from; i < b.to; i++ {
			s.count(c, &s.records[i])
		}
	}
	return c
}

// refineLowest corrects the lowest level, which in a short run pools a nearly
// empty replica with a long queue. Left so, it would give a lone request the
// queue's delay and its misses, and the answer could be a hundred times too low.
func (c *chain) refineLowest(loneSeconds float64, lightestMiss int) {
	top := slices.Index(c.level, 2) - 1
	if top < 0 {
		top = len(c.level) - 1
	}
	for n := 1; n < top; n++ {
		// Requests leave at least as often as a lone one does.
		c.stay[n] = min(c.stay[n], max(loneSeconds, c.stay[top]))
	}
	// Each count answers for its own misses, and one far below every miss for none.
	for n := 1; n <= top; n++ {
		if n == top || 2*n > lightestMiss {
			c.parts++
		}
		c.level[n] = c.parts
	}
	added := max(c.parts-1, 0)
	for n := top + 1; n < len(c.level); n++ {
		c.level[n] += added
	}
	c.levels = append(c.levels, make([]level, added)...)
}

// loneSeconds is the most that a request is likely to take on average with the
// replica to itself. Only a few were timed, so it allows for how they differed.
func (s *Search) loneSeconds() float64 {
	const doubt = 3
	var took []float64
	for i := 0; i < len(s.records) && len(took) < idleRequests; i++ {
		if r := s.records[i]; isLone(r) && isWhole(r) {
			took = append(took, r.E2E.Seconds())
		}
	}
	if len(took) < doubt {
		return doubt * s.service.Seconds()
	}
	mean, deviation := stat.MeanStdDev(took, nil)
	return mean + doubt*deviation
}

// lightestMiss is the least that was in flight when a request that missed
// arrived, or zero if none missed.
func (t *trial) lightestMiss(stretches []*stretch) int {
	lightest := -1
	for _, b := range stretches {
		for i := b.from; i < b.to; i++ {
			if missed, _ := t.verdict(&t.records[i]); missed && (lightest < 0 || t.records[i].Found < lightest) {
				lightest = t.records[i].Found
			}
		}
	}
	return max(lightest, 0)
}

// pool sorts the counts into levels, and sets how long a stay at each lasts.
func (c *chain) pool(seconds, departures []float64) {
	c.level, c.levels = []int{0}, []level{{}}
	var spans, departed []float64 // of each level but the empty replica's
	total := floats.Sum(departures)
	for n, left := 1, total; n < len(seconds); n++ {
		if last := len(departed) - 1; last < 0 || departed[last] >= minDepartures && left >= minDepartures {
			spans, departed, c.levels = append(spans, 0), append(departed, 0), append(c.levels, level{})
		}
		last := len(departed) - 1
		spans[last], departed[last], left = spans[last]+seconds[n], departed[last]+departures[n], left-departures[n]
		c.level = append(c.level, last+1)
	}
	// While a backlog builds, departures lag behind the count. Taken at its word,
	// that would be a replica that slows as it fills and never recovers.
	speeds := rising(departed, spans)

	// The lowest level reaches down to counts that a busy run never visits.
	// There, requests do not hold each other up.
	lowestCount := 0.0
	for n := 1; n < len(seconds) && c.level[n] == 1; n++ {
		lowestCount += float64(n) * seconds[n] / max(spans[0], 1e-9)
	}
	c.stay = make([]float64, len(seconds))
	for n := 1; n < len(seconds); n++ {
		if c.stay[n] = 1 / speeds[c.level[n]-1]; c.level[n] == 1 {
			c.stay[n] *= max(lowestCount, 1) / float64(n)
		}
	}
	var tailSeconds, tailDepartures float64
	for i := len(speeds) - 1; i >= 0 && tailDepartures < max(minDepartures, total/10); i-- {
		tailSeconds, tailDepartures = tailSeconds+departed[i]/speeds[i], tailDepartures+departed[i]
	}
	c.tailStay = tailSeconds / tailDepartures
}

func (t *trial) count(c *chain, r *Record) {
	missed, known := t.verdict(r)
	if !known && (r.TTFT == 0 || t.target.TTFT == 0) {
		return
	}
	l := &c.levels[c.level[min(r.Found, len(c.level)-1)]]
	l.arrivals++
	switch {
	case !missed:
	case t.missedLate(r):
		l.lateMisses = append(l.lateMisses, r.life)
	default:
		l.misses++
	}
}

// missedLate reports a miss that came about after the first token.
func (t *trial) missedLate(r *Record) bool {
	return r.Outcome == slo.Whole && !t.target.Exceeds(r.Sample, slo.TTFT) && !t.target.Met(r.Sample)
}

// missShares gives each level's share of misses at a rate. More load never
// helps, so levels that say otherwise are pooled.
func (c *chain) missShares(rate float64) []float64 {
	// maxLogWeight keeps one miss from outweighing a whole run.
	const maxLogWeight = 3
	misses, arrivals := make([]float64, len(c.levels)), make([]float64, len(c.levels))
	logRate := math.Log(rate)
	for i, l := range c.levels {
		misses[i], arrivals[i] = l.misses, l.arrivals
		for _, life := range l.lateMisses {
			logWeight := life.arrivals*logRate - life.logRates - rate*life.seconds + life.expected
			misses[i] += math.Exp(min(logWeight, maxLogWeight))
		}
	}
	// A part has few arrivals, so it gets one more that fares as those of all parts do.
	if all := floats.Sum(arrivals[1 : 1+c.parts]); all > 0 {
		share := floats.Sum(misses[1:1+c.parts]) / all
		for i := 1; i <= c.parts; i++ {
			misses[i], arrivals[i] = misses[i]+share, arrivals[i]+1
		}
	}
	return rising(misses, arrivals)
}

// rising returns the shares part/whole, with neighbours pooled until they never
// fall (isotonic regression).
func rising(parts, wholes []float64) []float64 {
	type pool struct {
		part, whole float64
		size        int
	}
	var pools []pool
	for i := range parts {
		p := pool{parts[i], wholes[i], 1}
		for len(pools) > 0 {
			last := pools[len(pools)-1]
			if last.part*p.whole < p.part*last.whole {
				break
			}
			p, pools = pool{last.part + p.part, last.whole + p.whole, last.size + p.size}, pools[:len(pools)-1]
		}
		pools = append(pools, p)
	}
	shares := make([]float64, 0, len(parts))
	for _, p := range pools {
		share := 1.0
		if p.whole > 0 {
			share = p.part / p.whole
		}
		shares = append(shares, slices.Repeat([]float64{share}, p.size)...)
	}
	return shares
}

// missShare is the predicted share of requests that miss at a rate.
func (c *chain) missShare(rate float64) float64 {
	shares := c.missShares(rate)
	chance, total, missed := 1.0, 1.0, min(shares[0], 1)
	for n := 1; n < 2*len(c.stay)+10; n++ {
		stay, share := c.tailStay, 1.0
		if n < len(c.stay) {
			stay, share = c.stay[n], min(shares[c.level[n]], 1)
		}
		chance *= rate * stay
		total, missed = total+chance, missed+chance*share
		if total > 1e100 {
			chance, missed, total = chance/total, missed/total, 1
		}
	}
	return missed / total
}

// rateAt is the rate at which that share of requests miss, sought outward from
// a rate that was tried. It is zero if even the lightest load misses more.
func (c *chain) rateAt(share, near float64) float64 {
	const stride, reach = 1.25, 1000
	low, high := near, near
	for c.missShare(low) > share {
		if low, high = low/stride, low; low < near/reach {
			return 0
		}
	}
	for high < near*reach && c.missShare(high) <= share {
		low, high = high, high*stride
	}
	for range 8 {
		if middle := math.Sqrt(low * high); c.missShare(middle) > share {
			high = middle
		} else {
			low = middle
		}
	}
	return low
}

// steepness is the power of the rate by which misses grow near the rate at
// which that share miss. It is at least 1.
func (c *chain) steepness(share, rate float64) float64 {
	const step = 1.1
	return max(math.Log(c.missShare(rate*step)/share)/math.Log(step), 1)
}

// floor is the share of misses that no lowering of the rate removes.
func (c *chain) floor(near float64) float64 { return c.missShare(near / 1000) }
