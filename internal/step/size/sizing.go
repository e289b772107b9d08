// Package size is the size step: it divides peak demand by the measured rate,
// adds headroom, checks the sum by replay, and says whether autoscaling would pay.
package size

import (
	"fmt"
	"math"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
)

// Sizing is the artifact of the size step, and the data of its entry.
type Sizing struct {
	// Entry is its id in the thread. It is not part of the stored data.
	Entry int64     `json:"entry,omitempty"`
	Date  time.Time `json:"date"`

	// Replicas is Base plus Spare.
	Replicas int `json:"replicas"`
	// Base carries the peak, after Growth. Spare is all headroom above it.
	Base  int `json:"base"`
	Spare int `json:"spare"`
	// SpareAsked is --spare, which the zones or the chance may have raised.
	SpareAsked int `json:"spare_asked"`
	// Sum is the working, in words.
	Sum string `json:"sum"`

	// Peak is the demand before Growth. For a sizing by requests in flight it is
	// their equivalent, or zero if no rate is known.
	Peak unit.Rate `json:"peak_per_s"`
	// Growth is 0.2 for a pool sized for 20% more than Peak.
	Growth     float64   `json:"growth,omitempty"`
	PerReplica unit.Rate `json:"per_replica_per_s"`
	// PeakConcurrent and Concurrency are set for a sizing by requests in flight.
	PeakConcurrent int `json:"peak_concurrent,omitempty"`
	Concurrency    int `json:"concurrency,omitempty"`
	// PeakSessions and Sessions, which is one replica's, are set for a sizing by sessions.
	PeakSessions int `json:"peak_sessions,omitempty"`
	Sessions     int `json:"sessions,omitempty"`
	// Weight is how many measured requests one of the history's counted as, if that is not one.
	Weight float64 `json:"weight,omitempty"`
	// WhatIf describes the target and the traffic of a sizing for others than were
	// measured. Such a one is simulated, and is never recorded.
	WhatIf string `json:"what_if,omitempty"`
	// Measurement is nil if the operator gave a replica's capacity.
	Measurement *Basis `json:"measurement,omitempty"`

	// Zones is how many zones the pool spreads over, if it must survive losing one.
	Zones int `json:"zones,omitempty"`
	// Availability is one replica's, and ChanceOfEnough the chance that Base are up.
	Availability   float64 `json:"availability,omitempty"`
	ChanceOfEnough float64 `json:"chance_of_enough,omitempty"`
	// ChanceOfWaiting estimates the share of requests that wait in the router at
	// the peak, with every spare lost. It needs a measurement.
	ChanceOfWaiting *float64 `json:"chance_of_waiting,omitempty"`
	// Cost is for one replica-hour, in the operator's currency.
	Cost        float64 `json:"cost_per_replica_hour,omitempty"`
	MonthlyCost float64 `json:"monthly_cost,omitempty"`

	// These need a file or the history; a replay also needs lengths and a measurement.
	Demand      *Demand      `json:"demand,omitempty"`
	Replay      *Replay      `json:"replay,omitempty"`
	Autoscaling *Autoscaling `json:"autoscaling,omitempty"`

	SessionReplay *SessionReplay `json:"session_replay,omitempty"`
	// Targets is the pool against the target, tightest first. It needs a measurement's model.
	Targets []TargetPoint `json:"targets,omitempty"`

	// Warnings are reasons to doubt the count.
	Warnings []string `json:"warnings,omitempty"`
}

// Basis is the measurement that a sizing rests on.
type Basis struct {
	Entry  int64      `json:"entry"`
	Date   time.Time  `json:"date"`
	Target slo.Target `json:"target"`
	// Label says whether it was an estimate, confirmed or partial, and simulated.
	Label string `json:"label"`
}

// PlannedPeak is the demand that Base was sized for: Peak after Growth.
func (s *Sizing) PlannedPeak() unit.Rate { return s.Peak * unit.Rate(1+s.Growth) }

// Capacity is the demand that the pool carries with every spare lost, or zero
// if a replica's rate is not known.
func (s *Sizing) Capacity() unit.Rate {
	if s.SessionReplay != nil {
		return s.PlannedPeak()
	}
	return s.PerReplica * unit.Rate(s.Base)
}

// InItsTerms writes a demand as the sizing counts it: as sessions, or as a rate.
func (s *Sizing) InItsTerms(demand unit.Rate) string {
	if s.PeakSessions > 0 {
		return unit.Count(int(math.Round(float64(demand/s.Peak)*float64(s.PeakSessions))), "session")
	}
	return demand.String()
}

// Summary is the sizing in one sentence.
func (s *Sizing) Summary() string {
	if s.Measurement == nil {
		return s.Sum + "."
	}
	return fmt.Sprintf("%s, by the measurement of %s (%s).", s.Sum, s.Measurement.Date.UTC().Format(time.DateOnly), s.Measurement.Label)
}

// FromEntry reads the sizing that an entry holds.
func FromEntry(entry store.Entry) (*Sizing, error) {
	s, err := store.Decode[Sizing](entry)
	if err != nil {
		return nil, err
	}
	s.Entry = entry.ID
	return &s, nil
}
