package engine

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/base/invalid"
	"muster/internal/replica/sim"
	"muster/internal/testkit"
	"muster/internal/traffic/wire"
)

func TestEnginesThatWereOnlyRead(t *testing.T) {
	for _, c := range []struct {
		routes routes
		want   Identity
		load   Load
	}{
		{vllmRoutes, Identity{Kind: VLLM, Version: "0.18.0", Model: "chat", Models: []string{"chat", "sql"}, Adapters: []string{"sql"},
			ContextLength: 8192, KVTokens: 4096 * 128, Weights: "Llama-3-8B", Prompt: unset}, Load{Running: 7, Waiting: 2, KV: 0.5}},
		{sglangRoutes, Identity{Kind: SGLang, Version: "0.5.5", Model: "Qwen/Qwen3-8B", Models: []string{"Qwen/Qwen3-8B"},
			ContextLength: 40960, Slots: 48, Weights: "Qwen3-8B default fp8", Prompt: unset, Settings: unset}, Load{Running: 7, Waiting: 2, KV: 0.5}},
		{tgiRoutes, Identity{Kind: TGI, Version: "3.3.6", Model: "org/model", Models: []string{"org/model"},
			ContextLength: 4096, Slots: 128, Weights: "e985a63cdc13", Prompt: unset}, Load{Running: 7, Waiting: 2, KV: 0}},
	} {
		t.Run(string(c.want.Kind), func(t *testing.T) {
			client := c.routes.client(t, Options{})
			if diff := cmp.Diff(c.want, mustIdentify(t, client)); diff != "" {
				t.Error(diff)
			}
			mustWork(t, client)
			if load, err := client.Load(t.Context()); err != nil || load != c.load {
				t.Errorf("load %+v, %v; want %+v", load, err, c.load)
			}
			if n, err := client.CountTokens(t.Context(), "Hello world"); err != nil || n != 2 {
				t.Errorf("counted %d, %v; want 2", n, err)
			}
		})
	}
}

func mustWork(t *testing.T, c *Client) {
	t.Helper()
	if err := errors.Join(c.Probe(t.Context()), c.Generate(t.Context())); err != nil {
		t.Fatal(err)
	}
}

func mustLackExtras(t *testing.T, c *Client) {
	t.Helper()
	if _, err := c.Load(t.Context()); !errors.Is(err, ErrNoMetrics) {
		t.Errorf("Load: %v, want ErrNoMetrics", err)
	}
	if _, err := c.CountTokens(t.Context(), "word"); !errors.Is(err, ErrNoTokenizer) {
		t.Errorf("CountTokens: %v, want ErrNoTokenizer", err)
	}
}

// mustRefuse requires a permanent error that holds each of the phrases.
func mustRefuse(t *testing.T, c *Client, want error, phrases ...string) {
	t.Helper()
	_, err := c.Identify(t.Context())
	if !errors.Is(err, want) || !invalid.Is(err) {
		t.Fatalf("got %v, want %q as bad input", err, want)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q does not say %q", err, phrase)
		}
	}
}

func TestAPlainOpenAIServer(t *testing.T) {
	c := plainRoutes.client(t, Options{})
	if id := mustIdentify(t, c); id.Kind != Generic || id.Model != "m" {
		t.Errorf("identified as %v", id)
	}
	mustWork(t, c)
	mustLackExtras(t, c)

	unlisted := routes{"GET /health": "", "POST /v1/chat/completions": chatReply}
	mustRefuse(t, unlisted.client(t, Options{}), ErrModel, "lists none", "--model")
	mustWork(t, unlisted.client(t, Options{Model: "m"}))
}

func TestWhatCountsAsDrift(t *testing.T) {
	want := mustIdentify(t, vllmRoutes.client(t, Options{}))
	for _, c := range []struct{ old, new, difference string }{
		{"/mnt/a/", "/data/", ""},
		{"1798177179", "1798179999", ""},
		{"8192", "4096", "context length is 4096, not 8192"},
		{"0.18.0", "0.19.0", "version is 0.19.0, not 0.18.0"},
		{"Llama-3-8B", "Llama-3-8B-FP8", "weights is Llama-3-8B-FP8, not Llama-3-8B"},
		{`"chat"`, `"talk"`, "model is talk, not chat"},
		{`"sql"`, `"law"`, ""}, // An adapter that a request must name changes no other answer.
	} {
		got := mustIdentify(t, vllmRoutes.edited(c.old, c.new).client(t, Options{}))
		found := ""
		for _, d := range want.Differences(got) {
			found += d.String()
		}
		if found != c.difference || (got.Fingerprint() == want.Fingerprint()) != (found == "") {
			t.Errorf("%s to %s: %q, fingerprints %s and %s; want %q", c.old, c.new, found, want.Fingerprint(), got.Fingerprint(), c.difference)
		}
	}
	if d := (Identity{Kind: LlamaCpp, Model: "/a/m.gguf", Slots: 2}).Differences(Identity{Kind: LlamaCpp, Model: "/b/m.gguf", Slots: 4}); d != nil {
		t.Errorf("a folder and a slot count gave %v", d)
	}
}

func TestChoosingAModel(t *testing.T) {
	if id := mustIdentify(t, vllmRoutes.client(t, Options{Model: "sql"})); id.Model != "sql" || id.ContextLength != 8192 {
		t.Errorf("an adapter should have its base's context length: %+v", id)
	}
	twoNames := vllmRoutes.edited("/mnt/a/sql", "/mnt/a/Llama-3-8B", `"parent":"chat"`, `"parent":null`)
	if id := mustIdentify(t, twoNames.client(t, Options{})); id.Model != "chat" {
		t.Errorf("two names for one model: chose %q", id.Model)
	}
	mustRefuse(t, vllmRoutes.client(t, Options{Model: "caht"}), ErrModel, `"caht"`, "chat, sql", "--model")
}

func TestAnEngineThatIsNotUpYetIsNoPermanentError(t *testing.T) {
	dead := sim.Start(t, sim.Options{})
	dead.Kill()
	for name, c := range map[string]*Client{
		"refused":        clientFor(t, dead.URL, Options{}),
		"loading":        clientFor(t, sim.Start(t, sim.Options{StartupDelay: time.Hour}).URL, Options{}),
		"empty listing":  vllmRoutes.with(routes{"GET /v1/models": `{"data":[]}`}).client(t, Options{}),
		"a detail fails": vllmRoutes.with(routes{"GET /version": "503 "}).client(t, Options{}),
		"its mark fails": tgiRoutes.with(routes{"GET /info": "502 "}).client(t, Options{}),
	} {
		if id, err := c.Identify(t.Context()); err == nil || invalid.Is(err) || id.Kind != "" {
			t.Errorf("%s: got %v, %v", name, id, err)
		}
	}
}

func TestGenerateUsesTheRouteThatTheModelHas(t *testing.T) {
	const chat, completions, embeddings = "POST /v1/chat/completions", "POST /v1/completions", "POST /v1/embeddings"
	vector := `needs model,input {"data":[{"embedding":[0.1]}]}`
	for name, c := range map[string]struct {
		changes routes
		fails   string
		embeds  bool
	}{
		"base model":      {changes: routes{chat: "400 no chat template", completions: `needs prompt {"choices":[{"text":"a"}]}`}},
		"embedding model": {changes: routes{chat: "404 ", embeddings: vector}, embeds: true},
		"encoder on llama.cpp": {changes: routes{chat: "500 the current context does not logits computation. skipping", embeddings: vector},
			embeds: true},
		"broken":    {changes: routes{chat: `500 {"error":{"message":"out of memory"}}`, embeddings: vector}, fails: "500: out of memory"},
		"aborted":   {changes: routes{chat: `{"choices":[{"finish_reason":"abort"}]}`}, fails: "without a result"},
		"not JSON":  {changes: routes{chat: "<html>"}, fails: "without a result"},
		"none work": {changes: routes{chat: "400 no chat template"}, fails: "no chat template"},
	} {
		client := vllmRoutes.with(c.changes).client(t, Options{})
		err := client.Generate(t.Context())
		if (err == nil) != (c.fails == "") || err != nil && !strings.Contains(err.Error(), c.fails) || client.EmbeddingsOnly() != c.embeds {
			t.Errorf("%s: %v, embeddings only %v; want %q, %v", name, err, client.EmbeddingsOnly(), c.fails, c.embeds)
		}
	}
}

func TestTheKeyIsNeitherShownNorRedirected(t *testing.T) {
	echo := routes{"GET /v1/models": `401 {"error":"sk-wrong is not valid"}`}
	mustRefuse(t, echo.client(t, Options{Key: "sk-wrong"}), ErrKey, "*** is not valid", "--engine-key-env")

	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("followed a redirect") }))
	defer elsewhere.Close()
	redirect := httptest.NewServer(http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	defer redirect.Close()
	if err := clientFor(t, redirect.URL, Options{Key: "k"}).Probe(t.Context()); statusOf(err) != http.StatusTemporaryRedirect {
		t.Errorf("got %v", err)
	}
}

func TestOllamaGoesOnLoadingAfterItsCallerGivesUp(t *testing.T) {
	ollama := routes{
		"GET /v1/models": `{"data":[{"id":"big:latest","owned_by":"library"}]}`, "GET /api/version": `{"version":"0.24.0"}`,
		"GET /api/tags": "{}", "POST /api/show": "{}", "GET /api/ps": `{"models":[]}`,
	}
	loads := make(chan context.Context, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/api/generate" {
			ollama.ServeHTTP(w, r)
			return
		}
		_, _ = io.ReadAll(r.Body)
		loads <- r.Context()
		<-r.Context().Done()
	}))
	defer server.Close()
	c := NewClient(server.URL, Options{})
	defer c.Close()

	// Each caller gives up a little later, so the last ones find a load under way.
	for patience, waited := time.Millisecond, 0; waited < 3 && patience < testkit.Patience; patience *= 2 {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		if _, err := c.Identify(ctx); len(loads) > 0 && strings.Contains(err.Error(), "still loading big:latest") {
			waited++
		}
		cancel()
	}
	if len(loads) != 1 {
		t.Fatalf("%d load requests, want 1", len(loads))
	}
	load := <-loads
	if load.Err() != nil {
		t.Error("the load ended with its caller")
	}
	c.Close()
	testkit.Eventually(t, "Close to end the load", func() bool { return load.Err() != nil })
}

func TestTheSimulator(t *testing.T) {
	r := sim.Start(t, sim.Options{APIKey: "k", Slots: 3, ContextLength: 999, Faults: sim.Faults{FailRequests: true}})
	c := clientFor(t, r.URL+"/v1/", Options{Key: "k"})
	if id := mustIdentify(t, c); id.String() != "sim on sim 1 (simulated)" || id.Slots != 3 || id.ContextLength != 999 {
		t.Errorf("identified as %+v", id)
	}
	mustWork(t, c)
	if n, err := c.CountTokens(t.Context(), "three plain words"); err != nil || n != 3 {
		t.Errorf("counted %d, %v", n, err)
	}

	r.Freeze()
	generated := make(chan error, 1)
	go func() { generated <- c.Generate(t.Context()) }()
	testkit.Eventually(t, "the hung request to show as load", func() bool {
		load, err := c.Load(t.Context())
		return err == nil && load.Running+load.Waiting == 1
	})
	if err := c.Probe(t.Context()); err != nil || len(generated) > 0 {
		t.Errorf("a hung replica should pass Probe (%v) and not Generate", err)
	}
	r.SetFaults(sim.Faults{Unhealthy: true})
	if err := <-generated; err != nil || statusOf(c.Probe(t.Context())) != http.StatusServiceUnavailable {
		t.Errorf("an unhealthy replica should fail Probe and pass Generate (%v)", err)
	}

	mustLackExtras(t, clientFor(t, sim.Start(t, sim.Options{NoMetrics: true, NoTokenizer: true}).URL, Options{}))
}

func FuzzParseLoad(f *testing.F) {
	for _, r := range []routes{vllmRoutes, sglangRoutes, tgiRoutes} {
		f.Add([]byte(r["GET /metrics"]))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if load, _, err := parseLoad(text); err == nil && (load.Running < 0 || load.Waiting < 0 || !(load.KV >= 0 && load.KV <= 1)) {
			t.Errorf("impossible load %+v", load)
		}
	})
}

func TestAPlainServersTokenizerIsUsed(t *testing.T) {
	for _, reply := range []string{`{"tokens":[5,6]}`, `{"count":2}`} {
		c := plainRoutes.with(routes{"POST /tokenize": reply}).client(t, Options{})
		if n, err := c.CountTokens(t.Context(), "Hello world"); err != nil || n != 2 {
			t.Errorf("from %s: counted %d, %v; want 2", reply, n, err)
		}
	}
	mustLackExtras(t, plainRoutes.with(routes{"POST /tokenize": "422 "}).client(t, Options{}))
}

func TestABusyServerPassesItsProbe(t *testing.T) {
	if err := plainRoutes.with(routes{"GET /health": "429 "}).client(t, Options{}).Probe(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestTheDefaultLimitIsCountedInTokensAndNotChunks(t *testing.T) {
	c := plainRoutes.with(routes{
		"POST /tokenize":       `{"count":3}`,
		"POST /v1/completions": `data: {"choices":[{"index":0,"text":" a b c","finish_reason":"length"}]}` + "\n\n",
	}).client(t, Options{})
	proof := wire.Continuation{Count: wire.ByTokenizer}
	p := prober{ctx: t.Context(), client: c, id: mustIdentify(t, c), probeRoute: completionsRoute, proof: &proof}
	if err := p.findDefaultLimit(); err != nil || proof.CompletionsLimit != 3 {
		t.Errorf("the limit is %d, %v; want 3", proof.CompletionsLimit, err)
	}
}
