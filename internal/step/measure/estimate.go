package measure

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

const (
	// The answer is the fitted rate less a margin of marginErrors standard
	// errors, within these bounds.
	marginErrors = 1.8
	leastMargin  = 0.07
	mostMargin   = 0.35
	// highFloor is a share of misses at light load that more likely means that no
	// light load is among the evidence.
	highFloor = 0.25
	// farPast is how far beyond the limit a block's rate can be and still tell
	// about it. Under overload a batching engine is slower at the same count.
	farPast = 1.2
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
	// Requests and Misses are those that the fit rests on.
	Requests, Misses int
	// Held is the time over which they arrived.
	Held time.Duration
	// Floor is the share that missed even at the lightest load, if it alone is
	// more than the target allows but the run is too short to be sure of that.
	Floor float64
}

// evidence picks the stretches that tell about the limit, and fits them. The
// ramp and the first block are not in a steady state, so they count only while
// there is little else. near is a rate that was tried.
func (s *Search) evidence(near float64) ([]*stretch, *chain) {
	all := slices.DeleteFunc(slices.Clone(s.stretches), func(b *stretch) bool { return b.phase == PhaseConfirm })
	blocks := slices.DeleteFunc(slices.Clone(all), func(b *stretch) bool { return b.phase == PhaseRamp })
	if len(blocks) > 1 && departed(blocks[1:]) >= 2*minDepartures {
		blocks = blocks[1:]
	}
	c := s.fit(blocks)
	if departed(blocks) < minDepartures || c.floor(near) > highFloor {
		return all, s.fit(all)
	}
	limit := farPast * max(c.rateAt(c.floor(near)+s.aim(10), near), near)
	var kept []*stretch
	for i := len(all) - len(blocks); i < len(all); i++ {
		if before := all[max(i-1, 0)]; all[i].rate <= limit && (before.rate <= limit || before.settled) {
			kept = append(kept, all[i])
		}
	}
	if len(kept) == len(blocks) || departed(kept) < 2*minDepartures {
		return blocks, c
	}
	return kept, s.fit(kept)
}

func departed(stretches []*stretch) (count float64) {
	for _, s := range stretches {
		count += floats.Sum(s.departures)
	}
	return count
}

// Estimate gives the answer that the requests so far support.
func (s *Search) Estimate() (Estimate, error) {
	if len(s.stretches) == 0 {
		return s.served()
	}
	if err := cmp.Or(s.judgeErrors(), s.judgeLone()); err != nil {
		return Estimate{}, err
	}
	blocks, c := s.evidence(s.stretches[len(s.stretches)-1].rate)
	held := heldRate(blocks)
	if c == nil || held == 0 {
		return s.served()
	}
	var records []Record
	var e Estimate
	for _, b := range blocks {
		records, e.Held = append(records, s.records[b.from:b.to]...), e.Held+seconds(floats.Sum(b.seconds))
	}
	e.Requests, e.Misses = len(records), s.misses(records)
	share := s.target.MissShare()
	if floor := c.floor(held); floor >= share {
		if err := s.judgeFloor(records); err != nil {
			return Estimate{}, err
		}
		e.Floor, share = floor, share+floor
	}
	fitted := c.rateAt(share, held)
	if fitted == 0 {
		return s.served()
	}
	// The fit is trusted only as far as the load that was really held.
	e.Fitted, e.Error = min(fitted, held), s.standardError(records, c.steepness(share, fitted))
	margin := min(max(1-math.Exp(-marginErrors*e.Error), leastMargin), mostMargin)
	e.Rate = min(fitted*(1-margin), held*(1-leastMargin))
	if e.Floor > s.aim(5) {
		e.Rate = min(e.Rate, held/2) // no load that was held came near to meeting the target
	}
	return e, nil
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

// heldRate is the rate at which the later half of the requests really arrived.
func heldRate(stretches []*stretch) float64 {
	var total, arrivals, length float64
	for _, s := range stretches {
		total += float64(s.to - s.from)
	}
	for i := len(stretches) - 1; 2*arrivals < total; i-- {
		arrivals, length = arrivals+float64(stretches[i].to-stretches[i].from), length+floats.Sum(stretches[i].seconds)
	}
	if length == 0 {
		return 0
	}
	return arrivals / length
}

// standardError is the error of the fitted rate's logarithm. It has two parts:
// how well the requests tell the replica's speed, which is worse where they vary
// and where misses hang on later arrivals, and how well the misses tell their
// own share. The constants come from bench/search. Resampling the run does worse:
// one that by luck has no clump of misses gives both too high a rate and too
// small an error.
func (s *Search) standardError(records []Record, steepness float64) float64 {
	var work []float64
	var late float64
	for _, r := range selected(records, isWhole) {
		// An answer that comes in one piece does not show how much of its time was a wait.
		if work = append(work, max(cmp.Or(r.E2E-r.TTFT, r.E2E), 1).Seconds()); s.missedLate(&r) {
			late++
		}
	}
	if len(work) < 2 {
		return 1
	}
	misses := float64(s.misses(records) + 1)
	mean, deviation := stat.MeanStdDev(work, nil)
	rarity := math.Sqrt(math.Log(s.target.MissShare()) / math.Log(0.01))
	speed := (2 + 1.6*min(deviation/mean, 1) + late/misses) * rarity / math.Sqrt(float64(len(work)))
	return math.Hypot(speed, 1/(steepness*math.Sqrt(misses)))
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
