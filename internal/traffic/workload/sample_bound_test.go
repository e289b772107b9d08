package workload

import (
	"slices"
	"testing"
)

func TestASampleOfSessionsIsBoundedWhateverTheirShape(t *testing.T) {
	const turns = 100
	uneven := slices.Repeat([]Session{{Turns: make([]Turn, 1)}}, 3000)
	for i := 30; i < len(uneven); i += 60 { // where an even draw falls
		uneven[i].Turns = make([]Turn, 61)
	}
	for name, sessions := range map[string][]Session{
		"subagents": {{Turns: []Turn{{Subagents: [][]Turn{make([]Turn, 5000), make([]Turn, 5000)}}}}},
		"uneven":    uneven,
	} {
		before := CountTurns(sessions...)
		if got := CountTurns(sample(sessions, turns)...); got < turns/2 || got > 2*turns || CountTurns(sessions...) != before {
			t.Errorf("%s: %d of %d turns were kept, and %d are left in the trace", name, got, before, CountTurns(sessions...))
		}
	}
}
