package schedule

import (
	"testing"
	"time"
)

func TestAPlaceIsKeptAfterAToolCallAndNotAfterAnAnswerToAPerson(t *testing.T) {
	r := newRig(t, Config{}, 1)
	r.SetRoom(0, 1<<20)
	session := newAgent(1, 100)
	for i := range 120 {
		calledTool, pause := i%3 > 0, 5*time.Minute
		if calledTool {
			pause = 2 * time.Second
		}
		ticket := session.next()
		ticket.Stream = false
		r.Finish(r.now, r.submit(ticket), Usage{Whole: true, CalledTool: calledTool})
		if kept := r.Memory(r.now + time.Second).Replicas[0].Used > 0; i > 100 && kept != calledTool {
			t.Fatalf("turn %d called a tool: %v; its place is kept: %v", i, calledTool, kept)
		}
		r.pass(pause)
	}
}
