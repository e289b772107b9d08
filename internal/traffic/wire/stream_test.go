package wire

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
)

const question = `"stream":true,"messages":[{"role":"user","content":"q"}]`

// feed relays one leg as the router does, and returns what the client gets.
func feed(s Stream, stream string) string { return feedIn(s, stream, 11) }

func feedIn(s Stream, stream string, size int) string {
	var out []byte
	var step Step
	split(SSE, stream, size, func(e Event) {
		if !step.Last {
			out, step = s.Relay(out, e)
		}
	})
	return string(out)
}

// secondLeg gives chunks the id and date of another reply.
var secondLeg = strings.NewReplacer(`"id":"a","created":1`, `"id":"b","created":2`).Replace

// wordMeter takes each word for a token, and has a template of ten.
type wordMeter struct {
	Meter
	calls []string
}

func (m *wordMeter) CountTokens(text string) (int, error) { return len(strings.Fields(text)), nil }

func (m *wordMeter) Call(body Body) ([]byte, error) {
	m.calls = append(m.calls, string(body.Bytes()))
	words := len(strings.Fields(gjson.GetBytes(body.Bytes(), "messages.1.content").Str))
	return fmt.Appendf(nil, `{"usage":{"prompt_tokens":%d}}`, 10+words), nil
}

// cut relays a first leg and returns the stream with its continuation request.
func cut(t *testing.T, p Protocol, body string, proof Continuation, first string) (Stream, string) {
	t.Helper()
	proof.Chat, proof.Completions = true, true
	call := mustRead(t, p, body)
	call.Body(Engine{Continuation: proof})
	feed(call.Stream(), first)
	next, err := call.Stream().Continue(Engine{Continuation: proof}, new(wordMeter))
	if err != nil {
		t.Fatalf("Continue(%s): %v", body, err)
	}
	return call.Stream(), string(next.Bytes())
}

func TestWhatMusterAskedForItselfDoesNotReachTheClient(t *testing.T) {
	timed := func(chunk string) string {
		return chunk[:len(chunk)-1] + `,"timings":{"prompt_n":5,"predicted_n":1}}`
	}
	running := sse(withUsage(content("x"), 5, 1), withUsage(finish("stop"), 5, 1), usageChunk(5, 1), "[DONE]")
	for name, c := range map[string]struct {
		style                 UsageStyle
		options, engine, want string
	}{
		"nothing asked":    {RunningUsage, ``, running, sse(content("x"), finish("stop"), "[DONE]")},
		"usage at the end": {RunningUsage, `,"stream_options":{"include_usage":true}`, running, sse(content("x"), finish("stop"), usageChunk(5, 1), "[DONE]")},
		"running usage":    {RunningUsage, `,"stream_options":{"include_usage":true,"continuous_usage_stats":true}`, running, running},
		"usage first":      {FinalUsage, ``, sse(`{"usage":{"prompt_tokens":5,"completion_tokens":1}, "choices":[{"finish_reason":"stop"}]}`), sse(`{ "choices":[{"finish_reason":"stop"}]}`)},
		"timings":          {TimingsUsage, ``, sse(timed(content("x")), timed(finish("stop"))), sse(content("x"), timed(finish("stop")))},
		"timings asked":    {TimingsUsage, `,"timings_per_token":true`, sse(timed(content("x"))), sse(timed(content("x")))},
	} {
		call := mustRead(t, Chat, `{`+question+c.options+`}`)
		call.Body(Engine{Continuation: Continuation{Usage: c.style}})
		if diff := cmp.Diff(c.want, feed(call.Stream(), c.engine)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
		if got := call.Stream().Usage(); got != (Usage{InputTokens: 5, OutputTokens: 1}) {
			t.Errorf("%s: muster saw usage %v", name, got)
		}
	}
}

func TestTheContinuationRequest(t *testing.T) {
	const (
		user     = `{"role":"user","content":"q"}`
		prefill  = `"messages":[` + user + `,{"content":"So, ","role":"assistant"}]`
		appended = `"messages":[` + user + `,{"role":"assistant","content":" a \"b\"\n"}]`
		flags    = `,"continue_final_message":true,"add_generation_prompt":false`
	)
	for name, c := range map[string]struct {
		p          Protocol
		proof      Continuation
		body, want string
	}{
		"every limit is spent": {Chat, Continuation{}, `"x":1.0,"messages":[` + user + `],"max_tokens":9,"max_completion_tokens":7,"min_tokens":1`, `"x":1.0,` + appended + `,"max_tokens":7,"max_completion_tokens":5,"min_tokens":0`},
		"an ignored limit":     {Chat, Continuation{OnlyMaxTokens: true}, `"messages":[` + user + `],"max_completion_tokens":2`, appended + `,"max_completion_tokens":1`},
		"flags":                {Chat, Continuation{Flags: true}, `"messages":[` + user + `]`, appended + flags},
		"a prefill is merged":  {Chat, Continuation{}, prefill, strings.Replace(prefill, "So, ", `So,  a \"b\"\n`, 1)},
		"a trimmed prefill":    {Chat, Continuation{Trims: true}, prefill, strings.Replace(prefill, "So, ", `So, a \"b\"`, 1)},
		"a flagged prefill":    {Chat, Continuation{Flags: true}, prefill + flags, strings.Replace(prefill, "So, ", `So,  a \"b\"\n`, 1) + flags},
		"a closed turn":        {Chat, Continuation{Flags: true}, prefill, strings.Replace(prefill, "]", `,{"role":"assistant","content":" a \"b\"\n"}]`, 1) + flags},
		"a default limit":      {Completions, Continuation{CompletionsLimit: 16}, `"prompt":"p"`, `"prompt":"p a \"b\"\n","max_tokens":14`},
		"a list, a null limit": {Completions, Continuation{CompletionsLimit: 16}, `"prompt":["p"],"max_tokens":null`, `"prompt":["p a \"b\"\n"],"max_tokens":14`},
	} {
		c.proof.Count = ByTokenizer
		_, got := cut(t, c.p, `{"stream":true,`+c.body+`}`, c.proof, sse(role, content(" a \"b\"\n")))
		if want := `{"stream":true,` + c.want + `}`; got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
}

func TestAChunkIsNotAToken(t *testing.T) {
	for name, c := range map[string]struct {
		proof Continuation
		stop  string
		want  int64
	}{
		"running usage":           {Continuation{Usage: RunningUsage, Count: ByTokenizer}, "null", 100 - 4},
		"running ahead of a stop": {Continuation{Usage: RunningUsage, Count: ByTokenizer}, `"END"`, 100 - 3},
		"tokenizer":               {Continuation{Count: ByTokenizer}, "null", 100 - 3},
		"prompt size":             {Continuation{Count: ByPrompt}, "null", 100 - 3},
	} {
		chunk := content("one two three")
		if c.proof.Usage != "" {
			chunk = withUsage(chunk, 10, 4)
		}
		_, next := cut(t, Chat, `{"max_tokens":100,"stop":`+c.stop+`,`+question+`}`, c.proof, sse(chunk))
		if got := gjson.Get(next, "max_tokens").Int(); got != c.want {
			t.Errorf("%s: %d tokens left, want %d", name, got, c.want)
		}
	}
}

func TestAContinuedAnswerIsCountedInTokensOrNotAtAll(t *testing.T) {
	ended := sse(content(" four"), withUsage(finish("stop"), 13, 1))
	for name, c := range map[string]struct {
		count      CountMethod
		later      string
		want       int
		clientSees string
	}{
		"by tokenizer":      {ByTokenizer, ended, 4, `"completion_tokens":4`},
		"by prompt size":    {ByPrompt, ended, 4, `"completion_tokens":4`},
		"no way to count":   {"", ended, 0, ""},
		"no count of a leg": {ByTokenizer, sse(content(" four five"), finish("stop")), 0, ""},
	} {
		s, _ := cut(t, Chat, `{`+question+`}`, Continuation{Count: c.count}, sse(content("one two three")))
		got := feed(s, c.later)
		if s.Usage().OutputTokens != c.want || s.Err() != nil || !strings.Contains(got, c.clientSees) || strings.Contains(got, "usage") != (c.want > 0) {
			t.Errorf("%s: usage %v, error %v, and the client got\n%s", name, s.Usage(), s.Err(), got)
		}
	}
}

func TestLaterLegsReadAsPartOfTheFirst(t *testing.T) {
	proof := Continuation{Chat: true, Count: ByTokenizer}
	s, _ := cut(t, Chat, `{"max_tokens":9,"stream_options":{"include_usage":true},`+question+`}`, proof, sse(role, content("one two")))
	everyRole := strings.Replace(content(" three"), `"delta":{`, `"delta":{"role":"assistant",`, 1)
	got := feed(s, secondLeg(sse(role, everyRole, finish("abort"))))
	next, err := s.Continue(Engine{Continuation: proof}, new(wordMeter))
	if body := next.Bytes(); err != nil || gjson.GetBytes(body, "messages.1.content").Str != "one two three" || gjson.GetBytes(body, "max_tokens").Int() != 6 {
		t.Fatalf("after a second failure: %s, %v", body, err)
	}
	got += feed(s, secondLeg(sse(role, content(" four"), finish("stop"), usageChunk(13, 1), "[DONE]")))
	got = string(s.AppendEnd([]byte(got), true))
	if diff := cmp.Diff(sse(content(" three"), content(" four"), finish("stop"), usageChunk(10, 4), "[DONE]"), got); diff != "" {
		t.Error(diff)
	}
}

func TestARetryAfterTheRoleChunkRepeatsNothing(t *testing.T) {
	call := mustRead(t, Chat, `{`+question+`}`)
	call.Body(Engine{})
	got := feed(call.Stream(), sse(role, "[DONE]"))
	if call.Stream().Delivered() {
		t.Fatal("a role counts as output")
	}
	call.Body(Engine{})
	whole := sse(role, content("x"), finish("stop"), "[DONE]")
	if diff := cmp.Diff(whole, got+feed(call.Stream(), secondLeg(whole))); diff != "" {
		t.Error(diff)
	}
}

func TestASpentBudgetEndsWithoutAnotherToken(t *testing.T) {
	s, next := cut(t, Chat, `{"max_tokens":2,"stream_options":{"include_usage":true},`+question+`}`, Continuation{Count: ByTokenizer}, sse(content("one two")))
	if diff := cmp.Diff(sse(finish("length"), usageChunk(10, 2), "[DONE]"), string(s.AppendEnd(nil, false))); diff != "" || next != "" || s.Err() != nil {
		t.Errorf("request %q, error %v\n%s", next, s.Err(), diff)
	}
}

func TestTheSeam(t *testing.T) {
	for name, c := range map[string]struct {
		trims       bool
		first       string
		later       []string
		want, ended string
	}{
		"space written again":      {true, "a.\n\n", []string{"\n", "\nb"}, "b", "length"},
		"other space":              {true, "a.\n", []string{" b"}, "b", "length"},
		"only space so far":        {true, "\n", []string{"b"}, "b", "length"},
		"a word that would be cut": {true, "a\n", []string{"b"}, "", ""},
		"space that was kept":      {false, "a\n", []string{"\nb"}, "\nb", "length"},
		"a stop across it":         {false, "the E", []string{"N", "D more"}, "", "stop"},
		"nearly a stop":            {false, "the E", []string{"N", "VOY", " END"}, "NVOY END", "length"},
		"undecided at the end":     {false, "the E", []string{"N"}, "N", "length"},
	} {
		s, _ := cut(t, Chat, `{"stop":["END"],`+question+`}`, Continuation{Trims: c.trims}, sse(content(c.first)))
		var later []string
		for _, text := range c.later {
			later = append(later, content(text))
		}
		out := feed(s, sse(append(later, finish("length"), "[DONE]")...))
		if s.Err() == nil {
			out += string(s.AppendEnd(nil, false))
		}
		if got := follow(out, 1); got.Text() != c.want || got.FinishReason != c.ended || got.Done != (c.ended != "") {
			t.Errorf("%s: the client got\n%s", name, out)
		}
	}
}

func TestWhatIsNotContinuedSaysWhy(t *testing.T) {
	for _, c := range []struct{ fields, chunk, want string }{
		{question, `{"choices":[{"delta":{"tool_calls":[{"index":0}]}}]}`, "a tool call"},
		{question, `{"choices":[{"delta":{"reasoning_content":"hm"}}]}`, "reasoning"},
		{question, `{"choices":[{"delta":{"content":"\ud83c"}}]}`, "inside a character"},
		{question, "{\"choices\":[{\"delta\":{\"content\":\"\xe6\x9d\"}}]}", "inside a character"},
		{question + `,"n":2`, content("x"), "several choices"},
		{question + `,"response_format":{"type":"json_object"}`, content("{"), "response_format"},
		{question + `,"grammar":"root ::= x"`, content("x"), "grammar"},
		{question + `,"input_ids":[1,2]`, content("x"), "input_ids"},
		{question + `,"return_hidden_states":true`, content("x"), "return_hidden_states"},
		{question + `,"tool_choice":"required"`, content("x"), "tool_choice"},
		{question + `,"max_tokens":5`, content("x"), "no tokenizer"},
		{`"messages":[{"role":"assistant","content":[{"type":"text"}]}]`, content("x"), "not plain text"},
	} {
		s := mustRead(t, Chat, `{`+c.fields+`}`).Stream()
		feed(s, sse(c.chunk))
		if _, err := s.Continue(Engine{Continuation: Continuation{Chat: true}}, nil); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s after %s: got %v, want %q", c.fields, c.chunk, err, c.want)
		}
	}
}

// BenchmarkRelayChunk relays vLLM's chunks, with nothing, counts, or counts and ids being collected.
func BenchmarkRelayChunk(b *testing.B) {
	const (
		envelope = `{"id":"chatcmpl-b1126cf1c928acdf","object":"chat.completion.chunk","created":1798749129,"model":"thinker","choices":[{"index":0,"delta":%s,"logprobs":null,"finish_reason":null,"token_ids":%s}]%s}`
		counts   = `,"usage":{"prompt_tokens":10,"total_tokens":53,"completion_tokens":43,"completion_tokens_details":{"reasoning_tokens":42}}`
		thought  = `{"reasoning":" word"}`
	)
	ids := Continuation{Chat: true, Usage: RunningUsage, Way: ByIDs, Reasoning: Proof{Proved: true}, ToolCalls: Proof{Proved: true}}
	for _, c := range []struct {
		name     string
		protocol Protocol
		proof    Continuation
		chunk    string
	}{
		{"plain", Chat, Continuation{}, fmt.Sprintf(envelope, thought, "null", "")},
		{"counts", Chat, Continuation{Usage: RunningUsage}, fmt.Sprintf(envelope, thought, "null", counts)},
		{"ids", Chat, ids, fmt.Sprintf(envelope, thought, "[49157]", counts)},
		{"a held call", Chat, ids, fmt.Sprintf(envelope, `{"tool_calls":[{"index":0,"function":{"arguments":" word"}}]}`, "[49157]", counts)},
		{"ids, as Messages", Messages, ids, fmt.Sprintf(envelope, thought, "[49157]", counts)},
		{"ids, as Responses", Responses, ids, fmt.Sprintf(envelope, thought, "[49157]", counts)},
	} {
		b.Run(c.name, func(b *testing.B) {
			var s Stream
			var splitter Splitter
			var out []byte
			event := []byte(sse(c.chunk))
			for n := 0; b.Loop(); n++ {
				if n%10_000 == 0 { // an answer's length
					call := mustRead(b, c.protocol, `{"input":"q",`+question+`}`)
					if over, ok := call.(Translatable); ok {
						_ = over.Choose(Routes{}, c.proof)
					}
					call.Body(Engine{Continuation: c.proof})
					s = call.Stream()
				}
				splitter.Feed(event)
				e, _ := splitter.Next()
				out, _ = s.Relay(out[:0], e)
			}
		})
	}
}
