package engine

import (
	"cmp"
	"context"
	"errors"

	"muster/internal/traffic/wire"
)

// findCountMethod prefers the tokenizer, which costs no prefill, unless it is
// off: SentencePiece adds a space to a text that stands alone.
func (p *prober) findCountMethod(ref *reference, text string, growth int) error {
	tokens, err := p.client.CountTokens(p.ctx, text)
	if p.ctx.Err() != nil {
		return context.Cause(p.ctx)
	}
	switch open := ref.leavesTurnOpen(growth); {
	case err == nil && (tokens == growth || !open):
		p.proof.Count = wire.ByTokenizer
	case open:
		p.proof.Count = wire.ByPrompt
	}
	return nil
}

// findUsageStyle finds how to get token counts without the client seeing a change.
func (p *prober) findUsageStyle() error {
	plain, err := p.generate(`"max_tokens":1`, 0)
	if err != nil {
		return err
	}
	styles := []wire.UsageStyle{wire.RunningUsage, wire.FinalUsage}
	switch {
	case p.quirks().usage != "":
		styles = []wire.UsageStyle{p.quirks().usage}
	case plain.Usage != wire.Usage{}:
		return nil // it reports usage unasked, and the client must go on seeing that
	}
	for _, p.proof.Usage = range styles {
		got, err := p.generate(`"max_tokens":3,"stream_options":{"include_usage":true}`, 0)
		if _, refused := errors.AsType[unproved](err); refused {
			continue
		} else if err != nil {
			return err
		}
		running := got.first.OutputTokens > 0 && got.first.InputTokens == got.Usage.InputTokens
		if got.Usage.OutputTokens > 0 && (running || p.proof.Usage == wire.FinalUsage) {
			return nil
		}
	}
	p.proof.Usage = ""
	return nil
}

// findDefaultLimit looks for OpenAI's default of 16 tokens, which a continuation
// must not be granted a second time.
func (p *prober) findDefaultLimit() error {
	if limit := p.quirks().completionsLimit; limit != nil {
		p.proof.CompletionsLimit = *limit
		return nil
	}
	got, err := p.generate("", openAIDefaultLimit+1)
	if err != nil || got.FinishReason != "length" {
		return err
	}
	tokens := got.Usage.OutputTokens
	if tokens == 0 && p.proof.Count == wire.ByTokenizer { // A chunk may hold several.
		tokens, err = p.client.CountTokens(p.ctx, got.Text())
	}
	p.proof.CompletionsLimit = cmp.Or(tokens, got.Outputs)
	return err
}
