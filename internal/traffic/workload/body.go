package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/traffic/table"
)

const (
	bytesPerToken = 4
	// guessedOutputTokens stands in for the answer to a body that sets no limit.
	guessedOutputTokens = 256
)

// bodyRoutes has each route with its name for --route, the key of its prompt,
// and the fields that no other route with that key has. Plain messages mean the
// same to chat and to Messages, so chat needs none.
var bodyRoutes = []struct {
	name, path, key string
	own             []string
}{
	{"messages", MessagesPath, "messages", []string{
		"system", "stop_sequences", "anthropic_version", "thinking.budget_tokens", "tools.0.input_schema", `messages.#(content.#(type=="tool_use"))`,
	}},
	{"chat", ChatPath, "messages", []string{"messages"}},
	{"completions", CompletionsPath, "prompt", []string{"prompt"}},
	{"responses", ResponsesPath, "input", []string{
		"instructions", "max_output_tokens", "tools", "reasoning", "previous_response_id", "store", "stream", "temperature", "top_p", "input.0.role", "input.0.type",
	}},
	{"embeddings", EmbeddingsPath, "input", []string{"encoding_format", "dimensions", "input.0"}},
}

// bodyOf returns the request in a record: the record itself, or what a line of
// an OpenAI or Anthropic batch file wraps.
func bodyOf(record string) gjson.Result {
	for _, inner := range gjson.GetMany(record, "body", "params") {
		if inner.Type == gjson.String && table.ValidJSON(inner.Str) {
			inner = gjson.Parse(inner.Str)
		}
		if promptKey(inner) != "" {
			return inner
		}
	}
	return gjson.Parse(record)
}

func promptKey(body gjson.Result) string {
	for _, key := range []string{"messages", "prompt", "input"} {
		if body.Get(key).Exists() {
			return key
		}
	}
	return ""
}

// routeOf returns the route that a record names or that its fields show, if any.
func routeOf(record string, body gjson.Result) string {
	url, _, _ := strings.Cut(gjson.Get(record, "url").Str, "?")
	key := promptKey(body)
	if body.Raw == record {
		url = "" // a field of the request, not its address
	}
	for _, route := range bodyRoutes {
		shown := slices.ContainsFunc(route.own, func(field string) bool { return body.Get(field).Exists() })
		if route.key == key && (url == "" && shown || strings.HasSuffix(url, strings.TrimPrefix(route.path, "/v1"))) {
			return route.path
		}
	}
	return url
}

// bodyPath also goes by --route.
func (r *reader) bodyPath(row table.Row, body gjson.Result) (string, error) {
	key, path := promptKey(body), routeOf(row.JSON, body)
	for _, route := range bodyRoutes {
		if route.name == r.opt.Route && route.key == key {
			return route.path, nil
		}
	}
	switch {
	case key == "":
		return "", badRow{errors.New(`it has none of "messages", "prompt" and "input"`)}
	case path != "" && !slices.Contains(routePaths, path):
		return "", badRow{fmt.Errorf("its url %s is not a route for %q among %s", table.Quote(path), key, strings.Join(routePaths, ", "))}
	case path == "":
		return "", fmt.Errorf(`line %d has an "input" and nothing that tells Responses from embeddings; give --route responses or --route embeddings`, row.Line)
	}
	return path, nil
}

func (r *reader) bodyRequests(row table.Row) ([]Request, error) {
	body := bodyOf(row.JSON)
	path, err := r.bodyPath(row, body)
	if err != nil {
		return nil, err
	}
	if body.Get("previous_response_id").Str != "" {
		return nil, leaveOut("requests that continue a Response which the engine does not have")
	}
	request := Request{Body: []byte(body.Raw), Path: path}
	if r.clock != "" && body.Raw == row.JSON {
		// A strict engine refuses a field that it does not know.
		if trimmed, err := sjson.DeleteBytes(request.Body, gjson.Escape(r.clock)); err == nil {
			request.Body = trimmed
		}
	}
	promptBytes := 0
	for _, field := range []string{promptKey(body), "system", "instructions", "tools"} {
		promptBytes += len(body.Get(field).Raw)
	}
	request.InputTokens = min(max(promptBytes/bytesPerToken, 1), MaxTokens)
	if path != EmbeddingsPath {
		limit := cmp.Or(body.Get("max_completion_tokens").Int(), body.Get("max_output_tokens").Int(), body.Get("max_tokens").Int())
		if request.OutputTokens = int(limit); limit <= 0 || limit > MaxTokens {
			request.OutputTokens = guessedOutputTokens
		}
	}
	return []Request{request}, nil
}

var speakers = map[string]string{"system": "system", "human": "user", "user": "user", "gpt": "assistant", "chatgpt": "assistant", "assistant": "assistant", "bard": "assistant", "bing": "assistant"}

// shareGPTRequests makes a chat request for each answer in a conversation: the
// turns before it, and its length as the limit.
func shareGPTRequests(row table.Row) (requests []Request, _ error) {
	type message struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	}
	var messages []message
	promptBytes, size := 0, 0
	for _, turn := range gjson.Get(row.JSON, "conversations").Array() {
		next := message{speakers[cmp.Or(turn.Get("from").Str, turn.Get("role").Str)], cmp.Or(turn.Get("value").Str, turn.Get("content").Str)}
		asked := len(messages) > 0 && messages[len(messages)-1].Role == "user"
		// Chat templates want a system prompt first, and then turns that alternate.
		if next.Role == "" || asked != (next.Role == "assistant") || (next.Role == "system" && len(messages) > 0) {
			continue
		}
		if asked && size < MaxTraceBytes {
			limit := max(len(next.Content)/bytesPerToken, 1)
			history, _ := json.Marshal(messages) // strings cannot fail
			body := fmt.Appendf(nil, `{"messages":%s,"max_tokens":%d}`, history, limit)
			requests = append(requests, Request{Path: ChatPath, Body: body, InputTokens: max(promptBytes/bytesPerToken, 1), OutputTokens: limit})
			size += len(body)
		}
		messages, promptBytes = append(messages, next), promptBytes+len(next.Content)
	}
	if requests == nil {
		return nil, leaveOut("conversations with no answer to a question")
	}
	return requests, nil
}
