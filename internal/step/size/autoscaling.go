package size

import (
	"cmp"
	"fmt"
	"time"

	"muster/internal/base/unit"
	"muster/internal/step/size/sizing"
)

// Verdict says whether autoscaling would pay.
type Verdict string

// The verdicts.
const (
	Yes       Verdict = "yes"
	No        Verdict = "no"
	TooLittle Verdict = "too little to say"
)

// The bars that autoscaling must clear to be worth its moving parts.
const (
	// leastData is a day, less the ragged ends of a day's log.
	leastData        = 24*time.Hour - 5*time.Minute
	leastSaving      = 0.15
	mostOverCapacity = 0.01
)

// Autoscaling is the scaling policy replayed on the demand, against a fixed pool
// of the sizing's count. Its figures are simulated, and zero for TooLittle.
type Autoscaling struct {
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason"`

	// Steady is the demand that is exceeded nine tenths of the time. SteadyReplicas
	// carry it, and VariableReplicas are the rest of the base.
	Steady           unit.Rate `json:"steady_per_s"`
	SteadyReplicas   int       `json:"steady_replicas"`
	VariableReplicas int       `json:"variable_replicas"`

	StartUp unit.Seconds `json:"start_up_s"`
	Drain   unit.Seconds `json:"drain_s"`
	// StartUpAssumed says that nobody gave or measured the start-up time.
	StartUpAssumed bool `json:"start_up_assumed"`

	// Saved is a share of replica-hours. ForesightSaved is the most that any policy could save.
	Saved             float64 `json:"saved"`
	ForesightSaved    float64 `json:"foresight_saved"`
	ReplicaHoursSaved float64 `json:"replica_hours_saved"`
	MonthlySaving     float64 `json:"monthly_saving,omitempty"`
	// OverCapacity and UsingSpare are shares of time.
	OverCapacity float64 `json:"over_capacity"`
	UsingSpare   float64 `json:"using_spare"`
	StartsPerDay float64 `json:"starts_per_day"`
}

func (s *Sizing) judgeAutoscaling(o *Options) {
	if observed := o.demand.Observed(); observed < leastData {
		s.Autoscaling = &Autoscaling{Verdict: TooLittle,
			Reason: fmt.Sprintf("%s of demand does not show a day's rise and fall", unit.Seconds(observed))}
		return
	}
	startUp, drain := o.StartUp, sizing.DefaultDrain
	if m := o.Measurement; m != nil {
		startUp, drain = cmp.Or(startUp, m.StartUp.Duration()), max(drain, m.LongestGeneration.Duration())
	}
	drain = cmp.Or(o.Drain, drain)
	policy := sizing.Policy{PerReplica: s.effectiveRate(), Spare: s.Spare, Min: 1, Max: s.Replicas, StartUp: cmp.Or(startUp, sizing.DefaultStartUp)}
	step, rates := o.demand.Curve(policy.Window())
	outcome := sizing.Replay(sizing.Curve{Step: step, Rates: rates}, policy, drain)
	fixed := float64(s.Replicas)
	a := &Autoscaling{
		Steady: unit.Rate(outcome.SteadyRate), SteadyReplicas: min(sizing.Needed(outcome.SteadyRate, policy.PerReplica), s.Base),
		StartUp: unit.Seconds(policy.StartUp), Drain: unit.Seconds(drain), StartUpAssumed: startUp == 0,
		Saved: 1 - outcome.MeanReplicas/fixed, ForesightSaved: 1 - outcome.ForesightReplicas/fixed,
		ReplicaHoursSaved: (fixed - outcome.MeanReplicas) * outcome.Observed.Hours(),
		OverCapacity:      outcome.OverCapacity, UsingSpare: outcome.UsingSpare, StartsPerDay: outcome.StartsPerDay,
	}
	a.VariableReplicas, a.MonthlySaving = s.Base-a.SteadyReplicas, a.Saved*s.MonthlyCost
	a.Verdict, a.Reason = a.judge()
	s.Autoscaling = a
}

// effectiveRate is what one replica carries of the demand as it was recorded:
// less than PerReplica after growth, or when a replay set the base.
func (s *Sizing) effectiveRate() float64 {
	if s.Replay != nil && s.Replay.Used || s.SessionReplay != nil {
		return float64(s.Peak) / float64(s.Base)
	}
	return float64(s.PerReplica) / (1 + s.Growth)
}

func (a *Autoscaling) judge() (Verdict, string) {
	switch {
	case a.ForesightSaved < leastSaving:
		return No, fmt.Sprintf("demand is too flat for replicas of this size: even perfect foresight saves %s of replica-hours", Percent(a.ForesightSaved))
	case a.Saved < leastSaving:
		return No, fmt.Sprintf("peaks come too often to give replicas back: it saves %s of replica-hours, and %s is the least that is worth it",
			Percent(max(a.Saved, 0)), Percent(leastSaving))
	case a.OverCapacity > mostOverCapacity:
		return No, fmt.Sprintf("demand jumps faster than a replica starts: the pool would be over capacity %s of the time; more --spare or a quicker start would help",
			Percent(a.OverCapacity))
	default:
		return Yes, fmt.Sprintf("it saves %s of replica-hours, and is over capacity %s of the time", Percent(a.Saved), Percent(a.OverCapacity))
	}
}

// AutoscaleWarning is what to tell an operator who turns autoscaling on against
// this sizing's verdict. It is empty if there is nothing to say, or no sizing.
func (s *Sizing) AutoscaleWarning() string {
	if s == nil || s.Autoscaling == nil || s.Autoscaling.Verdict != No {
		return ""
	}
	return fmt.Sprintf("the sizing of %s found that autoscaling does not pay: %s", s.Date.Format(time.DateOnly), s.Autoscaling.Reason)
}
