package size

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/step/measure"
)

func newThread(t *testing.T) *store.Store {
	t.Helper()
	thread, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { thread.Close() })
	return thread
}

func addMeasurement(t *testing.T, thread *store.Store, m measure.Measurement) int64 {
	t.Helper()
	entry, err := thread.Append(t.Context(), store.Entry{
		Pool: store.DefaultPool, Kind: store.KindMeasurement, Actor: store.Muster, Summary: m.Summary(), Data: store.Encode(m),
	})
	if err != nil {
		t.Fatal(err)
	}
	return entry.ID
}

func sized(t *testing.T, o Options) *Sizing {
	t.Helper()
	if err := o.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	s, err := work(t.Context(), &o)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func demandFile(t *testing.T, header string, rows int, row func(i int) string) string {
	t.Helper()
	lines := []string{header}
	for i := range rows {
		lines = append(lines, row(i))
	}
	path := filepath.Join(t.TempDir(), "demand.csv")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func warnsOf(s *Sizing, part string) bool {
	return slices.ContainsFunc(s.Warnings, func(w string) bool { return strings.Contains(w, part) })
}

func TestSumIsWrittenOut(t *testing.T) {
	for sum, o := range map[string]Options{
		"120/min ÷ 40/min a replica = 3, plus 1 spare = 4 replicas":                             {Peak: 2, Spare: 1},
		"120/min ÷ 40/min a replica = just over 3, rounded up to 4, with no spare: 4 replicas":  {Peak: 2.001},
		"120/min, grown by 50%, ÷ 40/min a replica = 4.5, rounded up to 5, plus 2 spares = 7 r": {Peak: 2, Spare: 2, Growth: 0.5},
		"= 30, plus 15 spares to survive the loss of one of 3 zones = 45 replicas":              {Peak: 20, Spare: 1, Zones: 3},
		"= 3, plus 4 spares = 7 replicas":                                                       {Peak: 2, Spare: 4, Zones: 4},
		"= 8, plus 2 spares to have enough 99.9% of the time = 10 replicas":                     {Peak: 320.0 / 60, Spare: 1, Availability: 0.99, MinChance: 0.999},
		"50 in flight ÷ 8 a replica = 6.25, rounded up to 7, plus 1 spare = 8 replicas":         {PeakConcurrent: 50, Concurrency: 8, Spare: 1},
	} {
		o.PerReplica = 40.0 / 60
		if s := sized(t, o); !strings.Contains(s.Sum, sum) || !strings.Contains(s.Sum, unit.Count(s.Base+s.Spare, "replica")) {
			t.Errorf("got %q for %d + %d, want %q", s.Sum, s.Base, s.Spare, sum)
		}
	}
}

func TestOneSpareDoesNotScale(t *testing.T) {
	s := sized(t, Options{Peak: 64, PerReplica: 1, Spare: 1, Availability: 0.99, Cost: 2})
	if !warnsOf(s, "only 86.2% of the time") || s.MonthlyCost != 65*2*730 {
		t.Errorf("got %+v", s)
	}
}

func TestSizingRestsOnTheLatestWholeMeasurement(t *testing.T) {
	thread, o := newThread(t), Options{Peak: 2, Spare: 1, Actor: store.Muster}
	wantRefusal := func(part string) {
		t.Helper()
		if _, err := Size(t.Context(), thread, o); !invalid.Is(err) || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want bad input that says %q", err, part)
		}
	}
	wantRefusal("run `muster measure --target LIMITS -- COMMAND` first")
	partial := measure.Measurement{Rate: 2, Confidence: measure.Partial, Binding: "ttft"}
	addMeasurement(t, thread, partial)
	wantRefusal("--measurement 1")
	whole := addMeasurement(t, thread, measure.Measurement{Rate: 0.5, Concurrency: 10, Confidence: measure.Estimated, Binding: "ttft"})
	addMeasurement(t, thread, partial)

	made, err := Size(t.Context(), thread, o)
	if err != nil {
		t.Fatal(err)
	}
	entry, _ := thread.Latest(t.Context(), store.DefaultPool, store.KindSizing)
	stored, err := FromEntry(entry)
	if err != nil || stored.Replicas != 5 || stored.Entry != made.Entry || !slices.Equal(entry.RestsOn, []int64{whole}) || len(made.Warnings) > 0 {
		t.Errorf("got %+v in %+v, %v", stored, entry, err)
	}

	if s, err := Size(t.Context(), thread, Options{PeakConcurrent: 25, DryRun: true}); err != nil || s.Base != 3 || s.Peak != 1.25 || s.Entry != 0 {
		t.Errorf("by requests in flight: got %+v, %v", s, err)
	}
	o.MeasurementEntry = 1
	if s, err := Size(t.Context(), thread, o); err != nil || s.Replicas != 2 || !warnsOf(s, "cut short") {
		t.Errorf("by the partial one: got %+v, %v", s, err)
	}
}

func TestHistoryGivesThePeakAndShowsItOutgrown(t *testing.T) {
	thread := newThread(t)
	add := func(from time.Time, arrivals int64) {
		t.Helper()
		for i := range 12 {
			bucket := store.Bucket{Start: from.Add(time.Duration(i) * store.DemandStep), Arrivals: arrivals}
			if err := thread.AddDemand(t.Context(), store.DefaultPool, bucket); err != nil {
				t.Fatal(err)
			}
		}
	}
	now := time.Now()
	add(now.Add(-48*time.Hour), 900) // before the history asked for
	add(now.Add(-3*time.Hour), 10)
	add(now.Add(-time.Hour), 30)
	s, err := Size(t.Context(), thread, Options{History: 24 * time.Hour, PerReplica: 1, Actor: store.Muster})
	if err != nil || s.Peak != 3 || s.Demand.Mean != 2 || s.Demand.Gaps != 1 || !slices.Contains(s.Demand.Curve.Rates, nil) {
		t.Fatalf("got %+v, %v", s, err)
	}
	for i, arrivals := range []int64{30, 31} {
		add(now.Add(time.Duration(i+1)*time.Hour), arrivals)
		peak, outgrown, err := s.Outgrown(t.Context(), thread, nil, store.DefaultPool, time.Time{})
		if err != nil || outgrown != (arrivals > 30) || math.Abs(float64(peak)-float64(arrivals)/10) > 1e-9 {
			t.Errorf("at %d a step: got %s, %t, %v", arrivals, peak, outgrown, err)
		}
	}
}

func TestAutoscalingVerdict(t *testing.T) {
	const day = 144 // steps of ten minutes
	wave := func(i int) float64 { return 5 - 4*math.Cos(2*math.Pi*float64(i)/day) }
	spikes := func(every int) func(int) float64 {
		return func(i int) float64 { return 1 + 8*float64(min(i%every, 1)^1) }
	}
	for _, c := range []struct {
		steps   int
		rate    func(i int) float64
		verdict Verdict
		reason  string
	}{
		{2 * day, wave, Yes, "it saves 3"},
		{day / 2, wave, TooLittle, "12h of demand"},
		{day, func(int) float64 { return 9 }, No, "too flat"},
		{day, spikes(5), No, "too often"},
		{2 * day, spikes(24), No, "jumps faster"},
	} {
		file := demandFile(t, "t_s,rps", c.steps, func(i int) string { return fmt.Sprint(600*i, ",", c.rate(i)) })
		s := sized(t, Options{DemandFile: file, PerReplica: 1, Spare: 1})
		if a := s.Autoscaling; a.Verdict != c.verdict || !strings.Contains(a.Reason, c.reason) || (s.AutoscaleWarning() != "") != (c.verdict == No) {
			t.Errorf("got %+v, want %s: %s", a, c.verdict, c.reason)
		}
		if !warnsOf(s, "too coarse") || !s.Demand.Peaks[0].TooCoarse || len(s.Demand.Curve.Rates) > maxPlotPoints {
			t.Errorf("steps of 10m gave %+v and %q", s.Demand.Peaks, s.Warnings)
		}
	}
}

func TestPercentKeepsTheDigitsThatMatter(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 1: "100%", 0.48286: "48.3%", 0.001116: "0.11%", 0.999886151: "99.989%", 1.5: "150%"} {
		if got := Percent(share); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
