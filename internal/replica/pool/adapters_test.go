package pool

import (
	"testing"
	"time"
)

func TestAnAdapterIsServedWhereItIsLoadedAndEjectsNobody(t *testing.T) {
	load := func(b *behaviour) { b.identity.Models, b.identity.Adapters = []string{"m", "tuned"}, []string{"tuned"} }
	inRig(t, Settings{}, abc, func(g *rig) {
		g.pass(1500 * time.Millisecond)
		g.engines["b"].set(load)
		g.Relist(g.t.Context())
		if id, _ := g.Identity(); !id.Lists("tuned") {
			t.Fatalf("the pool lists %q", id.Models)
		}
		for _, model := range []string{"tuned", "tuned", "m:tuned"} {
			if l := g.acquire(Request{Model: model}); l.Name() != "b" {
				t.Errorf("%s went to %s", model, l.Name())
			}
		}
		g.engines["c"].set(load)
		g.pass(2 * identifyInterval)
		if l := g.acquire(Request{Model: "tuned"}); l.Name() != "c" || g.Status().Counts.Ejections != 0 {
			t.Errorf("it went to %s; %+v", l.Name(), g.Status().Counts)
		}
	})
}
