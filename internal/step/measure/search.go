package measure

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"muster/internal/base/slo"
)

const (
	idleRequests = 5
	// rampGrowth is the factor between two steps of the ramp.
	rampGrowth = 1.25
	// rampMisses among the latest requests end the ramp.
	rampMisses = 10
	// searchBlocks is how often the search chooses its rate anew.
	searchBlocks = 20
	// maxOpen is the most requests that the search lets pile up.
	maxOpen = 10_000
)

// Shares of the budget.
const (
	idleShare    = 0.10
	rampShare    = 0.15 // what the ramp is paced for
	rampMaxShare = 0.35 // where it stops, even with no miss
	settleShare  = 0.06
	endShare     = 0.10 // the most kept back for the last requests to finish
)

// Budget bounds a search by time and by requests, whichever ends first. Either
// may be zero, but not both.
type Budget struct {
	Time     time.Duration
	Requests int
}

// Step is the state of a search after one stretch of load.
type Step struct {
	Phase    Phase
	Rate     float64
	InFlight int
	// Requests and Misses are the stretch's own.
	Requests, Misses int
	// Estimate is the fitted limit so far, or zero.
	Estimate float64
}

// Search finds the rate at which a subject meets a target. It does no I/O and
// reads no clock but the subject's.
type Search struct {
	trial
	budget Budget
	start  time.Duration
	report func(Step)

	// service is an idle request's mean duration. reaction is how long overload
	// takes to show as a miss.
	service, reaction time.Duration
	// saturation is the best completion rate of the ramp.
	saturation float64
	// ceiling is the count in flight that crowded last allowed.
	ceiling int
}

// NewSearch prepares a search whose arrivals follow from the seed. report may be nil.
func NewSearch(subject Subject, target slo.Target, budget Budget, seed uint64, report func(Step)) *Search {
	budget.Time, budget.Requests = cmp.Or(budget.Time, forever), cmp.Or(budget.Requests, math.MaxInt32)
	return &Search{
		trial:  trial{subject: subject, target: target, random: rand.New(rand.NewPCG(seed, 0)), clock: subject.Now()},
		budget: budget, start: subject.Now(), report: report,
	}
}

// Run spends the budget, or stops early at the subject's error. Its own errors
// say that no rate can be found. Estimate then gives the answer.
func (s *Search) Run() error {
	defer s.abandon()
	if err := s.idle(); err != nil {
		return err
	}
	s.hold(s.ramp())
	s.waitUntil(s.timeAt(1), 0)
	return nil
}

func (s *Search) timeAt(share float64) time.Duration {
	if s.budget.Time == forever {
		return forever
	}
	return s.start + seconds(share*s.budget.Time.Seconds())
}

// left is how many more requests fit in that share of the budget.
func (s *Search) left(share float64) int {
	return int(share*float64(s.budget.Requests)) - len(s.records)
}

func (s *Search) within(share float64) bool {
	return s.clock < s.timeAt(share) && s.left(share) > 0 && s.subject.Err() == nil
}

// idle sends requests singly. It goes on past its share of the budget only
// while they miss, so that one slow request does not condemn the target.
func (s *Search) idle() error {
	for len(s.records) < idleRequests && s.within(1) {
		met := len(s.records) - s.misses(s.records)
		if 2*met > len(s.records) && !s.within(idleShare) {
			break
		}
		s.advance(s.subject.Now())
		s.send(PhaseIdle, 0, s.clock)
		s.waitUntil(s.timeAt(1), 0)
	}
	s.abandon()
	if s.subject.Err() != nil {
		return nil //nolint:nilerr // the subject's error is its owner's to report
	}
	if err := judgeIdle(s.records, s.target); err != nil {
		return err
	}
	whole := selected(s.records, isWhole)
	for _, r := range whole {
		s.service += r.E2E / time.Duration(len(whole))
	}
	s.service = max(s.service, 100*time.Microsecond)
	s.reaction = max(s.service, cmp.Or(s.target.TTFT, s.target.E2E))
	s.tell(&stretch{phase: PhaseIdle, to: len(s.records)}, 0)
	return nil
}

// crowded reports whether far more is in flight than has been seen to meet the
// target. Misses show late, a TPOT miss only at a request's end, but this shows
// at once. It keeps the search out of a deep overload, which would cost time to
// clear and says little about the limit.
func (s *Search) crowded() bool {
	if s.inFlight > s.ceiling {
		s.ceiling = min(s.concurrency()*3/2+rampMisses, maxOpen)
	}
	return s.inFlight > s.ceiling
}

// ramp raises the load until requests miss, and returns the rate to go on with.
func (s *Search) ramp() float64 {
	// A step is cut short to fit the budget, but load needs time to show.
	const pacedSteps = 24
	stepTime := max(seconds(rampShare*s.budget.Time.Seconds()/pacedSteps), s.service/5)
	end := s.timeAt(rampMaxShare)
	from, rate, crowded := len(s.records), 0.5/s.service.Seconds(), false
	for s.within(rampMaxShare) {
		count := min(max(5, int(rate*s.reaction.Seconds()/2)), s.left(rampMaxShare))
		s.tell(s.offer(PhaseRamp, rate, count, min(s.clock+stepTime, end), s.crowded), 0)
		recent := s.records[max(from, len(s.records)-100-s.inFlight):]
		crowded = s.crowded()
		for crowded && s.inFlight > s.concurrency()+rampMisses/2 && s.within(rampMaxShare) {
			s.waitUntil(end, s.inFlight-1-s.inFlight/50)
		}
		misses := s.misses(recent)
		switch {
		case misses >= max(rampMisses, int(100*s.aim(2))):
			s.saturation = min(cmp.Or(bestCompletionRate(s.records[from:]), rate/2), rate)
			s.settle()
			return 0.7 * s.saturation
		case crowded:
		case misses == 0 && rate*s.service.Seconds() < rampMisses:
			rate *= rampGrowth * rampGrowth // too little is in flight to do harm
		default:
			rate *= rampGrowth
		}
	}
	completing := min(cmp.Or(bestCompletionRate(s.records[from:]), rate/2), rate)
	if crowded || s.misses(s.records[from:]) > 0 {
		s.settle()
		return 0.8 * completing
	}
	return completing
}

// settle lets the backlog of an overload clear, and drops it if that takes long.
func (s *Search) settle() {
	enough := s.concurrency()
	s.waitUntil(min(s.clock+s.timeAt(settleShare)-s.start, s.timeAt(1)), enough/2)
	if s.inFlight > enough*3/4 {
		s.abandon()
	}
	s.stretches[len(s.stretches)-1].settled = true
}

// bestCompletionRate is the highest rate over any quarter of the whole answers.
// No span counts as shorter than a typical request, since a batch ends all at once.
func bestCompletionRate(records []Record) (best float64) {
	var ends, took []time.Duration
	for _, r := range selected(records, isWhole) {
		ends, took = append(ends, r.At+r.E2E), append(took, r.E2E-r.TTFT)
	}
	slices.Sort(ends)
	count, shortest := max(len(ends)/4, min(len(ends)-1, 8), 1), max(slo.Percentile(took, 75), 1)
	for from, to := 0, count; to < len(ends); to++ {
		for to-from > count && ends[to]-ends[from+1] >= shortest {
			from++
		}
		best = max(best, float64(to-from)/max(ends[to]-ends[from], shortest).Seconds())
	}
	return best
}

// hold spends the rest of the budget near the limit, without letting the
// replica empty.
func (s *Search) hold(rate float64) {
	end := s.timeAt(1)
	if end != forever {
		end -= min(2*s.reaction, seconds(endShare*s.budget.Time.Seconds()))
	}
	for block := 0; s.clock < end && s.within(1); block++ {
		// A block shorter than a request would be judged before its effects show.
		blocksLeft := max(searchBlocks-block, 1)
		count := min(max(s.left(1)/blocksLeft, int(rate*s.service.Seconds()), 1), s.left(1))
		until := min(s.clock+max((end-s.clock)/time.Duration(blocksLeft), s.service), end)
		s.ceiling = 0
		b := s.offer(PhaseSearch, rate, count, until, s.crowded)
		crowded := s.crowded() || s.inFlight > s.concurrency() && s.recentMisses(2) >= rampMisses
		if crowded {
			s.settle()
		}
		var estimate float64
		if rate, estimate = s.steer(rate, block); crowded {
			rate = min(rate, b.rate)
		}
		if s.recentMisses(block+1) == 0 {
			estimate = 0 // with no miss, the limit is not in sight
		}
		s.tell(b, estimate)
	}
}

func (s *Search) tell(b *stretch, estimate float64) {
	if s.report != nil {
		s.report(Step{
			Phase: b.phase, Rate: b.rate, InFlight: s.inFlight,
			Requests: b.to - b.from, Misses: s.misses(s.records[b.from:b.to]), Estimate: estimate,
		})
	}
}

func isWhole(r Record) bool { return r.Outcome == slo.Whole }

// isLone reports a request that had the replica to itself from start to end.
func isLone(r Record) bool { return r.Found == 0 && r.Outcome != "" && r.life.arrivals == 0 }

func selected(records []Record, keep func(Record) bool) []Record {
	var kept []Record
	for _, r := range records {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}
