package wire

import (
	"cmp"
	"strconv"
)

// A responsesStream is one response as its client sees it. It reads an engine's
// own events (responses_native.go) or chat chunks (responses_output.go), and
// after a cut always the latter.
type responsesStream struct {
	transcript
	call *ResponsesCall
	// chat follows the answer once it comes over chat.
	chat *chatAnswer
	// calls holds the items of its calls, less those past max_tool_calls.
	calls []*outputItem

	// opening is the response as it was first announced.
	opening string
	items   []*outputItem
	// held is the events that the client does not have yet. They wait for the
	// next output, so that a failure before it leaves nothing to take back.
	held []responsesEvent
	// heldBytes and textBytes are bounded by MaxEventBytes.
	heldBytes, textBytes int
	sequence, outputs    int

	// result is the finished response, and last the event that carries it.
	result string
	last   responsesEvent
}

type responsesEvent struct {
	kind, data string
	// unclosed is set if data lacks its sequence number and its last brace.
	unclosed bool
}

type outputItem struct {
	kind, id string
	index    int
	// engineID and engineIndex are how the engine refers to the item.
	engineID    string
	engineIndex int64
	callID      string
	tool        offeredTool
	parts       int
	text        []byte // still escaped
	summarized  bool
	// final is the item as muster closed it.
	final string
}

func (s *responsesStream) reset(c *ResponsesCall) {
	*s = responsesStream{call: c, transcript: newTranscript(unspoken{why: "only chat goes on with a response"})}
	s.fallback = &c.translation
}

// followChat drops what the engine's own route had held back.
func (s *responsesStream) followChat(answer *chatAnswer) {
	s.chat, s.held, s.heldBytes = answer, s.held[:0], 0
}

func (s *responsesStream) Delivered() bool {
	return s.sequence > 0 || s.chat != nil && s.answer.Outputs > 0
}

func (s *responsesStream) Relay(dst []byte, event Event) ([]byte, Step) {
	if len(event.Data) == 0 { // a comment, which keeps the connection alive
		return append(dst, event.Raw...), Step{}
	}
	var step Step
	before := s.outputs
	if s.chat != nil {
		var pieces []piece
		pieces, step = s.chat.relay(event)
		s.writePieces(pieces)
	} else {
		step = s.relayNative(event)
	}
	if s.answer.failure != nil {
		return dst, Step{Last: true}
	}
	if s.outputs > before {
		dst = s.release(dst)
	}
	return dst, step
}

func (s *responsesStream) hold(kind, data string) {
	s.held, s.heldBytes = append(s.held, responsesEvent{kind: kind, data: data}), s.heldBytes+len(data)
}

func (s *responsesStream) release(dst []byte) []byte {
	for _, event := range s.held {
		dst = s.appendEvent(dst, event)
	}
	s.held, s.heldBytes = s.held[:0], 0
	return dst
}

func (s *responsesStream) appendEvent(dst []byte, event responsesEvent) []byte {
	s.sequence++
	dst = append(append(append(dst, "event: "...), event.kind...), '\n')
	if !event.unclosed {
		return appendData(dst, setRaw([]byte(event.data), "sequence_number", strconv.Itoa(s.sequence-1)))
	}
	from := len(dst)
	dst = append(append(append(dst, "data: "...), event.data...), `,"sequence_number":`...)
	return endData(append(strconv.AppendInt(dst, int64(s.sequence-1), 10), '}'), from)
}

// announce holds an event of muster's own, with members in pairs of name and JSON.
func (s *responsesStream) announce(kind string, members ...string) {
	data := append(append(append(make([]byte, 0, 256), `{"type":"`...), kind...), '"')
	for i := 0; i < len(members); i += 2 {
		data = append(append(append(append(data, `,"`...), members[i]...), `":`...), members[i+1]...)
	}
	s.hold(kind, string(data))
	s.held[len(s.held)-1].unclosed = true
}

// announcePart is announce for an event about an item's only part.
func (s *responsesStream) announcePart(kind string, item *outputItem, members ...string) {
	place := append(make([]string, 0, 10), "item_id", `"`+item.id+`"`, "output_index", strconv.Itoa(item.index)) // muster made the id
	if item.kind == messageItem || item.kind == reasoningItem {
		place = append(place, "content_index", "0")
	}
	s.announce(kind, append(place, members...)...)
}

// open announces the response, unless the engine has.
func (s *responsesStream) open() {
	if s.opening == "" {
		s.opening = s.call.stamp("{}")
		s.announce("response.created", "response", s.opening)
		s.announce("response.in_progress", "response", s.opening)
	}
}

func (s *responsesStream) addItem(kind string) *outputItem {
	item := &outputItem{kind: kind, index: len(s.items), id: itemID(kind, s.call.ID, strconv.Itoa(len(s.items)))}
	switch s.items = append(s.items, item); {
	case len(s.items) > maxOutputItems:
		s.answer.failure = tooManyItems()
	case s.chat != nil: // which follows the answer itself
	case item.isCall():
		s.answer.pass(extraCall)
	case kind == reasoningItem:
		s.answer.pass(extraReasoning)
	case kind != messageItem || len(s.items) > 1:
		s.answer.pass(cmp.Or(s.answer.Extra, "more than one text"))
	}
	return item
}

func (item *outputItem) isCall() bool {
	return item.kind == callItem || item.kind == customCallItem || item.kind == searchCallItem
}

// keep adds to an item's text.
func (s *responsesStream) keep(item *outputItem, escaped string) {
	s.outputs++
	item.text = append(item.text, escaped...)
	if s.textBytes += len(escaped); s.textBytes > MaxEventBytes {
		s.answer.failure = tooMuchText()
	}
}

func (s *responsesStream) Kept() int { return s.transcript.Kept() + s.textBytes + s.heldBytes }

// AppendProgress implements Progressing. Codex does not count comments.
func (s *responsesStream) AppendProgress(dst []byte) []byte {
	if s.chat == nil {
		return s.AppendKeepAlive(dst)
	}
	s.open()
	s.announce("response.in_progress", "response", s.opening)
	return s.release(dst)
}

func (s *responsesStream) AppendEnd(dst []byte, _ bool) []byte {
	s.last.data = with(s.last.data, "response", s.call.Result())
	return s.appendEvent(s.release(dst), s.last)
}

// AppendError writes the API's error event. The SDKs would hand that to their
// caller like any other, so it also has the "error" member that they raise on.
func (s *responsesStream) AppendError(dst []byte, e *Error) []byte {
	return s.appendEvent(dst, responsesEvent{kind: "error", data: with(string(chat.AppendError(nil, e)), "type", `"error"`,
		"code", string(appendNullable(nil, e.Code)), "message", quoted(e.Message), "param", string(appendNullable(nil, e.Param)))})
}
