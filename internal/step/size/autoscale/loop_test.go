package autoscale

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
)

// rig is a loop on a pool that only counts, in virtual time. With replicas that
// start in 50 s, the window is 10 s and the hold 10 minutes.
type rig struct {
	t    *testing.T
	loop *Loop

	mu       sync.Mutex
	state    State
	settings Settings
	failure  error
	scaled   []int
	entries  []store.Entry
}

func withRig(t *testing.T, replicas int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, state: State{Replicas: replicas, StartUp: 50 * time.Second},
			settings: Settings{Range: Range{Min: 1, Max: 6}, PerReplica: 4, Spare: 1, RestsOn: []int64{7}}}
		var err error
		r.loop, err = New(Options{Name: "chat", Pool: r,
			Settings: func() (s Settings) { r.with(func() { s = r.settings }); return s },
			Record:   func(e store.Entry) { r.with(func() { r.entries = append(r.entries, e) }) },
		})
		if err != nil {
			t.Fatal(err)
		}
		ctx, stop := context.WithCancel(t.Context())
		var running sync.WaitGroup
		defer running.Wait()
		defer stop()
		running.Go(func() { r.loop.Run(ctx) })
		synctest.Wait()
		test(r)
	})
}

func (r *rig) with(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) State() (s State) {
	r.with(func() { s = r.state })
	return s
}

func (r *rig) Scale(_ context.Context, replicas int, _ string) (err error) {
	r.with(func() {
		r.scaled = append(r.scaled, replicas)
		if err = r.failure; err == nil {
			r.state.Replicas = replicas
		}
	})
	return err
}

func (r *rig) send(perSecond int, length time.Duration) {
	for range length / time.Second {
		for range perSecond {
			r.loop.Arrived()
		}
		time.Sleep(time.Second)
	}
	synctest.Wait()
}

func (r *rig) wantScaled(counts ...int) {
	r.t.Helper()
	r.with(func() {
		if !slices.Equal(r.scaled, counts) {
			r.t.Errorf("scaled to %v, want %v", r.scaled, counts)
		}
	})
}

func (r *rig) wantEntries(parts ...string) {
	r.t.Helper()
	r.with(func() {
		if !slices.EqualFunc(r.entries, parts, func(e store.Entry, part string) bool { return strings.Contains(e.Summary, part) }) {
			r.t.Errorf("got entries %+v, want ones that say %q", r.entries, parts)
		}
	})
}

func TestABacklogCountsAsDemand(t *testing.T) {
	for name, c := range map[string]struct {
		State
		want int
	}{
		"a queue":            {State{InFlight: 8, Waiting: 90}, 5},
		"late in the engine": {State{InFlight: 90, Behind: true}, 4},
	} {
		withRig(t, 2, func(r *rig) {
			t.Log(name)
			load := func(s State) {
				r.with(func() {
					r.state.Serving, r.state.InFlight, r.state.Waiting, r.state.Behind = 2, s.InFlight, s.Waiting, s.Behind
				})
			}
			r.send(1, time.Minute)
			load(c.State)
			r.send(1, 5*time.Second)
			load(State{})
			r.send(1, time.Minute)
			r.wantScaled() // a passing one does not
			load(c.State)
			r.send(1, 5*time.Minute)
			r.wantScaled(c.want)
			r.wantEntries("waited or were late")
		})
	}
}

func TestFollowsDemandUpAndDown(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.send(12, 5*time.Minute)
		r.wantScaled(4) // once: the warming replicas count
		r.send(3, 9*time.Minute)
		r.wantScaled(4)
		r.send(3, 2*time.Minute)
		r.wantScaled(4, 3, 2)

		entry := r.entries[0]
		d, err := store.Decode[Decision](entry)
		if err != nil || entry.Pool != "chat" || entry.Kind != store.KindAutoscale || !slices.Equal(entry.RestsOn, []int64{7}) {
			t.Fatalf("got %+v, %v", entry, err)
		}
		if d.From != 2 || d.To != 4 || *d.Rate != 12 || d.Base != 3 || d.Sum != "720/min, the most in 10m, ÷ 240/min a replica needs 3, plus 1 spare" {
			t.Errorf("got %+v", d)
		}
	})
}

func TestHoldsStillDuringAnotherChange(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.with(func() { r.state.Held = true })
		r.send(12, time.Minute)
		r.wantScaled()
		r.with(func() { r.state.Held = false })
		r.send(0, 10*time.Second)
		r.wantScaled(4)
	})
}

func TestHoldsStillWithoutData(t *testing.T) {
	withRig(t, 5, func(r *rig) {
		r.with(func() { r.loop.meter.started = time.Now().Add(2 * time.Hour) }) // so that no window is ever whole
		r.send(0, time.Hour)
		r.wantScaled()
	})
}

func TestDryRunRecordsEachDecisionOnce(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.with(func() { r.settings.DryRun = true })
		r.send(12, 5*time.Minute)
		r.wantScaled()
		r.wantEntries("Would scale from 2 to 4")
		if n, ok := r.loop.Desired(); n != 4 || !ok {
			t.Errorf("desired %d, %t", n, ok)
		}
	})
}

func TestDryRunAtTheMaximumDoesNotClaimThatThePoolIsThere(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.with(func() { r.settings.DryRun = true })
		r.send(24, 2*time.Minute)
		r.send(40, 2*time.Minute)
		r.wantEntries("Would scale from 2 to 6", "would stay at 6 (dry run)")
	})
}

func TestFixedReplicasAllowOnlyADryRun(t *testing.T) {
	settings := Settings{Range: Range{Min: 1, Max: 3}, PerReplica: 1, Fixed: true}
	if err := settings.Check(); !invalid.Is(err) {
		t.Errorf("got %v", err)
	}
	if settings.DryRun = true; settings.Check() != nil {
		t.Errorf("the dry run got %v", settings.Check())
	}
}

func TestFirstRequestWakesAnEmptyPoolAtOnce(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.with(func() { r.settings.Range.Min = 0 })
		r.send(0, 11*time.Minute+time.Second)
		r.wantScaled(0)
		r.loop.Arrived()
		synctest.Wait()
		r.wantScaled(0, 2)
		r.wantEntries("no request in 10m", "a request waits")
	})
}

func TestSaysOnceThatTheMaximumBinds(t *testing.T) {
	withRig(t, 6, func(r *rig) {
		r.send(40, 2*time.Minute)
		r.wantScaled()
		r.wantEntries("needs 10, plus 1 spare; the maximum is 6")
	})
}

func TestReplicaDrainedByHandCarriesNoDemand(t *testing.T) {
	withRig(t, 3, func(r *rig) {
		r.with(func() { r.state.Parked = 1 })
		r.send(8, time.Minute)
		r.wantScaled(4)
	})
}

func TestFailedScaleIsRecordedAndTriedAgainLater(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.with(func() { r.failure = errors.New("no GPU is free") })
		r.send(12, time.Minute)
		r.with(func() { r.failure = nil })
		r.send(12, time.Minute)
		r.wantScaled(4, 4)
		r.wantEntries("no GPU is free", "Scaling from 2 to 4")
	})
}

func TestDoesNothingWhenOff(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.with(func() { r.settings.Range = Range{} })
		r.send(12, time.Minute)
		r.wantScaled()
		if _, ok := r.loop.Desired(); ok {
			t.Error("it still publishes a desired count")
		}
	})
}

func TestRefusesToStartWithoutARate(t *testing.T) {
	_, err := New(Options{Settings: func() Settings { return Settings{Range: Range{Min: 1, Max: 2}} }})
	if !invalid.Is(err) || !strings.Contains(err.Error(), "--per-replica") {
		t.Errorf("got %v", err)
	}
}

func TestHeavierRequestsCountForMore(t *testing.T) {
	withRig(t, 2, func(r *rig) {
		r.send(1, time.Minute)
		r.wantScaled()
		r.with(func() { r.settings.Weight = 12 })
		r.send(1, time.Minute)
		r.wantScaled(4)
		r.wantEntries("counts as 12 of those measured")
	})
}
