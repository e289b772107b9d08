package drill

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

// Options is what the operator asks of a drill. The zero value runs every
// scenario under the default limits.
type Options struct {
	// Scenarios run in the order given.
	Scenarios []string `json:"scenarios,omitempty"`
	Limits    Limits   `json:"limits,omitzero"`
	// Brief is the drill of `up` and `demo`: kill and deploy, with short phases
	// and a short canary.
	Brief bool `json:"brief,omitempty"`
	// Rate replaces the sized peak.
	Rate unit.Rate `json:"rate_per_s,omitempty"`
	// Phase replaces the least length of each phase, which otherwise follows
	// the length of a request.
	Phase unit.Seconds `json:"phase_s,omitempty"`
}

// Limits decide each scenario's verdict. A zero limit means its default.
type Limits struct {
	// MaxFailed counts failed and refused requests. A silent cut always fails.
	MaxFailed    int          `json:"max_failed"`
	MaxGap       unit.Seconds `json:"max_gap_s"`
	MaxDetection unit.Seconds `json:"max_detection_s"`
	MaxRecovery  unit.Seconds `json:"max_recovery_s"`
	// MinAttainment is a share, from 0 to 1.
	MinAttainment float64 `json:"min_attainment"`
	// RequireContinuation counts as failed the streams that a fault ended with an
	// error event because the engine cannot continue them.
	RequireContinuation bool `json:"require_continuation,omitempty"`
}

const (
	defaultDetection = 30 * time.Second
	// stallsToDetect stretches that default for a pool whose answers pause for long.
	stallsToDetect = 4
	// resumeAllowance is what a gap may add to a detection: the queue and the
	// prefill on another replica.
	resumeAllowance   = 10 * time.Second
	defaultAttainment = 0.9
	// attainmentMargin keeps the default under a target of p90 or less, which a
	// sized pool only just meets.
	attainmentMargin = 0.05
	maxPhase         = time.Hour
)

// Or fills the limits that are zero from other.
func (l Limits) Or(other Limits) Limits {
	l.MaxFailed = cmp.Or(l.MaxFailed, other.MaxFailed)
	l.MaxGap = cmp.Or(l.MaxGap, other.MaxGap)
	l.MaxDetection = cmp.Or(l.MaxDetection, other.MaxDetection)
	l.MaxRecovery = cmp.Or(l.MaxRecovery, other.MaxRecovery)
	l.MinAttainment = cmp.Or(l.MinAttainment, other.MinAttainment)
	return l
}

func (l Limits) withDefaults(target slo.Target, stallTimeout, startTimeout time.Duration) Limits {
	detection := unit.Seconds(max(defaultDetection, stallsToDetect*stallTimeout))
	return l.Or(Limits{
		MaxDetection: detection, MaxGap: max(detection, l.MaxDetection) + unit.Seconds(resumeAllowance), MaxRecovery: unit.Seconds(startTimeout),
		MinAttainment: min(defaultAttainment, 1-target.MissShare()-attainmentMargin),
	})
}

// Check reports options that cannot be run, as a invalid.Errorf error.
func (o Options) Check() error {
	for i, name := range o.Scenarios {
		if !slices.Contains(AllNames(), name) {
			return invalid.Errorf("there is no scenario %q; choose among %s", name, strings.Join(AllNames(), ", "))
		}
		if slices.Contains(o.Scenarios[:i], name) {
			return invalid.Errorf("the scenario %s is named twice; name it once", name)
		}
	}
	switch l := o.Limits; {
	case len(o.Scenarios) > 1 && slices.Contains(o.Scenarios, Restart):
		return invalid.Errorf("the scenario restart replaces the process that drills, so it runs alone; run `muster drill restart` after the others")
	case l.MaxFailed < 0 || min(l.MaxGap, l.MaxDetection, l.MaxRecovery, o.Phase) < 0 || o.Rate < 0:
		return invalid.Errorf("a drill's limits, rate and phase cannot be negative")
	case !(l.MinAttainment >= 0 && l.MinAttainment <= 1):
		return invalid.Errorf("the least attainment is %v%%; give a share up to 100%%, such as 95%%", 100*l.MinAttainment)
	case o.Phase.Duration() > maxPhase:
		return invalid.Errorf("a phase of %s is too long; give at most %s", o.Phase, unit.Seconds(maxPhase))
	default:
		return nil
	}
}
