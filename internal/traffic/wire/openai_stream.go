package wire

import (
	"bytes"
	"slices"

	"github.com/tidwall/gjson"
)

// An openAIStream relays chat or completions events. The first leg's pass as they
// are, less what muster asked for itself; later ones are edited to read as part of it.
type openAIStream struct {
	*transcript
	call                *openAICall
	usageSent, doneSent bool
}

func (s *openAIStream) Relay(dst []byte, event Event) ([]byte, Step) {
	a := &s.answer
	if !a.parse(event) {
		done := a.Done
		if a.Done = done && (!s.leg.single || a.finished >= a.Choices); a.failure != nil || (done && !a.Whole()) {
			return dst, Step{Last: true}
		}
		if done && s.ownFinish != "" { // which an earlier choice still lacks
			return dst, Step{Last: true}
		}
		s.doneSent = done
		return append(dst, event.Raw...), Step{Last: done}
	}
	c := &a.chunk
	switch s.observe(c.usage); {
	case len(c.choices) == 0:
		return s.relayTotals(dst, event), Step{}
	case len(c.choices) > 1 && (s.leg.follows || s.leg.proof.Choices.Proved):
		return s.relayEach(dst, event.Data)
	}
	part, u := &c.choices[0], s.leg.unasked
	if s.leg.single {
		part.index = s.leg.choice
	}
	step := Step{Output: part.says() || len(part.ids) > 0}
	if u.ids && !s.collect(part, c.promptIDs) {
		return dst, Step{Last: true}
	}
	from := len(dst)
	dst, edited := s.appendAsked(dst, event)
	if s.head == nil {
		s.head = bytes.Clone(parseSSE(dst[from:]).Data)
	}
	if s.leg.follows || u.reasoning && len(part.reasoning) > 0 {
		data := s.edit(bytes.Clone(parseSSE(dst[from:]).Data), part)
		if dst, edited = dst[:from], true; data == nil {
			step.Last = true
			return dst, step
		}
		dst = appendData(dst, data)
	}
	if edited && s.silent(part) {
		dst = dst[:from]
	}
	if s.holds(part) {
		if len(dst) == from {
			return dst, step
		}
		return s.relayHeld(dst[:from], parseSSE(dst[from:]).Data, step)
	}
	step.Output = s.accept() || step.Output
	return dst, step
}

// accept counts the parsed chunk as delivered.
func (s *openAIStream) accept() (output bool) {
	c := &s.answer.chunk
	output = s.deliver(c.usage, c.choices...)
	if c.usageAt.present() && s.answer.allFinished() && s.hidden() != c.usageAt {
		s.usageSent = s.usageSent || c.usage != (Usage{})
	}
	return output
}

// hidden returns the count in the parsed chunk that the client did not ask for.
func (s *openAIStream) hidden() span {
	c, u := &s.answer.chunk, s.leg.unasked
	switch {
	case len(c.choices) == 0 && u.finalUsage, len(c.choices) > 0 && u.runningUsage, s.leg.uncounted && c.usageAt.present():
		return c.usageAt
	case u.timings && len(c.choices) > 0 && len(c.choices[0].finish) == 0:
		return c.timingsAt // the last chunk has them unasked
	}
	return span{}
}

// appendAsked appends the parsed chunk less what muster asked for itself, and
// reports whether there was any.
func (s *openAIStream) appendAsked(dst []byte, event Event) (_ []byte, edited bool) {
	c := &s.answer.chunk
	members := [3]span{1: s.hidden()}
	if s.leg.unasked.ids {
		members[0], members[2] = c.choices[0].idsAt, c.promptIDsAt
		slices.SortFunc(members[:], func(a, b span) int { return a.from - b.from })
	}
	if members == [len(members)]span{} {
		return append(dst, event.Raw...), false
	}
	return endData(appendWithout(append(dst, "data: "...), event.Data, members[:]...), len(dst)), true
}

// silent reports whether a chunk that was edited has nothing left for the client.
func (s *openAIStream) silent(part *choice) bool {
	u := s.leg.unasked
	if len(part.text) > 0 || part.calls != nil || part.extra != "" || len(part.finish) > 0 || len(part.reasoning) > 0 && !u.reasoning {
		return false
	} else if s.repeated(part) {
		return true
	}
	return !part.role && (u.reasoning || len(part.ids) > 0 && !part.logprobs)
}

// repeated reports whether an earlier leg opened the part's choice.
func (s *openAIStream) repeated(part *choice) bool {
	return part.index < len(s.leg.begun) && s.leg.begun[part.index] != unseen
}

// relayHeld adds the parsed chunk, as the client is to get it, to its choice's hold.
func (s *openAIStream) relayHeld(dst, data []byte, step Step) ([]byte, Step) {
	c := &s.answer.chunk
	part := c.choices[0]
	if !s.hold(&part, data, s.textPath()) {
		return dst, step
	}
	events, ok := s.release(part.index, len(part.finish) > 0)
	step.Last = !ok
	var earlier chunk
	for i, event := range events {
		if dst = appendData(dst, event); i < len(events)-1 && earlier.read(event) == nil {
			s.deliver(Usage{}, earlier.choices...)
		}
	}
	if ok {
		s.accept()
	}
	return dst, step
}

func (s *openAIStream) textPath() string {
	if s.call.route == completions {
		return "choices.0.text"
	}
	return "choices.0.delta.content"
}

// relayEach relays a chunk of several choices as one chunk for each.
func (s *openAIStream) relayEach(dst, data []byte) (_ []byte, step Step) {
	for _, one := range gjson.GetBytes(data, "choices").Array() {
		var next Step
		event := parseSSE(appendData(nil, setRaw(data, "choices", "["+one.Raw+"]")))
		if dst, next = s.Relay(dst, event); next.Last {
			return dst, next
		}
		step.Output = step.Output || next.Output
	}
	return dst, step
}

// totalsEach reports whether the engine ends each choice with a usage of its own, as llama.cpp does.
func (s *openAIStream) totalsEach() bool { return s.leg.proof.Usage == TimingsUsage }

// relayTotals relays a chunk that has no choices.
func (s *openAIStream) relayTotals(dst []byte, event Event) []byte {
	c := &s.answer.chunk
	if (s.leg.single || s.totalsEach()) && c.usage.OutputTokens > 0 && !s.leg.uncounted && s.answer.finished > 0 {
		s.strand(s.leg.ended).counted = s.leg.before + c.usage.OutputTokens
	}
	if s.head == nil {
		s.head = bytes.Clone(event.Data)
	}
	switch s.accept(); {
	case s.hidden().present(), s.leg.single && !s.answer.allFinished() && !s.totalsEach():
		return dst
	case s.leg.follows:
		return appendData(dst, s.asFirstLeg(event.Data))
	}
	return append(dst, event.Raw...)
}

func appendData(dst, data []byte) []byte {
	return endData(append(append(dst, "data: "...), data...), len(dst))
}

// endData ends the event that starts at from. JSON that came over several
// lines goes out on one.
func endData(dst []byte, from int) []byte {
	for line := dst[from:]; ; {
		n := bytes.IndexByte(line, '\n')
		if n < 0 {
			return append(dst, "\n\n"...)
		}
		line[n] = ' '
	}
}
