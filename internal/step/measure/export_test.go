package measure

import "muster/internal/base/unit"

// Describe is what Run would store of a search in virtual time, but for the rate.
func (s *Search) Describe() *Measurement {
	m := &Measurement{Target: s.target, Confidence: Estimated, Budget: unit.Seconds(s.budget.Time)}
	s.describe(m)
	estimate, _ := s.Estimate()
	m.Warnings = evidence{search: s, estimate: estimate}.warnings(m)
	return m
}

// Records returns every request so far, in order of arrival.
func (s *Search) Records() []Record { return s.records }
