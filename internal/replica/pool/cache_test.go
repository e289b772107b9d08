package pool

import (
	"math"
	"testing"
	"time"

	"muster/internal/replica/engine"
)

func TestStatusHasEachReplicasRoomAndTheEnginesOwnHits(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		count := func(name string, prompt, cached int64) {
			g.engines[name].set(func(b *behaviour) { b.load = &engine.Load{PromptTokens: prompt, CachedTokens: cached} })
			g.pass(time.Second)
		}
		near := func(share *float64, want float64) bool { return share != nil && math.Abs(*share-want) < 0.02 }
		for _, name := range []string{"a", "b"} {
			g.add(name, "", func(b *behaviour) { b.identity.KVTokens, b.load = 1000, &engine.Load{PromptTokens: 1e9} })
		}
		g.pass(3 * time.Second)
		if c := g.Status().Caches; c.Room != 2000 || c.HitShare != nil || g.replica("a").Cache.Room != 1000 {
			t.Fatalf("before any request: %+v", c)
		}
		count("a", 1e9+30_000, 27_000)
		count("b", 1e9+10_000, 1000)
		if c := g.Status().Caches; !near(c.HitShare, 0.7) || c.HitsEstimated || !near(g.replica("b").Cache.HitShare, 0.1) {
			t.Errorf("the pool has %+v, and b %+v", c, g.replica("b").Cache)
		}
		count("a", 5, 0) // as after a restart
		if share := g.replica("a").Cache.HitShare; !near(share, 0.9) {
			t.Errorf("counters that began again made the share %v", share)
		}
		g.engines["a"].set(func(b *behaviour) { b.identity.KVTokens = 3000 })
		g.pass(time.Hour)
		if c := g.Status().Caches; c.Room != 4000 || c.HitShare != nil {
			t.Errorf("after an idle hour in which a has grown: %+v", c)
		}
	})
}
