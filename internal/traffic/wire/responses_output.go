package wire

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// writePieces turns what a chat answer said into items and events.
func (s *responsesStream) writePieces(pieces []piece) {
	s.call.model = cmp.Or(s.chat.model, s.call.model)
	for _, p := range pieces {
		switch s.open(); p.kind {
		case reasoningPiece:
			s.announceReasoning("delta", s.write(reasoningItem, p.text), "delta", `"`+p.text+`"`)
		case textPiece:
			s.announcePart("response.output_text.delta", s.write(messageItem, p.text), "delta", `"`+p.text+`"`, "logprobs", "[]")
		case callPiece:
			s.writeCall(p)
		}
	}
}

// announceReasoning spells an event about reasoning as the engine's own route would.
func (s *responsesStream) announceReasoning(verb string, item *outputItem, name, text string) {
	if item.summarized {
		s.announce("response.reasoning_summary_text."+verb, "item_id", quoted(item.id), "output_index", strconv.Itoa(item.index), "summary_index", "0", name, text)
	} else {
		s.announcePart("response.reasoning_text."+verb, item, name, text)
	}
}

// write adds text to the last item, or to a new one if that is of another kind.
func (s *responsesStream) write(kind, escaped string) *outputItem {
	if n := len(s.items); n == 0 || s.items[n-1].kind != kind {
		item := s.openItem(kind, "", offeredTool{})
		if item.summarized = kind == reasoningItem && s.call.routes.Summarizes; !item.summarized {
			s.openPart(item)
		}
	}
	item := s.items[len(s.items)-1]
	s.keep(item, escaped)
	return item
}

func (s *responsesStream) writeCall(p piece) {
	if limit, limited := integer(s.call.value("max_tool_calls")); limited && p.call >= limit {
		return
	}
	if p.call == len(s.calls) {
		tool := s.call.called(p.name)
		s.calls = append(s.calls, s.openItem(callItems[tool.kind], p.id, tool))
		s.outputs++
	}
	item := s.calls[p.call]
	if item.tool.name == "" {
		item.tool = s.call.called(p.name)
	}
	if p.text == "" {
		return
	}
	switch s.keep(item, p.text); item.kind {
	case callItem:
		s.announcePart("response.function_call_arguments.delta", item, "delta", `"`+p.text+`"`)
	case customCallItem:
		// The input is known once its JSON is whole. Codex gives up on a silent stream.
		if item.parts++; item.parts%64 == 0 {
			s.announcePart("response.custom_tool_call_input.delta", item, "delta", `""`)
		}
	}
}

// openItem closes the text before it. Calls stay open, since their arguments
// may come in turns.
func (s *responsesStream) openItem(kind, callID string, tool offeredTool) *outputItem {
	if n := len(s.items); n > 0 && !s.items[n-1].isCall() {
		s.closeItem(s.items[n-1], "completed")
	}
	item := s.addItem(kind)
	item.callID, item.tool = cmp.Or(callID, "call_"+item.id), tool
	s.announce("response.output_item.added", "output_index", strconv.Itoa(item.index), "item", item.json("in_progress", `""`, ""))
	return item
}

func (s *responsesStream) openPart(item *outputItem) {
	item.parts++
	s.announcePart("response.content_part.added", item, "part", textPart(item.kind, `""`))
}

func (s *responsesStream) closeItem(item *outputItem, status string) {
	text := requoted(item.text)
	part := textPart(item.kind, text)
	switch item.kind {
	case callItem:
		s.announcePart("response.function_call_arguments.done", item, "name", quoted(item.tool.name), "arguments", text)
	case customCallItem:
		if arguments := gjson.Parse(text).Str; gjson.Valid(arguments) && gjson.Get(arguments, "input").Type == gjson.String {
			text = gjson.Get(arguments, "input").Raw // anything else is the input itself
		}
		s.announcePart("response.custom_tool_call_input.delta", item, "delta", text)
		s.announcePart("response.custom_tool_call_input.done", item, "input", text)
	case searchCallItem:
	case reasoningItem:
		if s.announceReasoning("done", item, "text", text); !item.summarized {
			s.announcePart("response.content_part.done", item, "part", part)
		}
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
	if item.isCall() {
		head += `"call_id":` + quoted(item.callID) + `,`
	}
	if item.tool.namespace != "" {
		head += `"namespace":` + quoted(item.tool.namespace) + `,`
	}
	switch item.kind {
	case callItem:
		return head + `"name":` + quoted(item.tool.name) + `,"arguments":` + arguments + `}`
	case customCallItem:
		return head + `"name":` + quoted(item.tool.name) + `,"input":` + arguments + `}`
	case searchCallItem:
		if object := gjson.Parse(arguments).Str; gjson.Valid(object) {
			arguments = object
		}
		return head + `"execution":"client","arguments":` + arguments + `}`
	case reasoningItem:
		if item.summarized {
			return head + `"summary":[{"type":"summary_text","text":` + arguments + `}],"encrypted_content":` + arguments + `}`
		}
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
	response, status, own := s.opening, "completed", s.call.routes
	if reason := incompleteReasons[s.answer.FinishReason]; reason != "" && (!own.Responses || !own.NeverIncomplete) {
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
	s.result = with(response, "status", quoted(status), "model", quoted(s.call.model), "output", jsonList(output), "usage", s.usageJSON(),
		"store", strconv.FormatBool(s.call.Store))
	if own.Responses && own.AlwaysCompletes {
		status = "completed"
	}
	s.last = responsesEvent{kind: "response." + status, data: `{"type":"response.` + status + `"}`}
}

// usageJSON is null where the engine gave no counts.
func (s *responsesStream) usageJSON() string {
	u := s.Usage()
	if u.InputTokens == 0 || u.OutputTokens == 0 && s.outputs > 0 {
		return "null"
	}
	thought := cmp.Or(s.chat.reasoningTokens, int64(s.thought())) // if the engine was cut before its totals
	return fmt.Sprintf(`{"input_tokens":%d,"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d},"output_tokens":%d,"output_tokens_details":{"reasoning_tokens":%d},"total_tokens":%d}`,
		u.InputTokens, u.CachedTokens, min(s.chat.cacheWritten, u.InputTokens), u.OutputTokens, thought, u.InputTokens+u.OutputTokens)
}
