package measure

import (
	"math"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

const (
	// confirmMisses sets a fresh run's length: the requests among which the
	// target allows this many misses, so 3,000 at p99.
	confirmMisses = 30
	confirmTries  = 3
	// confirmStep lowers the rate after a run that proved nothing.
	confirmStep = 0.88
)

// Confirmation is one fresh run at a fixed rate, of a length fixed in advance.
type Confirmation struct {
	Rate unit.Rate `json:"rate_per_s"`
	slo.Attainment
	// LowerBound is the share that meets the target, with 95% confidence.
	LowerBound float64 `json:"lower_bound"`
	Passed     bool    `json:"passed"`
}

// confirmRequests is the length of a fresh run.
func confirmRequests(target slo.Target) int {
	return max(int(math.Round(confirmMisses/target.MissShare())), 600)
}

// Confirm makes a fresh run at the rate, outside the budget. If that does not
// prove the target, it tries again a little lower, a few times. A run that the
// subject's error cuts short is left out.
func (s *Search) Confirm(rate float64) []Confirmation {
	var runs []Confirmation
	for range confirmTries {
		run := s.fresh(rate, confirmRequests(s.target))
		if s.subject.Err() != nil {
			break
		}
		if runs = append(runs, run); run.Passed {
			break
		}
		rate *= confirmStep
	}
	return runs
}

// fresh sends that many requests at one rate, and judges them.
func (s *Search) fresh(rate float64, requests int) Confirmation {
	defer s.abandon()
	s.advance(s.subject.Now())
	// Requests that find the replica still filling up are not judged.
	s.offer(PhaseConfirm, rate, int(min(3*rate*s.service.Seconds(), float64(requests)/5)), forever, nil)

	// Giving up on a run that cannot pass never makes a pass more likely.
	from, allowed := len(s.records), int(s.target.MissShare()*float64(requests))
	hopeless := func() bool { return s.inFlight >= maxOpen || s.misses(s.records[from:]) > allowed }
	sometimes := func() bool { return len(s.records)%max(requests/100, 1) == 0 && hopeless() }
	for left := requests; left > 0 && !hopeless() && s.subject.Err() == nil; left = requests - (len(s.records) - from) {
		s.tell(s.offer(PhaseConfirm, rate, min(left, max(requests/10, 1)), forever, sometimes), rate)
	}
	finished := len(s.records)-from == requests
	s.waitUntil(s.clock+10*s.longest()+s.reaction, 0)

	var samples []slo.Sample
	for _, r := range s.records[from:] {
		samples = append(samples, r.Sample) // one that is still open is a miss
	}
	attainment := s.target.Attain(samples)
	attainment.Clumping = significant(attainment.Clumping, 3)
	return Confirmation{
		Rate: unit.Rate(rate), Attainment: attainment,
		LowerBound: attainment.LowerBound(), Passed: finished && attainment.Proves(s.target),
	}
}
