package engine

import (
	"context"
	"fmt"
)

// CountTokens is the length of text under the engine's own tokenizer, with no
// chat template and no special tokens. It fails with ErrNoTokenizer where the
// engine offers none.
func (c *Client) CountTokens(ctx context.Context, text string) (int, error) {
	id, err := c.identified(ctx)
	if err != nil {
		return 0, err
	}
	var request struct {
		Model      string `json:"model,omitempty"`
		Prompt     string `json:"prompt,omitempty"`
		Content    string `json:"content,omitempty"`
		Inputs     string `json:"inputs,omitempty"`
		AddSpecial *bool  `json:"add_special_tokens,omitempty"`
	}
	list := "tokens"
	switch id.Kind {
	case VLLM, SGLang, Sim:
		request.Model, request.Prompt, request.AddSpecial = id.Model, text, new(false)
	case LlamaCpp:
		request.Model, request.Content = id.Model, text
	case TGI:
		// TGI always adds the special tokens, which cover none of the text.
		request.Inputs, list = text, "#(stop>0)#"
	case Generic:
		// Many copy vLLM's route or llama.cpp's.
		request.Model, request.Prompt, request.Content, request.AddSpecial = id.Model, text, text, new(false)
	default:
		return 0, ErrNoTokenizer
	}
	if text == "" {
		return 0, nil
	}
	reply, err := c.post(ctx, "/tokenize", request)
	switch tokens := reply.Get(list); {
	case absent(err), id.Kind == Generic && statusOf(err)/100 == 4:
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
