package wire

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// maxKeptChoices bounds the choices whose output an Answer keeps.
const maxKeptChoices = 128

// A saying is the output of one choice. Its text and reasoning are still escaped.
type saying struct {
	text, reasoning []byte
	// field is the member that the reasoning came in.
	field string
	// calls holds each event's list of calls, as JSON.
	calls  [][]byte
	called bool
	// reasons is set if reasoning came last, and reopened if some came after text.
	reasons, reopened bool
}

// start returns the first byte of the text that is not white space, or zero.
func (s *saying) start() byte {
	for text := s.text; len(text) > 0; text = text[1:] {
		if text[0] == '\\' && len(text) > 1 && bytes.IndexByte([]byte("nrt"), text[1]) >= 0 {
			text = text[1:]
		} else if text[0] != ' ' {
			return text[0]
		}
	}
	return 0
}

func (a *Answer) saidBy(index int) *saying {
	for index = min(index, maxKeptChoices); len(a.said) <= index; {
		a.said = append(a.said, saying{})
	}
	return &a.said[index]
}

func (a *Answer) keep(c *choice) {
	size := len(c.text) + len(c.reasoning) + len(c.calls)
	if size == 0 || a.lost != "" {
		return
	} else if a.size+size > MaxTextBytes {
		a.lost = fmt.Sprintf("it is longer than %d MB", MaxTextBytes>>20)
		return
	}
	s := a.saidBy(c.index)
	if a.size += size; len(c.reasoning) > 0 {
		s.reopened = s.reopened || len(s.text) > 0 && s.start() != 0
		if s.reasoning, s.reasons = append(s.reasoning, c.reasoning...), true; c.field != "" {
			s.field = c.field
		}
	}
	if len(c.text) > 0 {
		s.text, s.reasons = append(s.text, c.text...), false
	}
	if c.calls != nil {
		s.calls, s.called = append(s.calls, bytes.Clone(c.calls)), true
	}
}

// Text returns the first choice's content so far. All that is kept of an answer is MaxTextBytes.
func (a *Answer) Text() string { return unescape(a.saidBy(0).text) }

// Reasoning returns the first choice's reasoning so far.
func (a *Answer) Reasoning() string { return unescape(a.saidBy(0).reasoning) }

// A ToolCall is a call as a client puts it together.
type ToolCall struct{ ID, Name, Arguments string }

// Calls returns the first choice's tool calls so far.
func (a *Answer) Calls() (calls []ToolCall) {
	var indexes []string
	for _, list := range a.saidBy(0).calls {
		for _, call := range gjson.ParseBytes(list).Array() {
			id, index := call.Get("id").Str, call.Get("index").Raw
			at := slices.Index(indexes, index)
			if at < 0 || index == "" || id != "" && id != calls[at].ID {
				at, calls, indexes = len(calls), append(calls, ToolCall{ID: id}), append(indexes, index)
			}
			calls[at].Name += call.Get("function.name").Str
			calls[at].Arguments += call.Get("function.arguments").String()
		}
	}
	return calls
}
