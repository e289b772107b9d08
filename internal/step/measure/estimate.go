package measure

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/step/measure/model"
)

const (
	// The answer is the fitted rate less a margin of marginErrors standard
	// errors, within these bounds.
	marginErrors = 2.1
	leastMargin  = 0.07
	mostMargin   = 0.35
	// elasticity is about the power of a replica's speed by which its limit grows.
	elasticity = 1.15
	// laterDrift is how many times more a machine's speed moves between runs than within one.
	laterDrift = 1.75
	// pastHeld is how far beyond the load that was really held the model is believed.
	pastHeld = 1.05
	// disagreement is the ratio of two limits beyond which the check overrules the model.
	disagreement = 1.1
)

// ErrTooLittle reports a search that ended before any rate could be estimated.
var ErrTooLittle = errors.New("too few requests finished to estimate a rate")

// Estimate is what a search found, in requests per second.
type Estimate struct {
	// Rate is the rate to plan with: Fitted, less a margin for its error.
	Rate   float64
	Fitted float64
	// Error is Fitted's relative standard error.
	Error float64
	// Requests and Misses are those of the live check.
	Requests, Misses int
	// Held is the time over which they arrived.
	Held time.Duration
	// Floor is the share that missed even at the lightest load, if it alone is
	// more than the target allows but the run is too short to be sure of that.
	Floor float64

	// Model is nil if too little ended to fit one. Unchecked is the limit that its
	// costs alone give, Saturation the most that it ends in a second, and Binding
	// what it says breaks first, if the check came near enough to vouch for that.
	Model                 *model.Replica
	Unchecked, Saturation float64
	Binding               Binding
}

// Estimate gives the answer that the requests so far support.
func (s *Search) Estimate() (Estimate, error) {
	if len(s.stretches) == 0 {
		return s.served()
	}
	if err := cmp.Or(s.judgeErrors(), s.judgeLone()); err != nil {
		return Estimate{}, err
	}
	const timesLive, leastRequests, mostRequests = 10, 1000, 30_000
	length := float64(len(s.records)+len(s.probes)) * timesLive * 0.01 / min(s.target.MissShare(), 0.01)
	o := s.outlook(min(max(int(length), leastRequests), mostRequests), false)
	e := Estimate{Model: &o.replica, Saturation: o.Saturation}
	records := selected(s.records, func(r Record) bool { return r.Phase == PhaseRamp || r.Phase == PhaseSearch })
	for _, b := range s.stretches {
		if b.phase == PhaseSearch {
			e.Requests, e.Misses, e.Held = e.Requests+b.to-b.from, e.Misses+s.misses(s.records[b.from:b.to]), e.Held+b.length
		}
	}
	share := s.target.MissShare()
	if floor := o.Floor(); floor >= share {
		if err := s.judgeFloor(records); err != nil {
			return Estimate{}, err
		}
		e.Floor, share = floor, min(share+floor, 1)
	}
	held := s.heldRate()
	if held == 0 {
		served, err := s.served()
		served.Model = e.Model
		return served, err
	}
	limit, steepness := o.Limit(share, 0)
	// Short runs have wide margins, and are not worth a long forecast.
	worth := int(length * float64(e.Requests) / 25)
	if longer := min(enough(share, steepness, o.standardError(len(records), steepness, 0)), worth); longer > 2*len(o.traffic) {
		o = s.outlook(longer, false)
		limit, steepness = o.Limit(share, limit)
	}
	e.Unchecked = o.unchecked(share, limit)
	apart := math.Abs(math.Log(limit / e.Unchecked))
	e.Model.Overruled = apart > math.Log(disagreement)
	e.Fitted, e.Error = min(limit, pastHeld*held), o.standardError(len(records), steepness, apart)
	drift := laterDrift * elasticity * o.replica.Drift(o.seen)
	e.Rate, e.Error = e.Fitted*(1-margin(e.Error, drift)), min(math.Hypot(e.Error, drift), 1)
	if e.Floor > s.aim(5) {
		e.Rate = min(e.Rate, held/2) // no load that was held came near to meeting the target
	}
	if limit < disagreement*e.Fitted {
		_, broken := o.At(limit)
		e.Binding = Binding(broken)
	}
	return e, nil
}

// margin is the share of the fitted rate that is given up. The least is for what
// no error counts, so a replica whose speed drifts always gets more.
func margin(standardError, drift float64) float64 {
	steady := max(marginErrors*standardError, -math.Log(1-leastMargin))
	return min(1-math.Exp(-math.Hypot(steady, marginErrors*drift)), mostMargin)
}

// served is the estimate of a run whose budget ended before there was anything
// to fit: the rate at which it really got answers that met the target.
func (s *Search) served() (Estimate, error) {
	ended := selected(s.records, func(r Record) bool { return r.Outcome != "" })
	e := Estimate{Error: 1, Requests: len(ended), Misses: s.misses(ended), Held: s.clock - s.start}
	if e.Misses == e.Requests || s.subject.Err() != nil {
		return Estimate{}, ErrTooLittle
	}
	if err := s.judgeUnexplained(); err != nil {
		return Estimate{}, err
	}
	e.Fitted = float64(e.Requests-e.Misses) / e.Held.Seconds()
	e.Rate = e.Fitted * (1 - mostMargin)
	return e, nil
}

// heldRate is the rate at which requests really arrived in the live check: over
// all of it, or over its later half if that is more.
func (s *Search) heldRate() float64 {
	var arrivals, length, half float64
	for _, b := range slices.Backward(s.stretches) {
		if b.phase != PhaseSearch {
			continue
		}
		arrivals, length = arrivals+float64(b.to-b.from), length+b.length.Seconds()
		if half == 0 && 2*b.from <= len(s.records) && length > 0 {
			half = arrivals / length
		}
	}
	if length == 0 {
		return 0
	}
	return max(arrivals/length, half)
}

// Binding names what stops the rate from being higher: a limit of the target, or Errors.
type Binding string

// Errors binds when most misses were errors, refusals or cut streams.
const Errors Binding = "errors"

// binding names the commonest cause of the misses among records, or is empty.
func binding(records []Record, target slo.Target) Binding {
	causes := map[Binding]int{}
	for _, r := range records {
		switch r.Outcome {
		case "":
		case slo.Whole, slo.TimedOut:
			for _, limit := range slo.Limits {
				if target.Exceeds(r.Sample, limit) {
					causes[Binding(limit)]++
				}
			}
		default:
			causes[Errors]++
		}
	}
	var most Binding
	for _, cause := range []Binding{Binding(slo.TTFT), Binding(slo.TPOT), Binding(slo.E2E), Errors} {
		if causes[cause] > causes[most] {
			most = cause
		}
	}
	return most
}

// percentile is taken over the records that have the timing.
func percentile(records []Record, limit slo.Limit, percent float64) unit.Seconds {
	var values []unit.Seconds
	for _, r := range records {
		if value := r.Of(limit); value > 0 && (r.Outcome == slo.Whole || r.Outcome == slo.TimedOut) {
			values = append(values, unit.Seconds(value))
		}
	}
	return slo.Percentile(values, percent)
}
