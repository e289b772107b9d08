package wire

import "slices"

// A transcript is what the client has been sent, in no protocol's terms. Each
// engine that works on the answer is one leg. A protocol's Stream embeds one, and
// adds Relay, AppendEnd and AppendError.
type transcript struct {
	// dialect asks the next engine to go on. Where it is not proved, fallback, if
	// set, lets chat take the answer over.
	dialect  dialect
	fallback *translation
	framing  Framing

	answer Answer // over all legs; its usage and its failure are the current leg's
	// head is the first event delivered, whose id and date every other repeats.
	head []byte
	// counted is the running count of the delivered text's tokens, or zero.
	counted int
	// promptTokens is the size of the client's own prompt, or zero.
	promptTokens int
	// ownFinish is a finish reason that muster, not an engine, must send.
	ownFinish string
	leg       leg
}

type leg struct {
	unasked unasked
	// follows is set if the client has events of an earlier leg; begun holds the
	// choices that they opened. A protocol sets joined once it has tied this leg to them.
	follows, joined bool
	begun           []choiceState
	// before is how many tokens of the answer were moved into this leg's prompt.
	// If uncounted is set, some were, and nothing could say how many.
	before    int
	uncounted bool
	hasOutput bool
	seam      seam
}

func newTranscript(d dialect) transcript {
	return transcript{dialect: d, answer: Answer{KeepText: true}}
}

func (t *transcript) beginLeg(u unasked) {
	t.answer.failure, t.answer.Done, t.answer.Usage = nil, false, Usage{}
	t.leg = leg{unasked: u, follows: t.head != nil || t.Delivered(), begun: slices.Clone(t.answer.states)}
}

func (t *transcript) Framing() Framing { return t.framing }
func (t *transcript) Sent() *Answer    { return &t.answer }
func (t *transcript) Err() error       { return t.answer.Err() }
func (t *transcript) Delivered() bool  { return t.answer.Outputs > 0 || t.answer.finished > 0 }
func (t *transcript) LegUsage() Usage  { return t.answer.Usage }

func (t *transcript) Usage() Usage {
	u := t.answer.Usage
	if t.leg.before == 0 && !t.leg.uncounted {
		return u
	}
	if t.leg.uncounted || u.OutputTokens == 0 && t.leg.hasOutput {
		u = Usage{} // the count of one part is not the answer's
	} else {
		u.InputTokens, u.OutputTokens = max(u.InputTokens-t.leg.before, 0), u.OutputTokens+t.leg.before
	}
	if t.promptTokens > 0 {
		u.InputTokens = t.promptTokens
	}
	u.CachedTokens = min(u.CachedTokens, u.InputTokens)
	return u
}

// deliver records the parts of one event as sent, and reports whether they hold
// output. Running is the leg's usage as of that event, if the event has it.
func (t *transcript) deliver(running Usage, parts ...choice) (output bool) {
	known := !t.leg.uncounted
	if output = t.answer.accept(running, parts); output {
		t.leg.hasOutput, t.counted = true, 0
		if known && running.OutputTokens > 0 && !t.leg.seam.open() {
			t.counted = t.leg.before + running.OutputTokens
		}
	}
	if known && t.leg.before == 0 && running.InputTokens > 0 {
		t.promptTokens = running.InputTokens
	}
	return output
}

// fit changes a part's text to what the client may have of it, while the leg's seam
// is open. Last says that no text will follow. It returns false if the leg ends
// here: at a stop string, or because the text does not fit.
func (t *transcript) fit(part *choice, last bool) bool {
	fresh := unescape(part.text)
	text, verdict := t.leg.seam.pass(fresh, last || len(part.finish) > 0 || part.extra != "")
	switch {
	case verdict == misfit:
		t.answer.failure = brokenStream("the continued text does not fit the text already sent")
	case verdict == stopped:
		t.answer.Usage.OutputTokens = max(t.answer.Usage.OutputTokens, 1) // the stop string's end
		t.finish("stop")
	case text != fresh:
		part.text = escapedText(quote(text))
	}
	return verdict == fits
}

// fail ends the leg at an event that the client must not see.
func (t *transcript) fail(dst []byte, e *Error) ([]byte, Step) {
	t.answer.failure = e
	return dst, Step{Last: true}
}

// finish ends the answer with a reason that no engine will send.
func (t *transcript) finish(reason string) {
	t.ownFinish = reason
	t.answer.track(choice{finish: []byte(reason)})
}

func (t *transcript) AppendMoved(dst []byte, replica string) []byte {
	if t.framing == NDJSON { // which has no comments
		return dst
	}
	return append(dst, ": "+ContinuedComment+replica+"\n\n"...)
}

func (*transcript) AppendKeepAlive(dst []byte) []byte { return append(dst, ": keep-alive\n\n"...) }
