package wire

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/tidwall/gjson"
)

// maxHeldBytes bounds what one choice holds back.
const maxHeldBytes = 2 * MaxTextBytes

// A hold is a choice's events that wait for its finish reason. What the client has
// not been sent needs no continuing: after a cut the engine writes it again.
type hold struct {
	// events are as the client will get them.
	events [][]byte
	size   int
	// text is all of theirs, still escaped.
	text []byte
	// Events that only lengthen a string of the last one are merged into it, which
	// keeps a long call as small as its arguments. More is what they added.
	last growth
	more []byte
	// never is set once it is known that holding would not save this answer.
	never bool
}

// A growth names the one string that an event holds. The zero value merges with nothing.
type growth struct {
	path string
	call int
	// opens is set if the event also begins a call, or holds something else.
	opens bool
}

// holds reports whether a part must wait. A call waits because no engine can be
// handed half of one. Text waits if it is held to a grammar that muster cannot
// check, or is the rest of an object that has yet to be checked.
func (t *transcript) holds(part *choice) bool {
	h := &t.strand(part.index).held
	switch {
	case len(h.events) > 0:
		return true
	case t.leg.unchecked:
		return len(part.text) > 0 || part.calls != nil || len(part.finish) > 0
	case h.never || len(part.finish) > 0:
		return false
	case part.calls != nil:
		h.never = !t.leg.proof.ToolCalls.Proved
	case len(part.text) > 0 && t.answer.Kinds&Structured != 0 && t.leg.proof.Structured.Proved:
		if t.canCheck() {
			return false
		}
	default:
		return false
	}
	if !h.never {
		err := t.CanContinue(t.leg.proof)
		h.never = err != nil && !errors.Is(err, ErrOnlyByReplay)
	}
	return !h.never
}

func (t *transcript) canCheck() bool {
	if t.checker == nil {
		asked := t.dialect.terms(t.leg.proof)
		if t.checker = newChecker(asked.shape); t.checker.formats && asked.losesGrammar(t.leg.proof) {
			t.checker.able = false
		}
	}
	return t.checker.able
}

// hold keeps an event whose text, if it has any, is at textPath. It reports whether
// the hold is over, so that release must be called.
func (t *transcript) hold(part *choice, event []byte, textPath string) (over bool) {
	h := &t.strand(part.index).held
	g, added := growthOf(part, textPath)
	size := len(part.text)
	if h.text = append(h.text, part.text...); g.path != "" && g == h.last {
		h.more, size = append(h.more, added...), size+len(added)
	} else {
		h.seal()
		h.events, size = append(h.events, bytes.Clone(event)), size+len(event)
		h.last = growth{path: g.path, call: g.call}
	}
	h.size, t.kept = h.size+size, t.kept+size
	return len(part.finish) > 0 || h.size > maxHeldBytes || t.answer.lost != ""
}

func growthOf(part *choice, textPath string) (g growth, added []byte) {
	switch {
	case len(part.finish) > 0 || part.extra != "" || part.logprobs || len(part.reasoning) > 0:
	case part.calls == nil && len(part.text) > 0:
		return growth{path: textPath}, part.text
	case part.calls != nil && len(part.text) == 0:
		return readGrowth(part.calls)
	}
	return growth{}, nil
}

// readGrowth reads a list that has more of one call's arguments. Any other gives no growth.
func readGrowth(calls []byte) (g growth, added []byte) {
	s := scanner{src: calls}
	if !s.enter('[') || !s.more(']') {
		return growth{}, nil
	}
	var members func()
	members = func() {
		for ok := s.enter('{'); ok && s.more('}'); {
			switch string(s.key()) {
			case "function":
				members()
			case "index":
				g.path, g.call = "choices.0.delta.tool_calls.0.function.arguments", count(s.value())
			case "type":
				s.span()
			case "arguments":
				value := s.value()
				if added = escapedText(value); added == nil && string(value) != "null" {
					s.fail("a string")
				}
			default: // an id, a name, or something of the engine's own
				g.opens = isSet(s.value()) || g.opens
			}
		}
	}
	if members(); s.more(']') || s.err != nil {
		return growth{}, nil
	}
	return g, added
}

// seal writes what was merged into the last event.
func (h *hold) seal() {
	if len(h.more) > 0 {
		last := &h.events[len(h.events)-1]
		*last = setRaw(*last, h.last.path, `"`+inside(gjson.GetBytes(*last, h.last.path))+string(h.more)+`"`)
		h.more = h.more[:0]
	}
}

// release ends a choice's hold, and returns the events to deliver. Finished says that
// the last of them has the finish reason. It returns false if the leg ends here,
// because they would not make a valid object.
func (t *transcript) release(index int, finished bool) (events [][]byte, ok bool) {
	s := t.strand(index)
	h := s.held
	s.held, t.kept = hold{never: true}, t.kept-h.size
	if t.leg.unchecked {
		if !finished || t.answer.lost != "" || !t.checker.accepts(unescape(append(bytes.Clone(t.answer.saidBy(index).text), h.text...))) {
			s.invalid++
			t.leg.dropped = true
			return nil, false
		}
		t.leg.unchecked = false
	}
	if h.seal(); !finished {
		t.answer.lost = cmp.Or(t.answer.lost, "the router had no room to hold it")
	}
	return h.events, true
}

// Kept implements Stream.
func (t *transcript) Kept() int { return t.kept + len(t.promptIDs) + t.answer.size }

// Forget implements Stream. Each hold ends at its next event.
func (t *transcript) Forget() {
	t.answer.lost, t.promptIDs = "the router had no room to keep it", nil
	t.answer.said, t.answer.size = nil, 0
	for i := range t.strands {
		s := &t.strands[i]
		t.kept -= len(s.ids)
		s.ids, s.sentIDs = nil, 0
	}
}
