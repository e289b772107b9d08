package wire

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/tidwall/gjson"
)

const (
	stampName = "x-anthropic-billing-header:"
	// stampReach is how far into a member its stamp can start.
	stampReach = 160
	// maxPromptParts bounds the parts that a prompt is cut into.
	maxPromptParts = 1 << 14
	// usualPartBytes is about the mean length of a part in an agent's prompt.
	usualPartBytes = 1 << 10
)

// stamp is the line with which Claude Code opens its system prompt. Part of it
// changes with every request, so an engine that saw it would cache nothing.
var stamp = regexp.MustCompile(`^` + stampName + `( ?\w+=[^;"\\ ]*;?)* ?(\\n)*`)

// findStamp returns what to cut from a system prompt, which is a string or a
// list of blocks at a place in body, to be rid of its stamp.
func findStamp(body []byte, content span) (cut span) {
	if !mayBeStamped(content.of(body)) {
		return span{}
	}
	text, next := content, 0
	s := scanner{src: body[:content.to], at: content.from}
	if s.peek() == '[' && s.enter('[') && s.more(']') {
		block := s.span()
		if text = memberOf(body, block, "text"); s.more(']') && s.peek() != 0 {
			cut.from, next = block.from, s.at
		}
	}
	inside := escapedText(text.of(body))
	switch n := len(stamp.Find(inside)); {
	case n == 0:
		return span{}
	case n == len(inside) && next > 0:
		return span{cut.from, next}
	default:
		return span{text.from + 1, text.from + 1 + n}
	}
}

func mayBeStamped(value []byte) bool {
	return bytes.Contains(value[:min(len(value), stampReach)], []byte(stampName))
}

// findChatStamp is findStamp for a list of messages, as a gateway makes it of Claude Code's request.
func findChatStamp(body []byte, messages span) span {
	s := scanner{src: body[:messages.to], at: messages.from}
	if !mayBeStamped(messages.of(body)) || !s.enter('[') || !s.more(']') {
		return span{}
	}
	first := s.span()
	if role := gjson.GetBytes(first.of(body), "role").Str; role != "system" && role != "developer" {
		return span{}
	}
	return findStamp(body, memberOf(body, first, "content"))
}

func memberOf(body []byte, object span, name string) span {
	s := scanner{src: body[:object.to], at: object.from}
	for ok := s.enter('{'); ok && s.more('}'); {
		if key, at := s.key(), s.span(); string(key) == name {
			return at
		}
	}
	return span{}
}

// drop leaves a stamp out of every body that is made of the request.
func (e *editor) drop(stamp span) {
	if stamp.present() {
		e.edits = slices.Clip(append(e.edits, edit{at: stamp}))
	}
}

// readPrompt sets the prompt to some members, in the order that the model reads them.
func (c *openAICall) readPrompt(members ...span) {
	if c.fields[fieldMessages].present() && (c.stamp.present() || c.editor.marked) {
		c.readUnmarked(c.stamp, members...)
		return
	}
	c.request.Prompt = c.parts[:0]
	for _, at := range members {
		// Without its closing bracket or quote, a prompt is a prefix of its next turn.
		switch value := at.of(c.editor.src); {
		case len(value) <= 2 || string(value) == "null":
		case len(value) > mediaBytes && at == c.fields[fieldMessages]:
			c.request.Prompt = appendWithoutMedia(c.request.Prompt, value[1:len(value)-1])
		default:
			c.request.Prompt = append(c.request.Prompt, value[1:len(value)-1])
		}
	}
}

// readUnmarked is readPrompt for a client that may move marks.
func (c *openAICall) readUnmarked(stamp span, members ...span) {
	c.request.Prompt = make([][]byte, 0, len(c.editor.src)/usualPartBytes)
	for _, at := range members {
		c.request.Prompt = c.editor.appendUnmarked(c.request.Prompt, at, stamp)
	}
}

// A promptReader collects what the model reads of messages, blocks or tools.
// Clients move their cache_control marks from turn to turn, and rewrite a text
// as a block to carry one, so it takes neither marks nor the shape around a text.
// Nor does it take what an engine adds to an item, which a client may not send back.
type promptReader struct {
	scanner
	parts [][]byte
	stamp span
}

// appendUnmarked appends the value at a place in the body to a prompt's parts, less the stamp.
func (e *editor) appendUnmarked(parts [][]byte, at, stamp span) [][]byte {
	if !at.present() {
		return parts
	}
	r := promptReader{scanner{src: e.src[:at.to], at: at.from, long: e.long}, parts, stamp}
	r.read()
	return r.parts
}

func (r *promptReader) read() {
	switch r.peek() {
	case '[':
		for ok := r.enter('['); ok && r.more(']'); {
			r.read()
		}
	case '{':
		for ok := r.enter('{'); ok && r.more('}'); {
			r.peek()
			switch from := r.at; string(r.key()) {
			case "cache_control", "type", "role", "id", "status", "annotations", "logprobs":
				r.span()
			case "content", "text", "output":
				r.read()
			default:
				r.add(span{from, r.span().to}, true)
			}
		}
	case '"':
		at := r.text()
		r.add(span{at.from + 1, at.to - 1}, false)
	default:
		r.span()
	}
}

// text is span for a string, which it does not cross again if it is long.
func (r *promptReader) text() span {
	i, known := slices.BinarySearchFunc(r.long, r.at, func(s span, at int) int { return s.from - at })
	if !known {
		return r.span()
	}
	r.at = r.long[i].to
	return r.long[i]
}

func (r *promptReader) add(at span, mayHoldMedia bool) {
	if r.stamp.from <= at.from && at.from < r.stamp.to {
		at.from = r.stamp.to
	}
	switch {
	case at.to <= at.from:
	case len(r.parts) >= maxPromptParts: // the rest goes as it is
		r.parts, r.at, r.err = append(r.parts, r.src[at.from:]), len(r.src), ErrUnfinished
	case mayHoldMedia:
		r.parts = appendWithoutMedia(r.parts, at.of(r.src))
	default:
		r.parts = append(r.parts, at.of(r.src))
	}
}
