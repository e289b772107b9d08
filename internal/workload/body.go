package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

const (
	bytesPerToken = 4
	// guessedOutputTokens stands in for the answer to a body that sets no limit.
	guessedOutputTokens = 256
)

var promptKeys = []string{"messages", "prompt", "input"}

// bodyOf returns the request in a record: the record itself, or the body of a
// line of an OpenAI batch file.
func bodyOf(record string) (body gjson.Result, wrapped bool) {
	switch inner := gjson.Get(record, "body"); {
	case inner.IsObject():
		return inner, true
	case inner.Type == gjson.String && validJSON(inner.Str):
		return gjson.Parse(inner.Str), true
	default:
		return gjson.Parse(record), false
	}
}

func isBody(record string) bool {
	body, _ := bodyOf(record)
	return slices.ContainsFunc(promptKeys, func(key string) bool { return body.Get(key).Exists() })
}

func (r *reader) bodyRequest(row row) (Request, error) {
	body, wrapped := bodyOf(row.json)
	key := slices.IndexFunc(promptKeys, func(key string) bool { return body.Get(key).Exists() })
	if key < 0 {
		return Request{}, badRow{errors.New(`it has none of "messages", "prompt" and "input"`)}
	}
	paths := []string{ChatPath, CompletionsPath, EmbeddingsPath}
	request := Request{Body: []byte(body.Raw), Path: paths[key]}
	if wrapped {
		request.Path = cmp.Or(gjson.Get(row.json, "url").Str, request.Path)
	} else if r.time >= 0 {
		// A strict engine refuses a field that it does not know.
		field, _, _ := strings.Cut(r.table.columns[r.time], ".")
		if trimmed, err := sjson.DeleteBytes(request.Body, gjson.Escape(field)); err == nil {
			request.Body = trimmed
		}
	}
	if !slices.Contains(paths, request.Path) {
		return Request{}, badRow{fmt.Errorf("its url %s is none of %s", quote(request.Path), strings.Join(paths, ", "))}
	}
	promptBytes := len(body.Get(promptKeys[key]).Raw) + len(body.Get("tools").Raw)
	request.InputTokens = max(promptBytes/bytesPerToken, 1)
	if request.Path != EmbeddingsPath {
		limit := cmp.Or(body.Get("max_completion_tokens").Int(), body.Get("max_tokens").Int())
		if request.OutputTokens = int(limit); limit <= 0 || limit > MaxTokens {
			request.OutputTokens = guessedOutputTokens
		}
	}
	return request, nil
}
