package cli

import (
	"testing"
	"time"

	"muster/internal/record/change"
)

func TestWatchShowsTheDeployAndNotAChangeThatItTurnedAway(t *testing.T) {
	now := time.Now()
	got, err := pickChange([]change.View{{What: "deploy", Done: true, Ended: now.Add(time.Minute)}, {What: "scale 2", Done: true, Ended: now}}, nil)
	if err != nil || got.What != "deploy" {
		t.Errorf("got %q and %v", got.What, err)
	}
}
