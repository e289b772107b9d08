package route

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/testkit"
)

// A poser is a replica that gives another engine's name and context.
type poser struct {
	*engine.Client
	kind    engine.Kind
	context int
}

func (p poser) Identify(ctx context.Context) (engine.Identity, error) {
	id, err := p.Client.Identify(ctx)
	id.Kind, id.ContextLength = p.kind, p.context
	return id, err
}

func TestWhatLeavesTheAnswerTheSameIsDropped(t *testing.T) {
	stage := newStage(t, 1, fast)
	g, heard := newRig(t, stage.urls...), stage.listen()
	headers := []string{"X-Vllm-Priority", "-9", "X-Data-Parallel-Rank", "1", "X-Conversation-Id", "c", "X-Override-Bootstrap-Host", "h"}
	for _, c := range []struct{ allow, path, sent, want string }{
		{"", chatPath, `{"priority":-1, "n":1,"id_slot":2 ,"Keep_Alive":"5m","rid":"r","data_parallel_rank":0}`, `{ "n":1}`},
		{"*", chatPath, `{"priority":-1,"id_slot":2}`, `{"priority":-1}`},
		{"", "/api/generate", `{"prompt":"a","keep_alive":0,"shift":true,"options":{"num_ctx":9,"seed":1,"num_gpu":0,"draft_num_predict":4}}`, `{"prompt":"a","options":{"seed":1}}`},
		{"*", "/api/generate", `{"keep_alive":-1,"options":{"num_ctx":9,"num_gpu":0}}`, `{"keep_alive":-1,"options":{"num_gpu":0}}`},
	} {
		g.SetBackends([]Backend{{Pool: g.pool.Pool, AllowFields: []string{c.allow}}})
		g.post(c.path, c.sent, headers...)
		got := <-heard
		if got.body != c.want {
			t.Errorf("of %s\nthe engine got %s", c.sent, got.body)
		}
		for i, passes := range []bool{c.allow == "*", false, false, c.allow == "*"} {
			if name := headers[2*i]; (got.Header.Get(name) != "") != passes {
				t.Errorf("allowing %q, the engine got %s: %q", c.allow, name, got.Header.Get(name))
			}
		}
	}
	g = startRouter(t, startPool(t, posingAs(engine.VLLM, 0), stage.urls...), Options{})
	g.post(responsesPath, `{"model":"sim","input":"hi","request_id":"another's"}`)
	if got := <-heard; got.URL.Path != responsesPath || strings.Contains(got.body, "request_id") {
		t.Errorf("%s got %s", got.URL.Path, got.body)
	}
}

func TestOllamasClientsNeverReloadTheModel(t *testing.T) {
	ollama := testkit.StartOllama(t)
	p := startPool(t, pool.Options{Connect: connectWith(engine.Options{Model: "open"})}, ollama.URL)
	g := startRouter(t, p, Options{Backends: []Backend{{Pool: p.Pool, AllowFields: []string{"options.num_ctx"}}}})
	id, _ := p.Identity()
	ask := func(numCtx, words, tokens int) *reply {
		return g.post("/api/chat", fmt.Sprintf(`{"model":"open","keep_alive":0,"shift":false,"options":{"num_ctx":%d,"num_predict":%d,"temperature":0},"messages":[{"role":"user","content":%q}]}`,
			numCtx, tokens, strings.Repeat(" the", words)))
	}
	for _, numCtx := range []int{id.ContextLength / 2, 8 * id.ContextLength} {
		if got := ask(numCtx, 5, 3); got.status != 200 || !strings.Contains(got.body, `"done":true`) {
			t.Errorf("num_ctx %d: %d %s", numCtx, got.status, got.body)
		}
	}
	ask(8*id.ContextLength, 2*id.ContextLength, 3).wantSaying(t, 400, "error", "context")
	if got := ask(8*id.ContextLength, id.ContextLength-60, 100); !strings.Contains(got.body, "outgrew") || strings.Contains(got.body, `"done":true`) {
		t.Errorf("an answer that outgrows the context: %d %s", got.status, got.body[max(len(got.body)-400, 0):])
	}
	if got := gjson.Get(g.do(http.MethodGet, "/api/ps", "").body, "models.0.context_length").Int(); int(got) != id.ContextLength {
		t.Errorf("the model is loaded with a context of %d, not %d", got, id.ContextLength)
	}
}

func TestPathsThatClientsTry(t *testing.T) {
	g := newRig(t, newStage(t, 1, fast).urls...)
	g.do(http.MethodGet, responsesPath, "", "Connection", "Upgrade", "Upgrade", "websocket").wantError(t, 426, "no_websocket", "POST")
	for path, body := range map[string]string{"/chat/completions": chatBody(short), "/completions": `{"prompt":"a","max_tokens":2}`} {
		if got := g.post(path, body); !got.Whole() || g.record().Route != "/v1"+path {
			t.Errorf("%s: %d %s", path, got.status, got.body)
		}
	}
	if got := g.do(http.MethodGet, "/models/sim", ""); gjson.Get(got.body, "id").Str != "sim" {
		t.Errorf("%d %s", got.status, got.body)
	}
	g.post("/load_lora_adapter", "{}").wantError(t, 404, "unknown_route", `"/load_lora_adapter"`)
}

func TestLlamasOwnRoutes(t *testing.T) {
	stage := stageOn(t, testkit.StartLlama(t).URL)
	g := newRig(t, stage.urls...)
	const body = `{"prompt":"the river","n_predict":4,"temperature":0,"stream":true}`
	for _, path := range []string{"/completion", "/completions"} {
		if got := g.post(path, body); !strings.Contains(got.body, `"stop":true`) || g.record().Sample.OutputTokens != 4 {
			t.Errorf("%s: %d %s", path, got.status, got.body)
		}
	}
	stage.next(cutAfter(2, 0))
	g.post("/completion", body).wantErrorEvent(t, "cannot be continued")
	stage.next(answerWith(503, "busy"), answerWith(200, `{"content":"x := 1","stop":true}`))
	if got := g.post("/infill", `{"input_prefix":"a","input_suffix":"b"}`); gjson.Get(got.body, "content").Str != "x := 1" {
		t.Errorf("/infill: %d %s", got.status, got.body)
	}
}

func TestNoReplyCarriesThePoolsKey(t *testing.T) {
	const key = "sk-s3cr3t/pool+key"
	stage := newStage(t, 1, fast)
	p := startPool(t, pool.Options{}, stage.urls...)
	g := startRouter(t, p, Options{Backends: []Backend{{Pool: p.Pool, EngineKey: key}}})
	for name, play := range map[string]script{
		"a refusal":       answerWith(400, `{"error":{"message":"bad request with Bearer `+key+`"}}`),
		"another member":  answerWith(422, `{"detail":[{"input":{"authorization":"Bearer sk-s3cr3t\/pool\u002Bkey"}}]}`),
		"a proxy's page":  answerWith(403, `<p>no: `+url.QueryEscape(key)+`</p>`),
		"a header":        answerWith(200, textEvent("a")+finishEvent, "X-Debug", "Bearer "+key),
		"a first event":   answerWith(200, `data: {"error":{"code":400,"message":"`+key+`"}}`+"\n\n"),
		"a later event":   answerWith(200, textEvent("a")+`data: {"error":{"code":400,"message":"`+key+`"}}`+"\n\n"),
		"a long message":  answerWith(200, `data: {"error":{"code":400,"message":"`+strings.Repeat("a", 1010)+key+`"}}`+"\n\n"),
		"an error as 200": answerWith(200, `{"error":{"code":400,"message":"`+key+`"}}`),
	} {
		stage.always(play)
		for _, path := range []string{chatPath, responsesPath} {
			got := g.post(path, chatBody(`"stream":true,"input":"hi"`))
			if all := fmt.Sprint(got.header, got.body); strings.Contains(all, "s3cr3t") || name != "a header" && !strings.Contains(all, masked) {
				t.Errorf("%s, on %s: %d %s", name, path, got.status, all)
			}
		}
	}
}
