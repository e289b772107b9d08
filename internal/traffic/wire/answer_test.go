package wire

import (
	"fmt"
	"strings"
	"testing"
)

const role = `{"id":"a","created":1,"choices":[{"index":0,"delta":{"role":"assistant","content":null},"finish_reason":null}]}`

func content(text string) string {
	return fmt.Sprintf(`{"id":"a","created":1,"choices":[{"index":0,"delta":{"content":%s},"finish_reason":null}]}`, quote(text))
}

func finish(reason string) string {
	return fmt.Sprintf(`{"id":"a","created":1,"choices":[{"index":0,"delta":{},"finish_reason":%q}]}`, reason)
}

func usageChunk(prompt, completion int) string {
	return withUsage(`{"id":"a","created":1,"choices":[]}`, prompt, completion)
}

func withUsage(chunk string, prompt, completion int) string {
	return fmt.Sprintf(`%s,"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}`, chunk[:len(chunk)-1], prompt, completion, prompt+completion)
}

func sse(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

func follow(stream string, choices int) *Answer {
	a := &Answer{Choices: choices, KeepText: true}
	split(SSE, stream, 7, func(e Event) { a.Read(e) })
	return a
}

func TestAWholeAnswerIsToldFromACutOne(t *testing.T) {
	second := strings.NewReplacer(`"index":0`, `"index":1`).Replace
	for name, c := range map[string]struct {
		stream  string
		choices int
		want    string
	}{
		"finished":                   {sse(role, content("a"), finish("stop"), "[DONE]"), 1, ""},
		"finished without DONE":      {sse(content("a"), finish("length")), 1, ""},
		"DONE without a finish":      {sse(content("a"), "[DONE]"), 1, "before the answer was finished"},
		"Ollama's runner died":       {sse(content("a"), `{"model":"","choices":[{"index":0,"delta":{"role":"assistant","content":""},"finish_reason":null}]}`), 1, "before the answer was finished"},
		"vLLM aborted":               {sse(content("a"), finish("abort"), "[DONE]"), 1, `"abort"`},
		"llama.cpp ran out of cache": {sse(content("a"), `{"error":{"code":500,"message":"Context size has been exceeded."}}`), 1, "Context size"},
		"SGLang's flat error":        {sse(`{"object":"error","message":"no room","code":503}`), 1, "no room"},
		"a named error event":        {"event: error\ndata: {\"message\":\"bad\"}\n\n", 1, "bad"},
		"an error after the finish":  {sse(finish("stop"), `{"error":"late"}`), 1, "late"},
		"half an event":              {sse(content("a")) + `data: {"choices":[{"finish_reason":"stop"`, 1, "not JSON"},
		"one of two choices open":    {sse(content("a"), second(content("b")), finish("stop"), "[DONE]"), 2, "before"},
		"one of two choices unseen":  {sse(content("a"), finish("stop")), 2, "before"},
		"both choices finished":      {sse(second(finish("stop")), finish("stop")), 2, ""},
		"an engine that ignores n":   {sse(finish("stop"), "[DONE]"), 2, ""},
		"an error in the text":       {sse(content(`{"error":{"message":"x"}}`), finish("stop")), 1, ""},
		"nothing":                    {"", 1, "before"},
	} {
		a := follow(c.stream, c.choices)
		if err := a.Err(); a.Whole() != (c.want == "") || (err == nil) != a.Whole() || (err != nil && !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%s: whole %v, error %v; want %q", name, a.Whole(), err, c.want)
		}
	}
}

func TestOnlyOutputCountsAsProgress(t *testing.T) {
	a := follow(": ping\n\n"+sse(role, content(""), `{"choices":[{"delta":{"reasoning":"hm"}}]}`,
		`{"choices":[{"delta":{"content":"\ud83c"}}]}`, `{"choices":[{"delta":{"content":"\udf0a\n"}}]}`,
		`{"choices":[],"timings":{"cache_n":26,"prompt_n":1,"predicted_n":3}}`), 1)
	if want := (Usage{InputTokens: 27, CachedTokens: 26, OutputTokens: 3}); a.Outputs != 3 || a.Text() != "🌊\n" || a.Extra != "reasoning" || a.Usage != want {
		t.Errorf("outputs %d, text %q, extra %q, usage %v", a.Outputs, a.Text(), a.Extra, a.Usage)
	}
}

func TestErrorsAreReadInEveryEnginesShape(t *testing.T) {
	for body, want := range map[string]string{
		`{"error":{"code":400,"message":"too long","type":"x"}}`:             "400 too long",
		`{"error":"no such model"}`:                                          "0 no such model",
		`{"object":"error","message":"full","code":503}`:                     "503 full",
		`{"error":{"message":"Model is overloaded","http_status_code":422}}`: "429 Model is overloaded",
		`{"detail":"Not Found"}`:                                             "0 Not Found",
		"Bad Gateway\n":                                                      "0 Bad Gateway",
		"":                                                                   "0 the engine gave no reason",
	} {
		if e := ReadError(0, []byte(body)); fmt.Sprint(e.Status, " ", e.Message) != want {
			t.Errorf("%s: got %d %q, want %s", body, e.Status, e.Message, want)
		}
	}
}

func TestAReplyThatDoesNotStreamMustBeWholeToo(t *testing.T) {
	for body, whole := range map[string]bool{
		`{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}`: true,
		`{"detail":"upstream failed"}`:                                     false,
		`{"choices":[{"message":{"content":"a"},"finish_reason":null}]}`:   false,
		`{"choices":[{"finish_reason":"abort"}]}`:                          false,
		`{"choices":[{"message":{"content":"a`:                             false,
		`{"error":{"message":"x"}}`:                                        false,
		``:                                                                 false,
	} {
		if _, err := mustRead(t, Chat, "{}").ReadReply([]byte(body)); (err == nil) != whole {
			t.Errorf("%s: %v", body, err)
		}
	}
	if _, err := mustRead(t, Embeddings, "{}").ReadReply([]byte(`{"data":[{"embedding":[0.5,-1e-3]}]}`)); err != nil {
		t.Errorf("an embedding: %v", err)
	}
}
