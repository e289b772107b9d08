package wire

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// A prefix is the start of one choice, as the next engine is handed it. The zero
// value asks for the first choice from its start.
type prefix struct {
	choice int
	// Either the prompt is replaced by ids, or an assistant's message has text and,
	// in the member named field, reasoning.
	ids                    Body
	text, reasoning, field string
	// spent is how many tokens that took.
	spent int
	// ungoverned is set if the request's grammar is left out, since it would begin again.
	ungoverned bool
}

func (p prefix) empty() bool { return p.text == "" && p.reasoning == "" && p.ids == nil }

// A resumption is a prefix, and what the leg must do to join the engine's output to it.
type resumption struct {
	prefix
	seam, thinking seam
	answering      bool
	handedIDs      int
	// ahead says that the running count may include more than the prefix.
	ahead bool
}

func (t *transcript) Continue(engine Engine, meter Meter) (Body, error) {
	if err := t.CanContinue(engine.Continuation); err != nil && (!engine.Replays || !errors.Is(err, ErrOnlyByReplay)) {
		return nil, err
	}
	if next, _ := t.successor(engine.Continuation); next != t.dialect {
		t.fallback.takeOver(t)
	}
	for index := range t.answer.choices() {
		if t.answer.state(index) == ended {
			continue
		}
		if body, err := t.continueChoice(engine, meter, index); body != nil || err != nil {
			return body, err
		}
	}
	return nil, nil
}

// continueChoice begins a leg. It returns no body if the choice has spent its budget.
func (t *transcript) continueChoice(engine Engine, meter Meter, index int) (Body, error) {
	asked := t.dialect.terms(engine.Continuation)
	r, err := t.resumption(engine, meter, asked, index)
	if err != nil {
		return nil, err
	}
	before, err := t.count(engine, meter, r)
	if err == nil {
		err = t.countEnded(engine, meter)
	}
	uncounted := err != nil
	if uncounted && (asked.limit > 0 || asked.endsWithOutput) {
		return nil, fmt.Errorf("counting the tokens already sent: %w", err)
	}
	spent := asked.limit > 0 && before >= asked.limit
	if asked.endsWithInput && (spent || r.seam.tail != "" || r.thinking.tail != "") { // muster may have to write the end itself
		if err := t.measurePrompt(engine, meter); err != nil {
			return nil, fmt.Errorf("counting the prompt's tokens: %w", err)
		}
	}
	if r.spent = before; uncounted { // then only a least length is spent, and each event held a token at least
		before, r.spent = 0, t.answer.Outputs/t.answer.choices()
	}
	unchecked := asked.shape.field != "" && t.answer.saidBy(index).start() != 0 && !t.strand(index).replayed
	r.ungoverned = unchecked && asked.losesGrammar(engine.Continuation)
	body, unasked := t.dialect.resume(engine, r.prefix)
	t.beginLeg(engine.Continuation, unasked)
	l := &t.leg
	l.choice, l.single, l.before, l.uncounted, l.unchecked = index, t.answer.choices() > 1, before, uncounted, unchecked
	l.seam, l.thinking, l.answering, l.handedIDs = r.seam, r.thinking, r.answering, r.handedIDs
	if before > 0 {
		l.thought = t.strand(index).thought
	}
	if spent {
		l.before, l.unchecked = asked.limit, false
		t.finish("length")
		return nil, nil
	}
	return body, nil
}

func (t *transcript) resumption(engine Engine, meter Meter, asked terms, index int) (r resumption, err error) {
	said, s := t.answer.saidBy(index), t.strand(index)
	text, reasoning := unescape(said.text), unescape(said.reasoning)
	r.choice = index
	way, why := t.way(engine.Continuation, asked, index)
	switch {
	case why != nil:
		s.replayed = true
		r.seam, r.thinking, r.answering = seam{repeat: text}, seam{repeat: reasoning}, said.start() != 0 && !said.reopened
		return r, nil
	case way == afresh:
		t.answer.size -= len(said.reasoning)
		*said, *s = saying{}, strand{idsIgnored: s.idsIgnored}
		return r, nil
	case way == ByIDs:
		earlier, open, joint := reasoning, text, &r.seam
		if said.reasons {
			earlier, open, joint = "", reasoning, &r.thinking
		}
		*joint = newSeam(open, open, asked.stops)
		model := asked.model
		if engine.Model != "" {
			model = engine.Model
		}
		ids, owed, err := align(vocabulary{meter, model}, s.ids[:s.sentIDs], earlier, open, asked.stops)
		if err != nil {
			return r, err
		}
		s.ids, s.sentIDs, s.counted, joint.owed = ids, len(ids), countIDs(ids)-1, owed
		t.promptTokens = countIDs(t.promptIDs)
		r.ids, r.handedIDs = Body{t.promptIDs, ids[:len(ids):len(ids)]}, t.promptTokens+s.counted
		return r, nil
	}
	r.text = prompted(text, engine, asked)
	if said.start() == 0 && (way != "" || asked.shape.field != "") {
		r.text = ""
	}
	r.seam, r.answering = newSeam(text, r.text, asked.stops), said.start() != 0 && said.field != ""
	if way == "" {
		// vLLM's running count includes text that it holds back for a stop string.
		r.ahead = r.text != text || engine.Usage == RunningUsage && len(asked.stops) > 0
		return r, nil
	}
	if r.reasoning, r.field = strings.TrimRightFunc(reasoning, unicode.IsSpace), said.field; r.text == "" {
		r.reasoning = prompted(reasoning, engine, asked)
		r.thinking = newSeam(reasoning, r.reasoning, asked.stops)
	}
	if m := engine.Markers; way == ByMarkers {
		if r.text != "" {
			r.text = m.Close + trimAfter(m.Close, r.text)
		}
		r.text, r.reasoning = m.Open+trimAfter(m.Open, r.reasoning)+r.text, ""
	}
	return r, nil
}

// prompted returns the part of delivered text that can end a prompt.
func prompted(delivered string, engine Engine, asked terms) string {
	switch {
	case engine.Trims && !asked.untemplated:
		return strings.TrimRightFunc(delivered, unicode.IsSpace)
	case len(asked.stops) > 0:
		// Watching for a stop, an engine can send a word's space without the word.
		// Prompted with that space, the model would skip the word.
		return strings.TrimRight(delivered, " ")
	}
	return delivered
}

// trimAfter drops the line ends that start a text, if the marker before it has its own.
func trimAfter(marker, text string) string {
	if strings.HasSuffix(marker, "\n") {
		return strings.TrimLeft(text, "\n")
	}
	return text
}

// count returns the tokens of the answer that go into the prompt.
func (t *transcript) count(engine Engine, meter Meter, r resumption) (int, error) {
	switch counted := t.strand(r.choice).counted; {
	case r.empty():
		return 0, nil
	case counted > 0 && (!r.ahead || engine.Count == ""):
		return counted, nil
	case engine.Count == ByTokenizer && r.reasoning == "":
		return meter.CountTokens(r.text)
	case engine.Count == "":
		return 0, errors.New("the engine reports no count and has no tokenizer")
	}
	if err := t.measurePrompt(engine, meter); err != nil {
		return 0, err
	}
	longer, err := t.measure(engine, meter, r.prefix)
	if err == nil && longer <= t.promptTokens {
		return 0, errors.New("the engine cut the prompt to fit its context")
	}
	return max(longer-t.promptTokens, 0), err
}

// countEnded counts the choices that finished on an engine with no running count.
func (t *transcript) countEnded(engine Engine, meter Meter) (err error) {
	for index := range t.answer.choices() {
		said, s := t.answer.saidBy(index), t.strand(index)
		if err != nil || s.counted > 0 || t.answer.state(index) != ended {
			continue
		}
		if said.called || len(said.reasoning) > 0 {
			return errors.New("the engine reports no count for each choice")
		}
		s.counted, err = t.count(engine, meter, resumption{prefix: prefix{choice: index, text: unescape(said.text)}})
	}
	return err
}

func (t *transcript) measurePrompt(engine Engine, meter Meter) (err error) {
	if t.promptTokens == 0 {
		t.promptTokens, err = t.measure(engine, meter, prefix{})
	}
	return err
}

// measure asks the engine for one token, to learn the size of the prompt extended
// by a prefix. The prefill is not wasted: the continuation finds it cached.
func (t *transcript) measure(engine Engine, meter Meter, p prefix) (int, error) {
	reply, err := meter.Call(t.dialect.sizing(engine, p))
	if err != nil {
		return 0, err
	}
	if tokens := t.dialect.promptSize(reply); tokens > 0 {
		return tokens, nil
	}
	return 0, errors.New("the engine's reply has no usage")
}
