package route

import (
	"bytes"
	"encoding/gob"
	"testing"

	"muster/internal/replica/schedule"
)

func TestTheSchedulerHearsWhetherAnAnswerCalledATool(t *testing.T) {
	for _, path := range []string{chatPath, messagesRoute, responsesPath} {
		for ask, calls := range map[string]bool{" sim:calls=1": true, "": false} {
			g := newRig(t, newStage(t, 1, fast).urls...)
			if got := g.post(path, asking{model: "sim", prompt: words(1, 6000) + ask, limit: 100, tools: true}.body(path)); got.status != 200 {
				t.Fatalf("%s: %d %s", path, got.status, got.body)
			}
			g.awaitIdle()
			var learned struct{ Schedule schedule.Learned }
			if err := gob.NewDecoder(bytes.NewReader(g.pool.Learned())).Decode(&learned); err != nil {
				t.Fatal(err)
			}
			if visits := learned.Schedule.Replicas[0].Visits; len(visits) != 1 || visits[0].CalledTool != calls {
				t.Errorf("%s: a tool was called: %v, and the scheduler has %+v", path, calls, visits)
			}
		}
	}
}
