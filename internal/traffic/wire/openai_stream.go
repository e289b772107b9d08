package wire

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// An openAIStream relays chat or completions events. Each engine that works on
// the answer is one leg. The first leg's events pass as they are, less what
// muster asked for itself; later ones are edited to read as part of the first.
type openAIStream struct {
	call   *openAICall
	answer Answer // as the client has it, over all legs
	// head is the first chunk delivered, whose id and date every other repeats.
	head []byte
	// counted is the running count of the delivered text's tokens, or zero.
	counted int
	// promptTokens is the size of the client's own prompt, or zero.
	promptTokens int
	usageSent    bool
	doneSent     bool
	// ownFinish is a finish reason that muster, not an engine, must send.
	ownFinish string
	leg       leg
}

type leg struct {
	unasked unasked
	// follows is set if the client has chunks of an earlier leg; begun holds
	// the choices that they opened.
	follows bool
	begun   []choiceState
	// before is how many tokens of the answer were moved into this leg's prompt.
	before  int
	outputs int
	seam    seam
}

func (s *openAIStream) beginLeg(u unasked) {
	s.answer.failure, s.answer.Done, s.answer.Usage = nil, false, Usage{}
	s.leg = leg{unasked: u, follows: s.head != nil, begun: slices.Clone(s.answer.states)}
}

func (s *openAIStream) Framing() Framing { return SSE }
func (s *openAIStream) Err() error       { return s.answer.Err() }
func (s *openAIStream) LegUsage() Usage  { return s.answer.Usage }
func (s *openAIStream) Delivered() bool  { return s.answer.Outputs > 0 || s.answer.finished > 0 }

func (s *openAIStream) Usage() Usage {
	u := s.forClient(s.answer.Usage)
	if s.answer.Usage.OutputTokens == 0 {
		u.OutputTokens += s.leg.outputs // the best guess where the engine does not say
	}
	return u
}

// forClient restates a leg's usage for the request that the client sent.
func (s *openAIStream) forClient(u Usage) Usage {
	if s.leg.before == 0 {
		return u
	}
	u.InputTokens = max(u.InputTokens-s.leg.before, 0)
	if s.promptTokens > 0 {
		u.InputTokens = s.promptTokens
	}
	u.CachedTokens = min(u.CachedTokens, u.InputTokens)
	u.OutputTokens += s.leg.before
	return u
}

func (s *openAIStream) Relay(dst []byte, event Event) ([]byte, Step) {
	a := &s.answer
	if !a.parse(event) {
		if a.failure != nil || (a.Done && !a.Whole()) {
			return dst, Step{Last: true}
		}
		s.doneSent = a.Done
		return append(dst, event.Raw...), Step{Last: a.Done}
	}
	if s.leg.follows {
		return s.relayLater(dst, event.Data)
	}
	if s.head == nil {
		s.head = bytes.Clone(event.Data)
	}
	step := Step{Output: s.accept()}
	if member := s.hidden(); member.present() {
		return s.appendHiding(dst, event.Data, member), step
	}
	return append(dst, event.Raw...), step
}

// accept counts the parsed chunk as delivered.
func (s *openAIStream) accept() (output bool) {
	c := &s.answer.chunk
	if output = s.answer.accept(); output {
		s.leg.outputs++
		s.counted = 0
		if c.usage.OutputTokens > 0 && !s.leg.seam.open() {
			s.counted = s.leg.before + c.usage.OutputTokens
		}
	}
	if s.leg.before == 0 && c.usage.InputTokens > 0 {
		s.promptTokens = c.usage.InputTokens
	}
	if c.usageAt.present() && s.answer.allFinished() && s.hidden() != c.usageAt {
		s.usageSent = s.usageSent || c.usage != (Usage{})
	}
	return output
}

// hidden returns the member of the parsed chunk that the client did not ask for.
func (s *openAIStream) hidden() span {
	c, u := &s.answer.chunk, s.leg.unasked
	switch {
	case len(c.choices) == 0 && u.finalUsage, len(c.choices) > 0 && u.runningUsage:
		return c.usageAt
	case u.timings && len(c.choices) > 0 && len(c.choices[0].finish) == 0:
		return c.timingsAt // the last chunk has them unasked
	}
	return span{}
}

func (s *openAIStream) appendHiding(dst, data []byte, member span) []byte {
	if len(s.answer.chunk.choices) == 0 {
		return dst // the chunk is only there for the member
	}
	from := len(dst)
	dst = appendWithout(append(dst, "data: "...), data, member)
	return endData(dst, from)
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

// relayLater relays a chunk of a leg that follows another.
func (s *openAIStream) relayLater(dst, data []byte) ([]byte, Step) {
	c := &s.answer.chunk
	usage, redundant := c.usageAt.present() && c.usage != (Usage{}), len(c.choices) > 0
	if member := s.hidden(); member.present() {
		if len(c.choices) == 0 {
			s.accept()
			return dst, Step{}
		}
		data, usage = appendWithout(nil, data, member), usage && member != c.usageAt
	}
	var step Step
	for i := range c.choices {
		choice := &c.choices[i]
		path := "choices." + strconv.Itoa(i)
		step.Output = step.Output || len(choice.text) > 0 || choice.extra != ""
		if s.leg.seam.open() {
			if data = s.crossSeam(data, path, choice); data == nil {
				step.Last = true
				return dst, step
			}
		}
		repeated := choice.index < len(s.leg.begun) && s.leg.begun[choice.index] != unseen
		if repeated && choice.role {
			data, _ = sjson.DeleteBytes(data, path+".delta.role")
		}
		redundant = redundant && repeated && len(choice.text) == 0 && len(choice.finish) == 0 && choice.extra == ""
	}
	s.accept()
	if redundant {
		return dst, step
	}
	for _, name := range [...]string{"id", "created"} {
		if first := gjson.GetBytes(s.head, name); first.Exists() {
			data = setRaw(data, name, first.Raw)
		}
	}
	if usage && s.leg.before > 0 {
		data = restateUsage(data, s.forClient(c.usage))
	}
	return appendData(dst, data), step
}

// crossSeam fits a choice's text to what was delivered. It returns nil if the
// leg ends here: at a stop string, or because the text does not fit.
func (s *openAIStream) crossSeam(data []byte, path string, c *choice) []byte {
	fresh := unescape(c.text)
	text, verdict := s.leg.seam.pass(fresh, len(c.finish) > 0 || c.extra != "")
	switch verdict {
	case misfit:
		s.answer.failure = brokenStream("the continued text does not fit the text already sent")
		return nil
	case stopped:
		if usage := s.answer.chunk.usage; usage.OutputTokens > 0 {
			s.answer.Usage = usage
		}
		s.leg.outputs++
		s.finish("stop")
		return nil
	}
	if text == fresh {
		return data
	}
	quoted := quote(text)
	c.text = escapedText(quoted)
	if s.call.route == completions {
		return setRaw(data, path+".text", string(quoted))
	}
	return setRaw(data, path+".delta.content", string(quoted))
}

// finish ends the answer with a reason that no engine will send.
func (s *openAIStream) finish(reason string) {
	s.ownFinish = reason
	s.answer.track(choice{finish: []byte(reason)})
}

func (s *openAIStream) AppendMoved(dst []byte, replica string) []byte {
	return append(dst, ": "+ContinuedComment+replica+"\n\n"...)
}

func (s *openAIStream) AppendEnd(dst []byte, clean bool) []byte {
	if s.doneSent || (clean && s.ownFinish == "") {
		return dst
	}
	if s.ownFinish != "" {
		empty := `"delta":{}`
		if s.call.route == completions {
			empty = `"text":"","logprobs":null`
		}
		dst = appendData(dst, s.ownChunk(`[{"index":0,`+empty+`,"finish_reason":"`+s.ownFinish+`"}]`))
	}
	u := s.Usage()
	if !s.usageSent && u.InputTokens > 0 && s.call.streamOption("include_usage") {
		usage := fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`, u.InputTokens, u.OutputTokens, u.InputTokens+u.OutputTokens)
		dst = appendData(dst, setRaw(s.ownChunk("[]"), "usage", usage))
	}
	return append(dst, "data: [DONE]\n\n"...)
}

// ownChunk makes a chunk in the likeness of the first.
func (s *openAIStream) ownChunk(choices string) []byte {
	data := []byte("{}")
	for _, name := range [...]string{"id", "object", "created", "model", "system_fingerprint"} {
		if first := gjson.GetBytes(s.head, name); first.Exists() {
			data = setRaw(data, name, first.Raw)
		}
	}
	return setRaw(data, "choices", choices)
}

func (s *openAIStream) AppendError(dst []byte, e *Error) []byte {
	if gjson.GetBytes(e.Body, "error.message").Exists() { // already in the shape that the SDKs raise on
		return appendData(dst, e.Body)
	}
	return appendData(dst, s.call.route.AppendError(nil, e))
}

func restateUsage(data []byte, u Usage) []byte {
	for _, member := range [...]struct {
		path   string
		tokens int
	}{
		{"usage.prompt_tokens", u.InputTokens},
		{"usage.completion_tokens", u.OutputTokens},
		{"usage.total_tokens", u.InputTokens + u.OutputTokens},
		{"usage.prompt_tokens_details.cached_tokens", u.CachedTokens},
	} {
		if gjson.GetBytes(data, member.path).Exists() {
			data = setRaw(data, member.path, strconv.Itoa(member.tokens))
		}
	}
	return data
}

// setRaw returns a copy of data with a value set, or data itself if the path
// leads into something that cannot hold it.
func setRaw(data []byte, path, value string) []byte {
	if out, err := sjson.SetRawBytes(data, path, []byte(value)); err == nil {
		return out
	}
	return data
}
