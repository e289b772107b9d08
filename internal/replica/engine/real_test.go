package engine

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"muster/internal/testkit"
)

func TestRealLlamaServer(t *testing.T) {
	llama := testkit.StartLlama(t, "--api-key", "right")
	mustRefuse(t, clientFor(t, llama.URL, Options{}), ErrKey, "none was given", "--engine-key-env")
	mustRefuse(t, clientFor(t, llama.URL, Options{Key: "wrong"}), ErrKey, "started with")
	mustRefuse(t, clientFor(t, llama.URL, Options{Key: "right", Model: "huge"}), ErrModel, `"huge"`, "tiny")

	c := clientFor(t, llama.URL, Options{Key: "right"})
	id := mustIdentify(t, c)
	if id.Kind != LlamaCpp || id.Model != "tiny" || id.ContextLength != 2048 || id.Slots != 4 || id.Version == "" || id.Template == "" || id.Weights == "" {
		t.Errorf("identified as %+v", id)
	}
	mustWork(t, c)
	if n, err := c.CountTokens(t.Context(), " the cold river.\n"); err != nil || n != 5 {
		t.Errorf("counted %d, %v; want 5", n, err)
	}

	var clients sync.WaitGroup
	t.Cleanup(clients.Wait)
	for range 8 {
		clients.Go(func() {
			for t.Context().Err() == nil {
				_, _ = c.fetch(t.Context(), http.MethodPost, "/v1/completions", []byte(`{"prompt":"a","max_tokens":2000}`))
			}
		})
	}
	testkit.Eventually(t, "4 running and 4 waiting", func() bool {
		load, err := c.Load(t.Context())
		return err == nil && load == Load{Running: 4, Waiting: 4}
	})
}

func TestDriftOnRealLlamaServer(t *testing.T) {
	moved, deeper := filepath.Join(t.TempDir(), "copy.gguf"), filepath.Join(t.TempDir(), "tiny.gguf")
	if err := errors.Join(testkit.WriteTinyModel(moved, testkit.ModelOptions{}), testkit.WriteTinyModel(deeper, testkit.ModelOptions{Layers: 3})); err != nil {
		t.Fatal(err)
	}
	identity := func(args ...string) Identity {
		llama := testkit.StartLlama(t, args...)
		defer llama.Kill()
		return mustIdentify(t, clientFor(t, llama.URL, Options{}))
	}
	pool := identity()
	for want, args := range map[string][]string{
		"[]": {"-m", moved, "-np", "2", "-c", "4096"},
		"[context length template weights rendered prompt]": {"-m", deeper, "-c", "4096", "--chat-template", "llama2"},
	} {
		fields := []string{}
		for _, d := range pool.Differences(identity(args...)) {
			fields = append(fields, d.Field)
		}
		if got := fmt.Sprint(fields); got != want {
			t.Errorf("%v differs in %s, want %s", args, got, want)
		}
	}
}

func TestRealLlamaServerWithOnlyAModel(t *testing.T) {
	llama := testkit.StartServer(t, []string{testkit.Need(t, "llama-server"), "-m", testkit.TinyModel(t), "-t", "1", "--port", "{port}"}, "/health")
	c := clientFor(t, llama.URL, Options{Model: "tiny"})
	if id := mustIdentify(t, c); id.Model != "tiny.gguf" {
		t.Errorf("identified as %+v", id)
	}
	mustWork(t, c)
	if _, err := c.Load(t.Context()); !errors.Is(err, ErrNoMetrics) || !strings.Contains(err.Error(), "--metrics") {
		t.Errorf("Load: %v, want ErrNoMetrics and the flag", err)
	}
}

func TestRealOllama(t *testing.T) {
	ollama := testkit.StartOllama(t, "OLLAMA_CONTEXT_LENGTH=3000")
	mustRefuse(t, clientFor(t, ollama.URL, Options{}), ErrModel, "several", "open:latest", "tiny:latest", "--model")
	mustRefuse(t, clientFor(t, ollama.URL, Options{Model: "huge"}), ErrModel, `"huge"`)

	c := clientFor(t, ollama.URL, Options{Model: "open"})
	id := mustIdentify(t, c)
	if id.Kind != Ollama || id.Model != "open:latest" || id.ContextLength != 3000 || id.Version == "" || id.Weights == "" || !id.Lists("tiny") {
		t.Errorf("identified as %+v", id)
	}
	mustWork(t, c)
	mustLackExtras(t, c)
	if d := id.Differences(mustIdentify(t, c)); d != nil {
		t.Errorf("being used changed its identity: %v", d)
	}
	if other := mustIdentify(t, clientFor(t, ollama.URL, Options{Model: "tiny"})); other.Template == id.Template || other.Weights == id.Weights {
		t.Errorf("two templates look alike: %+v and %+v", id, other)
	}

	embedder := filepath.Join(t.TempDir(), "embedder.gguf")
	if err := testkit.WriteTinyModel(embedder, testkit.ModelOptions{Embedding: true}); err != nil {
		t.Fatal(err)
	}
	testkit.AddOllamaModel(t, ollama, "embedder", embedder, "")
	c = clientFor(t, ollama.URL, Options{Model: "embedder"})
	if mustWork(t, c); !c.EmbeddingsOnly() {
		t.Error("an embedding model was taken for one that writes")
	}
}
