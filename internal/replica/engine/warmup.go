package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/base/invalid"
)

// maxWarmUps keeps a trace that is given by mistake from holding up every start.
const maxWarmUps = 100

// WarmUp is a request that a replica is sent before it serves, so that no client
// waits for what the engine builds on first use.
type WarmUp struct {
	Name, Path string
	// Body gets the pool's model if it names none.
	Body    []byte
	BuiltIn bool
}

// BuiltInWarmUps are the requests at which engines compile kernels or set up a
// grammar. A kernel may be compiled once for one sequence, and again for a batch.
func BuiltInWarmUps(kind Kind) []WarmUp {
	if kind.Traits().Precompiled {
		return nil
	}
	const (
		schema   = `{"type":"object","properties":{"word":{"type":"string"}},"required":["word"]}`
		logprobs = `"logprobs":true,"top_logprobs":2`
		format   = `"response_format":{"type":"json_schema","json_schema":{"name":"answer","schema":` + schema + `}}`
		sampling = `"temperature":0.7,"top_p":0.9,"presence_penalty":0.1,"frequency_penalty":0.1`
		batch    = `,"n":3,"temperature":1`
	)
	chat := func(name, fields string) WarmUp {
		body := `{"messages":[{"role":"user","content":"Say a word."}],"max_tokens":3,` + fields + `}`
		return WarmUp{Name: name, Path: "/v1/chat/completions", Body: []byte(body), BuiltIn: true}
	}
	return []WarmUp{
		chat("sampling", sampling), chat("sampling in a batch", sampling+`,"n":3`),
		chat("logprobs", logprobs), chat("logprobs in a batch", logprobs+batch),
		chat("a JSON schema", format), chat("a JSON schema in a batch", format+batch),
		chat("tools", `"tool_choice":"required","tools":[{"type":"function","function":{"name":"say","parameters":`+schema+`}}]`),
	}
}

// WarmUp sends the request, and reads its answer to the end.
func (c *Client) WarmUp(ctx context.Context, request WarmUp) error {
	if request.BuiltIn && c.EmbeddingsOnly() {
		return nil
	}
	body := request.Body
	if !gjson.GetBytes(body, "model").Exists() {
		body, _ = sjson.SetBytes(body, "model", c.Identity().Model) // the path is a plain name
	}
	_, err := c.fetch(ctx, http.MethodPost, request.Path, body)
	return err
}

// Refused reports whether err is the engine's refusal of a request that it did not run.
func Refused(err error) bool {
	return statusOf(err)/100 == 4 || statusOf(err) == http.StatusServiceUnavailable || absent(err)
}

// ReadWarmUps reads the operator's requests: JSON objects one after another,
// each a request's body or, as in a batch file, its url and body. No file means none.
func ReadWarmUps(file string) (requests []WarmUp, err error) {
	if file == "" {
		return nil, nil
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, invalid.Errorf("--warm-up: %w", err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		name := fmt.Sprintf("request %d of %s", len(requests)+1, filepath.Base(file))
		var object json.RawMessage
		if err := decoder.Decode(&object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, invalid.Errorf("--warm-up: %s is not JSON (%w); write one request's body on each line", name, err)
		}
		body, path := gjson.ParseBytes(object), ""
		if body.Get("body").IsObject() {
			body, path = body.Get("body"), body.Get("url").Str
		}
		switch path = cmp.Or(path, routeOf(body)); {
		case !strings.HasPrefix(path, "/"):
			return nil, invalid.Errorf(`--warm-up: the route of %s is not clear; write it like {"url": "/v1/embeddings", "body": {"input": "Hi"}}`, name)
		case len(requests) == maxWarmUps:
			return nil, invalid.Errorf("--warm-up: %s has over %d requests, and each would hold up every start; keep one of each kind", file, maxWarmUps)
		}
		requests = append(requests, WarmUp{Name: name, Path: path, Body: []byte(body.Raw)})
	}
	if len(requests) == 0 {
		return nil, invalid.Errorf("--warm-up: %s holds no request; write one request's body on each line", file)
	}
	return requests, nil
}

func routeOf(body gjson.Result) string {
	switch {
	case body.Get("messages").Exists():
		return "/v1/chat/completions"
	case body.Get("prompt").Exists():
		return "/v1/completions"
	default:
		return ""
	}
}
