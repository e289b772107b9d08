package workload

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func promptOf(t *testing.T, r Request) []string {
	t.Helper()
	if !json.Valid(r.Body) {
		t.Fatalf("the body is not JSON: %s", r.Body)
	}
	return strings.Fields(gjson.GetBytes(r.Body, "messages.0.content").Str)
}

func wordsInCommon(a, b []string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func TestPromptsAreDistinctAndOfTheLengthAsked(t *testing.T) {
	mix := FixedMix(220, 7)
	mix.Dialect = Dialect{TokensPerWord: 2, TemplateTokens: 20}
	prompts, seen := NewPrompts(mix, `a "model"`, 1), map[string]bool{}
	for range 500 {
		r := prompts.Next()
		words := promptOf(t, r)
		start := strings.Join(words[:5], " ")
		if seen[start] || len(words) < 98 || len(words) > 100 {
			t.Fatalf("a prompt of %d words, want about 100; seen before: %v", len(words), seen[start])
		}
		seen[start] = true
		if got := gjson.GetBytes(r.Body, "[model,max_tokens,stream]").Raw; got != `["a \"model\"",7,true]` {
			t.Fatalf("model, limit and streaming are %s", got)
		}
	}
}

func sharingTrace() *Trace {
	return &Trace{Name: "t", BlockTokens: 50, Requests: []Request{
		{InputTokens: 200, OutputTokens: 5, Blocks: []uint64{1, 2, 3, 4}},
		{InputTokens: 200, OutputTokens: 9, Blocks: []uint64{1, 2, 5, 6}},
	}}
}

func TestATracesPrefixesAreSharedWithinALapOnly(t *testing.T) {
	mix := TraceMix(sharingTrace())
	if mix.PrefixShare != 0.25 {
		t.Errorf("prefix share is %v, want 0.25", mix.PrefixShare)
	}
	prompts := NewPrompts(mix, "", 1)
	first, second := promptOf(t, prompts.Next()), promptOf(t, prompts.Next())
	if n := wordsInCommon(first, second); n != 100 {
		t.Errorf("prompts with two blocks in common share %d words, want 100", n)
	}
	for name, r := range map[string]Request{"lap": prompts.Next(), "run": NewPrompts(mix, "", 2).Next()} {
		if n := wordsInCommon(first, promptOf(t, r)); n > 2 {
			t.Errorf("the next %s repeats %d words of the first", name, n)
		}
	}
}

func TestAStoredMixKeepsLengthsAndSharing(t *testing.T) {
	trace := sharingTrace()
	for len(trace.Requests) < 5000 {
		trace.Requests = append(trace.Requests, Request{InputTokens: 200, OutputTokens: 7, Blocks: []uint64{1, 2}})
	}
	data, err := json.Marshal(TraceMix(trace))
	if err != nil || len(data) > 16<<10 {
		t.Fatalf("stored as %d bytes, error %v", len(data), err)
	}
	var stored Mix
	if err := json.Unmarshal(data, &stored); err != nil {
		t.Fatal(err)
	}
	prompts, starts := NewPrompts(stored, "", 1), map[string]bool{}
	for range 200 {
		r := prompts.Next()
		if r.InputTokens != 200 {
			t.Fatalf("drew %d tokens in, want 200", r.InputTokens)
		}
		starts[strings.Join(promptOf(t, r)[:90], " ")] = true
	}
	if len(starts) > hotPrefixes {
		t.Errorf("200 prompts that share half their text have %d starts", len(starts))
	}
}

func TestRealBodiesKeepTheirFieldsAndGainSalt(t *testing.T) {
	body := `{"model":"gpt","messages":[{"role":"system","content":"Be brief."}],"tools":[1],"stream":false}`
	trace := &Trace{Name: "t", Requests: []Request{{Body: []byte(body), Path: ChatPath}}}
	prompts := NewPrompts(TraceMix(trace), "ours", 1)
	first, again := prompts.Next(), prompts.Next()
	if got := gjson.GetBytes(first.Body, "[model,tools,stream,stream_options.include_usage]").Raw; got != `["ours",[1],true,true]` {
		t.Errorf("the fields are %s", got)
	}
	if a, b := promptOf(t, first), promptOf(t, again); a[0] == b[0] || strings.Join(a[1:], " ") != "Be brief." {
		t.Errorf("two laps sent %q and %q; want the text after different salts", a, b)
	}
	if string(trace.Requests[0].Body) != body {
		t.Errorf("the trace's own body became %s", trace.Requests[0].Body)
	}
}

func TestWithinShortensOnlyWhatOverflows(t *testing.T) {
	requests := []Request{
		{InputTokens: 10, OutputTokens: 20}, {InputTokens: 500, OutputTokens: 20}, {InputTokens: 10, OutputTokens: 500}, {InputTokens: 500, OutputTokens: 500},
	}
	for _, whole := range []Mix{TraceMix(&Trace{Name: "t", Requests: requests}), SampledMix("t", requests)} {
		mix, share := whole.Within(100)
		for i, want := range []Lengths{{10, 20}, {80, 20}, {10, 90}, {50, 50}} {
			if mix.Sample[i] != want || share != 0.75 {
				t.Errorf("request %d is %v with %v shortened, want %v with 0.75", i, mix.Sample[i], share, want)
			}
		}
	}
}
