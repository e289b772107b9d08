package wire

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// followChat lets a chat answer carry on from whatever the client has of the engine's own events.
func (c *messagesCall) followChat(answer *chatAnswer) {
	own := &c.own
	c.blocks = &blockStream{chatAnswer: answer, id: rand.Text(), stops: own.stops, started: own.head != nil, first: own.blocks}
	if own.open {
		c.blocks.first, c.blocks.blocks = own.blocks-1, []*block{{begun: true}}
	}
	c.current.Stream = c.blocks
}

func (s *blockStream) readWhole(body []byte) (Usage, error) {
	pieces, usage, err := s.readReply(body)
	if err == nil && !s.add(pieces) {
		err = s.Err()
	}
	return usage, err
}

func (c *messagesCall) Reply(engines []byte) []byte {
	if !c.overChat {
		return engines
	}
	s := c.blocks
	content := make([]string, len(s.blocks))
	for i, b := range s.blocks {
		content[i] = s.blockJSON(b, true)
	}
	return []byte(s.message(jsonList(content), s.ending()))
}

// A blockStream writes a chat answer as Anthropic's events. Its blocks come one
// after another, so one that the engine begins too early waits its turn.
type blockStream struct {
	*chatAnswer
	id    string
	stops []string
	// started is set once the client has message_start.
	started bool
	// first is the index of blocks[0], and closed how many of them have ended.
	first, closed int
	blocks, calls []*block
	size          int
}

type block struct {
	kind     pieceKind
	id, name string
	text     []byte // still escaped
	begun    bool
	sent     int
}

func (s *blockStream) Relay(dst []byte, event Event) ([]byte, Step) {
	if len(event.Data) == 0 { // a comment, which keeps the connection alive
		return append(dst, event.Raw...), Step{}
	}
	pieces, step := s.relay(event)
	if !s.add(pieces) {
		return dst, Step{Last: true}
	}
	if len(pieces) > 0 {
		dst = s.appendBlocks(dst, false)
	}
	return dst, step
}

// add reports whether the answer is still sound.
func (s *blockStream) add(pieces []piece) bool {
	for _, p := range pieces {
		if n := len(s.blocks); p.kind == callPiece && p.call == len(s.calls) {
			s.blocks = append(s.blocks, &block{kind: callPiece, id: cmp.Or(p.id, "toolu_"+rand.Text())})
			s.calls = append(s.calls, s.blocks[n])
		} else if p.kind != callPiece && (n == 0 || s.blocks[n-1].kind != p.kind) {
			s.blocks = append(s.blocks, &block{kind: p.kind})
		}
		b := s.blocks[len(s.blocks)-1]
		if p.kind == callPiece {
			b = s.calls[p.call]
		}
		b.name, b.text = cmp.Or(b.name, p.name), append(b.text, p.text...)
		s.size += len(p.text)
	}
	if len(s.blocks) > maxOutputItems {
		s.answer.failure = tooManyItems()
	} else if s.size > MaxEventBytes {
		s.answer.failure = tooMuchText()
	}
	return s.answer.failure == nil
}

var deltaHeads = [...]string{
	textPiece: `"text_delta","text"`, reasoningPiece: `"thinking_delta","thinking"`, callPiece: `"input_json_delta","partial_json"`,
}

// appendBlocks appends what the client can have by now, which at the end is everything.
func (s *blockStream) appendBlocks(dst []byte, atEnd bool) []byte {
	if !s.started {
		s.started, dst = true, appendOwnEvent(dst, "message_start", `,"message":%s`, s.message("[]", `"stop_reason":null,"stop_sequence":null`))
	}
	for ; s.closed < len(s.blocks); s.closed++ {
		b, index := s.blocks[s.closed], s.first+s.closed
		if b.kind == callPiece && b.name == "" && !atEnd {
			break
		}
		if !b.begun {
			b.begun, dst = true, appendOwnEvent(dst, "content_block_start", `,"index":%d,"content_block":%s`, index, s.blockJSON(b, false))
		}
		if fresh := b.text[b.sent:]; len(fresh) > 0 {
			b.sent, dst = len(b.text), appendOwnEvent(dst, "content_block_delta", `,"index":%d,"delta":{"type":%s:%s}`, index, deltaHeads[b.kind], requoted(fresh))
		}
		if !atEnd && (s.closed == len(s.blocks)-1 || b.kind == callPiece && b.input() == "") {
			break
		}
		if b.kind == reasoningPiece {
			dst = appendOwnEvent(dst, "content_block_delta", `,"index":%d,"delta":{"type":"signature_delta","signature":%q}`, index, s.id)
		}
		dst = appendOwnEvent(dst, "content_block_stop", `,"index":%d`, index)
	}
	return dst
}

// input returns a call's arguments if they are a whole object.
func (b *block) input() string {
	if !bytes.ContainsRune(b.text[max(len(b.text)-16, 0):], '}') { // which spares a long one being read at every chunk
		return ""
	}
	if arguments := gjson.Parse(requoted(b.text)).Str; gjson.Valid(arguments) && gjson.Parse(arguments).IsObject() {
		return arguments
	}
	return ""
}

// blockJSON writes a block whole, or as it begins. Clients send a thinking block
// back only if it has a signature, which nothing here checks.
func (s *blockStream) blockJSON(b *block, whole bool) string {
	text, signature, input := `""`, "", "{}"
	if whole {
		text, signature = requoted(b.text), s.id
	}
	switch b.kind {
	case reasoningPiece:
		return `{"type":"thinking","thinking":` + text + `,"signature":"` + signature + `"}`
	case callPiece:
		if text != `""` { // what is no object goes where the client's check of it will fail
			input = cmp.Or(b.input(), `{"INVALID_JSON":`+text+`}`)
		}
		return `{"type":"tool_use","id":` + quoted(b.id) + `,"name":` + quoted(b.name) + `,"input":` + input + `}`
	}
	return `{"type":"text","text":` + text + `}`
}

func (s *blockStream) message(content, ending string) string {
	usage := s.usageJSON(Usage{InputTokens: s.promptTokens, CachedTokens: min(s.answer.Usage.CachedTokens, s.promptTokens)})
	if s.answer.finished > 0 {
		usage = s.usageJSON(s.Usage())
	}
	return `{"id":"msg_` + s.id + `","type":"message","role":"assistant","model":` + quoted(s.model) + `,"content":` + content + `,` + ending + `,"usage":` + usage + `}`
}

func (s *blockStream) usageJSON(u Usage) string {
	fresh := max(u.InputTokens-u.CachedTokens, 0)
	written := min(s.cacheWritten, fresh)
	return fmt.Sprintf(`{"input_tokens":%d,"cache_creation_input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":%d}`,
		fresh-written, written, u.CachedTokens, u.OutputTokens)
}

// ending writes the members that say why the answer ended.
func (s *blockStream) ending() string {
	reason, met := "end_turn", s.stop
	if s.ownFinish == "stop" {
		met = s.leg.seam.tail + s.leg.seam.held + s.leg.thinking.tail + s.leg.thinking.held
	}
	stop := slices.IndexFunc(s.stops, func(stop string) bool { return stop != "" && strings.Contains(met, stop) })
	switch finish := s.answer.FinishReason; {
	case finish == "length":
		reason = "max_tokens"
	case finish == "content_filter":
		reason = "refusal"
	case stop >= 0:
		return `"stop_reason":"stop_sequence","stop_sequence":` + quoted(s.stops[stop])
	case len(s.calls) > 0: // which some engines end with "stop"
		reason = "tool_use"
	}
	return `"stop_reason":` + strconv.Quote(reason) + `,"stop_sequence":null`
}

func (s *blockStream) AppendEnd(dst []byte, _ bool) []byte {
	dst = appendOwnEvent(s.appendBlocks(dst, true), "message_delta", `,"delta":{%s},"usage":%s`, s.ending(), s.usageJSON(s.Usage()))
	return appendOwnEvent(dst, "message_stop", "")
}

func (s *blockStream) AppendError(dst []byte, e *Error) []byte {
	return appendNamed(dst, "error", Messages.AppendError(nil, e))
}

func (*blockStream) AppendKeepAlive(dst []byte) []byte { return appendOwnEvent(dst, "ping", "") }

func (s *blockStream) Kept() int { return s.transcript.Kept() + s.size }
