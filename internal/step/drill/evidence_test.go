package drill

import (
	"errors"
	"strings"
	"testing"
	"time"

	"muster/internal/base/slo"
)

func TestAPassNeedsEvidence(t *testing.T) {
	type seen struct {
		Figures
		under, after slo.Attainment
	}
	for want, spoil := range map[string]func(*seen){
		"":                        func(*seen) {},
		"hit no request":          func(s *seen) { s.Hit = 0 },
		"no stream in mid-answer": func(s *seen) { s.Continued = 0 },
		"0 under the fault":       func(s *seen) { s.During.Requests = 0 },
		"2 under the fault":       func(s *seen) { s.Requests, s.During.Requests = 13, 2 },
		"4 after it":              func(s *seen) { s.after.Requests = 4 },
		"80% of 10 requests":      func(s *seen) { s.under.Misses = 2 },
	} {
		d := &drill{Job: Job{Peak: 1, Target: slo.Target{TTFT: time.Second}}, limits: Limits{MinAttainment: defaultAttainment}}
		trial := trial{drill: d, cutsStreams: true, endedBefore: 1}
		s := seen{Figures{Requests: 21, Hit: 1, Continued: 1, During: Phase{Requests: 10}}, slo.Attainment{Requests: 10, Misses: 1}, slo.Attainment{Requests: 10}}
		spoil(&s)
		var result Scenario
		result.settle(trial.lacking(s.Figures, slo.Attainment{}, s.under, s.after))
		if (result.Status == Passed) != (want == "") || result.Unproved != (want != "") || !strings.Contains(strings.Join(result.Reasons, ""), want) {
			t.Errorf("want %q, got %s: %v", want, result.Status, result.Reasons)
		}
	}
}

func TestLateAnswersAtAnotherRouterStopADrill(t *testing.T) {
	var stopped error
	var users RealTraffic
	users.guard(slo.Target{TTFT: time.Second}, Limits{MinAttainment: defaultAttainment}, func(err error) { stopped = err })
	if users.Elsewhere(990, 10, 0); stopped != nil {
		t.Fatalf("99%% stopped it: %v", stopped)
	}
	if users.Elsewhere(50, 50, 0); !errors.Is(stopped, errSuffering) {
		t.Errorf("half were late, and the drill got %v", stopped)
	}
}
