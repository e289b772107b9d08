package serve

import (
	"strings"
	"testing"
	"time"

	"muster/internal/record/store"
	"muster/internal/replica/pool"
)

func TestAFlappingReplicaDoesNotFloodTheThread(t *testing.T) {
	var entries []store.Entry
	log := newHealthLog("default", func(e store.Entry) { entries = append(entries, e) })
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for i := range 500 {
		log.note(pool.Event{Time: start.Add(time.Duration(i) * time.Second), Replica: "r1", Kind: pool.EventEjected, Evidence: "refused"})
	}
	log.note(pool.Event{Time: start.Add(501 * time.Second), Replica: "r2", Kind: pool.EventExited, Evidence: "killed"})
	log.sumUp(start.Add(healthWindow))

	if len(entries) != healthBurst+2 {
		t.Fatalf("%d entries", len(entries))
	}
	for i, want := range map[int]string{healthBurst - 1: "flapping", healthBurst: "r2 ended", healthBurst + 1: "492 more times"} {
		if !strings.Contains(entries[i].Summary, want) {
			t.Errorf("entry %d is %q, want %q in it", i, entries[i].Summary, want)
		}
	}
}
