package route

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/testkit"
)

// stageOn puts two scripted replicas before a real engine.
func stageOn(t *testing.T, engineURL string) *stage {
	target, err := url.Parse(engineURL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: &http.Transport{DisableKeepAlives: true},
	}
	return stageBefore(t, 2, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // or the proxy now and then cuts a stream
		proxy.ServeHTTP(w, r)
	}))
}

func TestOnLlamaServer(t *testing.T) {
	llama := testkit.StartLlama(t)
	stage := stageOn(t, llama.URL)
	const fields = `"stream":true,"stream_options":{"include_usage":true},"max_tokens":20`
	t.Run("replies are its own", func(t *testing.T) {
		g := newRig(t, llama.URL)
		wantEnginesOwnReplies(t, g, llama.URL, "tiny")
		g.post(chatPath, chatBody(`"user":"\q"`)).wantError(t, 400, "invalid_json", "backslashes")
	})
	t.Run("chat is continued", func(t *testing.T) {
		cutEverywhere(t, stage, pool.Options{}, chatPath, chatBody(fields), 1)
	})
	t.Run("a prefill is continued", func(t *testing.T) {
		body := `{"temperature":0,"messages":[{"role":"user","content":"tell me"},{"role":"assistant","content":" the river"}],` + fields + `}`
		cutEverywhere(t, stage, pool.Options{}, chatPath, body, 5)
	})
	t.Run("completions are continued", func(t *testing.T) {
		cutEverywhere(t, stage, pool.Options{}, "/v1/completions", `{"temperature":0,"prompt":"the river",`+fields+`}`, 3)
	})
	t.Run("a stop string holds across the cut", func(t *testing.T) {
		words := strings.Fields(newRig(t, llama.URL).post(chatPath, chatBody(fields)).Text())
		stop := words[6] + " " + words[7]
		cutEverywhere(t, stage, pool.Options{}, chatPath, chatBody(fields+`,"stop":["`+stop+`"]`), 1)
	})
}

func TestOnOllama(t *testing.T) {
	ollama := testkit.StartOllama(t)
	stage := stageOn(t, ollama.URL)
	on := func(model string) pool.Options {
		return pool.Options{Connect: connectWith(engine.Options{Model: model})}
	}
	body := func(model string) string { return strings.Replace(chatBody(streamed), "sim", model, 1) }
	t.Run("replies are its own", func(t *testing.T) {
		g := startRouter(t, startPool(t, on("open"), ollama.URL), Options{})
		wantEnginesOwnReplies(t, g, ollama.URL, "open")
		if got := g.post(chatPath, body("open"), "Origin", "https://elsewhere.test"); !got.Whole() {
			t.Errorf("with a foreign origin: %d %s", got.status, got.body)
		}
		g.post(chatPath, body("absent")).wantError(t, 404, "model_not_found", "open:latest, tiny:latest")
	})
	t.Run("an open template is continued", func(t *testing.T) {
		cutEverywhere(t, stage, on("open"), chatPath, body("open"), 1)
	})
	for name, c := range map[string]struct{ probed, path, body, saying string }{
		"a closed template": {"tiny", chatPath, body("tiny"), "starts a new turn"},
		"another model":     {"open", chatPath, body("tiny"), "proved only for model open"},
		"completions":       {"open", "/v1/completions", `{"model":"open","temperature":0,"prompt":"the river",` + streamed + `}`, "chat template"},
	} {
		t.Run(name+" fails loudly", func(t *testing.T) {
			g := startRouter(t, startPool(t, on(c.probed), stage.urls...), Options{})
			stage.next(cutAfter(3, 0))
			g.post(c.path, c.body).wantErrorEvent(t, c.saying)
		})
	}
}
