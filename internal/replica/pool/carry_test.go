package pool

import (
	"testing"
	"time"

	"muster/internal/traffic/wire"
)

// leftBehind returns what a pool of a, b and c leaves, after use has had it.
func leftBehind(t *testing.T, use func(*rig)) (proved, learned []byte) {
	t.Helper()
	inRig(t, Settings{}, abc, func(g *rig) {
		use(g)
		proved, learned = g.Proved(), g.Learned()
	})
	return proved, learned
}

func TestOnlyTheVeryReplicasThatWereSoundServeWithoutATest(t *testing.T) {
	const odds = "\xff\x00\xfe" // They are bytes, and not text.
	var result wire.Continuation
	proved, _ := leftBehind(t, func(g *rig) {
		g.engines["c"].set(func(b *behaviour) { b.down = true })
		g.pass(5 * time.Second)
		result = g.replica("a").Continuation
		g.mu.Lock()
		defer g.unlock()
		g.replicas[0].conduct.Odds = odds
	})
	inRig(t, Settings{}, nil, func(g *rig) {
		g.Inherit(Inheritance{Proved: proved})
		g.add("a", "", func(*behaviour) {})
		g.addMember(Member{Name: "b", URL: "b", PID: 1 << 30}, func(*behaviour) {})
		g.add("c", "", func(*behaviour) {})
		g.pass(time.Minute)
		for name, tested := range map[string]bool{"a": false, "b": true, "c": true} {
			g.expect(name, Serving)
			if b := g.engines[name].get(); (b.generations > 0) != tested || (len(b.warmUps) > 0) != tested || b.proofsTaken > 0 {
				t.Errorf("%s got %d generations, %d warm-ups and %d probes", name, b.generations, len(b.warmUps), b.proofsTaken)
			}
		}
		g.mu.Lock()
		defer g.unlock()
		if a := g.replicas[0]; !result.Chat || a.continuation != result || a.conduct.Odds != odds {
			t.Errorf("a has %+v and the odds %q; want %+v and %q", a.continuation, a.conduct.Odds, result, odds)
		}
	})
}

func TestAnotherVersionProbesAgainWhileTheReplicasServe(t *testing.T) {
	proved, _ := leftBehind(t, func(*rig) {})
	inRig(t, Settings{}, nil, func(g *rig) {
		g.Inherit(Inheritance{Proved: proved, Reprove: true})
		a := g.add("a", "", func(*behaviour) {})
		g.pass(time.Millisecond)
		g.expect("a", Serving)
		if g.pass(time.Minute); a.get().proofsTaken != 1 {
			t.Errorf("it was probed %d times", a.get().proofsTaken)
		}
	})
}

func TestTheLongestGenerationStillSetsTheDrainTimeout(t *testing.T) {
	var timeout time.Duration
	_, learned := leftBehind(t, func(g *rig) {
		g.mu.Lock()
		g.learned.generation.add(g.now(), generationMemory, 10*time.Minute)
		g.unlock()
		end(g.streamOn("a"), Whole)
		timeout = g.DrainTimeout()
	})
	inRig(t, Settings{}, abc, func(g *rig) {
		fresh := g.DrainTimeout()
		if err := g.Recall(learned); err != nil || g.DrainTimeout() != timeout || timeout == fresh || g.replica("a").Served != 1 {
			t.Errorf("drains wait %v, and waited %v; a has served %d (%v)", g.DrainTimeout(), timeout, g.replica("a").Served, err)
		}
		if g.Recall([]byte("of a version to come")) == nil || g.DrainTimeout() != timeout {
			t.Error("what cannot be read should be an error, and change nothing")
		}
	})
}
