package engine

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
)

const (
	errNoReasoning = unproved("the model does not reason")
	// errReasons stops the probe of text, which is then tried with reasoning off.
	errReasons = unproved("the model's answers start with reasoning")

	// easyQuestion is soon reasoned through.
	easyQuestion = "What is 17 plus 26? Answer in two full sentences."
	// idsTrial is enough reasoning where it goes back as ids, since no template
	// or marker then stands between it and the text.
	idsTrial = 128
	// textTrial is how many events of text after the reasoning are enough.
	textTrial = 10
)

// thinkingOptions are the ways to ask for brief reasoning, for ever stricter engines.
var thinkingOptions = []string{thinkingOn, lowEffort, ""}

func (p *prober) thinkingOff() string { return cmp.Or(p.quirks().thinkingOff, thinkingOff) }

func (p *prober) reasoningFix() string {
	return cmp.Or(p.quirks().reasoningFix, "turn reasoning off, or use an engine that takes a begun answer back with its reasoning, as vLLM and llama.cpp do")
}

// proveReasoning tries each of the engine's ways. For a model that always
// reasons, it proves chat too.
func (p *prober) proveReasoning() (note string, err error) {
	ways := p.quirks().ways
	if ways == nil {
		ways = []wire.Way{wire.ByIDs, wire.ByFields, wire.ByMarkers}
	}
	for _, way := range ways {
		assumed := p.assuming(wire.Reasoning)
		assumed.Way = way
		if err = p.proveWay(&assumed); err == nil {
			if !p.proof.Chat {
				assumed.Reason, assumed.OllamaChat = "", p.id.Kind.Traits().OllamaAPI
			}
			*p.proof = assumed
			return "", nil
		}
		if !isUnproved(err) || err == error(errNoReasoning) { //nolint:errorlint // It is not wrapped.
			break
		}
	}
	return "", err
}

func (p *prober) proveWay(assumed *wire.Continuation) error {
	ref, err := p.record(*assumed, question{easyQuestion, greedy, longTrial}, thinkingOptions, func(r *recording) bool {
		return len(r.saying) >= textTrial || len(r.thinking) == 0 && len(r.saying) > 0 || assumed.Way == wire.ByIDs && len(r.thinking) >= idsTrial
	})
	switch {
	case err != nil:
		return err
	case len(ref.thinking) == 0:
		return errNoReasoning
	case assumed.Way == wire.ByIDs && !gjson.GetBytes(ref.events[ref.thinking[0]-1].Data, "choices.0.token_ids").IsArray():
		return unproved("the engine gives no token ids")
	case len(ref.saying) == 0 && assumed.Way != wire.ByIDs:
		return unproved("the model did not finish reasoning about an easy question")
	case assumed.Way == wire.ByMarkers:
		if assumed.Markers, err = p.findMarkers(ref); err != nil {
			return err
		}
	}
	call, err := p.callFor(ref.question)
	if err != nil {
		return err
	}
	base, err := p.sizeOf(call.Body(wire.Engine{}))
	if err != nil {
		return err
	}
	flags := []bool{assumed.Flags}
	if !p.proof.Chat { // No probe of text has found these.
		flags, assumed.Trims = p.flagVariants(), true
		if base > 0 {
			assumed.Count = wire.ByPrompt
		}
	}
	for _, assumed.Flags = range flags {
		if err = p.compareParts(*assumed, ref, base); !isUnproved(err) {
			break
		}
	}
	return err
}

// compareParts cuts inside the reasoning, at its end, and in the text after it. One
// agreeing cut of each is enough, since batching can change a greedy answer harmlessly.
func (p *prober) compareParts(assumed wire.Continuation, ref *recording, base int) (err error) {
	thoughts := len(ref.thinking)
	parts := map[string][]int{"inside its reasoning": {ref.thinking[thoughts/3], ref.thinking[thoughts/2], ref.thinking[thoughts/4]}}
	if said := len(ref.saying); said > 0 {
		parts["at the end of its reasoning"] = []int{ref.thinking[thoughts-1], ref.thinking[max(thoughts-2, 0)]}
		parts["in the text after its reasoning"] = []int{ref.saying[said/3], ref.saying[said/2], ref.saying[0]}
	}
	for _, where := range []string{"inside its reasoning", "at the end of its reasoning", "in the text after its reasoning"} {
		for _, cut := range slices.Compact(parts[where]) {
			if err = p.compareCut(assumed, ref, cut, base); !isUnproved(err) {
				break
			}
		}
		if isUnproved(err) {
			return unproved("a test answer was cut " + where + ", and " + err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (p *prober) compareCut(assumed wire.Continuation, ref *recording, cut, base int) error {
	got, err := p.resume(assumed, ref, cut, sampleTokens)
	if err != nil || got.body == nil {
		return err
	}
	want, have := outline(&ref.Answer), outline(got.Answer)
	if short := got.FinishReason != "" && len(have) < len(want); short || !strings.HasPrefix(want, have) && !strings.HasPrefix(have, want) {
		return unproved("it went on differently")
	}
	// A model can find its way on without reasoning that the template has dropped.
	size := got.Usage.InputTokens
	if size == 0 {
		size, err = p.sizeOf(got.body)
	}
	if err == nil && base > 0 && 4*(size-base) < 3*got.outputs {
		return unproved("the template left that reasoning out of the prompt")
	}
	return err
}

// outline is an answer's reasoning and text, apart, and without the white space
// that templates put around them.
func outline(a *wire.Answer) string {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), "") }
	if text := squeeze(a.Text()); text != "" {
		return squeeze(a.Reasoning()) + "\n" + text
	}
	return squeeze(a.Reasoning())
}

// findMarkers asks for the same answer with the engine's parser off, and reads
// what stands around the reasoning.
func (p *prober) findMarkers(ref *recording) (wire.Markers, error) {
	const longestMarker, edge = 64, 24
	reasoning, text := strings.TrimSpace(ref.Reasoning()), strings.TrimSpace(ref.Text())
	raw, err := p.record(wire.Continuation{}, ref.question, []string{`"separate_reasoning":false`}, func(r *recording) bool {
		return len(r.thinking) > 0 || len(r.Text()) > len(reasoning)+len(text)+2*longestMarker
	})
	if err != nil {
		return wire.Markers{}, err
	}
	open, rest, opened := strings.Cut(raw.Text(), reasoning)
	closing, _, closed := strings.Cut(rest, text[:min(len(text), edge)])
	if !opened || !closed || strings.TrimSpace(closing) == "" || max(len(open), len(closing)) > longestMarker {
		return wire.Markers{}, unproved("the engine does not show what the model writes around its reasoning")
	}
	// Line ends belong to a marker, and a space to the word after it.
	return wire.Markers{Open: strings.Trim(open, " "), Close: strings.Trim(closing, " ")}, nil
}
