// Package measure finds the rate at which one replica meets a latency target.
// Search holds the decisions and runs in real or virtual time; Run puts it on
// sockets and writes the result in the thread.
package measure

import (
	"context"
	"fmt"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/step/measure/model"
	"muster/internal/traffic/workload"
)

// Confidence says how far a measurement's rate can be trusted.
type Confidence string

// The levels of confidence.
const (
	// Estimated comes from the search alone.
	Estimated Confidence = "estimate"
	// Confirmed held in a fresh run, with 95% confidence.
	Confirmed Confidence = "confirmed"
	// Partial comes from a search that was cut short. Nothing uses it unasked.
	Partial Confidence = "partial"
	// Supposed comes from the model alone, for what was not measured. It is never stored.
	Supposed Confidence = "what-if"
)

// Measurement is the artifact of the measure step, and the data of its entry.
type Measurement struct {
	// Entry is its id in the thread. It is not part of the stored data.
	Entry int64     `json:"entry,omitempty"`
	Date  time.Time `json:"date"`

	// Rate is the rate to plan with.
	Rate       unit.Rate  `json:"rate_per_s"`
	Target     slo.Target `json:"target"`
	Confidence Confidence `json:"confidence"`
	Simulated  bool       `json:"simulated"`
	// Binding is empty if the load stayed short of any limit; Rate is then only a lower bound.
	Binding  Binding  `json:"binding,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Confirmations are the fresh runs, in order.
	Confirmations []Confirmation `json:"confirmations,omitempty"`

	// Sessions is how many one replica carries at once, for a workload of sessions.
	// Rate is then that of their turns.
	Sessions     int           `json:"sessions,omitempty"`
	SessionLimit *SessionLimit `json:"session_limit,omitempty"`

	// Fitted is the best guess at the true limit, which Rate stays below by a
	// margin. FitError is its relative standard error.
	Fitted   unit.Rate `json:"fitted_per_s"`
	FitError float64   `json:"fit_error"`
	// Saturation is the Model's completion rate under overload.
	Saturation unit.Rate `json:"saturation_per_s,omitempty"`
	// Concurrency is the highest count in flight at which most arrivals still
	// met the target, the arrival included.
	Concurrency int `json:"concurrency"`
	// PrefillPerS is the prompt tokens that an idle replica reads in a second.
	PrefillPerS float64 `json:"prefill_tokens_per_s"`
	// LongestGeneration and LongestGap leave out time spent in an overload's queue.
	LongestGeneration unit.Seconds `json:"longest_generation_s"`
	LongestGap        unit.Seconds `json:"longest_gap_s"`
	// Idle is the requests that were sent singly; its rate is zero.
	Idle Point `json:"idle"`
	// Curve is latency against rate, by rising rate.
	Curve []Point `json:"curve"`
	// Model is what the replica was found to cost. Earlier releases stored none.
	Model *model.Replica `json:"model,omitempty"`

	Mix    workload.Mix    `json:"workload"`
	Engine engine.Identity `json:"engine"`
	// Command or URL is what was measured, with secrets masked.
	Command []string `json:"command,omitempty"`
	URL     string   `json:"url,omitempty"`
	// Replica is the pool member that was measured, if it was one.
	Replica string `json:"replica,omitempty"`
	// Version is the command's fleet.Spec.Version.
	Version string `json:"version,omitempty"`

	// StartUp is how long Command took to answer, if the measurement started it.
	StartUp unit.Seconds `json:"start_up_s,omitempty"`

	Budget unit.Seconds `json:"budget_s"`
	Took   unit.Seconds `json:"took_s"`
	// Requests includes the Probes, which were of the search's own design.
	Requests int `json:"requests"`
	Probes   int `json:"probes,omitempty"`
}

// Point is how requests fared at about one rate.
type Point struct {
	Rate     unit.Rate `json:"rate_per_s"`
	Requests int       `json:"requests"`
	Misses   int       `json:"misses"`
	// Ramp marks load that was only passed through, where queues had no time to settle.
	Ramp bool `json:"ramp,omitempty"`
	// InFlight is the mean count that an arrival found.
	InFlight float64 `json:"in_flight"`
	// InputTokens and OutputTokens are the means that came back.
	InputTokens  float64 `json:"input_tokens"`
	OutputTokens float64 `json:"output_tokens"`
	TTFT         Spread  `json:"ttft"`
	TPOT         Spread  `json:"tpot"`
	E2E          Spread  `json:"e2e"`
}

// Spread is a timing's median, and its tail at the target's percentile.
type Spread struct {
	Median unit.Seconds `json:"median_s"`
	Tail   unit.Seconds `json:"tail_s"`
}

// Of returns the timing that a limit applies to.
func (p Point) Of(limit slo.Limit) Spread {
	switch limit {
	case slo.TTFT:
		return p.TTFT
	case slo.TPOT:
		return p.TPOT
	default:
		return p.E2E
	}
}

// Brief is the measurement without its sample of sessions, which only the thread needs.
func (m *Measurement) Brief() *Measurement {
	brief := *m
	brief.Mix.Sessions = nil
	return &brief
}

// Label is the confidence, and whether the replica, or else its count of sessions, was simulated.
func (m *Measurement) Label() string {
	if m.Simulated || m.Confidence == Supposed {
		return string(m.Confidence) + ", simulated"
	}
	if m.SessionLimit != nil {
		return string(m.Confidence) + ", sessions simulated"
	}
	return string(m.Confidence)
}

// Goal is the target with its percentile spelt out: "ttft=2s at p99".
func (m *Measurement) Goal() string {
	limits := m.Target
	limits.Percentile = 0
	return fmt.Sprintf("%s at p%g", limits, m.Target.Percent())
}

// Summary is the measurement in one sentence.
func (m *Measurement) Summary() string {
	if m.SessionLimit != nil {
		return m.sessionSummary()
	}
	atLeast, binds := "at least ", ""
	if m.Binding != "" {
		atLeast, binds = "", "; "+m.Binding.sentence()
	}
	return fmt.Sprintf("One replica carries %s%s within %s (%s), with up to %d in flight%s.",
		atLeast, m.Rate, m.Goal(), m.Label(), m.Concurrency, binds)
}

func (b Binding) sentence() string {
	if b == Errors {
		return "errors set the limit"
	}
	return string(b) + " binds"
}

// FromEntry reads the measurement that an entry holds.
func FromEntry(entry store.Entry) (*Measurement, error) {
	if entry.Kind != store.KindMeasurement {
		return nil, invalid.Errorf("entry %d is of the kind %s, not a measurement; `muster log --kind measurement` lists them", entry.ID, entry.Kind)
	}
	m, err := store.Decode[Measurement](entry)
	if err != nil {
		return nil, err
	}
	m.Entry = entry.ID
	return &m, nil
}

// Thread is the part of a store that measurements are read from.
type Thread interface {
	List(ctx context.Context, query store.Query) ([]store.Entry, error)
}

// Latest returns a pool's newest measurement that is not partial, or store.ErrNotFound.
func Latest(ctx context.Context, thread Thread, pool string) (*Measurement, error) {
	found, err := Recent(ctx, thread, pool, 1)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("the measurement of pool %s: %w", pool, store.ErrNotFound)
	}
	return found[0], nil
}

// Recent returns up to count of a pool's measurements that are not partial, newest first.
func Recent(ctx context.Context, thread Thread, pool string, count int) ([]*Measurement, error) {
	query := store.Query{Pool: pool, Kinds: []store.Kind{store.KindMeasurement}, Unredacted: true, Limit: count}
	var found []*Measurement
	for {
		entries, err := thread.List(ctx, query)
		if err != nil || len(entries) == 0 {
			return found, err
		}
		for _, entry := range entries {
			m, err := FromEntry(entry)
			if err != nil {
				return nil, err
			}
			if m.Confidence != Partial {
				found = append(found, m)
			}
			if len(found) == count {
				return found, nil
			}
			query.Before = entry.ID
		}
	}
}
