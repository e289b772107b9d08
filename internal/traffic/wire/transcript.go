package wire

import (
	"errors"
	"slices"
	"strings"
)

// ErrNextLeg reports an answer that is not whole although its engine did nothing
// wrong: another choice is still to be continued, or the last try did not fit.
// Call Continue again.
var ErrNextLeg = errors.New("the answer needs another request")

// A transcript is what the client has been sent, in no protocol's terms. Each
// request that works on the answer is one leg. A protocol's Stream embeds one, and
// adds Relay, AppendEnd and AppendError.
type transcript struct {
	// dialect asks the next engine to go on. Where it is not proved, fallback, if
	// set, lets chat take the answer over.
	dialect  dialect
	fallback *translation
	framing  Framing

	answer Answer // over all legs; its usage and its failure are the current leg's
	// strands has the rest of what it takes to go on with each choice.
	strands []strand
	// head is the first event delivered, whose id and date every other repeats.
	head []byte
	// promptTokens is the size of the client's own prompt, or zero, and promptIDs
	// its tokens, with commas between.
	promptTokens int
	promptIDs    []byte
	// ownFinish is the latest finish reason that muster, not an engine, must send.
	ownFinish string
	// checker judges a continued object. It is made when the first one begins.
	checker *checker
	// kept is the size of the strands' ids and held events.
	kept int
	leg  leg
}

type strand struct {
	// counted is the running count of the delivered tokens, or zero, and thought
	// how many of them are reasoning.
	counted, thought int
	// ids is the generated tokens, each after a comma. Those past sentIDs gave no
	// output that the client has.
	ids     []byte
	sentIDs int
	held    hold
	// These are how earlier legs went: the engine ignored the ids, the answer was
	// asked for again from its start, that gave another one, or an object was invalid.
	idsIgnored, replayed, diverged bool
	invalid                        int
	ownFinish                      string
}

type leg struct {
	proof   Continuation
	unasked unasked
	// follows is set if the client has events of an earlier leg; begun holds the
	// choices that they opened. A protocol sets joined once it has tied this leg to them.
	follows, joined bool
	begun           []choiceState
	// choice is the one that a continuation works on, and single is set if the
	// answer has others.
	choice int
	single bool
	// before is how many tokens of the answer were moved into this leg's prompt.
	// If uncounted is set, some were, and nothing could say how many.
	before             int
	thought            int // of those, the reasoning
	uncounted          bool
	hasOutput, reasons bool
	// ended is the choice that finished last.
	ended int
	// seam joins the text, and thinking the reasoning.
	seam, thinking seam
	// answering is set if the prompt ends in text, after which no reasoning fits.
	answering bool
	// handedIDs is the size of the prompt, if that was handed over as ids.
	handedIDs int
	// unchecked is set while the rest of an object is not known to be valid.
	unchecked bool
	// dropped is set once the leg has turned out useless.
	dropped bool
}

func newTranscript(d dialect) transcript {
	return transcript{dialect: d, answer: Answer{KeepText: true}}
}

// beginLeg forgets whatever the client does not have.
func (t *transcript) beginLeg(proof Continuation, u unasked) {
	t.answer.failure, t.answer.Done, t.answer.Usage = nil, false, Usage{}
	t.leg = leg{proof: proof, unasked: u, follows: t.head != nil || t.Delivered(), begun: slices.Clone(t.answer.states)}
	t.kept = 0
	for i := range t.strands {
		s := &t.strands[i]
		s.ids, s.held = s.ids[:s.sentIDs], hold{}
		t.kept += len(s.ids)
	}
	if !t.Delivered() { // and the next engine may have another tokenizer
		t.promptIDs = nil
	}
}

// strand returns a choice's. Those past the limit share one, and are not continued.
func (t *transcript) strand(index int) *strand {
	for index = min(index, maxKeptChoices); len(t.strands) <= index; {
		t.strands = append(t.strands, strand{})
	}
	return &t.strands[index]
}

func (t *transcript) Framing() Framing { return t.framing }
func (t *transcript) Sent() *Answer    { return &t.answer }
func (t *transcript) Delivered() bool  { return t.answer.Outputs > 0 || t.answer.finished > 0 }
func (t *transcript) LegUsage() Usage  { return t.answer.Usage }

func (t *transcript) Err() error {
	err := t.answer.Err()
	if t.answer.failure == nil && err != nil && (t.leg.dropped || t.leg.single && t.answer.state(t.leg.choice) == ended) {
		return ErrNextLeg
	}
	return err
}

func (t *transcript) Usage() Usage {
	u := t.answer.Usage
	if t.leg.before > 0 || t.leg.uncounted {
		if t.leg.uncounted || u.OutputTokens == 0 && t.leg.hasOutput {
			u = Usage{} // the count of one part is not the answer's
		} else {
			u.InputTokens, u.OutputTokens = max(u.InputTokens-t.leg.before, 0), u.OutputTokens+t.leg.before
		}
		if t.promptTokens > 0 {
			u.InputTokens = t.promptTokens
		}
		u.CachedTokens = min(u.CachedTokens, u.InputTokens)
	}
	if len(t.strands) > 1 && !t.leg.uncounted { // a running count is one choice's
		all := 0
		for i := range t.strands {
			all += t.strands[i].counted
		}
		u.OutputTokens = max(u.OutputTokens, all)
	}
	return u
}

// thought is how many of the answer's tokens are reasoning, by the engine's running count.
func (t *transcript) thought() (tokens int) {
	for i := range t.strands {
		tokens += t.strands[i].thought
	}
	return tokens
}

// observe notes the leg's usage as of an event, whether or not that is delivered.
func (t *transcript) observe(running Usage) {
	if running == (Usage{}) {
		return
	}
	t.answer.Usage = running
	if !t.leg.uncounted && t.leg.before == 0 && running.InputTokens > 0 {
		t.promptTokens = running.InputTokens
	}
}

// deliver records the parts of one event as sent, and reports whether they hold
// output. Running is the leg's usage as of that event, if the event has it.
func (t *transcript) deliver(running Usage, parts ...choice) (output bool) {
	t.observe(running)
	output = t.answer.accept(parts)
	t.leg.hasOutput = t.leg.hasOutput || output
	counted := 0
	if !t.leg.uncounted && running.OutputTokens > 0 && !t.leg.seam.open() && len(parts) == 1 {
		counted = t.leg.before + running.OutputTokens
	}
	for i := range parts {
		part, s := &parts[i], t.strand(parts[i].index)
		if t.leg.reasons = t.leg.reasons || len(part.reasoning) > 0; t.leg.reasons && part.thought > 0 {
			s.thought = t.leg.thought + part.thought
		}
		if len(part.finish) > 0 {
			t.leg.ended = part.index
		}
		if part.says() {
			s.counted, s.sentIDs = counted, len(s.ids)
		} else if len(part.finish) > 0 && counted > 0 {
			s.counted = counted
		}
	}
	return output
}

// joining reports whether parts still have to go through fit.
func (t *transcript) joining() bool {
	return t.leg.seam.open() || t.leg.thinking.open() || t.leg.answering
}

// fit changes a part to what the client may have of it. Last says that no text
// will follow. It returns false if the leg ends here: at a stop string, or because
// the part does not fit.
func (t *transcript) fit(part *choice, last bool) bool {
	last = last || len(part.finish) > 0 || part.extra != "" || part.calls != nil
	verdict := t.leg.thinking.cross(&part.reasoning, last || len(part.text) > 0)
	if verdict == fits && t.leg.answering && strings.TrimSpace(unescape(part.reasoning)) != "" {
		verdict = misfit
	} else if verdict == fits {
		verdict = t.leg.seam.cross(&part.text, last)
	}
	switch s := t.strand(part.index); {
	case verdict == misfit && s.replayed:
		s.diverged, t.leg.dropped = true, true
	case verdict == misfit:
		t.answer.failure = brokenStream("the continued text does not fit the text already sent")
	case verdict == stopped:
		t.answer.Usage.OutputTokens = max(t.answer.Usage.OutputTokens, 1) // the stop string's end
		t.finish("stop")
	}
	return verdict == fits
}

// fail ends the leg at an event that the client must not see.
func (t *transcript) fail(dst []byte, e *Error) ([]byte, Step) {
	t.answer.failure = e
	return dst, Step{Last: true}
}

// finish ends the leg's choice with a reason that no engine will send.
func (t *transcript) finish(reason string) {
	s := t.strand(t.leg.choice)
	t.ownFinish, s.ownFinish, s.counted = reason, reason, t.leg.before+t.answer.Usage.OutputTokens
	t.leg.ended = t.leg.choice
	t.answer.track(&choice{index: t.leg.choice, finish: []byte(reason)})
}

func (t *transcript) AppendMoved(dst []byte, replica string) []byte {
	if t.framing == NDJSON { // which has no comments
		return dst
	}
	return append(dst, ": "+ContinuedComment+replica+"\n\n"...)
}

func (*transcript) AppendKeepAlive(dst []byte) []byte { return append(dst, ": keep-alive\n\n"...) }
