package load_test

import (
	"strings"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

func TestResponsesAndMessagesAreTimedAsChatIs(t *testing.T) {
	for path, c := range map[string]struct{ start, token, end, failure string }{
		workload.ResponsesPath: {
			`data: {"type":"response.created","response":{"usage":null}}` + "\n\n" + `data: {"type":"response.output_text.delta","delta":""}`,
			`data: {"type":"response.reasoning_text.delta","delta":"a"}`,
			`data: {"type":"response.incomplete","response":{"usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":90},"output_tokens":7}}}`,
			`data: {"type":"response.failed","response":{"error":{"message":"out of memory"}}}`,
		},
		workload.MessagesPath: {
			`data: {"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":90}}}` + "\n\n" + `data: {"type":"ping"}`,
			`data: {"type":"content_block_delta","delta":{"type":"input_json_delta","partial_json":"{"}}`,
			`data: {"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":7}}` + "\n\n" + `data: {"type":"message_stop"}`,
			`data: {"type":"error","error":{"message":"out of memory"}}`,
		},
	} {
		send := func(events ...string) load.Result {
			return senderTo(t, streaming(events...), load.Options{}).Send(t.Context(), workload.Request{Path: path, Body: []byte("{}")}, time.Now(), nil)
		}
		r := send(c.start, wait, c.token, wait, c.token, c.end)
		if r.Outcome != slo.Whole || r.TTFT < gap || r.InputTokens != 100 || r.CachedTokens != 90 || r.OutputTokens != 7 {
			t.Errorf("%s: got %+v", path, r)
		}
		if r := send(c.start, c.token); r.Outcome != slo.Cut {
			t.Errorf("%s: a stream with no end is %s", path, r.Outcome)
		}
		if r := send(c.start, c.token, c.failure); r.Outcome != slo.Failed || !strings.Contains(r.Error, "out of memory") {
			t.Errorf("%s: a failure is %s: %s", path, r.Outcome, r.Error)
		}
	}
}
