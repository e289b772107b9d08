package wire

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// relayChat reads a chat chunk, once the chat stream has fitted it to the text
// before it.
func (s *responsesStream) relayChat(event Event) (step Step) {
	s.relayed, step = s.chat.Relay(s.relayed[:0], event)
	if len(s.relayed) > 0 {
		if data := parseSSE(s.relayed).Data; bytes.HasPrefix(data, []byte("{")) {
			s.readChat(gjson.ParseBytes(data), "delta")
		}
	}
	return step
}

// readChat turns a chunk's delta, or a reply's message, into items and events.
func (s *responsesStream) readChat(chunk gjson.Result, member string) {
	if !gjson.Valid(chunk.Raw) { // the chat stream does not look inside strings
		s.failure = brokenStream("the engine sent a string that is not valid JSON")
		return
	}
	s.call.model = cmp.Or(chunk.Get("model").Str, s.call.model)
	s.reasoningTokens = cmp.Or(chunk.Get("usage.completion_tokens_details.reasoning_tokens").Int(), s.reasoningTokens)
	s.open()
	said := chunk.Get("choices.0." + member)
	if reasoning := said.Get("reasoning"); reasoning.Str != "" {
		s.write(reasoningItem, reasoning)
	} else {
		s.write(reasoningItem, said.Get("reasoning_content"))
	}
	s.write(messageItem, said.Get("content"))
	s.write(messageItem, said.Get("refusal"))
	for place, call := range said.Get("tool_calls").Array() {
		s.writeCall(call, int64(place))
	}
}

// write adds text to the last item, or to a new one if that is of another kind.
func (s *responsesStream) write(kind string, text gjson.Result) {
	if text.Str == "" {
		return
	}
	if n := len(s.items); n == 0 || s.items[n-1].kind != kind {
		s.openPart(s.openItem(kind, "", ""))
	}
	item := s.items[len(s.items)-1]
	s.keep(item, text.Raw)
	if kind == messageItem {
		s.announcePart("response.output_text.delta", item, "delta", text.Raw, "logprobs", "[]")
	} else {
		s.announcePart("response.reasoning_text.delta", item, "delta", text.Raw)
	}
}

func (s *responsesStream) writeCall(call gjson.Result, index int64) {
	if given := call.Get("index"); given.Exists() {
		index = given.Int()
	}
	var item *outputItem
	id := call.Get("id").String()
	for _, earlier := range slices.Backward(s.items) {
		if earlier.kind == callItem && earlier.engineIndex == index && (id == "" || id == earlier.callID) {
			item = earlier
			break
		}
	}
	if item == nil {
		item = s.openItem(callItem, id, call.Get("function.name").Str)
		item.engineIndex = index
		s.outputs++
	}
	item.name = cmp.Or(item.name, call.Get("function.name").Str)
	arguments := call.Get("function.arguments")
	if arguments.IsObject() { // TGI's
		arguments = gjson.Parse(quoted(arguments.Raw))
	}
	if arguments.Str != "" {
		s.keep(item, arguments.Raw)
		s.announcePart("response.function_call_arguments.delta", item, "delta", arguments.Raw)
	}
}

// openItem closes the text before it. Calls stay open, since their arguments
// may come in turns.
func (s *responsesStream) openItem(kind, callID, name string) *outputItem {
	if n := len(s.items); n > 0 && s.items[n-1].kind != callItem {
		s.closeItem(s.items[n-1], "completed")
	}
	item := s.addItem(kind)
	item.callID, item.name = cmp.Or(callID, "call_"+item.id), name
	s.announce("response.output_item.added", "output_index", strconv.Itoa(item.index), "item", item.json("in_progress", `""`, ""))
	return item
}

func (s *responsesStream) openPart(item *outputItem) {
	item.parts++
	s.announcePart("response.content_part.added", item, "part", textPart(item.kind, `""`))
}

func (s *responsesStream) closeItem(item *outputItem, status string) {
	text := `"` + strings.ToValidUTF8(string(item.text), "\ufffd") + `"`
	part := textPart(item.kind, text)
	switch item.kind {
	case callItem:
		s.announcePart("response.function_call_arguments.done", item, "name", quoted(item.name), "arguments", text)
	case reasoningItem:
		s.announcePart("response.reasoning_text.done", item, "text", text)
		s.announcePart("response.content_part.done", item, "part", part)
	default:
		s.announcePart("response.output_text.done", item, "text", text, "logprobs", "[]")
		s.announcePart("response.content_part.done", item, "part", part)
	}
	item.final = item.json(status, text, part)
	s.announce("response.output_item.done", "output_index", strconv.Itoa(item.index), "item", item.final)
}

// json writes a call with its arguments, or another item with its part.
func (item *outputItem) json(status, arguments, part string) string {
	head := fmt.Sprintf(`{"id":%q,"type":%q,"status":%q,`, item.id, item.kind, status)
	switch item.kind {
	case callItem:
		return head + `"call_id":` + quoted(item.callID) + `,"name":` + quoted(item.name) + `,"arguments":` + arguments + `}`
	case reasoningItem:
		return head + `"summary":[],"content":[` + part + `]}`
	}
	return head + `"role":"assistant","content":[` + part + `]}`
}

func textPart(kind, text string) string {
	if kind == reasoningItem {
		return `{"type":"reasoning_text","text":` + text + `}`
	}
	return `{"type":"output_text","annotations":[],"logprobs":[],"text":` + text + `}`
}

var incompleteReasons = map[string]string{"length": "max_output_tokens", "content_filter": "content_filter"}

// conclude makes the result of an answer that ended over chat.
func (s *responsesStream) conclude() {
	s.open()
	response, status := s.opening, "completed"
	if reason := incompleteReasons[s.chat.answer.FinishReason]; reason != "" && !s.call.way.NeverIncomplete {
		response, status = with(response, "incomplete_details", `{"reason":"`+reason+`"}`), "incomplete"
	} else {
		response = with(response, "completed_at", strconv.FormatInt(time.Now().Unix(), 10))
	}
	output := make([]string, len(s.items))
	for i, item := range s.items {
		switch {
		case item.final != "":
		case i == len(s.items)-1:
			s.closeItem(item, status)
		default:
			s.closeItem(item, "completed")
		}
		output[i] = item.final
	}
	s.result = with(response, "status", quoted(status), "model", quoted(s.call.model), "output", jsonList(output), "usage", s.usageJSON())
	s.last = responsesEvent{"response." + status, `{"type":"response.` + status + `"}`}
}

// usageJSON is null where the engine gave no counts.
func (s *responsesStream) usageJSON() string {
	u := s.Usage()
	if u.InputTokens == 0 {
		return "null"
	}
	return fmt.Sprintf(`{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d},"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d}`,
		u.InputTokens, u.CachedTokens, u.OutputTokens, s.reasoningTokens, u.InputTokens+u.OutputTokens)
}
