package measure_test

import (
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/testkit/known"
	"muster/internal/traffic/workload"
)

// failing answers some requests with an error at once.
type failing struct {
	measure.Subject
	outcome slo.Outcome
	fails   func(inFlight int) bool
	open    int
	failed  []int
}

func (f *failing) Send(id int, planned time.Duration, probe *measure.Probe) workload.Lengths {
	if f.fails(f.open) {
		f.failed = append(f.failed, id)
		return workload.Lengths{}
	}
	f.open++
	return f.Subject.Send(id, planned, probe)
}

func (f *failing) Next(until time.Duration) (measure.Event, bool) {
	if len(f.failed) > 0 {
		id := f.failed[0]
		f.failed = f.failed[1:]
		return measure.Event{ID: id, Done: true, Sample: slo.Sample{Outcome: f.outcome}}, true
	}
	event, ok := f.Subject.Next(until)
	if event.Done {
		f.open--
	}
	return event, ok
}

func (f *failing) Abandon() {
	f.open, f.failed = 0, nil
	f.Subject.Abandon()
}

// searches runs 20 seeds, and returns the rates found, their warnings, and the errors of the rest.
func searches(c known.Case, budget time.Duration) (rates []float64, warnings, errs []string) {
	for seed := range uint64(20) {
		s := measure.NewSearch(c.New(seed), c.Plan(measure.Budget{Time: budget}, seed))
		var estimate measure.Estimate
		err := s.Run()
		if err == nil {
			estimate, err = s.Estimate()
		}
		if err != nil {
			errs = append(errs, err.Error())
			continue
		}
		rates, warnings = append(rates, estimate.Rate), append(warnings, strings.Join(s.Describe().Warnings, "\n"))
	}
	return rates, warnings, errs
}

func holding(texts []string, phrase string) int {
	return len(slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !strings.Contains(text, phrase) }))
}

func withFailures(c known.Case, outcome slo.Outcome, fails func(inFlight int, luck float64) bool) known.Case {
	healthy := c.New
	c.New = func(seed uint64) measure.Subject {
		random := rand.New(rand.NewPCG(seed, 9))
		return &failing{Subject: healthy(seed), outcome: outcome, fails: func(inFlight int) bool { return fails(inFlight, random.Float64()) }}
	}
	return c
}

func TestErrorsGiveNoRateUnlessLoadExplainsThem(t *testing.T) {
	for _, c := range []known.Case{
		known.Fixed("8 slots of 200 ms", 8, 200*ms, 100*ms),
		known.Fixed("8 slots of 1 s", 8, time.Second, time.Second),
		known.Fixed("2 slots of 1.5 s", 2, 1500*ms, 4*time.Second),
		known.Core("one core", 2, 0.15, slo.Target{TTFT: 5 * time.Second}),
	} {
		for _, outcome := range []slo.Outcome{slo.Failed, slo.Refused} {
			quarter := withFailures(c, outcome, func(_ int, luck float64) bool { return luck < 0.25 })
			if rates, _, errs := searches(quarter, 20*time.Second); len(rates) > 0 || holding(errs, "the engine failed") < 12 {
				t.Errorf("%s, a quarter %s: got the rates %.3f and the errors %q", c.Name, outcome, rates, errs)
			}
		}
		for name, fails := range map[string]func(int, float64) bool{
			"when full":         func(inFlight int, _ float64) bool { return inFlight >= 4 },
			"more as it fills":  func(inFlight int, luck float64) bool { return luck < float64(inFlight-4)/4 },
			"one in a thousand": func(_ int, luck float64) bool { return luck < 0.001 },
		} {
			// A couple of dozen requests cannot always tell failures that come by degrees from constant ones.
			_, _, errs := searches(withFailures(c, slo.Failed, fails), 20*time.Second)
			if name == "more as it fills" && len(errs) > 0 && holding(errs, "a longer --budget will show it") == len(errs) {
				_, _, errs = searches(withFailures(c, slo.Failed, fails), 2*time.Minute)
			}
			if len(errs) > 0 {
				t.Errorf("%s, failing %s: %q", c.Name, name, errs)
			}
		}
	}
}

func TestRefusalsOfLoneRequestsGiveNoRate(t *testing.T) {
	c := withFailures(known.Fixed("", 8, 200*ms, 100*ms), slo.Refused, func(_ int, luck float64) bool { return luck < 0.25 })
	if rates, _, errs := searches(c, 20*time.Second); len(rates) > 0 {
		t.Errorf("got the rates %.3f and the errors %q", rates, errs)
	}
}

func TestAnEngineThatFailsAQuarterIsNamedWithItsError(t *testing.T) {
	t.Parallel()
	replica, err := url.Parse(sim.Start(t, sim.Options{ServiceTime: 2 * ms}).URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(replica)
	var posts atomic.Int64
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the proxy must not still be reading it when the answer begins
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		if strings.Contains(string(body), `"max_tokens":7`) && posts.Add(1)%4 == 0 {
			http.Error(w, "CUDA error: misaligned address", http.StatusInternalServerError)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	defer front.Close()
	job := jobFor(t, front.URL)
	job.Target.Percentile, job.Mix.OutputTokens = 99, 7
	report, err := measure.Run(t.Context(), job)
	if report != nil || err == nil || invalid.Is(err) || !strings.Contains(err.Error(), "no rate meets") || !strings.Contains(err.Error(), "misaligned address") {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestATargetThatIsBarelyMetWhenIdleIsNamedAsTheCause(t *testing.T) {
	busy := known.Core("", 2, 0.4, slo.Target{TTFT: 400 * ms})
	_, warnings, errs := searches(busy, 2*time.Minute)
	if refused := holding(errs, "barely met on an idle replica"); refused < 10 || refused+holding(warnings, "raise its limit of 400ms") < 19 {
		t.Errorf("got the errors %q and the warnings %q", errs, warnings)
	}
}

func TestARateThatForbidsOverlapSaysSo(t *testing.T) {
	const warning = "little room for a second request"
	// Alone, the TPOT is 45 ms; a second request's prompt takes it past 55.
	if _, warnings, errs := searches(known.Core("", 2, 0, slo.Target{TPOT: 55 * ms}), 2*time.Minute); holding(warnings, warning) < 20 {
		t.Errorf("with a tight target: %q, %q", warnings, errs)
	}
	if _, warnings, errs := searches(known.Core("", 2, 0.15, slo.Target{TTFT: 2 * time.Second}), 2*time.Minute); holding(warnings, warning)+len(errs) > 0 {
		t.Errorf("with a loose target: %q, %q", warnings, errs)
	}
}

// One miss beside a single other request must not give all such requests the misses of the ramp's queue.
func TestAShortRunOnASlowEngineDoesNotCollapse(t *testing.T) {
	c := known.Core("", 2, 0.15, slo.Target{TTFT: 700 * ms})
	truth := c.Truth(0.01, 0.5, 10_000)
	rates, _, errs := searches(c, 2*time.Minute)
	if len(errs) > 0 || slices.Min(rates) < 0.25*truth || slo.Percentile(rates, 50) > truth {
		t.Errorf("found %.3f of %.3f/s, and the errors %q", rates, truth, errs)
	}
}
