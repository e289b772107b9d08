package fleet

import (
	"slices"
	"testing"
	"time"
)

var engine = Spec{Command: []string{"engine"}}

func TestBackOffGrowsToABoundAndIsForgiven(t *testing.T) {
	var b Backoff
	var waits []time.Duration
	for range 100 {
		waits = append(waits, b.Next(time.Second))
	}
	if want := []time.Duration{0, 500 * time.Millisecond, time.Second, 2 * time.Second}; !slices.Equal(waits[:4], want) || waits[99] != 30*time.Second {
		t.Errorf("the waits are %v", waits)
	}
	if wait := b.Next(time.Hour); wait != 0 {
		t.Errorf("after an hour's run the wait is %v", wait)
	}
}

func TestBalanceLosesVictimsThenTheDeadThenTheNewest(t *testing.T) {
	v := engine.Version()
	present := []Standing{{"r1", v, true}, {"r2", v, false}, {"r10", v, true}, {"r9", v, true}, {"r3", "other", true}}
	for count, want := range [][]string{1: {"r1", "r2", "r3", "r10"}, 2: {"r1", "r2", "r3"}, 3: {"r1", "r3"}, 4: {"r3"}, 5: {"r3"}, 0: {"r1", "r2", "r3", "r9", "r10"}} {
		leave, start := Balance(Desired{Groups: []Group{{engine, count}}, Victims: []string{"r1"}}, present)
		if slices.SortFunc(leave, CompareNames); !slices.Equal(leave, want) || len(start) != max(count-4, 0) {
			t.Errorf("for %d: %v leave and %d start, want %v to leave", count, leave, len(start), want)
		}
	}
}

func TestVersionsDifferWithEveryPartOfASpec(t *testing.T) {
	seen := map[string]bool{"": true}
	for _, spec := range []Spec{
		{Command: []string{"a", "b"}}, {Command: []string{"a b"}}, {Command: []string{"ab"}},
		{Command: []string{"a", "b"}, Revision: "2"}, {Image: "a"}, {Command: []string{"a"}},
	} {
		if seen[spec.Version()] {
			t.Errorf("%+v shares the version %q", spec, spec.Version())
		}
		seen[spec.Version()] = true
	}
}
