package wire

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// edit returns the parsed chunk's data as part of the client's stream, or nil if
// the leg ends here.
func (s *openAIStream) edit(data []byte, part *choice) []byte {
	text, reasoning := part.text, part.reasoning
	if s.joining() && !s.fit(part, false) {
		return nil
	}
	if !bytes.Equal(part.text, text) {
		data = setRaw(data, s.textPath(), requoted(part.text))
	}
	if hide := s.leg.unasked.reasoning; hide && len(reasoning) > 0 || !bytes.Equal(part.reasoning, reasoning) {
		for _, field := range [...]string{"reasoning", "reasoning_content"} { // some engines send both
			if path := "choices.0.delta." + field; hide {
				data, _ = sjson.DeleteBytes(data, path) // the path is valid
			} else if field == s.answer.saidBy(part.index).field || gjson.GetBytes(data, path).Str != "" {
				data = setRaw(data, path, requoted(part.reasoning))
			}
		}
		if part.logprobs && (hide || len(part.text)+len(part.reasoning) == 0) {
			data = setRaw(data, "choices.0.logprobs", "null")
		}
	}
	if !s.leg.follows {
		return data
	}
	if part.role && s.repeated(part) {
		data, _ = sjson.DeleteBytes(data, "choices.0.delta.role")
	}
	if s.leg.single {
		data = setRaw(data, "choices.0.index", strconv.Itoa(part.index))
	}
	return s.asFirstLeg(data)
}

// asFirstLeg gives a later leg's chunk the first one's id and date, and the
// usage of the client's own request.
func (s *openAIStream) asFirstLeg(data []byte) []byte {
	for _, name := range [...]string{"id", "created"} {
		if first := gjson.GetBytes(s.head, name); first.Exists() {
			data = setRaw(data, name, first.Raw)
		}
	}
	c := &s.answer.chunk
	if c.usageAt.present() && c.usage != (Usage{}) && s.hidden() != c.usageAt && (s.leg.before > 0 || s.leg.single) {
		u := s.Usage()
		if len(c.choices) > 0 && s.leg.proof.Usage == RunningUsage || s.totalsEach() { // which is one choice's
			u.OutputTokens = s.leg.before + c.usage.OutputTokens
		}
		data = restateUsage(data, u, s.thought())
	}
	return data
}

func (s *openAIStream) AppendEnd(dst []byte, clean bool) []byte {
	if s.doneSent || (clean && s.ownFinish == "") {
		return dst
	}
	empty := `"delta":{}`
	if s.call.route == completions {
		empty = `"text":"","logprobs":null`
	}
	for index := range s.strands {
		if reason := s.strands[index].ownFinish; reason != "" {
			dst = appendData(dst, s.ownChunk(fmt.Sprintf(`[{"index":%d,%s,"finish_reason":%q}]`, index, empty, reason)))
		}
	}
	u := s.Usage()
	if len(s.strands) > 1 && s.totalsEach() {
		u.OutputTokens = s.strand(s.leg.ended).counted
	}
	if !s.usageSent && u.InputTokens > 0 && u.OutputTokens > 0 && s.call.streamOption("include_usage") {
		usage := fmt.Sprintf(`{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`, u.InputTokens, u.OutputTokens, u.InputTokens+u.OutputTokens)
		dst = appendData(dst, restateUsage(setRaw(s.ownChunk("[]"), "usage", usage), u, s.thought()))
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

func restateUsage(data []byte, u Usage, thought int) []byte {
	if thought > 0 && gjson.GetBytes(data, "usage.reasoning_tokens").Exists() { // SGLang's place for it
		data = setRaw(data, "usage.reasoning_tokens", strconv.Itoa(thought))
	} else if thought > 0 {
		data = setRaw(data, "usage.completion_tokens_details.reasoning_tokens", strconv.Itoa(thought))
	}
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
