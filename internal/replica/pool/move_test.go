package pool

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/replica/schedule"
)

// client plays the router for one request of 50 tokens, which come every 20 ms
// unless the engine is frozen. begin is told of each replica that gets it.
func (g *rig) client(req Request, begin func(*fakeEngine)) (longestWait time.Duration, err error) {
	last := time.Now()
	for left := 50; ; {
		l, err := g.Acquire(g.t.Context(), req)
		if err != nil {
			return time.Since(last), err
		}
		e := g.engines[l.Name()]
		for begin(e); left > 0 && l.Interrupted() == nil; {
			if time.Sleep(20 * time.Millisecond); e.get().frozen {
				continue
			}
			if left, longestWait, last = left-1, max(longestWait, time.Since(last)), time.Now(); req.Stream {
				l.FirstToken()
				req.Resumed = true
			}
		}
		if left == 0 {
			end(l, Whole)
			return longestWait, nil
		}
		if req.Previous, req.Pin = end(l, Cut), ""; !req.Resumed {
			left = 50
		}
	}
}

// keepStreaming runs six clients, each a little after the last, until stop is
// called. That returns their longest wait for a token, and their first error.
func (g *rig) keepStreaming() (stop func() (time.Duration, error)) {
	ctx, cancel := context.WithCancel(g.t.Context())
	var clients sync.WaitGroup
	var waits [6]time.Duration
	var errs [6]error
	for i := range waits {
		clients.Go(func() {
			for ctx.Err() == nil {
				wait, err := g.client(Request{Stream: true}, func(*fakeEngine) {})
				waits[i], errs[i] = max(waits[i], wait), cmp.Or(errs[i], err)
			}
		})
		g.pass(150 * time.Millisecond)
	}
	g.pass(3*time.Second + 170*time.Millisecond)
	return func() (longest time.Duration, err error) {
		cancel()
		clients.Wait()
		for _, wait := range waits {
			longest = max(longest, wait)
		}
		return longest, cmp.Or(errs[:]...)
	}
}

func TestARequestThatPausesAnyReplicaLeavesThePoolServing(t *testing.T) {
	for _, names := range [][]string{{"a", "b"}, abc, {"a", "b", "c", "d"}} {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprint(len(names), " replicas, stream ", stream), func(t *testing.T) {
				inRig(t, Settings{}, names, func(g *rig) {
					stop, paused := g.keepStreaming(), 0
					_, err := g.client(Request{Stream: stream}, func(e *fakeEngine) {
						paused++
						e.set(freeze)
						time.AfterFunc(90*time.Second, func() { e.set(thaw) })
					})
					if err == nil || paused != min(2, len(names)-1) {
						t.Errorf("it paused %d replicas, and ended with %v", paused, err)
					}
					g.pass(time.Minute)
					if wait, err := stop(); err != nil || wait > time.Duration(paused)*(MinStallTimeout+time.Second) || g.Serving() != len(names) {
						t.Errorf("other clients waited %v, and got %v; %d serve", wait, err, g.Serving())
					}
				})
			})
		}
	}
}

func TestARequestOutlastsThePauseThatItCauses(t *testing.T) {
	for _, names := range [][]string{{"a"}, {"a", "b"}, abc} {
		inRig(t, Settings{}, names, func(g *rig) {
			stop := g.keepStreaming()
			_, err := g.client(Request{Stream: true}, func(e *fakeEngine) {
				e.set(freeze)
				time.AfterFunc(30*time.Second, func() { e.set(thaw) })
			})
			if _, others := stop(); err != nil || others != nil || len(g.eventsOf(EventHung)) > 0 {
				t.Errorf("on %v: it got %v, and others %v; %v", names, err, others, g.eventsOf(EventHung))
			}
		})
	}
}

func TestSuspectsAllSpareTheSameReplica(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		g.engines["a"].set(freeze)
		var suspects []*Lease
		for range 4 {
			suspects = append(suspects, g.acquire(Request{Pin: "a", Stream: true}))
		}
		g.pass(MinStallTimeout + time.Second)
		for _, l := range suspects {
			if to := g.acquire(Request{Stream: true, Previous: end(l, Cut)}).Name(); to != "b" {
				t.Errorf("one went to %s", to)
			}
		}
	})
}

func TestATrueHangMovesStreamsToTheLastReplica(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		stop := g.keepStreaming()
		g.engines["a"].set(freeze)
		g.pass(time.Minute)
		if wait, err := stop(); err != nil || wait < MinStallTimeout || wait > 6*time.Second {
			t.Errorf("clients waited %v, and got %v", wait, err)
		}
	})
}

// No stream is flowing, so only the first request's missing token dates the hang.
func TestARequestThatCameAfterAnIdleReplicaHungMovesToTheLastOne(t *testing.T) {
	for name, c := range map[string]struct {
		first Request
		moves bool
	}{
		"after a short stream":                   {Request{Stream: true, Prompt: schedule.Prompt{Bytes: 60}}, true},
		"while a prompt may still be being read": {Request{Stream: true, Prompt: schedule.Prompt{Bytes: 600}}, false},
		"while a call may be running":            {Request{}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{}, nil, func(g *rig) {
				for _, name := range []string{"a", "b"} {
					g.add(name, "", func(b *behaviour) { b.identity.Slots = 8 })
				}
				g.pass(time.Second)
				g.engines["a"].set(freeze)
				c.first.Pin = "a"
				first := g.acquire(c.first)
				g.pass(2 * time.Second)
				later := g.acquire(Request{Pin: "a", Stream: true})
				if g.pass(8 * time.Second); first.Interrupted() != nil || (later.Interrupted() != nil) != c.moves {
					t.Fatalf("the first: %v; the later: %v", first.Interrupted(), later.Interrupted())
				}
				if c.moves && g.acquire(Request{Stream: true, Previous: end(later, Cut)}).Name() != "b" {
					t.Error("it did not go to the healthy replica")
				}
			})
		})
	}
}

func TestAFrozenProcessClearsItsRequestsOfSuspicion(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		g.engines["a"].set(func(b *behaviour) { b.frozen, b.probeSilent = true, true })
		if wait, err := g.client(Request{Pin: "a"}, func(*fakeEngine) {}); err != nil || wait > 7*time.Second {
			t.Errorf("it waited %v, and got %v", wait, err)
		}
	})
}

func TestAStreamThatCannotBeContinuedSitsOutAPause(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		anchored, free := g.streamOn("a"), g.streamOn("a")
		anchored.Anchor(true)
		g.engines["a"].set(freeze)
		if g.pass(holdTime - time.Second); anchored.Interrupted() != nil || free.Interrupted() == nil {
			t.Fatalf("the anchored one: %v; the other: %v", anchored.Interrupted(), free.Interrupted())
		}
		if g.pass(2 * time.Second); anchored.Interrupted() == nil {
			t.Error("it is held for ever")
		}
	})
}

func TestAToolCallMayBeSilentWithinABound(t *testing.T) {
	for name, c := range map[string]struct {
		answersProbes, seenWide bool
		bound                   time.Duration
	}{
		"on an engine that may be full":           {bound: toolSilence},
		"on an engine that is known to have room": {seenWide: true, bound: MinStallTimeout},
		"on an engine that serves others":         {answersProbes: true, bound: longestSilence},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{}, abc, func(g *rig) {
				if c.seenWide {
					first, second := g.streamOn("b"), g.streamOn("b")
					for range 30 {
						g.pass(tickInterval)
						first.Progress()
						second.Progress()
					}
					end(first, Whole)
					end(second, Whole)
				}
				l := g.acquire(Request{Pin: "a", Stream: true, MayPause: true})
				l.FirstToken()
				g.engines["a"].set(func(b *behaviour) { b.frozen = !c.answersProbes })
				if g.pass(c.bound - time.Second); l.Interrupted() != nil || g.Serving() != 3 {
					t.Fatalf("interrupted = %v, and %d serve", l.Interrupted(), g.Serving())
				}
				if g.pass(3 * time.Second); l.Interrupted() == nil {
					t.Error("it is still held")
				}
			})
		})
	}
}

func TestCallsLeaveAHungReplicaWithinAMinute(t *testing.T) {
	for name, c := range map[string]struct {
		slots, prompt int
		probeSilent   bool
	}{
		"full":                     {slots: 1},
		"full and frozen":          {slots: 1, probeSilent: true},
		"with an unmeasured speed": {prompt: 100_000},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{}, nil, func(g *rig) {
				for _, name := range abc {
					g.add(name, "", func(b *behaviour) { b.identity.Slots = c.slots })
				}
				g.pass(time.Second)
				g.engines["a"].set(func(b *behaviour) { b.frozen, b.probeSilent = true, c.probeSilent })
				req := Request{Prompt: schedule.Prompt{Bytes: c.prompt}, Pin: "a"}
				l := g.acquire(req)
				if g.pass(callPatience + time.Second); l.Interrupted() == nil {
					t.Fatal("it is still held")
				}
				// It may only be long, so the next replica is given all the time that it needs.
				req.Pin, req.Previous = "", end(l, Cut)
				l = g.acquire(req)
				g.engines[l.Name()].set(freeze)
				if g.pass(5 * time.Minute); l.Interrupted() != nil {
					t.Error("it was moved again")
				}
			})
		})
	}
}

func TestHungIsLongBesideTheStartUp(t *testing.T) {
	for name, c := range map[string]struct {
		startup        time.Duration
		adopted, spins bool
		want           time.Duration
	}{
		"a quick start":       {want: minHungTime},
		"a start of a minute": {startup: time.Minute, want: 4 * time.Minute},
		"an unseen start":     {adopted: true, want: 10 * time.Minute},
		"using the CPU":       {spins: true, want: busyFactor * minHungTime},
		"within a bound":      {startup: 4 * time.Minute, spins: true, want: maxHungTime},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{}, nil, func(g *rig) {
				var ticks atomic.Int64
				g.cpuTimes = func(context.Context, int) map[int32]float64 {
					if c.spins {
						ticks.Add(1)
					}
					return map[int32]float64{7: float64(ticks.Load())}
				}
				e := g.addMember(Member{Name: "a", URL: "a", PID: 7, Adopted: c.adopted}, func(b *behaviour) { b.loading = true })
				g.pass(c.startup)
				e.set(func(b *behaviour) { b.loading = false })
				g.pass(2 * time.Second)
				g.streamOn("a")
				e.set(freeze)
				if g.pass(c.want); g.replica("a").Hung {
					t.Fatal("it is hung too soon")
				}
				if g.pass(2 * MinStallTimeout); !g.replica("a").Hung {
					t.Error("it is not hung yet")
				}
			})
		})
	}
}
