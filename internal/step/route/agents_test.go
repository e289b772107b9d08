package route

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/replica/sim"
)

// posingAs makes a pool take its simulated replicas for another engine.
func posingAs(kind engine.Kind, context int) pool.Options {
	return pool.Options{Connect: func(url string) pool.Engine { return poser{engine.NewClient(url, engine.Options{}), kind, context} }}
}

func words(seed, n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "w%d ", (seed*7919+i*31)%100_003)
	}
	return text.String()
}

// claudeTurn is a turn as Claude Code sends it: a new stamp each time, and a mark
// on the last message, which is a block only while it carries one.
func claudeTurn(conversation, turn int) string {
	const mark = `,"cache_control":{"type":"ephemeral"}`
	var messages []string
	for i := range turn {
		messages = append(messages, fmt.Sprintf(`{"role":"user","content":%q},{"role":"assistant","content":"ok"}`, words(100*conversation+i+1, 500)))
	}
	messages = append(messages, fmt.Sprintf(`{"role":"user","content":[{"type":"text","text":%q%s}]}`, words(100*conversation+turn+1, 500), mark))
	return fmt.Sprintf(`{"model":"claude-opus-5-6","messages":[%s],"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2.1.358.1a2; cc_entrypoint=sdk-cli; cch=%05x;"},`+
		`{"type":"text","text":%q%s}],"max_tokens":2,"thinking":{"type":"adaptive"},"stream":true}`, strings.Join(messages, ","), 977*conversation+turn, words(0, 1500), mark)
}

func TestStampedConversationsStayHome(t *testing.T) {
	var urls []string
	var begun atomic.Int32
	for range 4 {
		stage := newStage(t, 1, fast)
		stage.always(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
			// The first turns overlap, and so are spread.
			for begun.Add(1); begun.Load() < 12 && r.Context().Err() == nil; {
				time.Sleep(time.Millisecond)
			}
			engine.ServeHTTP(w, r)
		})
		urls = append(urls, stage.urls...)
	}
	g := newRig(t, urls...)
	ask := func(conversation, turn int) string {
		got := g.post(messagesPath, claudeTurn(conversation, turn))
		if got.status != 200 || !strings.Contains(got.body, "message_stop") {
			t.Errorf("%d %s", got.status, got.body)
		}
		return got.header.Get(ReplicaHeader)
	}
	homes, stayed := make([]string, 12), 0
	var first sync.WaitGroup
	for conversation := range homes {
		first.Go(func() { homes[conversation] = ask(conversation, 0) })
	}
	first.Wait()
	for turn := 1; turn < 10; turn++ {
		for i := range homes {
			conversation := (5*i + turn) % 12 // no order that taking turns could keep
			home := homes[conversation]
			if homes[conversation] = ask(conversation, turn); homes[conversation] == home {
				stayed++
			}
		}
	}
	used := len(slices.Compact(slices.Sorted(slices.Values(homes))))
	t.Logf("%d of 108 later turns stayed home", stayed)
	if stayed < 103 || used < 3 {
		t.Errorf("%d of 108 later turns stayed home, on %d replicas", stayed, used)
	}
}

func TestNoEngineSeesTheStamp(t *testing.T) {
	stage := newStage(t, 1, fast)
	g, heard := newRig(t, stage.urls...), stage.listen()
	const stamp, user = `x-anthropic-billing-header: cc_version=2.1; cch=1a2b3;`, `{"role":"user","content":"hi"}`
	for _, c := range []struct{ path, body, cut string }{
		{messagesPath, `{"system":[{"type":"text","text":"` + stamp + `"}, {"type":"text","text":"Be brief"}],"messages":[` + user + `]}`, `{"type":"text","text":"` + stamp + `"}, `},
		{messagesPath, `{"system":"` + stamp + `\nBe brief","messages":[` + user + `]}`, stamp + `\n`},
		{chatPath, `{"messages":[{"role":"system","content":"` + stamp + `\n\nBe brief"},` + user + `]}`, stamp + `\n\n`},
		{chatPath, `{"messages":[{"role":"user","content":"` + stamp + ` is what?"}]}`, ""},
	} {
		g.post(c.path, c.body)
		if got := (<-heard).body; strings.Contains(got, "billing") != (c.cut == "") || !strings.Contains(got, "Be brief") && c.cut != "" ||
			c.path == chatPath && got != strings.Replace(c.body, c.cut, "", 1) || !gjson.Valid(got) {
			t.Errorf("of %s\nthe engine got %s", c.body, got)
		}
	}
}

func TestTheModelsNameIsPartOfAPrefix(t *testing.T) {
	p := startPool(t, pool.Options{}, sim.Start(t, fast).URL)
	var blocks []uint64
	g := startRouter(t, p, Options{Backends: []Backend{{Pool: p.Pool, Aliases: []string{"other"}}}})
	for _, model := range []string{"sim", "other", "adapter"} {
		g.post(chatPath, fmt.Sprintf(`{"model":%q,"max_tokens":1,"messages":[{"role":"user","content":%q}]}`, model, words(1, 200)))
		blocks = append(blocks, g.record().Blocks[0])
		g.awaitIdle()
	}
	if blocks[0] != blocks[1] || blocks[0] == blocks[2] {
		t.Errorf("the model, its alias and an adapter begin with %x", blocks)
	}
}

func TestUnknownNames(t *testing.T) {
	big, small := newStage(t, 1, sim.Options{Speed: 1000, Model: "big"}), newStage(t, 1, sim.Options{Speed: 1000, Model: "small"})
	a, b := startPool(t, posingAs(engine.VLLM, 0), big.urls...), startPool(t, pool.Options{Name: "b"}, small.urls...)
	g, heardBig, heardSmall := startRouter(t, a, Options{}), big.listen(), small.listen()
	ask := func(path, model string) *reply {
		return g.post(path, `{"model":"`+model+`","input":"hi","messages":[{"role":"user","content":"hi"}]}`)
	}
	wantAsked := func(heard <-chan received, model string) {
		t.Helper()
		if len(heard) != 1 || gjson.Get((<-heard).body, "model").Str != model {
			t.Fatalf("the engine was not asked once for %s", model)
		}
	}
	ask(messagesPath, "claude-opus-5-6")
	wantAsked(heardBig, "big")
	ask(responsesPath, "gpt-5.5")
	wantAsked(heardBig, "big")
	ask(responsesPath, "gpt-oss-20b").wantError(t, 404, "model_not_found", "--alias '*'")
	ask(chatPath, "bgi").wantError(t, 404, "model_not_found", "choose from big")

	g.SetBackends([]Backend{{Pool: a.Pool}, {Pool: b.Pool, Aliases: []string{AnyModel}}})
	ask(chatPath, "anything")
	wantAsked(heardSmall, "small")
	ask(chatPath, "big")
	wantAsked(heardBig, "big")
	if got := g.do(http.MethodGet, modelsPath, ""); strings.Contains(got.body, `"*"`) {
		t.Errorf("listed %s", got.body)
	}
	g.SetBackends([]Backend{{Pool: pool.New(pool.Options{Name: "starting"})}, {Pool: b.Pool, Aliases: []string{AnyModel}}})
	ask(chatPath, "big").wantError(t, 503, "no_replica", "no replica has served yet")
}

// refuseOverflow plays an engine whose context leaves room for so many tokens.
// It notes each limit that it is asked for.
func refuseOverflow(limits chan<- int, room int, refusal func(limit int) script) script {
	return func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		body, _ := io.ReadAll(r.Body)
		limit := int(gjson.GetBytes(body, "max_tokens").Int())
		limits <- limit
		if r.Body = io.NopCloser(strings.NewReader(string(body))); limit > room {
			refusal(limit)(w, r, engine)
			return
		}
		engine.ServeHTTP(w, r)
	}
}

func sglangWords(prompt, limit int) string {
	return fmt.Sprintf("Requested token count exceeds the model's maximum context length of 32768 tokens. You requested a total of %d tokens: "+
		"%d tokens from the input messages and %d tokens for the completion.", prompt+limit, prompt, limit)
}

// inStream is how SGLang refuses on Messages: under 200, after message_start, with no number.
func inStream(words string) script {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "text/event-stream")
		send(w, "event: message_start\n"+`data: {"type":"message_start","message":{"usage":{}}}`+"\n\n")
		send(w, "event: error\n"+`data: {"type":"error","error":{"type":"invalid_request_error","message":"`+words+`"}}`+"\n\n")
	}
}

func TestATokenLimitIsLoweredToWhatTheContextLeaves(t *testing.T) {
	stage := newStage(t, 2, sim.Options{Speed: 1000, AnswerTokens: 4})
	g := newRig(t, stage.urls...)
	const hi = `"messages":[{"role":"user","content":"hi"}],"max_tokens":128000`
	for path, body := range map[string]string{
		chatPath: `{` + hi + `}`, "/v1/completions": `{"prompt":"hi","max_tokens":128000}`, messagesPath: `{` + hi + `,"stream":true}`,
		responsesPath: `{"input":"hi","max_output_tokens":128000,"stream":true}`,
	} {
		for _, prompt := range []int{6000, 32700} {
			limits := make(chan int, 20)
			stage.always(refuseOverflow(limits, 32768-prompt, func(limit int) script {
				if path == messagesPath {
					return inStream(sglangWords(prompt, limit))
				}
				return answerWith(400, `{"object":"error","code":400,"message":"`+sglangWords(prompt, limit)+`"}`)
			}))
			got := g.post(path, body)
			if prompt == 6000 {
				if got.status != 200 || strings.Contains(got.body, "exceeds") || len(limits) != 2 || <-limits != 128000 || <-limits != 26768 {
					t.Errorf("%s: %d %s", path, got.status, got.body)
				}
				g.wantEndings(pool.Whole)
				continue
			}
			cue := map[string]string{messagesPath: "prompt is too long: 32700 tokens > 31744 maximum", responsesPath: `"code":"context_length_exceeded"`}[path]
			if got.status != 400 || !strings.Contains(got.body, cue) || !strings.Contains(got.body, sglangWords(prompt, 128000)) || len(limits) != 1 {
				t.Errorf("%s with no room: %d %s", path, got.status, got.body)
			}
			g.wantEndings(pool.Rejected)
		}
	}
	stage.always(answerWith(400, `{"error":{"code":400,"message":"request (5019 tokens) exceeds the available context size (4096 tokens), try increasing it"}}`))
	got := g.post(responsesPath, `{"input":"hi","stream":true}`, "Originator", "codex_exec")
	if _, data, _ := strings.Cut(got.body, "event: response.failed\ndata: "); gjson.Get(data, "response.error.code").Str != "context_length_exceeded" {
		t.Errorf("Codex got %d %s", got.status, got.body)
	}
}

func TestVLLMIsNotAskedForMoreThanItsContext(t *testing.T) {
	stage := newStage(t, 1, sim.Options{Speed: 1000, AnswerTokens: 4, ContextLength: 2048})
	g := startRouter(t, startPool(t, posingAs(engine.VLLM, 2048), stage.urls...), Options{})
	for _, stream := range []bool{true, false} {
		ask := func(tokens int) *reply {
			stage.calls.Store(0)
			return g.post(messagesPath, fmt.Sprintf(`{"model":"sim","max_tokens":128000,"stream":%t,"messages":[{"role":"user","content":%q}]}`, stream, strings.Repeat(" the", tokens)))
		}
		if got := ask(10); got.status != 200 || !strings.Contains(got.body, "end_turn") || stage.calls.Load() != 1 {
			t.Errorf("%d %s, after %d calls", got.status, got.body, stage.calls.Load())
		}
		ask(1950).wantSaying(t, 400, anthropicMessage, "prompt is too long")
		ask(3000).wantSaying(t, 400, anthropicMessage, "prompt is too long")
	}
}

func TestVLLMsBrokenStreamForABadSchemaIsARefusal(t *testing.T) {
	stage := newStage(t, 3, fast)
	g := startRouter(t, startPool(t, posingAs(engine.VLLM, 0), stage.urls...), Options{})
	stage.always(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		body, _ := io.ReadAll(r.Body)
		if !gjson.GetBytes(body, "stream").Bool() {
			answerWith(400, `{"error":{"message":"Grammar error: Invalid type: nope","code":400}}`)(w, r, engine)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		if r.URL.Path == messagesPath {
			send(w, "event: error\n"+`data: {"type":"error","error":{"type":"internal_error","message":"2 validation errors for ChatCompletionStreamResponse"}}`+"\n\n")
			return
		}
		send(w, "event: response.created\n"+`data: {"type":"response.created","response":{"status":"in_progress"}}`+"\n\n")
		panic(http.ErrAbortHandler)
	})
	for path, fields := range map[string]string{messagesPath: `"max_tokens":9,"messages":[{"role":"user","content":"hi"}]`, responsesPath: `"input":"hi"`} {
		g.post(path, `{"model":"sim","stream":true,`+fields+`}`).wantSaying(t, 400, "error.message", "Invalid type: nope")
		g.wantEndings(pool.Rejected)
	}
}

func TestSGLangsAbortedAnswerIsNotTakenAsWhole(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := startRouter(t, startPool(t, posingAs(engine.SGLang, 0), stage.urls...), Options{})
	// Only on OpenAI's routes does it say that it gave up.
	abort := func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		if r.URL.Path != chatPath && r.URL.Path != "/v1/completions" {
			t.Errorf("it was asked at %s", r.URL.Path)
		}
		header, body := recordReply(r, engine)
		w.Header().Set("Content-Type", header.Get("Content-Type"))
		if events := strings.SplitAfter(string(body), "\n\n"); len(events) > 3 {
			send(w, strings.Join(events[:3], ""))
			send(w, strings.Replace(finishEvent, "stop", "abort", 1))
		} else {
			send(w, strings.Replace(string(body), `"length"`, `"abort"`, 1))
		}
	}
	text := func(r *reply) (all string) {
		for line := range strings.Lines(r.body) {
			for _, path := range []string{"message.content", "response", "delta.text", "content.0.text"} {
				all += gjson.Get(line, path).Str
			}
		}
		return all
	}
	for path, end := range map[string]string{messagesPath: "max_tokens", "/api/chat": `"done_reason":"length"`, "/api/generate": `"eval_count":12`} {
		for _, stream := range []bool{true, false} {
			body := fmt.Sprintf(`{"model":"sim","stream":%t,"max_tokens":12,"options":{"num_predict":12,"temperature":0},"temperature":0,"prompt":"hi","messages":[{"role":"user","content":"hi"}]}`, stream)
			want := g.post(path, body)
			stage.next(abort)
			got := g.post(path, body)
			if text(got) == "" || text(got) != text(want) || !strings.Contains(got.body, end) || strings.Contains(got.header.Get("Content-Type"), "ndjson") != (stream && path != messagesPath) {
				t.Fatalf("%s: got %v %s\nwant %s", path, got.header, got.body, want.body)
			}
			g.wantEndings(pool.Whole, pool.Failed, pool.Whole)
		}
	}
}

func TestAdaptiveThinkingLeavesPlainTextToBeContinued(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := newRig(t, stage.urls...)
	stage.next(cutAfter(5, 0))
	got := g.post(messagesPath, `{"max_tokens":20,"stream":true,"thinking":{"type":"adaptive"},"messages":[{"role":"user","content":"hi"}]}`)
	if !strings.Contains(got.body, "muster continued on") || !strings.Contains(got.body, "message_stop") {
		t.Errorf("%d %s", got.status, got.body)
	}
}
