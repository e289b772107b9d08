package wire

import (
	"bytes"
	"fmt"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// An ollamaStream relays lines of JSON. They carry no id, so a later leg differs
// from the first only at the seam and in its last line's counts.
type ollamaStream struct {
	transcript
	fence int
}

func (s *ollamaStream) Relay(dst []byte, event Event) ([]byte, Step) {
	if len(event.Data) == 0 {
		return dst, Step{}
	}
	line, failure := readJSON(event.Data)
	if failure != nil {
		return s.fail(dst, failure)
	}
	part, data := readOllamaLine(line), event.Data
	if part.gaveUp() {
		return s.fail(dst, brokenStream("the engine gave up the answer"))
	}
	if part.finish != nil {
		if failure := outgrown(ollamaUsage(line), s.fence); failure != nil {
			return s.fail(dst, failure)
		}
	}
	step := Step{Output: part.says(), Last: part.finish != nil}
	if s.head == nil {
		s.head = bytes.Clone(data)
	}
	if s.joining() {
		text, reasoning := part.text, part.reasoning
		if !s.fit(&part, false) {
			return dst, Step{Last: true}
		}
		if !bytes.Equal(part.text, text) {
			data = setRaw(data, ollamaText, requoted(part.text))
		}
		if !bytes.Equal(part.reasoning, reasoning) {
			data = setRaw(data, "message.thinking", requoted(part.reasoning))
		}
	}
	if s.holds(&part) {
		if !s.hold(&part, data, ollamaText) {
			return dst, step
		}
		lines, ok := s.release(0, step.Last)
		if !ok {
			return dst, Step{Last: true}
		}
		for _, earlier := range lines[:len(lines)-1] {
			s.deliver(Usage{}, readOllamaLine(gjson.ParseBytes(earlier)))
			dst = append(append(dst, earlier...), '\n')
		}
		data = lines[len(lines)-1]
	}
	s.deliver(Usage{}, part)
	if step.Last {
		if s.answer.Usage = ollamaUsage(line); s.leg.before > 0 {
			data = s.withUsage(data)
		}
	}
	return append(append(dst, data...), '\n'), step
}

const ollamaText = "message.content"

func readOllamaLine(line gjson.Result) (part choice) {
	text, holder := line.Get("response"), line
	if message := line.Get("message"); message.Exists() {
		text, holder = message.Get("content"), message
	}
	part.text = escapedText([]byte(text.Raw))
	part.reasoning, part.field = []byte(inside(holder.Get("thinking"))), "thinking"
	part.logprobs = line.Get("logprobs").IsArray()
	if calls := holder.Get("tool_calls"); calls.Get("0").Exists() {
		part.calls = []byte(calls.Raw)
	}
	if line.Get("done").Bool() {
		if part.finish = []byte(line.Get("done_reason").Str); len(part.finish) == 0 {
			part.finish = []byte("stop")
		}
	}
	return part
}

func (s *ollamaStream) withUsage(line []byte) []byte {
	u := s.Usage()
	return setRaw(setRaw(line, "prompt_eval_count", strconv.Itoa(u.InputTokens)), "eval_count", strconv.Itoa(u.OutputTokens))
}

func (s *ollamaStream) AppendEnd(dst []byte, _ bool) []byte {
	if s.ownFinish == "" {
		return dst
	}
	line := setRaw(setRaw(s.head, "message", `{"role":"assistant","content":""}`), "done", "true")
	return append(append(dst, s.withUsage(setRaw(line, "done_reason", `"`+s.ownFinish+`"`))...), '\n')
}

func (s *ollamaStream) AppendError(dst []byte, e *Error) []byte {
	return append(ollamaChat.AppendError(dst, e), '\n')
}

// appendKeepAlive appends a line that says nothing, since JSON lines have no comments.
func (c *ollamaCall) appendKeepAlive(dst []byte) []byte {
	said := `"message":{"role":"assistant","content":""}`
	if c.route == ollamaGenerate {
		said = `"response":""`
	}
	return fmt.Appendf(dst, `{"model":%s,"created_at":%q,%s,"done":false}`+"\n", quote(c.request.Model), time.Now().UTC().Format(time.RFC3339Nano), said)
}

func (s *ollamaStream) AppendKeepAlive(dst []byte) []byte {
	return s.dialect.(*ollamaCall).appendKeepAlive(dst)
}

func (o *ollamaOver) AppendKeepAlive(dst []byte) []byte { return o.client.appendKeepAlive(dst) }
