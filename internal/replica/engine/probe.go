package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/tidwall/gjson"
)

// Probe asks the engine's cheapest readiness route. On most engines a pass
// proves only that the HTTP front is up; Generate proves the rest.
func (c *Client) Probe(ctx context.Context) error {
	paths := c.Identity().Kind.driver().health
	if paths == nil {
		paths = []string{"/health"}
	}
	var err error
	for _, path := range paths {
		if _, err = c.fetch(ctx, http.MethodGet, path, nil); !absent(err) {
			break
		}
	}
	if statusOf(err) == http.StatusTooManyRequests {
		return nil // busy is not ill
	}
	return err
}

// route is one way to make an engine run its model once.
type route struct {
	path    string
	request smallRequest
	worked  func(reply gjson.Result) bool
}

type smallRequest struct {
	Model     string              `json:"model"`
	Messages  []map[string]string `json:"messages,omitempty"`
	Prompt    string              `json:"prompt,omitempty"`
	Input     string              `json:"input,omitempty"`
	Query     string              `json:"query,omitempty"`
	Documents []string            `json:"documents,omitempty"`
	MaxTokens int                 `json:"max_tokens,omitempty"`
}

const transcriptionsPath = "/v1/audio/transcriptions"

// generationRoutes is the order to try: a base model has no chat template, and
// a model that embeds, ranks or transcribes has neither route.
var generationRoutes = []*route{
	{"/v1/chat/completions", smallRequest{Messages: []map[string]string{{"role": "user", "content": "Hi"}}, MaxTokens: 1}, finishedChoice},
	{"/v1/completions", smallRequest{Prompt: "Hi", MaxTokens: 1}, finishedChoice},
	{"/v1/embeddings", smallRequest{Input: "Hi"}, func(reply gjson.Result) bool { return reply.Get("data.0.embedding").Exists() }},
	{"/v1/rerank", smallRequest{Query: "Hi", Documents: []string{"Hi"}}, func(reply gjson.Result) bool { return reply.Get("results.0").Exists() || reply.Get("0.score").Exists() }},
	{transcriptionsPath, smallRequest{}, func(reply gjson.Result) bool { return reply.Get("text").Exists() }},
}

func finishedChoice(reply gjson.Result) bool {
	return reply.Get("choices.0").IsObject() && reply.Get("choices.0.finish_reason").Str != "abort"
}

// Generate makes the engine produce one token, or one embedding, rank or transcript
// if that is all it can do. It waits in the engine's queue like any request.
func (c *Client) Generate(ctx context.Context) error {
	id, err := c.identified(ctx)
	if err != nil {
		return err
	}
	if known := c.knownRoute(); known != nil {
		return c.generate(ctx, known, id.Model)
	}
	var first error
	for _, r := range generationRoutes {
		err := c.generate(ctx, r, id.Model)
		if err == nil {
			c.mu.Lock()
			c.generation = r
			c.mu.Unlock()
		}
		if !unsupported(err) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return first
}

// EmbeddingsOnly reports whether Generate has found that the engine computes
// embeddings, ranks or transcripts, and writes no text from a prompt.
func (c *Client) EmbeddingsOnly() bool {
	known := c.knownRoute()
	return known != nil && known.request.MaxTokens == 0
}

func (c *Client) knownRoute() *route {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.generation
}

func (c *Client) generate(ctx context.Context, r *route, model string) error {
	request := r.request
	request.Model = model
	body, _ := json.Marshal(request) // strings and numbers always encode
	if r.path == transcriptionsPath {
		body = silenceForm(model)
	}
	text, err := c.fetch(ctx, http.MethodPost, r.path, body)
	reply := parse(text)
	if err == nil && !r.worked(reply) {
		return fmt.Errorf("POST %s answered 200 without a result: %.200q", r.path, reply.Raw)
	}
	return err
}

// unsupported tells a route that this model does not serve from a failure.
func unsupported(err error) bool {
	switch statusOf(err) {
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return true
	case http.StatusInternalServerError:
		return strings.Contains(err.Error(), "logits") // llama.cpp with an encoder model
	default:
		return absent(err)
	}
}
