package pages

import (
	"testing"

	"muster/internal/record/store"
	"muster/internal/step/drain"
)

func TestADrillShowsItsReasonsAndItsTimeline(t *testing.T) {
	h := newHistory(t)
	h.add(store.KindDrill, "The drill did not pass.", drilled(false))
	page := h.html(store.Query{})
	wantAll(t, words(page), "kill failed: r1 was still in rotation after 30s", "kill: in rotation", "late or not whole")
	wantAll(t, page, `<svg role="img" aria-label="Replicas in rotation during kill`, `class="rule bad"`)
}

func TestADrainThatADrillMadeToTimeOutIsNotHeldAgainstThePool(t *testing.T) {
	for cause, want := range map[string]string{"drain": "It timed out", drain.CauseDrill: "No drain has been timed"} {
		h := newHistory(t)
		h.add(store.KindDrain, "Drained r1.", drain.DrainReport{Cause: cause, TimedOut: true, Interrupted: 1})
		wantAll(t, words(h.html(store.Query{})), want)
	}
}
