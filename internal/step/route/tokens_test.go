package route

import (
	"net/http"
	"testing"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
)

func TestChunksAreNotRecordedAsTokens(t *testing.T) {
	stage := newStage(t, 1, sim.Options{})
	g := newRig(t, stage.urls...)
	const finish = `data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n"
	stage.next(answerWith(http.StatusOK, textEvent("one two three ")+textEvent("four five")+finish, "Content-Type", "text/event-stream"))
	g.post(chatPath, chatBody(streamed))
	if s := g.record().Sample; s.Outcome != slo.Whole || s.OutputTokens != 0 || s.TPOT != 0 {
		t.Errorf("a stream with no usage was recorded as %+v", s)
	}
}
