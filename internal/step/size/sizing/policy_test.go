package sizing

import (
	"math"
	"slices"
	"testing"
	"time"
)

// driver feeds a scaler, and gives the pool whatever it decides.
type driver struct {
	scaler   Scaler
	policy   Policy
	now      time.Duration
	replicas int
}

func newDriver(replicas int) *driver {
	return &driver{policy: Policy{PerReplica: 1, Spare: 1, Min: 1, Max: 20}, replicas: replicas}
}

// run holds a rate, or NaN for missing data, and returns the count at the end.
func (d *driver) run(rate float64, length time.Duration) int {
	for end := d.now + length; d.now < end; d.now += d.policy.Interval() {
		d.replicas = d.scaler.Decide(d.now, d.policy, Observation{Rate: rate, Known: !math.IsNaN(rate), Replicas: d.replicas}).Replicas
	}
	return d.replicas
}

func TestQuickToGrowAndSlowToShrink(t *testing.T) {
	d := newDriver(3)
	got := []int{d.run(2, 2*time.Hour), d.run(6, time.Second), d.run(2, 59*time.Minute), d.run(2, 2*time.Minute)}
	if want := []int{3, 7, 7, 3}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestMissingDataAgesNoPeak(t *testing.T) {
	d := newDriver(7)
	got := []int{d.run(6, 2*time.Hour), d.run(math.NaN(), 5*time.Hour), d.run(1, 58*time.Minute), d.run(1, 4*time.Minute)}
	if want := []int{7, 7, 7, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestCountSetByHandIsKeptForAHold(t *testing.T) {
	d := newDriver(2)
	d.run(1, 2*time.Hour)
	d.replicas = 9
	if got, want := []int{d.run(1, 59*time.Minute), d.run(1, 2*time.Minute)}, []int{9, 2}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSteadyClimbIsMetAStartUpEarly(t *testing.T) {
	d := newDriver(2)
	for step := range 21 {
		d.run(float64(step)/2, 30*time.Second) // 1/s more each minute, up to 10/s
	}
	if d.replicas != 16 {
		t.Errorf("got %d, want 16: 10/s now, 5/s more within a start-up, and the spare", d.replicas)
	}
}

func TestRangeBoundsTheCountAndZeroWakes(t *testing.T) {
	d := newDriver(1)
	d.policy.Min = 0
	if got, want := []int{d.run(500, time.Minute), d.run(0, 61*time.Minute)}, []int{20, 0}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := d.scaler.Decide(d.now, d.policy, Observation{Waiting: true}); got.Replicas != 2 || got.Reason != ByWaiting {
		t.Errorf("a waiting request got %+v", got)
	}
}

func TestReplayPaysForStartsAndDrains(t *testing.T) {
	// A day at 1/s with four hours at 4/s.
	curve := Curve{Step: time.Hour, Rates: slices.Repeat([]float64{1}, 24)}
	copy(curve.Rates[10:], []float64{4, 4, 4, 4})
	got := Replay(curve, Policy{PerReplica: 1, Spare: 1, Min: 1, Max: 5}, time.Minute)
	const minute = 1.0 / (24 * 60)
	for name, c := range map[string]struct{ got, want, within float64 }{
		"mean replicas": {got.MeanReplicas, 2 + 3*(4*60+60+1)*minute, 3 * minute}, // the peak, the hold and the drain
		"foresight":     {got.ForesightReplicas, 2.5, 0},
		"over capacity": {got.OverCapacity, 5.5 * minute, minute / 2}, // half a window and a start-up
		"using spare":   {got.UsingSpare, 6 * minute, minute / 2},
		"starts":        {got.StartsPerDay, 3, 0},
		"steady rate":   {got.SteadyRate, 1, 0},
	} {
		if math.Abs(c.got-c.want) > c.within+1e-9 {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestReplaySavesNothingInAGap(t *testing.T) {
	curve := Curve{Step: time.Hour, Rates: slices.Concat([]float64{4, 4}, slices.Repeat([]float64{math.NaN()}, 20), []float64{4, 4})}
	got := Replay(curve, Policy{PerReplica: 1, Spare: 1, Min: 1, Max: 5}, time.Minute)
	if got.Observed != 4*time.Hour || got.MeanReplicas != 5 || got.StartsPerDay != 0 {
		t.Errorf("got %+v", got)
	}
}
