package engine

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"muster/internal/traffic/wire"
)

// ErrProbeSlow ends a continuation probe whose patience ran out before it had tried every kind.
var ErrProbeSlow = errors.New("the probe of the other kinds of answer takes long")

const (
	// alwaysReasons stands until the probe of reasoning has decided chat.
	alwaysReasons = "the model always reasons, and that is still being tested"
	greedy        = `"temperature":0`
	// shortTrial bounds the events of a call or an object that is to be cut.
	shortTrial = 96
)

// proveKinds decides each kind that the proof has not. One whose probe cannot be
// run stays undecided, and one that fails turns off only itself.
func (p *prober) proveKinds(patience time.Duration) (first error) {
	if patience > 0 {
		ctx, cancel := context.WithTimeoutCause(p.ctx, patience, ErrProbeSlow)
		defer cancel()
		p = p.on(p.probeRoute)
		p.ctx = ctx
	}
	for _, k := range []struct {
		kind  wire.Kinds
		prove func() (note string, err error)
		fix   string
	}{
		{wire.Reasoning, p.proveReasoning, p.reasoningFix()},
		{wire.ToolCalls, p.proveToolCalls, "use a chat template and a tool-call parser that accept a last assistant message beside tools"},
		{wire.Structured, p.proveStructured, "ask for structured output without streaming: such a request is retried whole"},
		{wire.Choices, p.proveChoices, "ask for each choice in a request of its own, or without streaming"},
	} {
		found := p.proof.Proof(k.kind)
		if *found != (wire.Proof{}) || !p.proof.Chat && (k.kind != wire.Reasoning || p.proof.Reason != alwaysReasons) {
			continue
		}
		switch note, err := k.prove(); {
		case err == nil:
			*found = wire.Proof{Proved: true, Reason: note}
		case errors.Is(err, errNoReasoning):
			found.Reason = err.Error()
		case isUnproved(err):
			*found = wire.Proof{Reason: err.Error(), Fix: k.fix}
		case p.ctx.Err() != nil:
			return context.Cause(p.ctx)
		case statusOf(err) == 0 && k.kind != wire.Reasoning && !errors.Is(err, ErrKey):
			// A grammar or a batch may have crashed the engine, and must not be tried on the next.
			*found = wire.Proof{Reason: "the engine broke off its test: " + err.Error(), Fix: "see the replica's log; a deploy tests it again"}
			return err
		default:
			first = errors.Join(first, err)
		}
		if p.proof.Reason == alwaysReasons && found.Reason != "" && !found.Proved {
			p.proof.Reason, p.proof.Fix = "the model always reasons, and "+found.Reason, found.Fix
		}
	}
	return first
}

// assuming is the proof so far, as if kind had passed.
func (p *prober) assuming(kind wire.Kinds) wire.Continuation {
	assumed := *p.proof
	assumed.Chat, assumed.Proof(kind).Proved = true, true
	return assumed
}

// untried passes a kind that the engine would not show. Continuing it rests on
// text alone, and ends in an error wherever it does not fit.
func untried(err error, otherwise string) (note string, _ error) {
	if isUnproved(err) {
		return "not tried: the engine refused the test request", nil
	}
	return "not tried: " + otherwise, err
}

// quietly lists ways to ask for an answer that spends little on reasoning.
func (p *prober) quietly() []string {
	if p.proof.Reasoning.Reason == errNoReasoning.Error() {
		return []string{""}
	}
	return []string{p.thinkingOff(), ""}
}

// proveToolCalls cuts after some text, with tools on offer, and inside a call.
func (p *prober) proveToolCalls() (string, error) {
	const prompt = "What is the WEATHER in Paris? Call get_weather." // The test kit's model heeds that word too.
	assumed, options := p.assuming(wire.ToolCalls), p.quietly()
	if p.proof.Reasoning.Proved { // so that the call has something before it
		options = thinkingOptions
	}
	var forced []string
	for _, offer := range []string{forceTool, offerTool} {
		for _, option := range options {
			forced = append(forced, join(offer, option))
		}
	}
	ref, err := p.record(assumed, question{prompt, greedy, longTrial}, forced, func(r *recording) bool {
		return len(r.calling) > shortTrial || len(r.saying) > shortTrial/4
	})
	if err != nil {
		return untried(err, "")
	}
	if err := p.proveTextBeforeCall(assumed, prompt); err != nil {
		return "", err
	}
	if !ref.Whole() || !hasWholeCall(&ref.Answer) {
		return untried(nil, "the model made no call in the test")
	}
	// A call that comes with the finish reason cannot be cut, and one with nothing before it is asked for again.
	if len(ref.calling) == 0 || len(ref.thinking)+len(ref.saying) == 0 || len(ref.thinking) > 0 && !p.proof.Reasoning.Proved {
		return "", nil
	}
	got, err := p.resume(assumed, ref, ref.calling[len(ref.calling)/2], 0)
	if err == nil && !hasWholeCall(got.Answer) {
		err = unproved("a test answer that was cut in its call did not make the call again")
	}
	return "", err
}

// proveTextBeforeCall fails only an engine that will not take a begun answer beside tools.
func (p *prober) proveTextBeforeCall(assumed wire.Continuation, prompt string) error {
	assumed.Way = ""
	offered, err := p.record(assumed, question{prompt, join(greedy, offerTool), 4 * referenceTokens}, p.quietly(), func(*recording) bool { return true })
	if isUnproved(err) { // It calls tools only when it is forced to, and then writes no text.
		return nil
	} else if err != nil {
		return err
	}
	begun := &recording{question: offered.question}
	begun.add(wire.Event{Data: []byte(`{"choices":[{"index":0,"delta":{"role":"assistant","content":"Let me look"}}]}`)})
	if _, err := p.resume(assumed, begun, 1, 1); err != nil {
		return err
	}
	return nil
}

func hasWholeCall(a *wire.Answer) bool {
	calls := a.Calls()
	return len(calls) > 0 && calls[0].Name != "" && json.Valid([]byte(calls[0].Arguments))
}

// proveStructured cuts inside an object. The transcript passes the rest only if the whole is valid.
func (p *prober) proveStructured() (string, error) {
	const prompt = `Reply with JSON like {"answer": "..."}. Describe a river in one short sentence.`
	assumed := p.assuming(wire.Structured)
	ref, err := p.record(assumed, question{prompt, join(greedy, askSchema), longTrial}, p.quietly(), func(r *recording) bool { return len(r.saying) > shortTrial })
	if err != nil {
		return untried(err, "")
	}
	ended := ref.FinishReason == "stop"
	switch text := strings.TrimSpace(ref.Text()); {
	case text != "" && text[0] != '{' || ended && !json.Valid([]byte(text)):
		return "", unproved("the engine did not hold the test answer to its schema")
	case !ended || len(ref.saying) < 2:
		return untried(nil, "the test object did not end, or came in one piece")
	}
	ref.limit = 2*max(ref.Usage.OutputTokens, len(ref.events)) + shortTrial/2
	for _, assumed.KeepsGrammar = range []bool{true, false} {
		if assumed.KeepsGrammar && p.quirks().restartsGrammar {
			continue
		}
		for _, cut := range []int{ref.saying[len(ref.saying)/2], ref.saying[len(ref.saying)*2/3]} {
			if _, err = p.resume(assumed, ref, cut, 0); !isUnproved(err) {
				p.proof.KeepsGrammar = assumed.KeepsGrammar && err == nil
				return "", err
			}
		}
	}
	return "", err
}

// proveChoices cuts two choices at once.
func (p *prober) proveChoices() (string, error) {
	assumed := p.assuming(wire.Choices)
	ref, err := p.record(assumed, question{probeQuestion, askChoices, referenceTokens}, p.quietly(), func(*recording) bool { return false })
	if err != nil || ref.Kinds&wire.Choices == 0 {
		return untried(err, "the engine gave one choice where two were asked for")
	}
	for _, cuts := range [][]int{ref.saying, ref.thinking} {
		if len(cuts) > 0 {
			_, err = p.resume(assumed, ref, cuts[len(cuts)/2], 0)
			return "", err
		}
	}
	return untried(nil, "the test answer came in one piece")
}
