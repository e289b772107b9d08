package wire

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// oneToken counts any text as a token.
type oneToken struct{ Meter }

func (oneToken) CountTokens(string) (int, error) { return 1, nil }

func relayLines(s Stream, lines string) (out []byte) {
	var step Step
	for data := range strings.SplitSeq(lines, "\n") {
		if !step.Last && data != "" {
			out, step = s.Relay(out, Event{Data: []byte(data), Raw: []byte("data: " + data + "\n\n")})
		}
	}
	return out
}

// As on vLLM, whose own routes have no field for continue_final_message.
func TestChatTakesOverFromAnEnginesOwnRoute(t *testing.T) {
	routes, engine := Routes{Responses: true, Messages: true, AlwaysCompletes: true}, Engine{Continuation: Continuation{Chat: true, Flags: true, Count: ByTokenizer}}
	for _, c := range []struct {
		protocol                    Protocol
		request, events, path, want string
	}{
		{
			Messages, `{"stream":true,"max_tokens":3,"system":"s","messages":[{"role":"user","content":"u"}]}`,
			`{"type":"message_start","message":{"id":"m"}}
{"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}
{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"a"}}`,
			`[#.type,0.index,0.delta.text,2.delta.stop_reason,2.usage.input_tokens,2.usage.output_tokens]`,
			`[["content_block_delta","content_block_stop","message_delta","message_stop"],0," b","max_tokens",9,3]`,
		},
		{
			Responses, `{"stream":true,"max_output_tokens":3,"instructions":"s","input":"u","tools":[{"type":"web_search"}]}`,
			`{"type":"response.output_item.added","item":{"type":"message","id":"m"}}
{"type":"response.output_text.delta","item_id":"m","delta":"a"}`,
			`@reverse.0.[type,response.status,response.output.0.content.0.text,response.usage.input_tokens,response.usage.input_tokens_details.cache_write_tokens]`,
			`["response.completed","incomplete","a b",9,0]`,
		},
	} {
		call := mustRead(t, c.protocol, c.request).(Translatable)
		if call.Choose(routes, engine.Continuation) != nil || call.OverChat() {
			t.Fatalf("%s does not take the engine's own route", c.request)
		}
		call.Body(engine)
		s := call.Stream()
		relayLines(s, c.events)
		if err := s.CanContinue(engine.Continuation); err != nil || call.OverChat() { // the router asks while the stream runs
			t.Fatalf("asking whether it could go on: %v, and over chat: %t", err, call.OverChat())
		}
		body, err := s.Continue(engine, oneToken{})
		if got := gjson.GetBytes(body.Bytes(), "[messages.#.content,continue_final_message,max_tokens]").Raw; err != nil || !call.OverChat() || got != `[["s","u","a"],true,2]` {
			t.Fatalf("it goes on with %s: %v", body.Bytes(), err)
		}
		out := s.AppendEnd(relayLines(s, `{"choices":[{"delta":{"content":" b"},"finish_reason":"length"}],"usage":{"prompt_tokens":10,"completion_tokens":2}}`), true)
		var events []string
		for event := range Events(strings.NewReader(string(out)), SSE) {
			events = append(events, string(event.Data))
		}
		if got := gjson.Get(jsonList(events), c.path).Raw; got != c.want {
			t.Errorf("got %s, want %s in\n%s", got, c.want, out)
		}
	}
}

func TestThinkingAndPrefillAreAskedAsTheEngineReadsThem(t *testing.T) {
	const prefilled = `"messages":[{"role":"user","content":"u"},{"role":"assistant","content":[{"type":"thinking","thinking":"t"},{"type":"text","text":"a"}]}]`
	for _, c := range []struct {
		routes       Routes
		fields, want string
	}{
		{Routes{}, `"thinking":{"type":"disabled"}`, `{"chat_template_kwargs":{"enable_thinking":false}}`},
		{Routes{PlainReasoning: true}, `"thinking":{"type":"disabled"}`, `{"reasoning_effort":"none","reasoning":"t"}`},
		{Routes{}, `"output_config":{"effort":"high","format":{"schema":{}}}`, `{"schema":{}}`},
		{Routes{AnyEffort: true, BudgetField: "budget"}, `"thinking":{"budget_tokens":5},"output_config":{"effort":"high"}`, `{"reasoning_effort":"high","budget":5}`},
	} {
		call := mustRead(t, Messages, "{"+prefilled+","+c.fields+"}").(Translatable)
		refusal := call.Choose(c.routes, Continuation{Flags: true})
		body := gjson.ParseBytes(call.Body(Engine{}).Bytes())
		got := body.Get("{chat_template_kwargs,reasoning_effort,budget,response_format.json_schema.schema,messages.1.reasoning}").Raw
		if refusal != nil || got != c.want || !body.Get("continue_final_message").Bool() {
			t.Errorf("%s: %v, got %s", c.fields, refusal, body)
		}
	}
}

// FuzzMessagesOverChat checks that whatever a client and an engine send, what
// muster writes for either is JSON.
func FuzzMessagesOverChat(f *testing.F) {
	f.Add(`{"stream":true,"system":"\"","chat_template_kwargs":[],"thinking":{"type":"disabled"},"messages":[{"role":"assistant","content":[{"type":"tool_use","input":1}]},
		{"role":"system","content":[{"type":"tool_addition","tool":{"definition":{"name":"f","input_schema":{}}}}]}]}`,
		`{"choices":[{"delta":{"reasoning":"r","content":"a\\","tool_calls":[{"function":{"arguments":{"a":
1}}}]}}]}`)
	f.Add(`{"messages":[{"role":"user","content":"é"}]}`, `{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":"{\n"}}]},"finish_reason":"length"}]}`)
	f.Fuzz(func(t *testing.T, body, events string) {
		read, refusal := Messages.Read("", []byte(body))
		if refusal != nil {
			return
		}
		call := read.(Translatable)
		if call.Choose(Routes{}, Continuation{}) != nil {
			return
		}
		written := [][]byte{call.Body(Engine{}).Bytes()}
		out := relayLines(call.Stream(), events)
		if call.Stream().Err() == nil {
			out, written = call.Stream().AppendEnd(out, true), append(written, call.Reply(nil))
		}
		for event := range Events(strings.NewReader(string(out)), SSE) {
			written = append(written, event.Data)
		}
		for _, text := range written {
			if !json.Valid(text) {
				t.Fatalf("not JSON: %s", text)
			}
		}
	})
}
