package measure

import "muster/internal/base/unit"

// Describe is what Run would store of a search in virtual time, but for the rate.
func (s *Search) Describe() *Measurement {
	m := &Measurement{Target: s.target, Confidence: Estimated, Budget: unit.Seconds(s.budget.Time)}
	estimate, _ := s.Estimate()
	s.describe(m, estimate)
	m.Warnings = evidence{search: s, estimate: estimate}.warnings(m)
	return m
}

// Sent counts the requests and probes so far.
func (s *Search) Sent() int { return len(s.records) + len(s.probes) }

// Records returns every request so far, in order of arrival.
func (s *Search) Records() []Record { return s.records }
