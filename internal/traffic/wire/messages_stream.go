package wire

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// A messagesStream relays Anthropic's events. A later leg's first text block
// carries on the one that the client has open, and its others are renumbered.
type messagesStream struct {
	transcript
	stops []string
	// blocks is how many the client has seen begin. Only the last can be open.
	blocks int
	open   bool
	// shift turns the indexes of a leg that has been joined into the client's.
	shift    int
	doneSent bool
	// opening is message_start, held until the next event so that a refusal which
	// follows it can still have a status.
	opening []byte
}

func (s *messagesStream) Relay(dst []byte, event Event) ([]byte, Step) {
	if len(event.Data) == 0 {
		return append(dst, event.Raw...), Step{}
	}
	if bytes.HasPrefix(event.Data, []byte("[DONE]")) {
		return dst, Step{Last: true}
	}
	value, failure := readJSON(event.Data)
	if string(event.Name) == "error" {
		failure = ReadError(0, event.Data)
	}
	if failure != nil {
		return s.fail(dst, failure)
	}
	kind := value.Get("type").Str
	if s.opening != nil {
		dst, s.head, s.opening = appendNamed(dst, "message_start", s.opening), s.opening, nil
	}
	if s.leg.seam.open() && (kind == "content_block_stop" || kind == "message_delta") {
		var ok bool
		if dst, ok = s.appendText(dst, choice{}, true); !ok {
			return dst, Step{Last: true}
		}
	}
	switch kind {
	case "message_start":
		s.answer.Usage = messagesUsage(value.Get("message.usage"))
		if s.answer.Usage.OutputTokens = 0; !s.leg.follows {
			s.opening = bytes.Clone(event.Data)
		}
		return dst, Step{}
	case "content_block_start":
		return s.startBlock(dst, event, value)
	case "content_block_delta":
		return s.extendBlock(dst, event, value)
	case "content_block_stop":
		s.open = false
		return s.appendShifted(dst, event, value), Step{}
	case "message_delta":
		return s.endMessage(dst, event, value)
	case "message_stop":
		if s.doneSent = s.answer.Whole(); s.doneSent {
			dst = append(dst, event.Raw...)
		}
		return dst, Step{Last: true}
	}
	return append(dst, event.Raw...), Step{}
}

func (s *messagesStream) startBlock(dst []byte, event Event, value gjson.Result) ([]byte, Step) {
	var part choice
	switch kind := value.Get("content_block.type").Str; {
	case kind == "text":
		part.text = escapedText([]byte(value.Get("content_block.text").Raw))
	case strings.HasSuffix(kind, "thinking"):
		part.extra = extraReasoning
	case strings.HasSuffix(kind, "tool_use"):
		part.extra = extraCall
	default:
		part.extra = "content that is not text"
	}
	if !s.leg.joined && s.leg.follows {
		s.leg.joined, s.shift = true, s.blocks-countOf(value, "index")
		if s.open && part.extra == "" {
			s.shift--
			dst, ok := s.appendText(dst, part, false)
			return dst, Step{Last: !ok}
		}
		dst = s.closeBlock(dst)
	}
	s.blocks, s.open = s.blocks+1, true
	return s.appendShifted(dst, event, value), Step{Output: s.deliver(Usage{}, part)}
}

func (s *messagesStream) extendBlock(dst []byte, event Event, value gjson.Result) ([]byte, Step) {
	text, part := value.Get("delta.text"), choice{}
	switch {
	case text.Type == gjson.String && s.leg.seam.open():
		dst, ok := s.appendText(dst, choice{text: escapedText([]byte(text.Raw))}, false)
		return dst, Step{Output: text.Str != "", Last: !ok}
	case text.Type == gjson.String:
		part.text = escapedText([]byte(text.Raw))
	case s.answer.Extra != "":
		part.extra = s.answer.Extra
	default:
		part.extra = "content that is not text"
	}
	return s.appendShifted(dst, event, value), Step{Output: s.deliver(Usage{}, part)}
}

// appendText passes text across the seam, and returns false if the leg ends there.
func (s *messagesStream) appendText(dst []byte, part choice, last bool) ([]byte, bool) {
	if ok := s.fit(&part, last); !ok || len(part.text) == 0 {
		return dst, ok
	}
	s.deliver(Usage{}, part)
	return appendOwnEvent(dst, "content_block_delta", `,"index":%d,"delta":{"type":"text_delta","text":%s}`, s.blocks-1, requoted(part.text)), true
}

func (s *messagesStream) appendShifted(dst []byte, event Event, value gjson.Result) []byte {
	if s.shift == 0 {
		return append(dst, event.Raw...)
	}
	return appendNamed(dst, value.Get("type").Str, setRaw(event.Data, "index", strconv.Itoa(countOf(value, "index")+s.shift)))
}

func (s *messagesStream) closeBlock(dst []byte) []byte {
	if !s.open {
		return dst
	}
	s.open = false
	return appendOwnEvent(dst, "content_block_stop", `,"index":%d`, s.blocks-1)
}

func (s *messagesStream) endMessage(dst []byte, event Event, value gjson.Result) ([]byte, Step) {
	part := choice{finish: []byte(value.Get("delta.stop_reason").Str)}
	if part.gaveUp() {
		return s.fail(dst, brokenStream(fmt.Sprintf("the engine gave up the answer, with stop reason %q", part.finish)))
	}
	// Ollama's first event only estimates the prompt; its last has the count.
	usage := messagesUsage(value.Get("usage"))
	if usage.InputTokens > usage.CachedTokens && usage.CachedTokens >= s.answer.Usage.CachedTokens {
		s.answer.Usage = usage
	}
	s.answer.Usage.OutputTokens = usage.OutputTokens
	s.deliver(Usage{}, part)
	if !s.leg.follows {
		return append(dst, event.Raw...), Step{}
	}
	data, u := event.Data, s.Usage()
	for path, tokens := range map[string]int{
		"usage.input_tokens": u.InputTokens - u.CachedTokens, "usage.cache_read_input_tokens": u.CachedTokens, "usage.output_tokens": u.OutputTokens,
	} {
		if value.Get(path).Type == gjson.Number {
			data = setRaw(data, path, strconv.Itoa(tokens))
		}
	}
	return appendNamed(s.closeBlock(dst), "message_delta", data), Step{}
}

func (s *messagesStream) AppendEnd(dst []byte, _ bool) []byte {
	if s.ownFinish != "" {
		reason, met := `"max_tokens","stop_sequence":null`, s.leg.seam.tail+s.leg.seam.held
		if i := slices.IndexFunc(s.stops, func(stop string) bool { return strings.Contains(met, stop) }); i >= 0 && s.ownFinish == "stop" {
			reason = `"stop_sequence","stop_sequence":` + string(quote(s.stops[i]))
		}
		input := ""
		if s.promptTokens > 0 && !gjson.GetBytes(s.head, "message.usage.cache_read_input_tokens").Exists() {
			input = `"input_tokens":` + strconv.Itoa(s.promptTokens) + ","
		}
		dst = appendOwnEvent(s.closeBlock(dst), "message_delta", `,"delta":{"stop_reason":%s},"usage":{%s"output_tokens":%d}`, reason, input, s.Usage().OutputTokens)
	}
	if s.doneSent {
		return dst
	}
	return appendOwnEvent(dst, "message_stop", "")
}

func (s *messagesStream) AppendError(dst []byte, e *Error) []byte {
	return appendNamed(dst, "error", Messages.AppendError(nil, e))
}

func appendNamed(dst []byte, name string, data []byte) []byte {
	return appendData(append(dst, "event: "+name+"\n"...), data)
}

// appendOwnEvent appends an event whose members, after its type, are formatted.
func appendOwnEvent(dst []byte, name, members string, a ...any) []byte {
	return appendNamed(dst, name, append(fmt.Appendf([]byte(`{"type":"`+name+`"`), members, a...), '}'))
}

func (*messagesStream) AppendKeepAlive(dst []byte) []byte { return appendOwnEvent(dst, "ping", "") }
