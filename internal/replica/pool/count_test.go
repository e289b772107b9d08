package pool

import (
	"errors"
	"testing"
	"time"

	"muster/internal/replica/engine"
)

func TestProbesAndChangesOfHealthLeaveTheCountsAlone(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		held := []*Lease{g.streamOn("a"), g.streamOn("a"), g.streamOn("a")}
		for _, step := range []struct {
			loading bool
			want    State
		}{{false, Serving}, {true, Unhealthy}, {false, Serving}} {
			g.engines["a"].set(func(b *behaviour) { b.loading = step.loading })
			g.pass(2 * probeInterval)
			g.expect("a", step.want)
			for _, l := range held {
				l.Progress()
			}
			if n := g.replica("a").InFlight; n != len(held) {
				t.Fatalf("%d in flight on a replica that is %s, want %d", n, step.want, len(held))
			}
		}
		for range held {
			if name := g.acquire(Request{}).Name(); name != "b" {
				t.Fatal("the scheduler forgot the requests on a")
			}
		}
		for _, l := range held {
			end(l, Whole)
		}
		if n := g.replica("a").InFlight; n != 0 {
			t.Errorf("%d in flight after all ended", n)
		}
	})
}

func TestMetricsThatStopComingAreNotReadAsSaturation(t *testing.T) {
	inRig(t, Settings{}, []string{"a"}, func(g *rig) {
		busy := g.add("busy", "", func(b *behaviour) { b.load = &engine.Load{Running: 50, Waiting: 50} })
		share := func() (n int) {
			var leases []*Lease
			for range 10 {
				leases = append(leases, g.acquire(Request{}))
			}
			for _, l := range leases {
				if end(l, Whole).Name() == "busy" {
					n++
				}
			}
			return n
		}
		g.pass(3 * time.Second)
		if n := share(); n != 0 || g.replica("busy").Outside != 100 {
			t.Fatalf("it got %d of 10 requests beside %d from elsewhere", n, g.replica("busy").Outside)
		}
		busy.set(func(b *behaviour) { b.loadErr = errors.New("500 from /metrics") })
		g.pass(15 * time.Second)
		g.expect("busy", Serving)
		if n := share(); n != 5 || g.replica("busy").Outside != 0 {
			t.Errorf("with its load unknown it got %d of 10 requests, and shows %d from elsewhere", n, g.replica("busy").Outside)
		}
	})
}
