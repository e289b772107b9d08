package wire

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"
)

// FuzzResponses checks that whatever a client and an engine send, what muster
// writes for either, and for the store, is JSON.
func FuzzResponses(f *testing.F) {
	const request = `{"stream":true,"metadata":{"a":
		"b"},"text":{"format":{"type":"json_schema","name":"n"}},"tools":[{"type":"function","name":"f"}],"tool_choice":{"type":"function","name":"f"},
		"input":[{"role":"user","content":[{"type":"input_image","image_url":"u"}]},{"type":"reasoning","summary":[{"text":"s"}]},{"type":"function_call"}]}`
	f.Add(request, false, `{"type":"response.output_item.added","item":{"type":"message","id":"m"}}
{"type":"response.output_text.delta","item_id":"m","delta":"a\n"}
{"type":"response.completed","response":{"status":"completed","output":[{"type":"message"}]}}`)
	f.Add(request, true, `{"choices":[{"delta":{"reasoning":"r","content":"a","tool_calls":[{"function":{"arguments":{"a":1}}}]}}]}
{"choices":[{"delta":{"tool_calls":{"index":0,"id":"2","function":{"arguments":"{"}}},"finish_reason":"length"}]}`)
	f.Add("\ufeff"+`{"input":"é"}`, true, `{"choices":[{"delta":{"content":"\q"},"finish_reason":"stop"}]}`)
	f.Fuzz(func(t *testing.T, body string, overChat bool, events string) {
		wantValid := func(what, text string) {
			if !json.Valid([]byte(text)) {
				t.Fatalf("%s is not JSON: %s", what, text)
			}
		}
		read, refusal := Responses.Read("", []byte(body))
		if refusal != nil {
			return
		}
		call := read.(*ResponsesCall)
		if call.SetContext(nil, nil, 1<<20) != nil || call.Choose(Routes{Responses: !overChat, ChatFormat: true}, Continuation{}) != nil {
			return
		}
		wantValid("the request", string(call.Body(Engine{}).Bytes()))
		var out []byte
		var step Step
		for data := range strings.SplitSeq(events, "\n") {
			if !step.Last && data != "" {
				out, step = call.Stream().Relay(out, Event{Data: []byte(data), Raw: []byte("data: " + data + "\n\n")})
			}
		}
		if call.Stream().Err() == nil {
			out = call.Stream().AppendEnd(out, true)
			turn, rest := call.Record(true)
			page, _ := ListInput([]Turn{turn, turn}, url.Values{})
			wantValid("the stored response", turn.Response(rest))
			wantValid("its input", page)
		}
		for event := range Events(strings.NewReader(string(out)), SSE) {
			wantValid("an event", string(event.Data))
		}
	})
}
