package drill

import (
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

func containing(part string) func(string) bool {
	return func(text string) bool { return strings.Contains(text, part) }
}

func TestADegradedPoolIsRefused(t *testing.T) {
	g := newRig(t, "kill")
	g.start()
	g.pool.Gone("r2", "it crashed")
	if report, err := Run(t.Context(), g.job); report != nil || !errors.Is(err, ErrDegraded) || !g.released || len(g.faults) > 0 {
		t.Errorf("got %v and %v after %v; released: %v", report, err, g.faults, g.released)
	}
}

func TestADrillInWhichNothingRanHasNotPassed(t *testing.T) {
	g := newRig(t, "kill", "hang")
	g.start()
	g.job.Fleet.Replicas = nil
	g.want(Skipped, "does not start these replicas")
}

func TestWhatCommandsCannotDoIsSkippedBeforeAnyLoad(t *testing.T) {
	t.Parallel()
	g := newRig(t, "hang", "slow", "cold")
	g.start()
	g.job.Fleet.Traits.InPlace = true
	for _, s := range g.run(t.Context()).Scenarios {
		if s.Status != Skipped || s.Requests > 0 {
			t.Errorf("%s was %s after %d requests", s.Name, s.Status, s.Requests)
		}
	}
}

func TestAFaultHitsRequestsAtAnyLoad(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"a peak of one an hour": func(t *testing.T) {
			g := newRig(t, "kill")
			g.job.Peak = 1.0 / 3600
			if s := g.want(Passed); min(s.During.Requests, s.After.Requests) < fewestRequests || s.Continued == 0 || s.Detection == 0 || s.Redistribution < s.Detection || s.Recovery == 0 {
				t.Errorf("%+v", s.Figures)
			}
		},
		"a peak that real traffic fills": func(t *testing.T) {
			g := newRig(t, "drain")
			g.job.Peak, g.job.Real.Rate = 500, func() float64 { return 500 }
			if s := g.want(Passed); s.During.Requests < fewestRequests || s.Requests > 10+int(pacedRequests*s.Took/g.job.Phase) {
				t.Errorf("the drill added %d requests in %s, %d under the fault", s.Requests, s.Took, s.During.Requests)
			}
		},
		"embeddings": func(t *testing.T) {
			g := newRig(t, "hang")
			g.engine.ServiceTime, g.job.Traffic.Mix.Path = 200*time.Millisecond, workload.EmbeddingsPath
			g.engine.Slots, g.engine.Speed, g.job.Concurrency = 16, 1, 2
			g.want(Passed)
		},
	})
}

// whenSaid calls do once the drill has said something.
func (g *rig) whenSaid(part string, do func()) {
	do = sync.OnceFunc(do)
	g.job.Progress = func(line string) {
		if strings.Contains(line, part) {
			do()
		}
	}
}

func TestAStoppedDrillHasNotPassed(t *testing.T) {
	t.Parallel()
	ctx, abort := context.WithCancelCause(t.Context())
	defer abort(nil)
	g := newRig(t, "drain", "hang", "kill")
	g.whenSaid("freezing", func() { abort(errors.New("aborted by alice")) })
	r := g.run(ctx)
	got := []Status{r.Scenarios[0].Status, r.Scenarios[1].Status, r.Scenarios[2].Status}
	if r.Passed || r.Stopped != "aborted by alice" || !slices.Equal(got, []Status{Passed, Skipped, Skipped}) || slices.Contains(g.faults, "kill") {
		t.Errorf("%s %v", r.Summary, g.faults)
	}
}

func TestADrillStopsWhenRealTrafficSuffers(t *testing.T) {
	t.Parallel()
	for name, suffered := range map[string][]slo.Sample{
		"1 real request got no whole answer": {{Outcome: slo.Failed}},
		"0% of the last 10 real requests":    slices.Repeat([]slo.Sample{{Outcome: slo.Whole, TTFT: time.Hour}}, 10),
	} {
		g := newRig(t, "hang", "kill")
		g.job.Target = slo.Target{TTFT: time.Minute}
		g.whenSaid("freezing", func() {
			for _, s := range suffered {
				g.job.Real.Observe(s)
			}
		})
		if g.want(Failed, "real traffic suffered", name); slices.Contains(g.faults, "kill") {
			t.Error("the next scenario ran")
		}
	}
}

func TestNoiseDoesNotFailAttainmentAndOverloadDoes(t *testing.T) {
	target, random := slo.Target{TTFT: time.Second}, rand.New(rand.NewPCG(1, 2))
	failures := func(requests int, misses func(i int) bool) (failed int) {
		for range 200 {
			samples := make([]slo.Sample, requests)
			for i := range samples {
				if samples[i] = (slo.Sample{Outcome: slo.Whole, TTFT: time.Duration(random.Int64N(1e9))}); misses(i) {
					samples[i].TTFT += time.Second
				}
			}
			if clearlyUnder(target.Attain(samples), defaultAttainment) {
				failed++
			}
		}
		return failed
	}
	for _, n := range []int{10, 40, 300} {
		if failed := failures(n, func(int) bool { return random.Float64() < 0.02 }); failed > 0 {
			t.Errorf("%d requests that attain 98%% failed %d times in 200", n, failed)
		}
		if failed := failures(n, func(i int) bool { return i >= n/2 }); failed < 200 {
			t.Errorf("a queue that made the later half of %d requests late failed only %d times in 200", n, failed)
		}
	}
	if failed := failures(300, func(i int) bool { return i >= 100 && i < 135 }); failed > 0 {
		t.Errorf("one hiccup, just over the limit, failed %d times in 200", failed)
	}
}

func TestObservationsAreBoundedAndTheirCountsExact(t *testing.T) {
	began := time.Now()
	o := newObservations(began)
	for range maxRecords + maxProblems {
		o.request(load.Result{Sample: slo.Sample{Outcome: slo.Refused}, Planned: began})
	}
	o.request(load.Result{Sample: slo.Sample{Outcome: slo.Cut}, Planned: began})
	if f := o.tally(); f.Refused != maxRecords+maxProblems || f.Cut != 1 || len(o.records) >= maxRecords {
		t.Errorf("%+v in %d records", f, len(o.records))
	}
	if len(o.problems) != maxProblems || o.problems[maxProblems-1].Outcome != slo.Cut {
		t.Errorf("the cut is not the last of %d problems", len(o.problems))
	}
}

func TestATimelineShowsEvenABriefLoss(t *testing.T) {
	began := time.Now()
	at := func(seconds float64) time.Time { return began.Add(time.Duration(seconds * float64(time.Second))) }
	o := newObservations(began)
	o.levels = []level{{began, 3}, {at(10.1), 2}, {at(10.2), 3}}
	o.request(load.Result{Sample: slo.Sample{Outcome: slo.Whole, TTFT: time.Minute}, Planned: at(10.5)})
	var timeline Timeline
	timeline.draw(o, slo.Target{TTFT: time.Second}, at(timelineSteps))
	if want := []Step{{Serving: 3}, {Late: 1, Serving: 2}, {Serving: 3}}; !slices.Equal(timeline.Steps[9:12], want) {
		t.Errorf("got %v, want %v", timeline.Steps[9:12], want)
	}
}

func TestBadOptionsNameTheFix(t *testing.T) {
	for want, options := range map[string]Options{
		"choose among kill, evict, hang": {Scenarios: []string{"kil"}},
		"name it once":                   {Scenarios: []string{"kill", "kill"}},
		"cannot be negative":             {Limits: Limits{MaxFailed: -1}},
		"such as 95%":                    {Limits: Limits{MinAttainment: 9.5}},
		"at most 1h":                     {Phase: unit.Seconds(2 * time.Hour)},
	} {
		if err := options.Check(); !invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestJUnitAgreesWithTheVerdict(t *testing.T) {
	passed := Scenario{Name: "kill", Status: Passed}
	skipped := Scenario{Name: "cold", Status: Skipped, Reasons: []string{"no GPU is free"}}
	failed := Scenario{Name: "hang", Status: Failed, Reasons: []string{"<r1> \x1b stayed"}}
	for _, c := range []struct {
		report                   Report
		tests, failures, skipped int
	}{
		{Report{Scenarios: []Scenario{passed, passed, skipped}}, 3, 0, 1},
		{Report{Scenarios: []Scenario{passed, skipped}}, 3, 1, 1},
		{Report{Scenarios: []Scenario{passed, passed, skipped}, Named: true}, 4, 1, 1},
		{Report{Scenarios: []Scenario{passed, passed, {Name: "slow", Status: Skipped, Unproved: true, Reasons: []string{"too few"}}}}, 4, 1, 1},
		{Report{Scenarios: []Scenario{passed, failed}}, 2, 1, 0},
		{Report{Scenarios: []Scenario{skipped}}, 2, 1, 1},
		{Report{Scenarios: []Scenario{passed}, Stopped: "interrupted"}, 2, 1, 0},
	} {
		c.report.conclude()
		var text strings.Builder
		var read struct {
			Suite junitSuite `xml:"testsuite"`
		}
		if err := errors.Join(c.report.WriteJUnit(&text), xml.Unmarshal([]byte(text.String()), &read)); err != nil {
			t.Fatal(err)
		}
		s := read.Suite
		if s.Tests != c.tests || s.Skipped != c.skipped || s.Failures != c.failures || strings.Count(text.String(), "<failure ") != c.failures || c.report.Passed != (c.failures == 0) {
			t.Errorf("%s\n%s", c.report.Summary, text.String())
		}
	}
}

func TestAScenarioIsComparedWithItsLatestRun(t *testing.T) {
	ran := func(entry int64, status Status, gap time.Duration) *Report {
		stored, _ := json.Marshal(Report{Entry: entry, Scenarios: []Scenario{{Name: "kill", Status: status, Figures: Figures{Requests: 9, LongestGap: unit.Seconds(gap)}}}})
		var read Report
		if err := json.Unmarshal(stored, &read); err != nil {
			t.Fatal(err)
		}
		return &read
	}
	d := drill{Job: Job{Earlier: []*Report{ran(9, Skipped, 0), ran(7, Failed, 3*time.Second), ran(5, Passed, 0)}}}
	now := ran(0, Passed, time.Second).Scenarios[0]
	now.Previous = d.previous("kill")
	if got := now.Comparison(); !strings.Contains(got, "#7, which failed") || !strings.Contains(got, "longest gap 3s → 1s") || d.previous("hang") != nil {
		t.Error(got)
	}
}
