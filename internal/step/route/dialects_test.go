package route

import (
	"bytes"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"muster/internal/base/slo"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/testkit"
)

const (
	messagesPath = "/v1/messages"
	aboutRiver   = `"model":"open","messages":[{"role":"user","content":"tell me about the river"}]`
	message      = `{` + aboutRiver + `,"temperature":0,"max_tokens":6`
	ollamaGreedy = `"options":{"temperature":0,"num_predict":6}`
	formType     = "multipart/form-data; boundary=b"
)

func upload(model string) string {
	const part = "--b\r\nContent-Disposition: form-data; name="
	return part + "\"file\"; filename=\"a.wav\"\r\n\r\nRIFF....WAVE\r\n" + part + "\"model\"\r\n\r\n" + model + "\r\n--b--\r\n"
}

// unsteady matches what differs between two replies of one engine, and muster's mark.
var unsteady = regexp.MustCompile(`,?"(id|created_at|expires_at|\w+_duration)":("[^"]*"|\d+)|: muster continued on r\d\n\n`)

// wantOwnReply compares a reply with the engine's. The engine is asked twice, so
// that it has the prompt cached both times.
func (g *rig) wantOwnReply(engineURL, path, body string, headers ...string) {
	g.t.Helper()
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	g.do(method, engineURL+path, body, headers...)
	own, got := g.do(method, engineURL+path, body, headers...), g.do(method, path, body, headers...)
	if own.status != 200 || got.status != 200 || unsteady.ReplaceAllString(got.body, "") != unsteady.ReplaceAllString(own.body, "") {
		g.t.Errorf("%s %s\nthrough muster:\n%d %s\nthe engine's own:\n%d %s", path, body, got.status, got.body, own.status, own.body)
	}
}

// wantSaying checks an error's status, and its message at the protocol's own path.
func (r *reply) wantSaying(t testing.TB, status int, path, saying string) {
	t.Helper()
	if text := gjson.Get(r.body, path); r.status != status || !strings.Contains(text.Str, saying) {
		t.Errorf("got %d %s, want %d with %s saying %q", r.status, r.body, status, path, saying)
	}
}

const anthropicMessage = `[@this].#(type=="error").error.message`

// cutAfterLines breaks the connection a few bytes into the engine's next line.
func cutAfterLines(lines int) script {
	return func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		header, body := recordReply(r, engine)
		w.Header().Set("Content-Type", header.Get("Content-Type"))
		send(w, string(bytes.Join(bytes.SplitAfter(body, []byte("\n"))[:lines], nil))+"ev")
		panic(http.ErrAbortHandler)
	}
}

// wantSameBytesAtEveryCut cuts after each event of so many lines. Nothing but a
// comment may show it.
func wantSameBytesAtEveryCut(t *testing.T, stage *stage, g *rig, path, body string, lines int) {
	t.Helper()
	stage.next()
	g.post(path, body)
	want := g.post(path, body).body
	g.record()
	wantSample := g.record().Sample
	for cut := 0; cut < strings.Count(want, "\n"); cut += lines {
		stage.next(cutAfterLines(cut))
		got, sample := g.post(path, body).body, g.record().Sample
		if steadyMessage(got) != steadyMessage(want) || sample.Outcome != slo.Whole || sample.OutputTokens != wantSample.OutputTokens {
			t.Errorf("cut at line %d, recorded %+v:\n%s\nwant\n%s", cut, sample, got, want)
		}
		g.pool.forgive(t)
	}
}

// cacheShare is how llama.cpp divides a prompt, which depends on the slot that it picks.
var cacheShare = regexp.MustCompile(`"cache_read_input_tokens":\d+,"input_tokens":\d+|,"stop_sequence":null`)

func steadyMessage(body string) string {
	return cacheShare.ReplaceAllString(unsteady.ReplaceAllString(body, ""), "")
}

func TestOtherProtocolsOnLlamaServer(t *testing.T) {
	llama := testkit.StartLlama(t, "-np", "1")
	t.Run("replies are its own", func(t *testing.T) {
		g := newRig(t, llama.URL)
		for _, c := range [][2]string{
			{messagesPath, message + `}`}, {messagesPath + "?beta=true", message + `,"stream":true,"system":"be brief"}`},
			{messagesPath + "/count_tokens", `{` + aboutRiver + `}`}, {"/tokenize", `{"content":"the river"}`}, {"/detokenize", `{"tokens":[600]}`},
		} {
			g.wantOwnReply(llama.URL, c[0], c[1])
		}
		if sample := g.record().Sample; sample.InputTokens != 31 || sample.OutputTokens != 6 {
			t.Errorf("recorded %+v", sample)
		}
	})
	t.Run("it is clear what it does not serve", func(t *testing.T) {
		g := newRig(t, llama.URL)
		g.post("/api/chat", `{`+aboutRiver+`}`).wantSaying(t, 404, "error", "(llama.cpp) does not serve /api/chat")
		g.do(http.MethodGet, "/api/tags", "").wantSaying(t, 404, "error", "does not serve /api/tags")
		g.post("/v1/score", `{}`).wantError(t, 404, "route_not_served", "/v1/score")
		g.post("/v1/audio/transcriptions", upload("tiny"), "Content-Type", formType).wantSaying(t, 501, "error.message", "audio")
		long := strings.Replace(message, "river", strings.Repeat("x", 9000), 1)
		g.post(messagesPath, long+`}`).wantSaying(t, 400, anthropicMessage, "context size")
		g.wantEndings(pool.Rejected, pool.Rejected, pool.Rejected, pool.Rejected)
	})
	t.Run("a message is continued", func(t *testing.T) {
		stage := stageOn(t, llama.URL)
		g := newRig(t, stage.urls...)
		wantSameBytesAtEveryCut(t, stage, g, messagesPath, message+`,"stream":true}`, 3)
		prefilled := strings.Replace(message, `}]`, `},{"role":"assistant","content":" their light"}]`, 1)
		wantSameBytesAtEveryCut(t, stage, g, messagesPath, prefilled+`,"stream":true}`, 12)
	})
	t.Run("ranks and embeddings are its own", func(t *testing.T) {
		model := filepath.Join(t.TempDir(), "ranker.gguf")
		if err := testkit.WriteTinyModel(model, testkit.ModelOptions{Embedding: true}); err != nil {
			t.Fatal(err)
		}
		ranker, embedder := testkit.StartLlama(t, "-m", model, "--reranking"), testkit.StartLlama(t, "-m", model, "--embeddings")
		g := newRig(t, ranker.URL)
		g.wantOwnReply(ranker.URL, "/v1/rerank", `{"query":"river","documents":["the river"]}`)
		g.wantOwnReply(ranker.URL, "/rerank", `{"query":"river","texts":["the river"]}`)
		newRig(t, embedder.URL).wantOwnReply(embedder.URL, "/v1/embeddings", `{"input":"the river"}`)
	})
}

func TestOtherProtocolsOnOllama(t *testing.T) {
	ollama := testkit.StartOllama(t)
	testkit.AddBriefOllamaModel(t, ollama)
	on := func(t *testing.T, model string, urls ...string) *rig {
		p := startPool(t, pool.Options{Connect: connectWith(engine.Options{Model: model})}, urls...)
		return startRouter(t, p, Options{})
	}
	chat, generate := `{`+aboutRiver+`,`+ollamaGreedy, `{"model":"open","prompt":"the river",`+ollamaGreedy
	t.Run("replies are its own", func(t *testing.T) {
		g := on(t, "open", ollama.URL)
		for _, c := range [][2]string{
			{"/api/chat", chat + `}`}, {"/api/chat", chat + `,"stream":false}`}, {"/api/chat", `{"model":"open"}`},
			{"/api/generate", generate + `}`}, {"/api/generate", generate + `,"stream":false}`},
			{messagesPath, message + `}`}, {messagesPath, message + `,"stream":true}`},
			{"/api/ps"}, {"/api/version"}, {"/api/show", `{"name":"tiny"}`},
			{"/api/embed", `{"model":"open","input":"a"}`}, {"/api/embeddings", `{"model":"open","prompt":"a"}`}, {"/v1/embeddings", `{"model":"open","input":"a"}`},
		} {
			g.wantOwnReply(ollama.URL, c[0], c[1])
		}
		g.wantOwnReply(ollama.URL, "/v1/audio/transcriptions", upload("brief"), "Content-Type", formType)
		tags := func(url string) (entries []string) {
			for _, entry := range gjson.Get(g.do(http.MethodGet, url, "").body, "models").Array() {
				entries = append(entries, entry.Raw)
			}
			slices.Sort(entries) // Ollama's order varies
			return entries
		}
		if own, got := tags(ollama.URL+"/api/tags"), tags("/api/tags"); len(own) != 3 || !slices.Equal(got, own) {
			t.Errorf("listed %s, not %s", got, own)
		}
		if r := g.record(); !r.Stream || r.Sample.InputTokens != 31 || r.Sample.OutputTokens != 6 {
			t.Errorf("recorded %+v", r)
		}
		wantJSON(t, g.post(messagesPath+"/count_tokens", `{`+aboutRiver+`}`).message(t), "input_tokens", "31")
	})
	t.Run("an alias is listed and served", func(t *testing.T) {
		p := startPool(t, pool.Options{Connect: connectWith(engine.Options{Model: "open"})}, ollama.URL)
		g := startRouter(t, p, Options{Backends: []Backend{{Pool: p.Pool, Aliases: []string{"friend"}}}})
		listed := gjson.Get(g.do(http.MethodGet, "/api/tags", "").body, `models.#(name=="friend").digest`)
		shown, said := g.post("/api/show", `{"name":"friend"}`), g.post("/api/chat", strings.Replace(chat, "open", "friend", 1)+`}`)
		if !listed.Exists() || shown.status != 200 || !strings.Contains(said.body, `"done":true`) {
			t.Errorf("listed %v, shown %d, said %s", listed, shown.status, said.body)
		}
	})
	t.Run("its command line works", func(t *testing.T) {
		g := on(t, "open", ollama.URL)
		words := gjson.Get(g.post("/api/generate", `{"model":"brief","prompt":"the river","stream":false}`).body, "response").Str
		for want, args := range map[string][]string{"tiny:latest": {"list"}, strings.TrimSpace(words): {"run", "brief", "the river"}} {
			cmd := exec.CommandContext(t.Context(), testkit.Need(t, "ollama"), args...)
			cmd.Env = []string{"OLLAMA_HOST=" + g.url, "HOME=" + t.TempDir()}
			if out, err := cmd.Output(); err != nil || want == "" || !strings.Contains(string(out), want) {
				t.Errorf("ollama %v: %v, %q lacks %q", args, err, out, want)
			}
		}
	})
	stage := stageOn(t, ollama.URL)
	t.Run("an open template is continued", func(t *testing.T) {
		g := on(t, "open", stage.urls...)
		wantSameBytesAtEveryCut(t, stage, g, "/api/chat", chat+`}`, 1)
		wantSameBytesAtEveryCut(t, stage, g, messagesPath, message+`,"stream":true}`, 3)
	})
	t.Run("the rest fails loudly", func(t *testing.T) {
		g := on(t, "tiny", stage.urls...)
		for _, c := range []struct {
			path, body, ending string
			lines              int
		}{
			{"/api/chat", chat + `}`, `\n{"error":"[^"]*starts a new turn.*\n$`, 2},
			{"/api/generate", generate + `}`, `\n{"error":"[^"]*chat template"}\n$`, 2},
			{messagesPath, message + `,"stream":true}`, `\nevent: error\ndata: {"type":"error",.*starts a new turn.*\n\n$`, 9},
		} {
			stage.next(cutAfterLines(c.lines))
			if got := g.post(c.path, strings.Replace(c.body, "open", "tiny", 1)); !regexp.MustCompile(c.ending).MatchString(got.body) {
				t.Errorf("%s ended\n%s", c.path, got.body)
			}
		}
	})
}

func TestEachProtocolIsRefusedInItsOwnShape(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := newRig(t, stage.urls...)
	for fields, saying := range map[string]string{
		`"keep_alive":0`: "keep_alive", `"Template":"x"`: "template",
		`"background":true`: "tie you to one replica", `"options":{},"options":{}`: "twice",
	} {
		g.post("/api/generate", `{`+fields+`}`).wantSaying(t, 400, "error", saying)
	}
	g.post("/api/pull", `{}`).wantSaying(t, 404, "error", "muster does not serve")
	g.post(messagesPath, `{}`).wantSaying(t, 400, anthropicMessage, "messages must be")
	g.post(messagesPath, message+`,"kv_transfer_params":{"a":1}}`).wantSaying(t, 400, anthropicMessage, "--allow-field")
	g.post(messagesPath+"/batches", `{}`).wantSaying(t, 404, anthropicMessage, "muster does not serve")
	g.post("/v1/rerank", `{"lora_path":"a"}`).wantError(t, 400, "privileged_field", "lora_path")
	if calls := stage.calls.Load(); calls != 0 {
		t.Errorf("%d requests reached the engine", calls)
	}
}

func TestUploadsAndScoresGoByModelAndAreRetried(t *testing.T) {
	chat, other := newStage(t, 1, fast), newStage(t, 2, fast)
	first, second := startPool(t, pool.Options{}, chat.urls...), startPool(t, pool.Options{Name: "other"}, other.urls...)
	g := startRouter(t, second, Options{Backends: []Backend{{Pool: first.Pool}, {Pool: second.Pool, Aliases: []string{"ears"}}}})
	echo := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		send(w, string(body))
	}
	for path, c := range map[string]struct{ contentType, body string }{
		"/v1/audio/transcriptions": {formType, upload("ears")}, "/v1/audio/translations": {formType, upload("ears")},
		"/v1/score": {"application/json", `{"model":"ears"}`}, "/score": {"application/json", `{"model":"ears"}`}, "/v2/rerank": {"application/json", `{"model":"ears"}`},
	} {
		other.next(answerWith(503, "busy"), echo)
		got := g.post(path, c.body, "Content-Type", c.contentType)
		if got.body != strings.Replace(c.body, "ears", "sim", 1) || got.header.Get("Content-Type") != c.contentType || chat.calls.Load() != 0 {
			t.Errorf("%s: %d %s", path, got.status, got.body)
		}
		g.wantEndings(pool.Busy, pool.Whole)
	}
}
