package pool

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/replica/schedule"
)

func TestSimultaneousRequestsSpreadEvenly(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		var senders sync.WaitGroup
		for range 30 {
			senders.Go(func() { g.acquire(Request{}) })
		}
		senders.Wait()
		g.pass(2 * probeInterval) // the health loop must leave the counts alone
		for _, name := range abc {
			if n := g.replica(name).InFlight; n != 10 {
				t.Errorf("%s has %d in flight, want 10", name, n)
			}
		}
	})
}

func TestOverloadWaitsInABoundedQueue(t *testing.T) {
	limits := schedule.Config{Concurrency: 1, MaxQueue: 1, MaxWait: 2 * time.Second}
	inRig(t, Settings{Schedule: limits}, []string{"a"}, func(g *rig) {
		first := g.acquire(Request{})
		second := make(chan *Lease)
		go func() { second <- g.acquire(Request{}) }()
		g.pass(time.Second)
		g.refused(Request{}, QueueFull)
		end(first, Whole)
		if waited := (<-second).Waited(); waited != time.Second {
			t.Errorf("waited %v, want 1s", waited)
		}
		g.refused(Request{}, WaitedTooLong)
	})
}

func TestAClientThatLeavesTheQueueLeavesNoCount(t *testing.T) {
	inRig(t, Settings{Schedule: schedule.Config{Concurrency: 1}}, []string{"a"}, func(g *rig) {
		first := g.acquire(Request{})
		ctx, cancel := context.WithTimeout(g.t.Context(), time.Second)
		defer cancel()
		if _, err := g.Acquire(ctx, Request{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		end(end(first, Whole), Whole)
		if s := g.Status(); s.InFlight != 0 || s.Waiting != 0 {
			t.Errorf("%d in flight and %d waiting, want none", s.InFlight, s.Waiting)
		}
	})
}

func TestWithNoReplicaARequestWaitsBriefly(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		began := time.Now()
		g.refused(Request{}, NoReplica)
		if waited := time.Since(began); waited < DefaultNoReplicaWait || waited > DefaultNoReplicaWait+time.Second {
			t.Errorf("refused after %v", waited)
		}
		got := make(chan *Lease)
		go func() { got <- g.acquire(Request{}) }()
		g.pass(time.Second)
		g.add("a", "", func(*behaviour) {})
		if name := (<-got).Name(); name != "a" {
			t.Errorf("went to %s", name)
		}
	})
}

func TestARetryNeverReturnsToAReplicaThatFailedIt(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		var last *Lease
		seen := map[string]bool{}
		for range abc {
			last = end(g.acquire(Request{Previous: last}), Failed)
			seen[last.Name()] = true
		}
		if len(seen) != 3 {
			t.Errorf("three attempts went to %v", seen)
		}
		began := time.Now()
		g.refused(Request{Previous: last}, NoOtherReplica)
		if waited := time.Since(began); waited != 0 {
			t.Errorf("the engine's error was held for %v", waited)
		}
	})
}

func TestARetryNeverReturnsToAGateThatTurnedItAway(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		defer end(g.streamOn("b"), Whole) // So a stays the idler.
		first := end(g.acquire(Request{}), MovedOff)
		second := end(g.acquire(Request{Previous: first}), Whole)
		if first.Name() != "a" || second.Name() != "b" {
			t.Errorf("the attempts went to %s and %s, want a and b", first.Name(), second.Name())
		}
	})
}

func TestTheBudgetAlwaysAllowsAFirstRetry(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		thirds := 0
		for range 1000 {
			second := end(g.acquire(Request{Previous: end(g.acquire(Request{}), Busy)}), Busy)
			if third, err := g.Acquire(g.t.Context(), Request{Previous: second}); err == nil {
				end(third, Busy)
				thirds++
			}
		}
		if thirds < 200 || thirds > 300 {
			t.Errorf("%d of 1000 requests got a second retry, want a fifth and the reserve", thirds)
		}
	})
}

func TestARequestThatKilledTwoReplicasGetsNoThird(t *testing.T) {
	for name, dies := range map[string]bool{"deaths": true, "broken connections": false} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{}, abc, func(g *rig) {
				var last *Lease
				for range 2 {
					last = g.acquire(Request{Previous: last})
					g.engines[last.Name()].set(func(b *behaviour) { b.down = dies })
					end(last, Cut)
				}
				if dies {
					g.refused(Request{Previous: last}, KilledReplicas)
				} else {
					g.acquire(Request{Previous: last})
				}
			})
		})
	}
}

func TestRefusedConnectionsEjectAtOnceAndCountAgainstNoLimit(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e", "f"}
	inRig(t, Settings{}, names, func(g *rig) {
		var last *Lease
		for range 5 {
			last = g.acquire(Request{Previous: last})
			g.engines[last.Name()].set(func(b *behaviour) { b.down = true })
			g.expect(end(last, Unreachable).Name(), Unhealthy)
		}
		g.expect(g.acquire(Request{Previous: last}).Name(), Serving)
	})
}

func TestAnAnswerIsNeverContinuedOnAnotherVersion(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		g.add("old", "v1", func(*behaviour) {})
		g.add("new", "v2", func(*behaviour) {})
		synctest.Wait()
		cut := g.acquire(Request{Pin: "old"})
		g.Gone("old", "killed")
		end(cut, Cut)
		g.refused(Request{Previous: cut, Resumed: true}, NoOtherReplica)
		if name := g.acquire(Request{Previous: cut}).Name(); name != "new" {
			t.Errorf("a retry with nothing delivered went to %s", name)
		}
	})
}

func TestACanaryGetsItsShareAndNoRetries(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		g.SetCanary("c", 0.25)
		for range 100 {
			end(g.acquire(Request{}), Whole)
		}
		if served := g.replica("c").Served; served != 25 {
			t.Errorf("the canary served %d of 100", served)
		}
		g.acquire(Request{Pin: "b"})
		if name := g.acquire(Request{Previous: end(g.acquire(Request{Pin: "a"}), Busy)}).Name(); name != "b" {
			t.Errorf("a retry went to %s", name)
		}
	})
}
