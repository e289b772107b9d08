package sizing

import (
	"math"
	"slices"
	"time"

	"muster/internal/base/slo"
)

// Outcome is what a policy would have done on a curve. Times in which demand is
// unknown count for nothing in it.
type Outcome struct {
	// Observed is the time for which demand is known.
	Observed time.Duration
	// SteadyRate is the demand that is exceeded nine tenths of the time.
	SteadyRate float64
	// MeanReplicas counts replicas from their start to the end of their drain.
	MeanReplicas float64
	// ForesightReplicas is the bound that no policy beats: the mean count with
	// the future known, and starts and drains free.
	ForesightReplicas float64
	// OverCapacity is the share of time in which demand exceeded the serving replicas.
	OverCapacity float64
	// UsingSpare is the share of time in which it exceeded them less the spare.
	UsingSpare   float64
	StartsPerDay float64
}

// Replay runs the policy over a curve, with replicas that are paid for while
// they start and while they drain. The pool begins at the size that the first
// known demand needs.
func Replay(c Curve, p Policy, drain time.Duration) Outcome {
	known := c.known()
	if len(known) == 0 {
		return Outcome{}
	}
	var (
		scaler                         Scaler
		pool                           = replayPool{serving: p.countFor(known[0])}
		steps, paid, over, spare, runs float64
	)
	for now, end := time.Duration(0), c.Duration(); now < end; now += p.Interval() {
		pool.advance(now)
		recent := c.mean(now, p.Window())
		d := scaler.Decide(now, p, Observation{Rate: recent, Known: !math.IsNaN(recent), Replicas: pool.count()})
		runs += float64(pool.scale(d.Replicas, now+p.startUp(), now+drain))

		rate := c.at(now)
		if math.IsNaN(rate) {
			continue
		}
		steps++
		paid += float64(pool.count() + pool.draining.total())
		need := Needed(rate, p.PerReplica)
		if need > pool.serving {
			over++
		}
		if need > max(pool.serving-p.Spare, 0) {
			spare++
		}
	}
	observed := time.Duration(len(known)) * c.Step
	steps = max(steps, 1)
	return Outcome{
		Observed:          observed,
		SteadyRate:        slo.Percentile(known, 10),
		MeanReplicas:      paid / steps,
		ForesightReplicas: p.foresight(known),
		OverCapacity:      over / steps,
		UsingSpare:        spare / steps,
		StartsPerDay:      runs / (observed.Hours() / 24),
	}
}

// countFor is the pool that a steady rate calls for.
func (p Policy) countFor(rate float64) int {
	n := Needed(rate, p.PerReplica)
	if n > 0 {
		n += p.Spare
	}
	return min(max(n, p.Min), p.Max)
}

// foresight is the mean count of a pool that always has just what it needs.
func (p Policy) foresight(rates []float64) float64 {
	total := 0
	for _, rate := range rates {
		total += p.countFor(rate)
	}
	return float64(total) / float64(len(rates))
}

// replayPool counts a replayed pool's replicas by state.
type replayPool struct {
	serving           int
	warming, draining batches
}

// batches are groups of replicas in the order in which they leave their state.
type batches []batch

type batch struct {
	until time.Duration
	count int
}

func (b batches) total() (n int) {
	for _, group := range b {
		n += group.count
	}
	return n
}

// expire removes the groups whose time has come, and counts their replicas.
func (b *batches) expire(now time.Duration) (n int) {
	for len(*b) > 0 && (*b)[0].until <= now {
		n += (*b)[0].count
		*b = (*b)[1:]
	}
	return n
}

func (p *replayPool) count() int { return p.serving + p.warming.total() }

func (p *replayPool) advance(now time.Duration) {
	p.serving += p.warming.expire(now)
	p.draining.expire(now)
}

// scale moves to the wanted count and returns how many replicas it started.
func (p *replayPool) scale(want int, ready, drained time.Duration) (started int) {
	surplus := p.count() - want
	if surplus < 0 {
		p.warming = append(p.warming, batch{ready, -surplus})
		return -surplus
	}
	for i := range slices.Backward(p.warming) {
		cancelled := min(surplus, p.warming[i].count)
		p.warming[i].count -= cancelled
		surplus -= cancelled
	}
	if surplus > 0 {
		p.serving -= surplus
		p.draining = append(p.draining, batch{drained, surplus})
	}
	return 0
}
