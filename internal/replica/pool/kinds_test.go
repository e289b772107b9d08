package pool

import (
	"fmt"
	"testing"
	"time"

	"muster/internal/traffic/wire"
)

func TestASlowModelServesWhileItsLastKindsAreTested(t *testing.T) {
	inRig(t, Settings{}, nil, func(g *rig) {
		for _, name := range abc {
			g.add(name, "", func(b *behaviour) { b.kindsTake, b.down = time.Minute, true })
		}
		g.pass(10 * time.Minute) // as a large model loads
		for _, name := range abc {
			g.engines[name].set(func(b *behaviour) { b.down = false })
		}
		g.pass(kindsPatience + 2*time.Second)
		for _, name := range abc {
			if g.expect(name, Serving); g.replica(name).Continuation.Proved() != wire.ToolCalls {
				t.Errorf("%s begins with %+v", name, g.replica(name).Continuation)
			}
		}
		g.pass(time.Minute + probeTimeout)
		probes := 0
		for _, name := range abc {
			if probes += g.engines[name].get().proofsTaken; g.replica(name).Continuation.Proved() != wire.ToolCalls|wire.Reasoning {
				t.Errorf("%s ends with %+v", name, g.replica(name).Continuation)
			}
		}
		if probes != 2 {
			t.Errorf("it took %d probes", probes)
		}
	})
}

func TestOnlyClientsWholeStreamsAreCountedByKind(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		g.acquire(Request{Stream: true}).Release(Result{Ending: Whole})
		g.acquire(Request{Stream: true}).Release(Result{Ending: Whole, Kinds: wire.Reasoning | wire.ToolCalls})
		g.acquire(Request{Stream: true}).Release(Result{Ending: ClientLeft, Kinds: wire.Choices})
		g.acquire(Request{Stream: true, Synthetic: true}).Release(Result{Ending: Whole, Kinds: wire.Structured})
		g.acquire(Request{}).Release(Result{Ending: Whole})
		if got := g.Status().Counts.Kinds; got != (KindCounts{Text: 1, Reasoning: 1, ToolCalls: 1}) || got.Served() != wire.Reasoning|wire.ToolCalls {
			t.Errorf("%+v", got)
		}
	})
}

func TestTheTableOfKindsTellsALossFromAnAbsence(t *testing.T) {
	proof := wire.Continuation{
		Chat: true, Reasoning: wire.Proof{Reason: "absent"}, ToolCalls: wire.Proof{Proved: true}, Structured: wire.Proof{Reason: "misfit", Fix: "mend"},
	}
	const rest = " [tool calls yes 0 ] [structured output no 0 misfit] [   fix: mend] [several choices no 0 it is still being tested]]"
	for served, want := range map[int64]string{0: "[[plain text yes 0 ] [reasoning - 0 absent]" + rest, 4: "[[plain text yes 0 ] [reasoning no 4 absent]" + rest} {
		if got := fmt.Sprint(KindRows(KindTable(proof, KindCounts{Reasoning: served}))); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestARequestThatIsPinnedOnlyAtFirstCanMove(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		request := Request{Pin: "b", PinsFirst: true}
		first := g.acquire(request)
		if request.Previous = end(first, Failed); first.Name() != "b" || g.acquire(request).Name() == "b" {
			t.Errorf("it began on %s, or stayed there", first.Name())
		}
	})
}
