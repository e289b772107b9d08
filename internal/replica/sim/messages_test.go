package sim_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"muster/internal/replica/sim"
)

const messagesPath = "/v1/messages"

// streamed returns a stream's kinds of events, without repeats, and all its events as a list.
func streamed(t *testing.T, url string, body fields) (kinds string, all gjson.Result) {
	t.Helper()
	var order, events []string
	for event := range strings.SplitSeq(strings.TrimSpace(ask(t, url+messagesPath, with(body, fields{"stream": true})).Raw), "\n\n") {
		name, data, _ := strings.Cut(event, "\ndata: ")
		if name != "event: "+gjson.Get(data, "type").Str {
			t.Errorf("the name and the type differ in %q", event)
		}
		kind := strings.TrimPrefix(gjson.Get(data, "type").Str, "content_block_") + ":" + gjson.Get(data, "index").Raw
		order, events = append(order, kind+gjson.Get(data, "content_block.type").Str+gjson.Get(data, "delta.type").Str), append(events, data)
	}
	return strings.Join(slices.Compact(order), " "), gjson.Parse("[" + strings.Join(events, ",") + "]")
}

func glued(list gjson.Result) (text string) {
	for _, piece := range list.Array() {
		text += piece.Str
	}
	return text
}

func TestMessagesGivesChatsAnswerAndCountsItsPrompt(t *testing.T) {
	url := sim.Start(t, sim.Options{Speed: fast}).URL
	chat := ask(t, url+chatPath, fields{"max_tokens": 12, "messages": append([]fields{{"role": "system", "content": "be brief"}}, turns("why")...)})
	body := fields{"max_tokens": 12, "system": []fields{{"type": "text", "text": "be brief"}}, "messages": turns("why")}
	whole := ask(t, url+messagesPath, body)
	_, events := streamed(t, url, body)
	if text := textOf(chat); whole.Get("content.0.text").Str != text || glued(events.Get("#.delta.text")) != text || whole.Get("stop_reason").Str != "max_tokens" {
		t.Errorf("chat says %q, and Messages %s, or streamed %s", text, whole.Raw, events.Raw)
	}
	prompt := chat.Get("usage.prompt_tokens").Int()
	if counted := ask(t, url+messagesPath+"/count_tokens", body); counted.Get("input_tokens").Int() != prompt || whole.Get("usage.input_tokens").Int() != prompt {
		t.Errorf("want %d input tokens in %s and %s", prompt, counted.Raw, whole.Raw)
	}
	stop := events.Get("#.delta.text|5").Str
	if stopped := ask(t, url+messagesPath, with(body, fields{"stop_sequences": []string{stop}})); stopped.Get("stop_sequence").Str != stop || stopped.Get("stop_reason").Str != "stop_sequence" {
		t.Errorf("want a stop at %q: %s", stop, stopped.Raw)
	}
}

func TestMessagesThinksCallsAToolAndAnswersItsResult(t *testing.T) {
	url := sim.Start(t, sim.Options{Speed: fast, ReasoningTokens: 3, ToolCalls: true, AnswerTokens: 5}).URL
	body := fields{"max_tokens": 50, "messages": turns("look it up"), "tools": []fields{{"name": "find"}}}
	kinds, events := streamed(t, url, body)
	if want := "message_start: start:0thinking delta:0thinking_delta delta:0signature_delta stop:0 " +
		"start:1tool_use delta:1input_json_delta stop:1 message_delta: message_stop:"; kinds != want {
		t.Errorf("got  %s\nwant %s", kinds, want)
	}
	whole := ask(t, url+messagesPath, body)
	if input := glued(events.Get("#.delta.partial_json")); whole.Get("content.1.input").Raw != input || events.Get("#.delta.stop_reason|0").Str != "tool_use" {
		t.Errorf("streamed %s, but whole it is %s", events.Raw, whole.Raw)
	}

	second := ask(t, url+messagesPath, with(body, fields{"thinking": fields{"type": "disabled"}, "messages": append(turns("look it up"),
		fields{"role": "assistant", "content": whole.Get("content").Value()},
		fields{"role": "user", "content": []fields{{"type": "tool_result", "tool_use_id": whole.Get("content.1.id").Str, "content": "found"}}},
	)}))
	if second.Get("content.#.type").Raw != `["text"]` || second.Get("stop_reason").Str != "end_turn" {
		t.Errorf("after the result, with thinking off: %s", second.Raw)
	}
}

func TestMessagesRefusesInItsOwnShapeAndCanBeLeftOut(t *testing.T) {
	body := fields{"messages": turns("hi")}
	if status, reply := call(t, sim.Start(t, sim.Options{}).URL+messagesPath, body); status != http.StatusBadRequest || reply.Get("type").Str != "error" {
		t.Errorf("without max_tokens: %d %s", status, reply.Raw)
	}
	url := sim.Start(t, sim.Options{NoMessages: true}).URL
	for _, path := range []string{messagesPath, messagesPath + "/count_tokens"} {
		if status, _ := call(t, url+path, body); status != http.StatusNotFound {
			t.Errorf("%s gave %d", path, status)
		}
	}
}
