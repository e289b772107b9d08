package wire

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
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
	output = s.deliver(c.usage, c.choices...)
	if c.usageAt.present() && s.answer.allFinished() && s.hidden() != c.usageAt {
		s.usageSent = s.usageSent || c.usage != (Usage{})
	}
	return output
}

// hidden returns the member of the parsed chunk that the client did not ask for.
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
		data = restateUsage(data, s.Usage())
	}
	return appendData(dst, data), step
}

// crossSeam returns the chunk with a choice's text fitted, or nil if the leg ends here.
func (s *openAIStream) crossSeam(data []byte, path string, c *choice) []byte {
	s.answer.Usage = cmp.Or(s.answer.chunk.usage, s.answer.Usage)
	switch fresh := c.text; {
	case !s.fit(c, false):
		return nil
	case bytes.Equal(c.text, fresh):
		return data
	case s.call.route == completions:
		return setRaw(data, path+".text", requoted(c.text))
	}
	return setRaw(data, path+".delta.content", requoted(c.text))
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
	if !s.usageSent && u.InputTokens > 0 && u.OutputTokens > 0 && s.call.streamOption("include_usage") {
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

func (*openAIStream) AppendError(dst []byte, e *Error) []byte { return appendChatError(dst, e) }

func appendChatError(dst []byte, e *Error) []byte {
	if gjson.GetBytes(e.Body, "error.message").Exists() { // already in the shape that the SDKs raise on
		return appendData(dst, e.Body)
	}
	return appendData(dst, chat.AppendError(nil, e))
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
