package size

import (
	"context"
	"slices"
	"strings"
	"time"

	"muster/internal/base/slo"
	"muster/internal/step/size/sizing"
)

// targetFactors scale every limit of the target together, for the plot. The middle one is the sizing's own.
var targetFactors = []float64{0.25, 0.5, 1, 2, 4}

// TargetPoint is the pool that another target would take, by the measurement's model.
type TargetPoint struct {
	Target slo.Target `json:"target"`
	// Factor is its limits over the sizing's own.
	Factor float64 `json:"factor"`
	// Replicas includes the headroom. It is zero if no count holds the target.
	Replicas    int     `json:"replicas"`
	MonthlyCost float64 `json:"monthly_cost,omitempty"`
	// IdleMisses is the share of turns that miss it even alone, if that breaks the target.
	IdleMisses float64 `json:"idle_misses,omitempty"`
}

// Note says what the count alone does not.
func (p TargetPoint) Note() string {
	var notes []string
	if p.Factor == 1 {
		notes = append(notes, "as sized")
	}
	if p.Replicas == 0 {
		notes = append(notes, "no count holds it")
	}
	if p.IdleMisses > 0 {
		notes = append(notes, Percent(p.IdleMisses)+" of turns miss it even alone")
	}
	return strings.Join(notes, "; ")
}

func scaledTarget(t slo.Target, factor float64) slo.Target {
	for _, limit := range []*time.Duration{&t.TTFT, &t.TPOT, &t.E2E} {
		*limit = time.Duration(float64(*limit) * factor)
	}
	return t
}

// plotTargets works outward from the sizing's own target, so that the luck of short
// replays cannot make a looser one cost more.
func (s *Sizing) plotTargets(ctx context.Context, o *Options) error {
	m := o.Measurement
	if m == nil || !m.Believable() || o.NoReplay || s.PeakConcurrent > 0 || m.SessionLimit != nil && s.PeakSessions == 0 {
		return nil
	}
	points, own := make([]TargetPoint, len(targetFactors)), len(targetFactors)/2
	targets := make([]slo.Target, len(points))
	for i, factor := range targetFactors {
		targets[i] = scaledTarget(m.Target, factor)
		points[i] = TargetPoint{Target: targets[i], Factor: factor}
	}
	const misses = 30
	baseAt := func(i, near int) int { return s.sessionBase(ctx, o, &points[i], near, misses) }
	if s.PeakSessions == 0 {
		rates := m.RatesAt(m.Mix, misses, targets...)
		if rates[own] == 0 {
			return nil
		}
		baseAt = func(i, _ int) int {
			if rates[i] == 0 {
				return 0
			}
			return sizing.Needed(float64(s.Peak), s.effectiveRate()*float64(rates[i]/rates[own]))
		}
	}
	bases := slices.Repeat([]int{s.Base}, len(points))
	for i := own + 1; i < len(points); i++ {
		if bases[i] = baseAt(i, bases[i-1]); bases[i] == 0 || bases[i] > bases[i-1] {
			bases[i] = bases[i-1]
		}
	}
	for i := own - 1; i >= 0; i-- {
		if bases[i] = 0; bases[i+1] > 0 {
			if base := baseAt(i, bases[i+1]); base > 0 {
				bases[i] = max(base, bases[i+1])
			}
		}
	}
	if r := s.SessionReplay; r != nil && r.Idle.Breaks {
		points[own].IdleMisses = r.Idle.Share
	}
	for i, base := range bases {
		if base > 0 {
			points[i].Replicas, _ = s.withHeadroom(base, o)
			points[i].MonthlyCost = o.Cost * float64(points[i].Replicas) * sizing.HoursPerMonth
		}
	}
	s.Targets = points
	return ctx.Err()
}

// sessionBase is the base that holds a point's target, or zero.
func (s *Sizing) sessionBase(ctx context.Context, o *Options, point *TargetPoint, near, misses int) int {
	load := o.Measurement.SessionLoad(o.Policy)
	load.Config.Target, load.Config.Concurrency, load.Misses = point.Target, 0, misses
	player, p := load.Player(), s.part(near)
	if player.Idle.Breaks {
		point.IdleMisses = player.Idle.Share
	}
	if player.Idle.Share > mostHopeless {
		return 0
	}
	if base, outcome := player.Needed(ctx, p.sessions, 0, p.guess, 1, p.most); outcome.Held {
		return base * p.of
	}
	return 0
}
