package route

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/testkit"
)

var eager = Options{Limits: Limits{KeepAlive: 5 * time.Millisecond}}

const hello = `"model":"sim","stream":true,"messages":[{"role":"user","content":"hi"}]`

// waitingStreams has each protocol's keep-alive, and what marks its whole answer and its error.
var waitingStreams = []struct{ path, body, contentType, alive, end, failure string }{
	{chatPath, `{` + hello + `}`, "text/event-stream", ": keep-alive\n\n", "data: [DONE]", `"error":{"message":`},
	{"/v1/completions", `{"stream":true,"prompt":"hi"}`, "text/event-stream", ": keep-alive\n\n", "data: [DONE]", `"error":{"message":`},
	{messagesPath, `{` + hello + `,"max_tokens":4}`, "text/event-stream", "event: ping\n", "event: message_stop", "event: error\n"},
	{"/v1/responses", `{"model":"sim","stream":true,"input":"hi"}`, "text/event-stream", ": keep-alive\n\n", "event: response.completed", "event: error\n"},
	{"/api/chat", `{` + hello + `}`, "application/x-ndjson", `"content":""},"done":false}`, `"done":true`, `{"error":"`},
}

// gated holds a request until the gate is closed, and then plays a script, or lets the engine answer.
func gated(gate <-chan struct{}, then script) script {
	return func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		select {
		case <-gate:
		case <-r.Context().Done():
		}
		if then == nil {
			engine.ServeHTTP(w, r)
		} else {
			then(w, r, engine)
		}
	}
}

// oneSlot is a pool of one replica that takes one request. As SGLang, it serves every protocol over chat.
func oneSlot(t *testing.T, stage *stage) *testPool {
	options := posingAs(engine.SGLang, 0)
	options.Settings.Schedule = schedule.Config{Concurrency: 1, MaxWait: time.Hour}
	return startPool(t, options, stage.urls...)
}

func TestAStreamThatWaitsIsKeptAliveUntilItsAnswerOrItsError(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := startRouter(t, oneSlot(t, stage), eager)
	for _, c := range waitingStreams {
		for _, ending := range []string{"an answer", "the engine's refusal", "the pool's refusal"} {
			slot, err := g.pool.Acquire(t.Context(), pool.Request{})
			if err != nil {
				t.Fatal(err)
			}
			if stage.next(); ending == "the engine's refusal" {
				stage.next(answerWith(400, "{\n\"error\":{\"message\":\"no such tool\"}}"))
			}
			response := g.open(http.MethodPost, c.path, c.body)
			begun := readUntil(t, response, c.alive) + readUntil(t, response, c.alive)
			want, unwanted, saying, status := c.end, c.failure, "", 200
			switch ending {
			case "the engine's refusal":
				want, unwanted, saying, status = c.failure, c.end, "no such tool", 400
			case "the pool's refusal":
				want, unwanted, saying, status = c.failure, c.end, "longest wait", 503
				g.pool.Configure(pool.Settings{Schedule: schedule.Config{Concurrency: 1, MaxWait: time.Nanosecond}})
				testkit.Eventually(t, "it is refused", func() bool { return g.pool.Status().Waiting == 0 })
				g.pool.Configure(pool.Settings{Schedule: schedule.Config{Concurrency: 1, MaxWait: time.Hour}})
			}
			slot.Release(pool.Result{Ending: pool.ClientLeft})
			got := readReply(response, begun)
			response.Body.Close()
			if got.status != 200 || got.header.Get("Content-Type") != c.contentType || got.header.Get(RequestIDHeader) == "" || got.readErr != nil ||
				!strings.Contains(got.body, want) || !strings.Contains(got.body, saying) || strings.Contains(got.body, unwanted) {
				t.Errorf("%s, after %s: %d %v (%v)\n%s", c.path, ending, got.status, got.header, got.readErr, got.body)
			}
			for line := range strings.Lines(got.body) {
				if data, ok := strings.CutPrefix(line, "data: "); (ok || line[0] == '{') && data != "[DONE]\n" && !gjson.Valid(data) {
					t.Errorf("%s, after %s: a line is not JSON: %s", c.path, ending, line)
				}
			}
			if record := g.record(); record.Status != status {
				t.Errorf("%s, after %s: recorded as %d", c.path, ending, record.Status)
			}
			g.awaitIdle()
		}
	}
}

func TestWhatEndsSoonerKeepsItsStatusAndHeaders(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := startRouter(t, oneSlot(t, stage), Options{Limits: Limits{KeepAlive: time.Hour}})
	stage.next(answerWith(400, `{"error":{"message":"no such tool"}}`, "X-Engine", "yes"))
	if got := g.post(chatPath, `{`+hello+`}`); got.status != 400 || got.header.Get("X-Engine") != "yes" {
		t.Errorf("got %d %v", got.status, got.header)
	}
}

func TestACallThatDoesNotStreamGetsNoKeepAlive(t *testing.T) {
	stage, gate := newStage(t, 1, fast), make(chan struct{})
	g := startRouter(t, oneSlot(t, stage), eager)
	stage.next(gated(gate, answerWith(400, `{"error":{"message":"no such tool"}}`)))
	time.AfterFunc(20*eager.Limits.KeepAlive, func() { close(gate) })
	if got := g.post(chatPath, chatBody(`"stream":false`)); got.status != 400 || got.body[0] != '{' {
		t.Errorf("got %d %q", got.status, got.body)
	}
}

func TestKeepAlivesCoverAPrefillAndTheMoveToAnotherReplica(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := startRouter(t, startPool(t, pool.Options{}, stage.urls...), eager)
	body := chatBody(`"stream":true,"max_tokens":20`)
	want := g.post(chatPath, body)
	prefill, move := make(chan struct{}), make(chan struct{})
	stage.next(gated(prefill, cutAfter(5, 0)), gated(move, nil))
	response := g.open(http.MethodPost, chatPath, body)
	defer response.Body.Close()
	begun := readUntil(t, response, ": keep-alive")
	close(prefill)
	testkit.Eventually(t, "the stream has moved", func() bool { return stage.calls.Load() >= 3 })
	for !strings.Contains(begun, "data: ") || !strings.HasSuffix(begun, ": keep-alive\n\n") {
		begun += readUntil(t, response, "\n")
	}
	close(move)
	readReply(response, begun).wantSameAnswer(t, want)
}

func TestAStreamThatIsOpenedEarlyIsKeptAliveUntilItsFirstToken(t *testing.T) {
	stage, gate := newStage(t, 1, fast), make(chan struct{})
	g := startRouter(t, oneSlot(t, stage), eager)
	stage.next(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		answerWith(200, `data: {"id":"x","choices":[{"index":0,"delta":{"role":"assistant"}}]}`+"\n\n")(w, r, nil)
		<-gate
		send(w, textEvent("hi")+finishEvent+"data: [DONE]\n\n")
	})
	response := g.open(http.MethodPost, chatPath, `{`+hello+`}`)
	defer response.Body.Close()
	begun := func() string {
		defer close(gate)
		return readUntil(t, response, "}}]}\n\n: keep-alive\n\n")
	}()
	if got := readReply(response, begun); !got.Whole() || got.Text() != "hi" {
		t.Error(got.body)
	}
}

func TestAfterKeepAlivesAReplyInOnePieceIsALineOrAnError(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := startRouter(t, startPool(t, posingAs(engine.Ollama, 0), stage.urls...), eager)
	for _, c := range []struct{ path, body, reply, want string }{
		{"/api/generate", `{"model":"sim"}`, `{"response":"","done":true,"done_reason":"load"}`, `"done_reason":"load"}` + "\n"},
		{chatPath, `{` + hello + `}`, `{"choices":[{"message":{"content":"hi"},"finish_reason":"stop"}]}`, `data: {"error":{`},
	} {
		gate := make(chan struct{})
		stage.next(gated(gate, answerWith(200, c.reply)))
		response := g.open(http.MethodPost, c.path, c.body)
		close(gate)
		if got := readReply(response, ""); !strings.Contains(got.body, c.want) || got.readErr != nil {
			t.Errorf("%s: %v\n%s", c.path, got.readErr, got.body)
		}
		response.Body.Close()
	}
}

func TestCodexIsKeptAliveByEventsAndThenToldOfAnOverflow(t *testing.T) {
	stage, gate := newStage(t, 1, fast), make(chan struct{})
	g := startRouter(t, oneSlot(t, stage), eager)
	stage.always(gated(gate, answerWith(400, `{"error":{"code":"context_length_exceeded","message":"This model's maximum context length is 10 tokens. However, you requested 20 tokens"}}`)))
	response := g.open(http.MethodPost, "/v1/responses", `{"model":"sim","stream":true,"input":"hi"}`, "Originator", "codex_cli_rs")
	defer response.Body.Close()
	readUntil(t, response, "event: keepalive\ndata: {\"type\":\"keepalive\"}\n\n")
	close(gate)
	if got := readReply(response, ""); !strings.Contains(got.body, "event: response.failed") || !strings.Contains(got.body, "context_length_exceeded") {
		t.Error(got.body)
	}
}

func TestAClientThatLeavesWhileKeptAliveLeavesTheQueue(t *testing.T) {
	g := startRouter(t, oneSlot(t, newStage(t, 1, fast)), eager)
	slot, err := g.pool.Acquire(t.Context(), pool.Request{})
	if err != nil {
		t.Fatal(err)
	}
	defer slot.Release(pool.Result{Ending: pool.ClientLeft})
	g.open(http.MethodPost, chatPath, `{`+hello+`}`).Body.Close()
	if record := g.record(); record.Error != "client_left" || g.pool.Status().Waiting != 0 {
		t.Errorf("recorded as %+v", record)
	}
}
