package sim_test

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"muster/internal/replica/sim"
)

func TestAnAnswerContinuedElsewhereEqualsTheWholeOne(t *testing.T) {
	first, second := sim.Start(t, sim.Options{Speed: fast}), sim.Start(t, sim.Options{Speed: fast})
	for path, body := range map[string]func(begun string) fields{
		chatPath:        func(begun string) fields { return fields{"messages": turns("tell me a story", begun)} },
		completionsPath: func(begun string) fields { return fields{"prompt": "tell me more" + begun} },
	} {
		list := chunks(t, first.URL+path, body(""))
		whole := joined(list)
		if !strings.Contains(whole, "\n") || utf8.RuneCountInString(whole) == len(whole) {
			t.Errorf("%s: want a newline and a multi-byte word in %q", path, whole)
		}
		for cut := range list {
			begun := joined(list[:cut])
			rest := ask(t, second.URL+path, body(begun))
			if got := begun + textOf(rest); got != whole || rest.Get("choices.0.finish_reason").Str != "stop" {
				t.Fatalf("%s cut at chunk %d:\n got %q\nwant %q\n%s", path, cut, got, whole, rest.Raw)
			}
		}
	}
}

func TestWhatChangesTheText(t *testing.T) {
	body := fields{"messages": turns("tell me more", " the harbor"), "max_tokens": 12}
	usual := textOf(ask(t, sim.Start(t, sim.Options{Speed: fast}).URL+chatPath, body))
	for name, c := range map[string]struct {
		options sim.Options
		changes bool
	}{
		"model":           {sim.Options{Model: "other"}, true},
		"weights":         {sim.Options{Weights: "other"}, true},
		"cannot continue": {sim.Options{NoContinue: true}, true},
		"version":         {sim.Options{Version: "2"}, false},
		"service time":    {sim.Options{ServiceTime: 1}, false},
		"chunk size":      {sim.Options{TokensPerChunk: 5}, false},
	} {
		c.options.Speed = fast
		if got := textOf(ask(t, sim.Start(t, c.options).URL+chatPath, body)); (got != usual) != c.changes {
			t.Errorf("%s: got %q, usually %q; should differ: %v", name, got, usual, c.changes)
		}
	}
}

func TestLengthsAndFinishReasons(t *testing.T) {
	r := sim.Start(t, sim.Options{Speed: fast, AnswerTokens: 20, ContextLength: 105})
	for name, c := range map[string]struct {
		body   fields
		tokens int64
		reason string
	}{
		"ends by itself":             {fields{"max_tokens": 50}, 20, "stop"},
		"max_tokens":                 {fields{"max_tokens": 7}, 7, "length"},
		"max_completion_tokens wins": {fields{"max_tokens": 7, "max_completion_tokens": 9}, 9, "length"},
		"ignore_eos":                 {fields{"max_tokens": 50, "ignore_eos": true}, 50, "length"},
		"context fills":              {fields{"max_tokens": 105, "ignore_eos": true}, 99, "length"},
	} {
		reply := ask(t, r.URL+chatPath, with(c.body, fields{"messages": turns("hello")}))
		counted := ask(t, r.URL+"/tokenize", fields{"prompt": textOf(reply)}).Get("tokens.#").Int()
		if reply.Get("usage.completion_tokens").Int() != c.tokens || counted != c.tokens || reply.Get("choices.0.finish_reason").Str != c.reason {
			t.Errorf("%s: want %d tokens and %q; the tokenizer counts %d in %s", name, c.tokens, c.reason, counted, reply.Raw)
		}
	}
}

func TestTextThatMayBeginAStopStringIsWithheld(t *testing.T) {
	url := sim.Start(t, sim.Options{Speed: fast}).URL + completionsPath
	body := fields{"prompt": "once", "max_tokens": 12}
	plain := chunks(t, url, body)
	pair := joined(plain[5:7])

	stopped := chunks(t, url, with(body, fields{"stop": pair}))
	if joined(stopped) != joined(plain[:5]) || stopped[len(stopped)-1].Get("choices.0.finish_reason").Str != "stop" {
		t.Errorf("stop %q in %q gave %v", pair, joined(plain), stopped)
	}
	nearMiss := chunks(t, url, with(body, fields{"stop": []string{pair + "#", joined(plain[11:]) + "#"}}))
	if joined(nearMiss) != joined(plain) || textOf(nearMiss[5]) != joined(plain[5:8]) {
		t.Errorf("want %q held and then sent with the next token, got %v", pair, nearMiss)
	}
}

func TestUsageCountsTokensNotChunks(t *testing.T) {
	url := sim.Start(t, sim.Options{Speed: fast, TokensPerChunk: 4}).URL + chatPath
	body := fields{
		"messages": turns(strings.Repeat("plain ordinary words ", 20)), "max_tokens": 10,
		"stream_options": fields{"include_usage": true, "continuous_usage_stats": true},
	}
	for _, wantCached := range []int64{0, 64} {
		list := chunks(t, url, body)
		var counts []string
		for _, chunk := range list {
			counts = append(counts, chunk.Get("usage.completion_tokens").Raw)
		}
		last := list[len(list)-1]
		if got := strings.Join(counts, " "); got != "0 4 8 10 10" || last.Get("choices").Raw != "[]" {
			t.Errorf("running counts %s, ending in %s", got, last.Raw)
		}
		if last.Get("usage.prompt_tokens").Int() != 66 || last.Get("usage.prompt_tokens_details.cached_tokens").Int() != wantCached {
			t.Errorf("want 66 prompt tokens, %d cached: %s", wantCached, last.Raw)
		}
	}
}

func TestTheOpenAISDKReadsChoicesToolCallsAndEmbeddings(t *testing.T) {
	r := sim.Start(t, sim.Options{Speed: fast, ToolCalls: true, APIKey: "k"})
	client := openai.NewClient(option.WithBaseURL(r.URL+"/v1"), option.WithAPIKey("k"))
	stream := client.Chat.Completions.NewStreaming(t.Context(), openai.ChatCompletionNewParams{
		Model: "sim", N: openai.Int(2), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("look it up")},
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "find"})},
	})
	var got openai.ChatCompletionAccumulator
	for stream.Next() {
		got.AddChunk(stream.Current())
	}
	if err := stream.Err(); err != nil || len(got.Choices) != 2 {
		t.Fatalf("%d choices, error %v", len(got.Choices), err)
	}
	distinct := map[string]bool{}
	for _, choice := range got.Choices {
		function := choice.Message.ToolCalls[0].Function
		if distinct[function.Arguments] || choice.FinishReason != "tool_calls" || function.Name != "find" || !json.Valid([]byte(function.Arguments)) {
			t.Errorf("choice %d ended with %q, calling %+v", choice.Index, choice.FinishReason, function)
		}
		distinct[function.Arguments] = true
	}

	list, err := client.Embeddings.New(t.Context(), openai.EmbeddingNewParams{
		Model: "sim", Input: openai.EmbeddingNewParamsInputUnion{OfArrayOfStrings: []string{"one", "two", "one"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	if d := list.Data; len(d) != 3 || d[0].Embedding[0] != d[2].Embedding[0] || d[0].Embedding[0] == d[1].Embedding[0] || list.Usage.PromptTokens != 3 {
		t.Errorf("want equal vectors only for equal texts: %s", list.RawJSON())
	}
}

func TestReasoningComesFirstAndCountsAgainstTheLimit(t *testing.T) {
	url := sim.Start(t, sim.Options{Speed: fast, ReasoningTokens: 3}).URL + chatPath
	order := ""
	for _, chunk := range chunks(t, url, fields{"messages": turns("why"), "max_tokens": 7}) {
		if thought := chunk.Get("choices.0.delta.reasoning").Str; thought != "" && thought == chunk.Get("choices.0.delta.reasoning_content").Str {
			order += "r"
		} else if textOf(chunk) != "" {
			order += "t"
		}
	}
	if order != "rrrtt" {
		t.Errorf("reasoning and text came as %s, want rrrtt after two marks", order)
	}
}

func TestOnlyAReplicaThatKeepsStateLeaks(t *testing.T) {
	for _, keeps := range []bool{false, true} {
		url := sim.Start(t, sim.Options{Speed: fast, KeepState: keeps}).URL + chatPath
		ask(t, url, fields{"messages": turns("the word is pumpkin")})
		if got := textOf(ask(t, url, fields{"messages": turns("what was it")})); strings.Contains(got, "pumpkin") != keeps {
			t.Errorf("KeepState %v: %q", keeps, got)
		}
	}
}

func TestBadRequestsGet400WithTheCause(t *testing.T) {
	url := sim.Start(t, sim.Options{Speed: fast, ContextLength: 10}).URL + chatPath
	for want, body := range map[string]fields{
		"'messages' is required":        {"messages": nil},
		"invalid request body":          {"max_tokens": "many"},
		"at least 1":                    {"max_tokens": 0},
		"greater than max_model_len=10": {"max_tokens": 11},
		"n must be":                     {"n": 1000},
		"maximum context length":        {"messages": turns("one two three four five")},
		"cannot both be true":           {"continue_final_message": true, "add_generation_prompt": true},
	} {
		status, reply := call(t, url, with(fields{"messages": turns("hi")}, body))
		if status != http.StatusBadRequest || !strings.Contains(reply.Get("error.message").Str, want) {
			t.Errorf("want 400 with %q, got %d %s", want, status, reply.Raw)
		}
	}
}
