package wire

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// byIDs is what the probe finds on vLLM.
var byIDs = Engine{Continuation: Continuation{
	Chat: true, Flags: true, Usage: RunningUsage, Way: ByIDs, HidesReasoning: true,
	Reasoning: Proof{Proved: true}, ToolCalls: Proof{Proved: true}, Structured: Proof{Proved: true},
}}

const promptedRole = `{"id":"a","created":1,"prompt_token_ids":[7,7],"choices":[{"index":0,"delta":{"role":"assistant"}}]}`

// tokenChunk is a chunk with one field of text, its token ids, and the running count.
func tokenChunk(field, text, ids string, count int) string {
	return withUsage(fmt.Sprintf(`{"id":"a","created":1,"choices":[{"index":0,"delta":{%q:%s},"token_ids":[%s]}]}`, field, quote(text), ids), 2, count)
}

func begin(t *testing.T, fields string, chunks ...string) (s Stream, got string) {
	t.Helper()
	call := mustRead(t, Chat, "{"+fields+"}")
	call.Body(byIDs)
	return call.Stream(), feed(call.Stream(), sse(chunks...))
}

func mustContinue(t *testing.T, s Stream, meter Meter) gjson.Result {
	t.Helper()
	body, err := s.Continue(byIDs, meter)
	if err != nil {
		t.Fatal(err)
	}
	return gjson.ParseBytes(body.Bytes())
}

// With a stop string, vLLM's text trails its ids by that string's length.
func TestIDsThatAreHeldBackForAStopHideNothingFromTheClient(t *testing.T) {
	meter := speller{tokens: []string{"<think>", "so", "</think>", "**", "Yes", ".\n", "<think>so</think>**Yes."}}
	for name, c := range map[string]struct{ last, want string }{
		"the text comes again in them": {tokenChunk("content", "**", "2,3,4,3", 6), "[7,7,0,1,2,3]"},
		"the stop may begin in them":   {tokenChunk("content", "**Yes.", "2,3,4,5", 6), "[7,7,6]"},
	} {
		s, _ := begin(t, question+`,"stop":["\nUser:"]`, promptedRole, tokenChunk("reasoning", "so", "0,1", 2), c.last)
		if got := mustContinue(t, s, meter).Get("kv_transfer_params.prompt_token_ids").Raw; got != c.want {
			t.Errorf("%s: the next engine is handed %s, want %s", name, got, c.want)
		}
	}
}

func TestTextGoesOnAsTextIfTheEngineIgnoresIDs(t *testing.T) {
	meter := speller{tokens: []string{"One", " two"}}
	s, _ := begin(t, question, promptedRole, tokenChunk("content", "One two", "0,1", 2))
	mustContinue(t, s, meter)
	if feed(s, sse(promptedRole)); !errors.Is(s.Err(), ErrNextLeg) {
		t.Fatalf("a prompt of the old size gave %v", s.Err())
	}
	if body := mustContinue(t, s, meter); body.Get("messages.1.content").Str != "One two" || body.Get("kv_transfer_params").Exists() {
		t.Errorf("the next request is %s", body.Raw)
	}
}

func TestHiddenReasoningThatCannotGoOnStartsAgain(t *testing.T) {
	const image = `"stream":true,"max_tokens":9,"include_reasoning":false,"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"u"}}]}]`
	s, got := begin(t, image, role, tokenChunk("reasoning", "first try", "", 3))
	if body := mustContinue(t, s, nil); body.Get("messages.#").Int() != 1 || body.Get("max_tokens").Int() != 9 {
		t.Fatalf("the next request is %s", body.Raw)
	}
	got += feed(s, sse(role, tokenChunk("reasoning", "second try", "", 3), tokenChunk("content", "A cat", "", 6)))
	if body := mustContinue(t, s, nil); body.Get("messages.1.reasoning").Str != "second try" || body.Get("max_tokens").Int() != 3 {
		t.Errorf("after a second cut, the request is %s", body.Raw)
	}
	if strings.Contains(got, "try") || follow(got, 1).Text() != "A cat" {
		t.Errorf("the client got %s", got)
	}
}

func TestTheRestOfAnObjectIsNotJudgedWithoutItsStart(t *testing.T) {
	s, _ := begin(t, question+`,"response_format":{"type":"json_object"}`, role, tokenChunk("content", `{"a":"x`, "", 3))
	mustContinue(t, s, nil)
	got := feed(s, sse(content(`{"a":"y"}`)))
	s.Forget()
	if got += feed(s, sse(finish("stop"))); got != "" || s.Err() == nil {
		t.Errorf("the client got %s (%v)", got, s.Err())
	}
}

func TestAHeldLineKeepsItsLogprobs(t *testing.T) {
	engine := byIDs
	engine.OllamaChat = true
	call := mustRead(t, OllamaChat, `{"model":"m",`+question+`}`)
	call.Body(engine)
	const word = `{"message":{"content":"a"},"logprobs":[{"token":"a"}]}`
	var got []byte
	for _, line := range []string{`{"message":{"tool_calls":[{"function":{"name":"f","arguments":{}}}]}}`, word, word, `{"done":true}`} {
		if len(got) > 0 {
			t.Fatalf("not held: %s", got)
		}
		got, _ = call.Stream().Relay(got, Event{Data: []byte(line)})
	}
	if strings.Count(string(got), word) != 2 {
		t.Errorf("the client got %s", got)
	}
}
