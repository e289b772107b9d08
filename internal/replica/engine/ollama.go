package engine

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
)

// Ollama is Ollama's server.
const Ollama Kind = "ollama"

// The manifest's digest covers its weights, template, parser and defaults.
func init() {
	register(driver{
		kind: Ollama, Traits: Traits{ChecksModel: true, OllamaAPI: true, Slots: 1, Precompiled: true},
		marks: []mark{{"/api/version", "version"}}, imitated: true,
		describe: describeOllama, health: []string{"/api/version"},
		answersTo: func(listed, name string) bool {
			return strings.EqualFold(listed, name) || strings.EqualFold(listed, name+":latest")
		},
		install: "Ollama has none installed; run `ollama pull %s` first",
		continuation: continuationQuirks{
			onlyMaxTokens: true, ownTemplates: func(Identity) bool { return true },
			noCompletions: "Ollama wraps a completion's prompt in the chat template",
			ways:          []wire.Way{wire.ByFields}, thinkingOff: `"reasoning_effort":"none"`,
			textFix:      "give the model a TEMPLATE that leaves a last assistant message open, in a Modelfile",
			hangsIfLeft:  true,
			reasoningFix: "turn thinking off, or serve the model with llama.cpp: Ollama takes thinking back only with some of its built-in parsers",
		},
		routes: wire.Routes{Responses: true, Messages: true, NeverIncomplete: true, Summarizes: true, PlainReasoning: true},
	})
}

type ollamaModel struct {
	Model string `json:"model"`
}

func describeOllama(ctx context.Context, c *Client, id *Identity, _ gjson.Result) error {
	version, err := c.get(ctx, "/api/version")
	if err != nil {
		return err
	}
	tags, err := c.get(ctx, "/api/tags")
	if err != nil {
		return err
	}
	shown, err := c.post(ctx, "/api/show", ollamaModel{id.Model})
	if err != nil {
		return err
	}
	id.Version = version.Get("version").Str
	id.Weights = shortened(findEntry(tags.Get("models").Array(), "name", id.Model).Get("digest").Str)
	id.Template = digest(shown.Get("template").Str)

	loaded, err := c.loadOllamaModel(ctx, id.Model, shown)
	id.ContextLength = int(loaded.Get("context_length").Int())
	// Each slot keeps one conversation, and no route shows how many there are.
	id.KVTokens = id.ContextLength * numberIn(c.options.Command, ollamaSlots, 0)
	return err
}

// loadOllamaModel returns the model's entry in /api/ps, the only place that
// shows the context length in force. A request without a prompt loads a model.
func (c *Client) loadOllamaModel(ctx context.Context, model string, shown gjson.Result) (gjson.Result, error) {
	running, err := c.get(ctx, "/api/ps")
	if entry := findEntry(running.Get("models").Array(), "name", model); err != nil || entry.Exists() {
		return entry, err
	}
	path := "/api/generate"
	if shown.Get(`capabilities.#(=="embedding")`).Exists() {
		path = "/api/embed"
	}
	if err := c.awaitLoading(ctx, path, model); err != nil {
		return gjson.Result{}, err
	}
	if running, err = c.get(ctx, "/api/ps"); err != nil {
		return gjson.Result{}, err
	}
	// Models made from the same weights share a runner, which is listed under
	// the name that loaded it first.
	for _, entry := range running.Get("models").Array() {
		other, err := c.post(ctx, "/api/show", ollamaModel{entry.Get("name").Str})
		if !absent(err) && (err != nil || weightsFile(other) == weightsFile(shown)) {
			return entry, err
		}
	}
	return gjson.Result{}, fmt.Errorf("ollama has not kept %s loaded; start it with OLLAMA_KEEP_ALIVE=-1", model)
}

// loading is a request that makes Ollama load a model.
type loading struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// maxLoadTime frees a load request that nothing will ever answer.
const maxLoadTime = 15 * time.Minute

// awaitLoading starts the load request, or joins the one under way. That
// request outlives ctx, until Close, because Ollama abandons a load when its
// client leaves: callers with short deadlines would never see a large model up.
func (c *Client) awaitLoading(ctx context.Context, path, model string) error {
	c.mu.Lock()
	l := c.loading
	if l == nil {
		loadCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxLoadTime)
		l = &loading{cancel: cancel, done: make(chan struct{})}
		c.loading = l
		go func() {
			defer close(l.done)
			defer cancel()
			_, l.err = c.post(loadCtx, path, ollamaModel{model})
			c.mu.Lock()
			c.loading = nil
			c.mu.Unlock()
		}()
	}
	c.mu.Unlock()
	select {
	case <-l.done:
		return l.err
	case <-ctx.Done():
		return fmt.Errorf("ollama is still loading %s: %w", model, ctx.Err())
	}
}

var (
	fromLine    = regexp.MustCompile(`(?m)^FROM .*`)
	ollamaSlots = regexp.MustCompile(`\bOLLAMA_NUM_PARALLEL=(\d{1,4})\b`)
)

func weightsFile(shown gjson.Result) string { return fromLine.FindString(shown.Get("modelfile").Str) }
