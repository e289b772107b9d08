package pool

import (
	"errors"
	"strings"
	"testing"
	"time"

	"muster/internal/replica/schedule"
)

func freeze(b *behaviour) { b.frozen = true }
func thaw(b *behaviour)   { b.frozen = false }

func TestAHungReplicaWithAGreenProbeLosesItsRequests(t *testing.T) {
	for name, stream := range map[string]bool{"stream": true, "call": false} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{}, abc, func(g *rig) {
				l := g.acquire(Request{Pin: "a", Stream: stream})
				if stream {
					l.FirstToken()
				}
				g.engines["a"].set(freeze)
				g.pass(MinStallTimeout - tickInterval)
				if l.Interrupted() != nil {
					t.Fatal("pulled before the least stall limit")
				}
				g.pass(3 * tickInterval)
				if !errors.Is(l.Interrupted(), ErrStalled) {
					t.Fatalf("interrupted = %v", l.Interrupted())
				}
				end(l, Cut)
				g.pass(minHungTime)
				g.expect("a", Unhealthy)
				if !g.replica("a").Hung || len(g.eventsOf(EventHung)) != 1 {
					t.Error("it is not reported as hung")
				}
				g.engines["a"].set(func(b *behaviour) { b.frozen = false })
				g.pass(2 * probeInterval)
				if r := g.replica("a"); r.State != Serving || r.Hung {
					t.Errorf("after the thaw: %+v", r)
				}
			})
		})
	}
}

func TestStalledStreamsMoveAlthoughTheEngineServesNewcomers(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		l := g.streamOn("a")
		g.pass(MinStallTimeout + tickInterval)
		if !errors.Is(l.Interrupted(), ErrStalled) {
			t.Errorf("interrupted = %v", l.Interrupted())
		}
	})
}

func TestOneStreamThatStallsAmongOthersIsMovedAlone(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		stuck, flowing := g.streamOn("a"), g.streamOn("a")
		for second := range 62 {
			if second == 59 && stuck.Interrupted() != nil {
				t.Error("it was moved before a minute had passed")
			}
			g.pass(time.Second)
			flowing.Progress()
		}
		if stuck.Interrupted() == nil || flowing.Interrupted() != nil {
			t.Errorf("the stuck stream: %v; the other: %v", stuck.Interrupted(), flowing.Interrupted())
		}
		g.expect("a", Serving)
	})
}

func TestImpatientClientsDoNotHideAHang(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		g.engines["a"].set(freeze)
		l := g.acquire(Request{Pin: "a", Stream: true})
		g.pass(3 * time.Second)
		end(l, ClientLeft)
		g.pass(3 * time.Second)
		g.expect("a", Unhealthy)
	})
}

func TestAWorkingReplicaIsLeftAlone(t *testing.T) {
	for name, work := range map[string]func(*rig) *Lease{
		"its probe is starved while tokens flow": func(g *rig) *Lease {
			g.engines["a"].set(func(b *behaviour) { b.probeSilent, b.frozen = true, true })
			l := g.streamOn("a")
			for range 60 {
				g.pass(time.Second)
				l.Progress()
			}
			return l
		},
		"a long prefill": func(g *rig) *Lease {
			g.engines["a"].set(freeze)
			l := g.streamOn("a")
			g.acquire(Request{Pin: "a", Stream: true, Prompt: schedule.Prompt{Bytes: 120_000}})
			g.pass(time.Minute)
			return l
		},
		"a client that does not read": func(g *rig) *Lease {
			l := g.streamOn("a")
			l.Delivering(true)
			g.pass(time.Minute)
			return l
		},
		"a long call that does not stream": func(g *rig) *Lease {
			l := g.acquire(Request{Pin: "a"})
			g.pass(5 * time.Minute)
			return l
		},
		"its only slot holds a tool call that it is writing": func(g *rig) *Lease {
			e := g.add("single", "", func(b *behaviour) { b.identity.Slots = 1 })
			g.pass(time.Second)
			l := g.acquire(Request{Pin: "single", Stream: true, MayPause: true})
			l.FirstToken()
			e.set(freeze)
			g.pass(5 * time.Minute)
			return l
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{Schedule: schedule.Config{PrefillPerS: 500}}, abc, func(g *rig) {
				l := work(g)
				if s := g.Status(); l.Interrupted() != nil || s.Counts.Ejections != 0 || time.Duration(s.StallTimeout) != MinStallTimeout {
					t.Errorf("interrupted = %v, status = %+v", l.Interrupted(), s)
				}
			})
		})
	}
}

func TestAPromptThatCameAfterTheSilenceDoesNotExcuseIt(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		l := g.streamOn("a")
		g.engines["a"].set(freeze)
		g.pass(2 * time.Second)
		g.acquire(Request{Pin: "a", Stream: true, Prompt: schedule.Prompt{Bytes: 1 << 20}})
		g.pass(4 * time.Second)
		if l.Interrupted() == nil {
			t.Error("the stream is still held")
		}
	})
}

func TestTheStallLimitIsLearned(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		l := g.streamOn("a")
		g.engines["a"].set(freeze)
		g.pass(4500 * time.Millisecond)
		l.Progress()
		g.pass(tickInterval)
		if limit := time.Duration(g.Status().StallTimeout); limit != 9*time.Second {
			t.Errorf("after a gap of 4.5s the limit is %v", limit)
		}
		g.Configure(Settings{LongestGap: 10 * time.Second})
		if limit := time.Duration(g.Status().StallTimeout); limit != 20*time.Second {
			t.Errorf("with a measured gap of 10s the limit is %v", limit)
		}
	})
}

func TestTheLastReplicaKeepsItsRequestsUntilAnotherServes(t *testing.T) {
	inRig(t, Settings{}, []string{"a"}, func(g *rig) {
		l := g.streamOn("a")
		g.engines["a"].set(freeze)
		g.pass(minHungTime)
		if r := g.replica("a"); r.State != Serving || l.Interrupted() != nil {
			t.Fatalf("%+v, interrupted = %v", r, l.Interrupted())
		}
		g.add("b", "", func(*behaviour) {})
		g.pass(time.Second)
		if l.Interrupted() == nil {
			t.Error("its request stayed although another replica now serves")
		}
	})
}

func TestNoRequestWaitsForEverOnTheLastReplica(t *testing.T) {
	inRig(t, Settings{}, []string{"a"}, func(g *rig) {
		l := g.streamOn("a")
		g.engines["a"].set(freeze)
		g.pass(holdTime + time.Second)
		if r := g.replica("a"); r.State != Serving || !r.Hung || !errors.Is(l.Interrupted(), ErrStalled) {
			t.Fatalf("%+v, interrupted = %v", r, l.Interrupted())
		}
		end(l, Cut)
		later := g.acquire(Request{Stream: true})
		if g.pass(holdTime - time.Second); later.Interrupted() != nil {
			t.Fatal("a later request was not given its chance")
		}
		if g.pass(2 * time.Second); later.Interrupted() == nil {
			t.Error("a later request is still held")
		}
	})
}

func TestALongCallThatFillsTheLastReplicaIsRunAgainInPeace(t *testing.T) {
	inRig(t, Settings{}, []string{"a"}, func(g *rig) {
		l := g.acquire(Request{})
		g.engines["a"].set(freeze)
		if g.pass(holdTime - time.Second); l.Interrupted() != nil {
			t.Fatal("it was taken off early")
		}
		if g.pass(time.Second + 2*tickInterval); l.Interrupted() == nil {
			t.Fatal("the call is held for ever")
		}
		g.engines["a"].set(thaw) // Its slot is free.
		l = g.acquire(Request{Previous: end(l, Cut)})
		g.engines["a"].set(freeze)
		if g.pass(5 * time.Minute); l.Interrupted() != nil || g.replica("a").Hung {
			t.Errorf("%+v, interrupted = %v", g.replica("a"), l.Interrupted())
		}
	})
}

func TestAReplicaReturnsThoughItNeverAnswersWhatItHeldWhileHung(t *testing.T) {
	lose := func(b *behaviour) { b.frozen, b.forgetful = true, true }
	inRig(t, Settings{}, abc, func(g *rig) {
		l := g.acquire(Request{Pin: "a"})
		g.engines["a"].set(lose)
		g.add("new", "", lose)
		g.pass(2 * MinStallTimeout)
		end(l, Cut)
		g.expect("a", Unhealthy)
		g.expect("new", Warming)
		for _, e := range g.engines {
			e.set(func(b *behaviour) { b.frozen = false })
		}
		g.pass(2 * probeTimeout)
		g.expect("a", Serving)
		g.expect("new", Serving)
	})
}

// prefill has a read a prompt, which takes it the given time.
func (g *rig) prefill(text string, took time.Duration) {
	l := g.acquire(Request{Pin: "a", Stream: true, Prompt: schedule.HashPrompt(nil, []byte(text))})
	g.pass(took)
	l.FirstToken()
	end(l, Whole)
}

func TestCachedPromptsDoNotMakeAColdOneLookLikeAHang(t *testing.T) {
	inRig(t, Settings{Schedule: schedule.Config{Policy: schedule.Work}}, abc, func(g *rig) {
		g.prefill(strings.Repeat("w", 4096), 2*time.Second)
		for range ringSize {
			g.prefill(strings.Repeat("w", 4096), 20*time.Millisecond)
		}
		g.engines["a"].set(freeze)
		l := g.acquire(Request{Pin: "a", Stream: true, Prompt: schedule.Prompt{Bytes: 10 * 4096}})
		if g.pass(20 * time.Second); l.Interrupted() != nil {
			t.Error("ten times the prompt was not given ten times as long")
		}
	})
}

func TestOnePrefillSeenShortensTheWaitForAFirstToken(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		g.prefill(strings.Repeat("w", 4096), 50*time.Millisecond)
		g.engines["a"].set(freeze)
		l := g.acquire(Request{Pin: "a", Stream: true, Prompt: schedule.Prompt{Bytes: 4096}})
		if g.pass(MinStallTimeout + time.Second); l.Interrupted() == nil {
			t.Error("the stream is still held")
		}
	})
}
