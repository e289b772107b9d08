package pool

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"muster/internal/replica/engine"
	"muster/internal/traffic/wire"
)

func TestAReplicaThatOnlyRefusesIsNotTriedFirstForEver(t *testing.T) {
	for name, working := range map[string]bool{"idle": false, "full of the pool's work": true} {
		inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
			if working {
				g.acquire(Request{Pin: "a"})
			}
			for range refusalLimit {
				g.pass(time.Millisecond)
				end(g.acquire(Request{Previous: end(g.acquire(Request{Pin: "a"}), Busy)}), Whole)
			}
			if r := g.replica("a"); (r.State == Serving) != working {
				t.Errorf("%s: it is %s (%s)", name, r.State, r.Reason)
			}
		})
	}
}

// staysServing lets time pass, and fails if the pool is ever empty.
func (g *rig) staysServing(d time.Duration, meanwhile func()) {
	g.t.Helper()
	for range d / (10 * time.Millisecond) {
		if g.pass(10 * time.Millisecond); g.Serving() == 0 {
			g.t.Fatalf("no replica serves: %+v", g.Status().Replicas)
		}
		meanwhile()
	}
}

func TestAChangeOnEveryReplicaNeverEmptiesThePool(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		for _, e := range g.engines {
			e.set(func(b *behaviour) {
				b.identity.Weights = "updated"
				b.onWarmUp = func(*behaviour, string) (time.Duration, error) { return time.Second, nil }
			})
		}
		g.staysServing(identifyInterval+15*time.Second, func() {})
		if l := g.acquire(Request{}); g.Serving() != 3 || l.Identity().Weights != "updated" || !l.Continuation().Chat {
			t.Errorf("%+v", g.Status().Replicas)
		}
	})
}

func TestFailingProbesLeaveOneReplicaThatAnswers(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		for _, e := range g.engines {
			e.set(func(b *behaviour) { b.probeErr = errors.New("503") })
		}
		g.staysServing(10*time.Second, func() { end(g.acquire(Request{}), Whole) })
		if g.Serving() != 1 {
			t.Errorf("%d serve", g.Serving())
		}
		if g.pass(2 * probeTimeout); g.Serving() != 0 {
			t.Error("it stays with no answer to show")
		}
	})
}

func TestAConnectionThatTimesOutEjectsOnlyASilentReplica(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		flowing, busy, lost := g.streamOn("a"), g.acquire(Request{Pin: "a"}), g.acquire(Request{Pin: "b"})
		g.pass(2 * time.Second)
		flowing.Progress()
		end(busy, Unreachable)
		end(lost, Unreachable)
		if ejected := g.eventsOf(EventEjected); len(ejected) != 1 || ejected[0].Replica != "b" {
			t.Errorf("ejected: %+v", ejected)
		}
	})
}

func TestAReplicaThatHasLostItsModelLeaves(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		g.engines["a"].set(func(b *behaviour) { b.identifyErr = engine.ErrModel })
		end(g.acquire(Request{Pin: "a"}), Rejected)
		g.pass(2 * probeInterval)
		g.expect("a", Unhealthy)
	})
}

func TestWarmUpComesBeforeServingOnceForEachProcess(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		g.warmUps = []engine.WarmUp{{Name: "the operator's"}}
		e := g.add("a", "", func(b *behaviour) {
			b.onWarmUp = func(_ *behaviour, name string) (time.Duration, error) {
				if name == "logprobs" {
					return 90 * time.Second, nil
				}
				return 0, &wire.Error{Status: 400, Message: "no such field"}
			}
		})
		if g.pass(89 * time.Second); g.replica("a").Reason != "warming up: logprobs" {
			t.Fatalf("%+v", g.replica("a"))
		}
		g.pass(2 * time.Second)
		g.expect("a", Serving)
		if failed := g.replica("a").WarmUpFailures; len(failed) != 1 || !strings.Contains(failed[0], "the operator's failed") {
			t.Errorf("failures = %q", failed)
		}
		sent := len(e.get().warmUps)
		e.set(func(b *behaviour) { b.down, b.onWarmUp = true, nil })
		g.pass(2 * probeInterval)
		e.set(func(b *behaviour) { b.down = false })
		if g.pass(time.Minute); len(e.get().warmUps) != 2*sent {
			t.Errorf("two processes were sent %q", e.get().warmUps)
		}
	})
}

func TestAWarmUpThatKillsTheEngineIsLeftOut(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		fragile := func(b *behaviour) {
			b.onWarmUp = func(b *behaviour, name string) (time.Duration, error) {
				if b.down = name == "logprobs"; b.down {
					return 0, errors.New("EOF")
				}
				return 0, nil
			}
		}
		g.add("a", "v1", fragile)
		g.pass(time.Second)
		g.Gone("a", "exited")
		e := g.add("a", "v1", fragile)
		g.pass(time.Second)
		g.expect("a", Serving)
		if sent := e.get().warmUps; slices.Contains(sent, "logprobs") || !slices.Contains(sent, "tools") || len(g.replica("a").WarmUpFailures) != 1 {
			t.Errorf("it was sent %q; %+v", sent, g.replica("a"))
		}
	})
}

func TestALeakKeepsOutWhatItCovers(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		g.SetLeaks([]Leak{{Version: "v1", Evidence: "keeps state"}, {Version: "v2", Replica: "b"}, {URL: "d"}})
		for name, version := range map[string]string{"a": "v1", "b": "v2", "c": "v2", "d": ""} {
			g.add(name, version, func(*behaviour) {})
		}
		g.pass(time.Minute)
		if a := g.replica("a"); g.Serving() != 1 || g.acquire(Request{}).Name() != "c" || a.State != Unhealthy || a.Reason != "it keeps state" {
			t.Errorf("%+v", g.Status().Replicas)
		}
		if g.SetLeaks(nil); g.Serving() != 4 {
			t.Errorf("%d serve", g.Serving())
		}
	})
}

func TestCPUTimesIncludeAProcessesChildren(t *testing.T) {
	child := exec.CommandContext(t.Context(), "sleep", "60")
	if err := child.Start(); err != nil {
		t.Skip(err)
	}
	defer func() { _, _ = child.Process.Kill(), child.Wait() }()
	times := cpuTimes(t.Context(), os.Getpid())
	_, hasChild := times[int32(child.Process.Pid)]
	if _, hasParent := times[int32(os.Getppid())]; !hasChild || hasParent || len(times) < 2 {
		t.Errorf("times = %v", times)
	}
}
