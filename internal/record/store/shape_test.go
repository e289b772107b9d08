package store

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/traffic/shape"
)

func testShape(t *testing.T, newPlace place) {
	s, now := open(t, newPlace(t)), time.Date(2026, 1, 9, 12, 0, 0, 0, time.UTC)
	turn := shape.Turn{Arrived: now, Took: time.Second, InputTokens: 9, OutputTokens: 2, SharedTokens: 5, Back: 1, Continues: true}
	add := func(ago time.Duration, run shape.Run) {
		check(t, s.AddShape(t.Context(), "chat", []shape.Minute{{Start: now.Add(-ago), Requests: 1, InputTokens: 9, SharedTokens: 5, OutputTokens: 2, SessionTime: time.Second}}, run))
	}
	runs := []shape.Run{{Writer: "a", First: 1, Turns: []shape.Turn{turn}}, {Writer: "a", First: 2, Turns: []shape.Turn{turn, turn}}}
	add(DemandRetention+time.Hour, shape.Run{Writer: "a"})
	add(TurnRetention+time.Hour, shape.Run{Writer: "a", Turns: []shape.Turn{turn}})
	add(0, runs[0])
	add(0, runs[1])
	got, err := s.Shape(t.Context(), "chat", time.Time{}, now.Add(time.Minute))
	check(t, err)
	if len(got.Minutes) != 2 || !cmp.Equal(got.Runs, runs) ||
		!cmp.Equal(got.Minutes[1], shape.Minute{Start: now, Requests: 2, InputTokens: 18, SharedTokens: 10, OutputTokens: 4, SessionTime: 2 * time.Second}) {
		t.Errorf("got %+v", got)
	}
}
