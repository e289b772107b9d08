package wire

import (
	"cmp"

	"github.com/tidwall/gjson"
)

// The routes that generate nothing. Engines differ in their fields, but all
// take JSON with a model, and their clients read OpenAI's errors.
var (
	// Scoring is rerank and score.
	Scoring Protocol = plain{prompt: []string{"query", "text_1", "queries", "documents", "texts", "text_2", "items"}, usage: scoringUsage}
	// Pooling is the engines' own routes for embeddings and classes.
	Pooling Protocol = plain{prompt: []string{"input", "content", "messages"}, usage: scoringUsage}
	// Tokenize is tokenize, detokenize and apply-template. The model does not run, so to the
	// scheduler they have no prompt.
	Tokenize Protocol = plain{usage: noUsage}
)

type plain struct {
	prompt []string
	usage  func(reply gjson.Result) Usage
}

func (p plain) Read(_ string, body []byte) (Call, *Error) {
	c, err := readJSONCall(body, p.prompt)
	if err != nil {
		return nil, err
	}
	c.request.Stream, c.usage = false, p.usage
	return c, nil
}

func (plain) AppendError(dst []byte, e *Error) []byte { return Chat.AppendError(dst, e) }

func scoringUsage(reply gjson.Result) Usage {
	return Usage{InputTokens: cmp.Or(countOf(reply, "usage.prompt_tokens"), countOf(reply, "usage.total_tokens"))}
}

func noUsage(gjson.Result) Usage { return Usage{} }
