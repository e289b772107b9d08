package measure

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

// byChance is how rarely a replica that holds the target may be told that it cannot.
const byChance = 0.01

// floorMisses is the fewest misses at the lightest load that rule out every rate.
const floorMisses = 10

// errIdleFails marks a replica that fails requests with no load on it.
var errIdleFails = errors.New("the replica fails requests that it has to itself")

// lightFailures is a replica that fails more requests than the target allows,
// with too little load on it to be the cause.
type lightFailures struct {
	failed, of int
	target     slo.Target
	// unsure says that the run was too short to rule load out, or in.
	unsure bool
}

func (e lightFailures) Error() string {
	if e.unsure {
		return fmt.Sprintf("no rate meets the target so far: the engine failed %d of %d requests at its usual load, and a p%g allows %.3g%% to miss; "+
			"if only overload causes that, a longer --budget will show it", e.failed, e.of, e.target.Percent(), 100*e.target.MissShare())
	}
	return fmt.Sprintf("no rate meets the target: the engine failed %d of %d requests under light load, and a p%g allows %.3g%% to miss",
		e.failed, e.of, e.target.Percent(), 100*e.target.MissShare())
}

// judgeIdle returns an error unless at least half of the lone requests met the target.
func judgeIdle(records []Record, target slo.Target) error {
	ended := selected(records, func(r Record) bool { return r.Outcome != "" })
	met := selected(ended, func(r Record) bool { return target.Met(r.Sample) })
	if len(ended) == 0 {
		return ErrTooLittle
	}
	if 2*len(met) >= len(ended) {
		return nil
	}
	limit := binding(ended, target)
	if limit == Errors {
		return errIdleFails
	}
	took := percentile(ended, slo.Limit(limit), 50)
	return invalid.Errorf("an idle replica already misses the target: %s is %s with no other request in flight, and the limit is %s; "+
		"raise that limit in --target, or measure shorter requests", limit, took, unit.Seconds(target.Of(slo.Limit(limit))))
}

// judgeErrors returns lightFailures if errors that load does not explain are
// alone too many. Every phase counts, so that a short run can tell.
func (s *Search) judgeErrors() error {
	// A refusal is the engine's word for overload, and a sender that lags takes the
	// concurrency for higher than it is. So only a lone request's refusal counts.
	return cmp.Or(s.judgeFailures(s.concurrency(), slo.Failed, slo.Cut), s.judgeFailures(1, slo.Failed, slo.Cut, slo.Refused), s.judgeUnexplained())
}

// judgeUnexplained is for a run too short for statistics, which must not earn a
// rate by being short. Load explains a failure only if the request met more of it
// than most whole answers did; the others may pass the target's share by a margin.
func (s *Search) judgeUnexplained() error {
	const usual, margin = 75, 0.04
	// This many whole answers under any failure's load also clear the engine. One
	// that fails a quarter of all requests has them once in five thousand runs.
	const clean = 30
	if !slices.ContainsFunc(s.records, broke) {
		return nil
	}
	// An engine that runs out of memory also fails the requests that came early.
	peaks := make([]int, len(s.records))
	var wholeFound, wholePeaks []int
	for i, r := range s.records {
		for j := i; !r.open && j <= i+r.later; j++ {
			peaks[i] = max(peaks[i], s.records[j].Found)
		}
		if isWhole(r) {
			wholeFound, wholePeaks = append(wholeFound, r.Found), append(wholePeaks, peaks[i])
		}
	}
	found, peak := slo.Percentile(wholeFound, usual), slo.Percentile(wholePeaks, usual)
	light := lightFailures{target: s.target, unsure: true}
	lightest := math.MaxInt
	for i, r := range s.records {
		if r.Outcome != "" && r.Found <= found && peaks[i] <= peak {
			if light.of++; broke(r) {
				light.failed, lightest = light.failed+1, min(lightest, r.Found)
			}
		}
	}
	lighter := selected(s.records, func(r Record) bool { return isWhole(r) && r.Found < lightest })
	if len(lighter) < clean && float64(light.failed) > (s.target.MissShare()+margin)*float64(light.of) {
		return light
	}
	return nil
}

// judgeFailures takes load to explain no such outcome with at most concurrency in flight.
func (s *Search) judgeFailures(concurrency int, outcomes ...slo.Outcome) error {
	ended := selected(s.records, func(r Record) bool { return r.Outcome != "" })
	light := selected(ended, func(r Record) bool { return 2*r.Found <= concurrency && r.Found < concurrency })
	failed := func(r Record) bool { return slices.Contains(outcomes, r.Outcome) }
	// An engine that runs out of memory also fails the requests that came early.
	unexplained := func(r Record) bool { return failed(r) && r.Found+r.later < concurrency }
	inLight, inAll := len(selected(light, unexplained)), len(selected(ended, failed))
	// A slow replica sees few light requests. If they fail about as often as the rest, all are evidence.
	regardless := inLight > 0 && 2*inLight*len(ended) >= inAll*len(light)
	if inLight >= 2 && s.persistent(light, unexplained, byChance) || regardless && inAll >= 3 && s.persistent(ended, failed, byChance) {
		return lightFailures{failed: inLight, of: len(light), target: s.target}
	}
	return nil
}

// judgeLone returns an error if a limit is so near an idle replica's timing that
// requests with no other in flight miss it too often.
func (s *Search) judgeLone() error {
	lone := selected(s.records, func(r Record) bool { return isLone(r) && isWhole(r) })
	misses := s.misses(lone)
	if misses < 3 || !s.persistent(lone, s.isMiss, byChance) {
		return nil
	}
	limit := slo.Limit(binding(lone, s.target))
	usual := percentile(lone, limit, 50)
	if 2*usual.Duration() < s.target.Of(limit) {
		return nil // more likely a stall or a few long requests, which take judgeFloor's evidence
	}
	return invalid.Errorf("the target is barely met on an idle replica, so no rate holds it at p%g: with no other request in flight, "+
		"%s is usually %s and reached %s, and %d of %d requests missed; raise its limit of %s in --target, or free the machine of other work",
		s.target.Percent(), limit, usual, percentile(lone, limit, 100), misses, len(lone), unit.Seconds(s.target.Of(limit)))
}

// judgeFloor returns an error if the requests that found the least load missed
// too often for it to be chance, and all through the run.
func (s *Search) judgeFloor(records []Record) error {
	lightest := s.lightest(records)
	light := selected(records, func(r Record) bool { return r.Found <= lightest && r.Outcome != "" })
	misses := s.misses(light)
	if misses < floorMisses || spoiledTenths(light, s.isMiss) < 8 || !s.persistent(light, s.isMiss, byChance/100) {
		return nil
	}
	if limit := binding(light, s.target); limit != Errors {
		return invalid.Errorf("no rate meets the target %s: at the lightest load, %d of %d requests still missed it, most on %s; "+
			"raise that limit, lower --percentile, or measure shorter requests", s.target, misses, len(light), limit)
	}
	return lightFailures{failed: misses, of: len(light), target: s.target}
}

// lightest is the count in flight up to which the records' load was light.
func (s *Search) lightest(records []Record) int {
	found := make([]int, len(records))
	for i, r := range records {
		found[i] = r.Found
	}
	return min(slo.Percentile(found, 25), s.concurrency()/2)
}

func (s *Search) isMiss(r Record) bool { return !s.target.Met(r.Sample) }

// persistent reports that more of the records are bad than the target allows,
// beyond that chance, and that they are spread about as independent ones would
// be. Those of an overload or a passing stall come together.
func (s *Search) persistent(records []Record, bad func(Record) bool, chance float64) bool {
	count := float64(len(selected(records, bad)))
	expectedTenths := 10 * (1 - math.Pow(0.9, count))
	return distuv.Binomial{N: float64(len(records)), P: s.target.MissShare()}.Survival(count-1) <= chance &&
		float64(spoiledTenths(records, bad)) >= 0.6*expectedTenths
}

// spoiledTenths counts the tenths of the records that hold a bad one.
func spoiledTenths(records []Record, bad func(Record) bool) (spoiled int) {
	for tenth := range 10 {
		if slices.ContainsFunc(records[tenth*len(records)/10:(tenth+1)*len(records)/10], bad) {
			spoiled++
		}
	}
	return spoiled
}

// broke reports a request that the replica did not see through.
func broke(r Record) bool {
	return r.Outcome == slo.Failed || r.Outcome == slo.Cut || r.Outcome == slo.Refused
}
