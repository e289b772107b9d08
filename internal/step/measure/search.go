package measure

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/engine"
	"muster/internal/step/measure/model"
	"muster/internal/traffic/workload"
)

const (
	idleRequests = 5
	// searchBlocks is how often the live check may choose its rate anew.
	searchBlocks = 20
	// maxOpen is the most requests that the search lets pile up.
	maxOpen = 10_000
)

// Shares of the budget.
const (
	idleShare   = 0.10
	probeShare  = 0.45 // where the experiment stops, whatever it has found
	rampShare   = 0.04 // of what the experiment leaves, for each step of the ramp
	settleShare = 0.06
	endShare    = 0.10 // the most kept back for the last requests to finish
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
	// Requests and Misses count those whose fate has become known since the last Step.
	Requests, Misses int
	// Estimate is the fitted limit so far, or zero.
	Estimate float64
	// Found is what a part of the experiment found, in words.
	Found string
}

// Plan is what a search is given besides its subject.
type Plan struct {
	Target slo.Target
	// Mix is the traffic that the subject sends, and Engine what the replica says of itself.
	Mix    workload.Mix
	Engine engine.Identity
	Budget Budget
	// Seed decides the arrivals.
	Seed uint64
	// Report, if it is set, gets each Step.
	Report func(Step)
}

// Search finds the rate at which a subject meets a target. It times a designed
// experiment, fits a model to it, finds the model's limit in virtual time, and
// spends the rest of the budget on checking that live. It does no I/O and reads
// no clock but the subject's.
type Search struct {
	trial
	mix    workload.Mix
	engine engine.Identity
	budget Budget
	start  time.Duration
	report func(Step)

	// service is an idle request's mean duration. reaction is how long overload
	// takes to show as a miss.
	service, reaction time.Duration
	findings
	// shapes is the mix, as it meets the cache that the experiment found.
	shapes []workload.Shape
	// fitted is the latest fit, made when fittedOn requests had ended.
	fitted   *model.Replica
	fittedOn int
	// toldKnown and toldMissed are the sums of what was reported.
	toldKnown, toldMissed int
}

// NewSearch prepares a search.
func NewSearch(subject Subject, plan Plan) *Search {
	return &Search{
		trial:  trial{subject: subject, target: plan.Target, random: rand.New(rand.NewPCG(plan.Seed, 0)), clock: subject.Now()},
		budget: Budget{cmp.Or(plan.Budget.Time, forever), cmp.Or(plan.Budget.Requests, math.MaxInt32)},
		mix:    plan.Mix, engine: plan.Engine, start: subject.Now(), report: plan.Report,
	}
}

// Run spends the budget, or stops early at the subject's error. Its own errors
// say that no rate can be found. Estimate then gives the answer.
func (s *Search) Run() error {
	defer s.abandon()
	if err := s.idle(); err != nil {
		return err
	}
	if s.subject.Err() != nil {
		return nil
	}
	s.experiment()
	s.check()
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
	return int(share*float64(s.budget.Requests)) - len(s.records) - len(s.probes)
}

func (s *Search) within(share float64) bool {
	return s.clock < s.timeAt(share) && s.left(share) > 0 && s.subject.Err() == nil
}

// hurried reports a budget of so few requests' time that all of it must go to
// the operator's traffic, or an engine that fails often could pass by luck.
func (s *Search) hurried() bool { return s.budget.Time < 30*s.service }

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

// check spends the rest of the budget on the operator's traffic: a short ramp,
// and then load a little past the model's limit, without letting the replica
// empty. It fits the model again whenever the evidence has doubled, or is not
// what the model said.
func (s *Search) check() {
	end := s.timeAt(1)
	if end != forever {
		end -= min(2*s.reaction, seconds(endShare*s.budget.Time.Seconds()))
	}
	if s.clock >= end || !s.within(1) {
		return
	}
	c := s.steer(course{}, end)
	if !s.hurried() {
		s.ramp(c, end)
	}
	push := 1.0
	for block, steered := 0, 0; s.clock < end && s.within(1); block++ {
		if len(s.records) >= 2*steered || c.offCourse {
			c, steered = s.steer(c, end), len(s.records)
		}
		// A block shorter than a request would be judged before its effects show.
		blocksLeft := max(searchBlocks-block, 1)
		count := min(max(s.left(1)/blocksLeft, int(c.rate*s.service.Seconds()), 1), s.left(1))
		until := min(s.clock+max((end-s.clock)/time.Duration(blocksLeft), s.service), end)
		b := s.load(PhaseSearch, push*c.rate, count, until, c.ceiling)
		c.offCourse = b.crowded || s.calm(b) || s.outgrown(b) || s.misses(s.records[b.from:b.to]) > max(4, int(3*c.share*float64(b.to-b.from)))
		push = s.push(push, b)
		s.tell(b, c.limit)
	}
}

// ramp comes up to the course's rate. That shows light load, fills the replica,
// and finds out a model that is far too hopeful before much harm is done.
func (s *Search) ramp(c course, end time.Duration) {
	count, length := max(int(rampShare*float64(s.left(1))), min(6, s.left(1)/6)), seconds(rampShare*(end-s.clock).Seconds())
	for _, share := range []float64{0.3, 0.55, 0.8} {
		b := s.load(PhaseRamp, share*c.rate, min(count, s.left(1)), s.clock+length, c.ceiling)
		if s.tell(b, 0); b.crowded || 4*s.misses(s.records[b.from:b.to]) > max(b.to-b.from, 4) {
			return
		}
	}
}

// load offers a stretch, and cuts it short if more than ceiling is in flight.
// Misses show late, but this shows at once, and keeps the search out of a deep
// overload. The backlog is then left to clear, or dropped if that takes long.
func (s *Search) load(phase Phase, rate float64, count int, until time.Duration, ceiling int) *stretch {
	b := s.offer(phase, rate, count, until, func() bool { return s.inFlight > ceiling })
	if b.crowded = s.inFlight > ceiling; b.crowded {
		s.waitUntil(min(s.clock+s.timeAt(settleShare)-s.start, s.timeAt(1)), 0)
		s.abandon()
	}
	return b
}

func (s *Search) tell(b *stretch, estimate float64) {
	if s.report != nil {
		var known, missed int
		for i := range s.records {
			if miss, ok := s.verdict(&s.records[i]); miss {
				known, missed = known+1, missed+1
			} else if ok {
				known++
			}
		}
		s.report(Step{Phase: b.phase, Rate: b.rate, InFlight: s.inFlight, Requests: known - s.toldKnown, Misses: missed - s.toldMissed, Estimate: estimate})
		s.toldKnown, s.toldMissed = known, missed
	}
}

func isWhole(r Record) bool { return r.Outcome == slo.Whole }

// isLone reports a request that had the replica to itself from start to end.
func isLone(r Record) bool { return r.Found == 0 && r.Outcome != "" && r.later == 0 }

func selected(records []Record, keep func(Record) bool) []Record {
	var kept []Record
	for _, r := range records {
		if keep(r) {
			kept = append(kept, r)
		}
	}
	return kept
}
