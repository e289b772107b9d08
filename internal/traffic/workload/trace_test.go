package workload

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/base/invalid"
)

func traceOf(t *testing.T, content string) *Trace {
	t.Helper()
	trace, err := ReadTrace(saved(t, content), ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func TestTraceFormatsAreToldApart(t *testing.T) {
	const second = 1500 * time.Millisecond
	for _, c := range []struct {
		format, content string
		blockTokens     int
		want            Request
	}{
		{"azure", "TIMESTAMP,ContextTokens,GeneratedTokens\r\n2023-11-16 18:15:46.6805900,374,44\r\n2023-11-16 18:15:48.1805900,396,109",
			0, Request{At: second, InputTokens: 396, OutputTokens: 109}},
		{"burstgpt", "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,a,1,GPT-4,1,1,2,API log\n7,b,2,GPT-4,9,8,17,API log\n",
			0, Request{At: 2 * time.Second, InputTokens: 9, OutputTokens: 8}},
		{"mooncake", `{"timestamp":0,"input_length":600,"output_length":1,"hash_ids":[0,1]}
{"timestamp":1500,"input_length":1025,"output_length":2,"hash_ids":[0,2,3]}`,
			512, Request{At: second, InputTokens: 1025, OutputTokens: 2, Blocks: []uint64{0, 2, 3}}},
		{"bailian", `{"timestamp":61,"input_length":20,"output_length":1,"hash_ids":[0,1]}
{"timestamp":62.5,"input_length":33,"output_length":2,"hash_ids":[0,2,3]}`,
			16, Request{At: second, InputTokens: 33, OutputTokens: 2, Blocks: []uint64{0, 2, 3}}},
		{"csv", "Completion Tokens;Prompt;Prompt Tokens\n1;hi;2\n7;ho;1.234\n", 0, Request{InputTokens: 1234, OutputTokens: 7}},
		{"jsonl", `{"usage":{"input_tokens":1,"output_tokens":1}}` + "\n" + `{"usage":{"output_tokens":4,"input_tokens":3}}`,
			0, Request{InputTokens: 3, OutputTokens: 4}},
	} {
		trace := traceOf(t, c.content)
		if trace.Format != c.format || trace.BlockTokens != c.blockTokens || len(trace.Requests) != 2 {
			t.Fatalf("%s: got %+v", c.format, trace)
		}
		if diff := cmp.Diff(c.want, trace.Requests[1]); diff != "" {
			t.Errorf("%s (-want +got):\n%s", c.format, diff)
		}
	}
}

func TestBodiesAreKeptWithTheirRoute(t *testing.T) {
	const chat = `{"messages":[{"role":"user","content":"hello there"}],"max_tokens":7,"x":1}`
	trace := traceOf(t, chat+"\n"+`{"prompt":"once"}`+"\n"+`{"custom_id":"a","method":"POST","url":"/v1/embeddings","body":{"input":"text"}}`)
	want := []Request{
		{InputTokens: 10, OutputTokens: 7, Body: []byte(chat), Path: ChatPath},
		{InputTokens: 1, OutputTokens: guessedOutputTokens, Body: []byte(`{"prompt":"once"}`), Path: CompletionsPath},
		{InputTokens: 1, Body: []byte(`{"input":"text"}`), Path: EmbeddingsPath},
	}
	if diff := cmp.Diff(want, trace.Requests); diff != "" || trace.Timed {
		t.Errorf("timed %t (-want +got):\n%s", trace.Timed, diff)
	}
	if timed := traceOf(t, `{"timestamp":1710925200,"prompt":"a"}`); string(timed.Requests[0].Body) != `{"prompt":"a"}` {
		t.Errorf("the file's own time stayed in the body: %s", timed.Requests[0].Body)
	}
}

func TestBadTraceNamesItsLine(t *testing.T) {
	for cause, content := range map[string]string{
		`line 3: "2.5" under "in"`:        "in,out\n1,1\n2.5,1\n",
		"--output-column, from":           "input_tokens,max_tokens\n1,4096\n",
		`line 2: it has nothing under`:    "input_tokens,output_tokens\n1,\n",
		`line 2: its url "/v1/shutdown"`:  `{"prompt":"a"}` + "\n" + `{"url":"/v1/shutdown","body":{"prompt":"a"}}` + "\n",
		"--input-column":                  "a,b\n1,2\n",
		"choose with --output-column":     "input_tokens,output_tokens,completion_tokens\n1,2,3\n",
		"as requests that failed: line 2": "input_tokens,output_tokens\n0,0\n",
	} {
		if _, err := ReadTrace(saved(t, content), ReadOptions{}); !invalid.Is(err) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v; want bad input that says %q", err, cause)
		}
	}
}

func TestArrivalsAreSpreadAcrossACoarseTick(t *testing.T) {
	coarse, batches := "time_ms,in,out\n", "time_ms,in,out\n"
	for i := range 60 {
		coarse += fmt.Sprintf("%d,1,1\n", i/3*3000)
		batches += fmt.Sprintf("%d,1,1\n", i/3*(i/3)*170)
	}
	for i, r := range traceOf(t, coarse).Requests {
		if r.At != time.Duration(i)*time.Second {
			t.Fatalf("request %d arrives at %s, want one a second", i, r.At)
		}
	}
	if r := traceOf(t, batches).Requests; r[30].At != r[32].At {
		t.Errorf("a real batch was spread from %s to %s", r[30].At, r[32].At)
	}
}

func TestFailedRequestIsDemandButNoSampleOfLengths(t *testing.T) {
	const content = "Timestamp,Request tokens,Response tokens\n0,10,5\n1,99,0\n2,10,5\n"
	lengths := traceOf(t, content)
	if len(lengths.Requests) != 2 {
		t.Errorf("got %+v; want the failed request left out", lengths.Requests)
	}
	wantNote(t, lengths.Notes, "failed: line 3")
	replayed, err := demandOf(t, content, ReadOptions{}).Trace(t.Context(), 100)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(Request{At: time.Second, InputTokens: 10, OutputTokens: 5}, replayed.Requests[1]); diff != "" {
		t.Errorf("the failed request (-want +got):\n%s", diff)
	}
}

func TestLongDemandGivesItsBusiestStretch(t *testing.T) {
	trace, err := demandOf(t, requestFiles()["azure"], ReadOptions{}).Trace(t.Context(), 200)
	if err != nil {
		t.Fatal(err)
	}
	if len(trace.Requests) != 200 || trace.Duration() != 169*time.Second {
		t.Errorf("got %d requests in %s; want 200 that hold the burst", len(trace.Requests), trace.Duration())
	}
	if _, err := demandOf(t, requestFiles()["nginx"], ReadOptions{}).Trace(t.Context(), 200); !errors.Is(err, ErrNoLengths) {
		t.Errorf("an access log gave %v", err)
	}
}
