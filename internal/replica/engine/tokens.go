package engine

import (
	"cmp"
	"context"
	"fmt"
)

// tokenRequest has the fields of every engine's /tokenize.
type tokenRequest struct {
	Model      string `json:"model,omitempty"`
	Prompt     string `json:"prompt,omitempty"`
	Content    string `json:"content,omitempty"`
	Inputs     string `json:"inputs,omitempty"`
	AddSpecial *bool  `json:"add_special_tokens,omitempty"`
}

func tokenizePrompt(model, text string) tokenRequest {
	return tokenRequest{Model: model, Prompt: text, AddSpecial: new(false)}
}

// CountTokens is the length of text under the engine's own tokenizer, with no
// chat template and no special tokens. It fails with ErrNoTokenizer where the
// engine offers none.
func (c *Client) CountTokens(ctx context.Context, text string) (int, error) {
	id, err := c.identified(ctx)
	if err != nil {
		return 0, err
	}
	d := id.Kind.driver()
	if d.tokenize == nil {
		return 0, ErrNoTokenizer
	}
	if text == "" {
		return 0, nil
	}
	reply, err := c.post(ctx, "/tokenize", d.tokenize(id.Model, text))
	switch tokens := reply.Get(cmp.Or(d.tokenList, "tokens")); {
	case absent(err), d.guessed && statusOf(err)/100 == 4:
		return 0, fmt.Errorf("%w: %w", ErrNoTokenizer, err)
	case err != nil:
		return 0, err
	case reply.Get("count").Int() > 0 && !tokens.Exists():
		return int(reply.Get("count").Int()), nil
	case tokens.Get("#").Int() == 0:
		return 0, fmt.Errorf("%w: POST /tokenize answered without tokens", ErrNoTokenizer)
	default:
		return int(tokens.Get("#").Int()), nil
	}
}
