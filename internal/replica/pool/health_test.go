package pool

import (
	"errors"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
)

func TestAReplicaWarmsUntilItGenerates(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		e := g.add("a", "", func(b *behaviour) { b.loading, b.frozen = true, true })
		g.pass(3 * time.Second)
		g.expect("a", Warming)
		e.set(func(b *behaviour) { b.loading = false })
		g.pass(30 * time.Second)
		g.expect("a", Warming) // its probe passes, but no token has come
		e.set(func(b *behaviour) { b.frozen = false })
		g.pass(time.Second)
		g.expect("a", Serving)
	})
}

func TestAWrongKeyIsReportedAsAProblem(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		g.add("a", "", func(b *behaviour) { b.identifyErr = engine.ErrKey })
		g.pass(time.Second)
		if problem := g.replica("a").Problem; !errors.Is(problem, engine.ErrKey) {
			t.Errorf("problem = %v", problem)
		}
	})
}

func TestContinuationIsProbedOnceForIdenticalReplicas(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		proofs := 0
		for name, e := range g.engines {
			proofs += e.get().proofsTaken
			if !g.replica(name).Continuation.Chat {
				t.Errorf("%s lacks the result", name)
			}
		}
		if proofs != 1 {
			t.Errorf("probed %d times", proofs)
		}
		g.Configure(Settings{NoContinuation: true})
		if g.acquire(Request{}).Continuation().Chat {
			t.Error("continuation is on after it was turned off")
		}
	})
}

func TestAFailedReplicaLeavesAndReturns(t *testing.T) {
	for name, fail := range map[string]func(*behaviour, bool){
		"refused": func(b *behaviour, on bool) { b.down = on },
		"503":     func(b *behaviour, on bool) { b.loading = on },
		"silent":  func(b *behaviour, on bool) { b.probeSilent, b.frozen = on, on },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, Settings{}, abc, func(g *rig) {
				g.engines["a"].set(func(b *behaviour) { fail(b, true) })
				g.pass(12 * time.Second)
				g.expect("a", Unhealthy)
				g.engines["a"].set(func(b *behaviour) { fail(b, false) })
				g.pass(firstBackOff + probeInterval)
				g.expect("a", Serving)
				if c := g.Status().Counts; c.Ejections != 1 || c.Returns != 1 || len(g.eventsOf(EventEjected)) != 1 {
					t.Errorf("counts = %+v, events = %v", c, g.eventsOf(EventEjected))
				}
			})
		})
	}
}

func TestNobodyIsEjectedForWhatIsNotItsFault(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		for range 50 {
			end(g.acquire(Request{}), Rejected)
			end(g.acquire(Request{}), ClientLeft)
			// A full queue, on a replica that also answers.
			end(g.acquire(Request{Previous: end(g.acquire(Request{Pin: "c"}), Busy)}), Whole)
			end(g.acquire(Request{Pin: "c"}), Whole)
			// A request that every engine answers with a 500.
			end(g.acquire(Request{Previous: end(g.acquire(Request{}), Failed)}), Failed)
		}
		if n := g.Status().Counts.Ejections; n != 0 {
			t.Errorf("%d ejections", n)
		}
	})
}

// failFast makes the replica fail requests that another then serves.
func (g *rig) failFast(name string) {
	for g.replica(name).State == Serving {
		end(g.acquire(Request{Previous: end(g.acquire(Request{Pin: name}), Failed)}), Whole)
	}
}

func TestAReplicaThatFailsFastBacksOffAndStartsSlowly(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		for _, backOff := range []time.Duration{firstBackOff, 2 * firstBackOff} {
			g.failFast("a")
			g.pass(backOff - time.Second)
			g.expect("a", Unhealthy)
			g.pass(2 * time.Second)
			g.expect("a", Serving)
		}
		for range 20 {
			g.acquire(Request{})
		}
		if n := g.replica("a").InFlight; n > 5 {
			t.Errorf("it took %d of 20 requests as it returned", n)
		}
	})
}

func TestCutsAreBlamedOnlyOnAReplicaThatLives(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		for name, want := range map[string]string{"a": "keeps failing", "b": "refused"} {
			var streams []*Lease
			for range 10 {
				streams = append(streams, g.streamOn(name))
			}
			g.engines[name].set(func(b *behaviour) { b.down = name == "b" })
			for _, l := range streams {
				end(l, Cut)
			}
			g.pass(probeInterval)
			if reason := g.replica(name).Reason; !strings.Contains(reason, want) {
				t.Errorf("%s is out because %q", name, reason)
			}
		}
	})
}

func TestSuspicionNeverEmptiesThePool(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		g.failFast("a")
		for range 20 {
			end(g.streamOn("b"), Failed)
		}
		g.expect("b", Serving)
		g.Gone("b", "killed")
		g.pass(probeInterval)
		g.expect("a", Serving) // its back-off was cut short
	})
}

func TestOnlyAReplicaFarSlowerThanItsPeersIsEjected(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		for range 16 {
			if len(g.eventsOf(EventEjected)) > 0 {
				break
			}
			for name, pace := range map[string]time.Duration{"a": 10 * time.Millisecond, "b": 25 * time.Millisecond, "c": 125 * time.Millisecond} {
				if g.replica(name).State != Serving {
					continue
				}
				l := g.streamOn(name)
				g.pass(4 * pace)
				l.Progress()
				l.Release(Result{Ending: Whole, Usage: schedule.Usage{OutputTokens: 5}})
			}
		}
		ejected := g.eventsOf(EventEjected)
		if len(ejected) != 1 || ejected[0].Replica != "c" || !strings.Contains(ejected[0].Evidence, "125ms") {
			t.Errorf("ejected: %+v", ejected)
		}
	})
}

func TestAnOddReplicaStaysOutEvenIfItIsFirst(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		g.add("a", "", func(b *behaviour) { b.identity.ContextLength = 512 })
		g.pass(10 * time.Millisecond) // It has answered before the fleet lists the others.
		g.add("b", "", func(*behaviour) {})
		g.add("c", "", func(*behaviour) {})
		g.pass(time.Second)
		g.expect("b", Serving)
		odd := g.replica("a")
		if odd.State != Unhealthy || len(odd.Drift) != 1 || !strings.Contains(odd.Reason, "512") {
			t.Fatalf("odd = %+v", odd)
		}
		g.Gone("b", "killed")
		g.Gone("c", "killed")
		g.pass(time.Minute)
		g.expect("a", Unhealthy)
		if n := len(g.eventsOf(EventDrifted)); n != 1 {
			t.Errorf("%d drift events", n)
		}
		g.Configure(Settings{Accepted: []string{odd.Fingerprint}})
		g.pass(probeInterval)
		g.expect("a", Serving)
	})
}

func TestReplicasAreCheckedAgainAfterARestart(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		upgrade := func(name string) {
			g.engines[name].set(func(b *behaviour) { b.down = true })
			g.pass(2 * time.Second)
			g.engines[name].set(func(b *behaviour) { b.down, b.identity.Model = false, "other" })
			g.pass(3 * time.Second)
		}
		upgrade("a")
		g.expect("a", Unhealthy)
		upgrade("b") // the last of the old kind: the pool is now the new one
		g.expect("a", Serving)
		g.expect("b", Serving)

		g.engines["a"].set(func(b *behaviour) { b.identity.Model = "swapped between probes" })
		g.pass(identifyInterval + probeInterval)
		g.expect("a", Unhealthy)
	})
}

func TestLongPromptsDoNotMakeAReplicaLookSlow(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		for range 8 {
			for name, prompt := range map[string]int{"a": 100, "b": 10_000} {
				l := g.acquire(Request{Pin: name})
				g.pass(100*time.Millisecond + time.Duration(prompt)*100*time.Microsecond)
				l.Release(Result{Ending: Whole, Usage: schedule.Usage{InputTokens: prompt, OutputTokens: 10}})
			}
		}
		if ejected := g.eventsOf(EventEjected); len(ejected) > 0 {
			t.Errorf("ejected: %+v", ejected)
		}
	})
}

func TestTheRoutersLackOfSocketsEjectsNobody(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		g.engines["a"].set(func(b *behaviour) { b.probeErr = syscall.EMFILE })
		g.pass(5 * probeInterval)
		g.expect("a", Serving)
	})
}

func TestAContinuationProbeThatCouldNotRunIsTriedAgain(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		e := g.add("a", "", func(b *behaviour) { b.proofErr = errors.New("503 the queue is full") })
		g.pass(2 * time.Second)
		if end(g.acquire(Request{}), Whole).Continuation().Chat {
			t.Fatal("continuation was allowed with no proof")
		}
		e.set(func(b *behaviour) { b.proofErr = nil })
		g.pass(time.Minute)
		if c := g.acquire(Request{}).Continuation(); !c.Chat || e.get().proofsTaken != maxProofErrors+1 {
			t.Errorf("%+v after %d probes", c, e.get().proofsTaken)
		}
	})
}

func TestAReplicaThatHangsInTheContinuationProbeHoldsUpNoOther(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		g.add("a", "", func(b *behaviour) { b.proofHangs = true })
		g.pass(time.Second)
		g.add("b", "", func(*behaviour) {})
		g.pass(proofPatience - time.Second)
		g.expect("b", Warming)
		g.pass(2 * time.Second)
		if l := g.acquire(Request{}); l.Name() != "b" || !l.Continuation().Chat {
			t.Errorf("%s serves, with %+v", l.Name(), l.Continuation())
		}
	})
}
