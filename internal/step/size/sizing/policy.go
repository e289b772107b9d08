package sizing

import (
	"cmp"
	"slices"
	"time"
)

// Defaults for a pool whose own times are not known.
const (
	DefaultStartUp = 5 * time.Minute
	DefaultDrain   = time.Minute
)

// Policy scales a pool to the highest recent demand over the rate of one
// replica, plus the spare. It grows at once and shrinks only when that demand
// has aged out.
type Policy struct {
	// PerReplica is the requests a second that one replica carries. It must be positive.
	PerReplica float64
	Spare      int
	// Min and Max bound the count, spares included. With a Min of zero, a pool
	// that had no request for a whole hold gives up its spares too.
	Min, Max int
	// StartUp is how long a new replica takes to serve. Zero means DefaultStartUp.
	StartUp time.Duration
	// Hold is how long a peak keeps its replicas. Zero derives it from StartUp.
	Hold time.Duration
}

func (p Policy) startUp() time.Duration { return cmp.Or(p.StartUp, DefaultStartUp) }

// HoldTime is how long a peak keeps its replicas. By default it is twelve
// start-ups: the dearer a replica is to get back, the longer it is kept.
func (p Policy) HoldTime() time.Duration {
	return cmp.Or(p.Hold, min(max(12*p.startUp(), 2*time.Minute), 3*time.Hour))
}

// Window is the time over which demand is averaged: short enough to act well
// within a start-up, and long enough that one replica's share is not noise.
func (p Policy) Window() time.Duration {
	const enoughRequests, step = 30, 10 * time.Second
	seconds := min(max(p.startUp().Seconds()/5, enoughRequests/p.PerReplica), 60)
	return max(time.Duration(seconds*float64(time.Second)).Round(step), step)
}

// Interval is the time between two decisions.
func (p Policy) Interval() time.Duration { return p.Window() / 2 }

// Observation is what the policy is told at each decision.
type Observation struct {
	// Rate is the arrivals a second over the last Window, refused ones included.
	Rate float64
	// Known is false when Rate could not be observed. That is not a rate of zero.
	Known bool
	// Replicas counts those that serve and those that are warming.
	Replicas int
	// Waiting is true when a request waits for a replica.
	Waiting bool
}

// Reason says what set a decision's count.
type Reason string

// The reasons for a decision.
const (
	ByDemand  Reason = "demand"       // the sum
	ByMinimum Reason = "minimum"      // the sum is below Min
	ByMaximum Reason = "maximum"      // the sum is above Max
	ByWaiting Reason = "waiting"      // a request waits and the pool is empty
	ByHold    Reason = "hold"         // the sum is lower, but has not been for a whole hold
	ByNoData  Reason = "missing data" // demand is unknown, so the count stays
)

// Decision is the count that the policy wants, with its working.
type Decision struct {
	Replicas int
	Reason   Reason
	// Demand is the rate planned for: the highest of the last hold.
	Demand float64
	// Base is Demand over the rate of one replica, rounded up.
	Base int
}

// Scaler applies a Policy to a run of observations. The zero value is ready.
type Scaler struct {
	// observed is a clock that runs only while demand is known, so that a gap
	// in the data ages no peak.
	observed  time.Duration
	last      time.Duration
	wasKnown  bool
	replicas  int
	grewAt    time.Duration // on the observed clock
	peaks     []reading     // falling rates on the observed clock, one hold's worth at most
	lastRates []reading     // unbroken readings, as far back as the trend looks
}

type reading struct {
	at   time.Duration
	rate float64
}

// Decide takes one observation and returns the count that the pool should have.
// now counts from any fixed start and never goes back. The policy may differ
// from call to call, as its start-up time is measured.
func (s *Scaler) Decide(now time.Duration, p Policy, o Observation) Decision {
	s.observe(now, p, o)
	d := Decision{Reason: ByDemand}
	if len(s.peaks) > 0 {
		d.Demand = s.peaks[0].rate
	}
	if d.Base = Needed(d.Demand, p.PerReplica); d.Base > 0 {
		d.Replicas = d.Base + p.Spare
	}
	switch {
	case o.Waiting && o.Replicas == 0 && (d.Base == 0 || !o.Known):
		d.Base = max(d.Base, 1)
		d.Replicas, d.Reason = d.Base+p.Spare, ByWaiting
	case !o.Known:
		d.Replicas, d.Reason = o.Replicas, ByNoData
	case d.Replicas < o.Replicas && (o.Waiting || s.observed-s.grewAt < p.HoldTime()):
		// This also covers the first hold after a start, and a count set by hand.
		d.Replicas, d.Reason = o.Replicas, ByHold
	}
	switch {
	case d.Replicas < p.Min:
		d.Replicas, d.Reason = p.Min, ByMinimum
	case d.Replicas > p.Max:
		d.Replicas, d.Reason = p.Max, ByMaximum
	}
	return d
}

func (s *Scaler) observe(now time.Duration, p Policy, o Observation) {
	if o.Known && s.wasKnown {
		// A process that was suspended observed nothing meanwhile.
		s.observed += min(now-s.last, p.Window())
	}
	if o.Replicas > s.replicas {
		s.grewAt = s.observed
	}
	s.last, s.wasKnown, s.replicas = now, o.Known, o.Replicas
	if !o.Known {
		s.lastRates = nil
		return
	}
	rate := o.Rate + s.rise(p, o.Rate)
	for len(s.peaks) > 0 && s.peaks[len(s.peaks)-1].rate <= rate {
		s.peaks = s.peaks[:len(s.peaks)-1]
	}
	s.peaks = append(s.peaks, reading{s.observed, rate})
	for s.observed-s.peaks[0].at >= p.HoldTime() {
		s.peaks = s.peaks[1:]
	}
}

// rise is how much more demand to expect by the time a replica started now
// serves. Only a climb through three spans in a row counts, at the pace of the
// slowest, so that neither noise nor one step is taken for a trend.
func (s *Scaler) rise(p Policy, rate float64) float64 {
	const spans = 3
	span := max(p.startUp()/2, p.Window())
	s.lastRates = append(s.lastRates, reading{s.observed, rate})
	for len(s.lastRates) > 1 && s.lastRates[1].at <= s.observed-spans*span {
		s.lastRates = s.lastRates[1:]
	}
	if s.lastRates[0].at > s.observed-spans*span {
		return 0
	}
	slowest, later := rate, rate
	for back := span; back <= spans*span; back += span {
		i, _ := slices.BinarySearchFunc(s.lastRates, s.observed-back,
			func(r reading, at time.Duration) int { return cmp.Compare(r.at, at) })
		slowest, later = min(slowest, later-s.lastRates[i].rate), s.lastRates[i].rate
	}
	return max(slowest, 0) * float64(p.startUp()) / float64(span)
}
