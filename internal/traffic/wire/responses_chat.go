package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// notForChat lists the fields that are translated, refused, or change no answer.
// Every other passes, as the engines' own sampling fields must.
var notForChat = []string{
	"input", "instructions", "previous_response_id", "conversation", "store", "background", "include", "metadata", "client_metadata",
	"tools", "tool_choice", "max_tool_calls", "text", "reasoning", "max_output_tokens", "top_logprobs",
	"truncation", "context_management", "prompt", "service_tier", "safety_identifier",
	"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "stream_options", "messages", "n",
}

// onlyOnOwnRoute lists the fields that change the answer and that chat lacks.
var onlyOnOwnRoute = []string{"prompt", "context_management", "previous_input_messages", "enable_response_messages"}

// needsOwnRoute reports whether chat would take the request, and yet give less: an
// engine may search the web itself, or carry on an item that ends the input.
func (c *ResponsesCall) needsOwnRoute() bool {
	if items := c.context(); len(items) > 0 {
		if last := gjson.Parse(items[len(items)-1]); last.Get("role").Str == "assistant" || kindOf(last) == reasoningItem {
			return true
		}
	}
	return c.get("tools").Get(`#(type%"web_search*")`).Exists()
}

// writeChat writes the chat request that asks the same.
func (c *ResponsesCall) writeChat(r *chatRequest) *Error {
	for _, name := range c.names {
		if slices.Contains(onlyOnOwnRoute, name) && isSet(c.value(name)) {
			return untranslatable(name, "%s", name)
		} else if !slices.Contains(notForChat, name) {
			r.set(name, string(c.value(name)))
		}
	}
	if c.get("top_logprobs").Int() > 0 || strings.Contains(c.get("include").Raw, "logprobs") {
		return untranslatable("top_logprobs", "a request for log probabilities")
	}
	if c.request.Stream {
		r.set("stream_options", `{"include_usage":true}`)
	}
	r.set("max_tokens", c.get("max_output_tokens").Raw)
	r.set("reasoning_effort", c.get("reasoning").Get("effort").Raw)
	r.set("verbosity", c.get("text").Get("verbosity").Raw)
	r.set("response_format", c.chatFormat())
	if err := c.writeTools(r); err != nil {
		return err
	}
	if instructions := c.get("instructions").Str; instructions != "" {
		r.say("system", chatText(instructions))
	}
	for _, item := range c.remembered() {
		if err := writeItem(r, gjson.Parse(item)); err != nil {
			return err
		}
	}
	return nil
}

// chatFormat returns text.format as a response_format, or "" for plain text.
func (c *ResponsesCall) chatFormat() string {
	switch format := c.get("text").Get("format"); format.Get("type").Str {
	case "", "text":
		return ""
	case "json_schema":
		members, _ := sjson.Delete(format.Raw, "type") // the path is a plain name
		return `{"type":"json_schema","json_schema":` + members + `}`
	default:
		return format.Raw
	}
}

func writeItem(r *chatRequest, item gjson.Result) *Error {
	switch kind := kindOf(item); kind {
	case messageItem:
		parts, err := chatParts(item.Get("content"))
		r.say(item.Get("role").Str, parts...)
		return err
	case agentMessageItem:
		parts, err := chatParts(item.Get("content"))
		r.say("user", append([]string{chatText("From the agent " + item.Get("author").Str + ":")}, parts...)...)
		return err
	case reasoningItem:
		r.reason(cmp.Or(joinTexts(item.Get("content")), joinTexts(item.Get("summary"))))
	case callItem:
		r.call(item.Get("call_id").Str, toolOf(item).chatName(), item.Get("arguments").String())
	case customCallItem:
		r.call(item.Get("call_id").Str, toolOf(item).chatName(), `{"input":`+quoted(item.Get("input").Str)+`}`)
	case searchCallItem:
		r.call(item.Get("call_id").Str, searchTool, item.Get("arguments").String())
	case callOutputItem, customOutputItem:
		parts, err := chatParts(item.Get("output"))
		if id := item.Get("call_id").Str; id != "" {
			r.result(id, parts...)
		} else { // Codex's notice from a tool that nobody called
			r.say("user", parts...)
		}
		return err
	case searchOutputItem:
		var names []string
		eachTool(item.Get("tools"), "", func(tool offeredTool, _ gjson.Result) { names = append(names, tool.chatName()) })
		r.result(item.Get("call_id").Str, chatText("Tools found: "+cmp.Or(strings.Join(names, ", "), "none")))
	case moreToolsItem, "web_search_call": // writeTools has the first; the second holds no results
	default:
		return untranslatable("input", "an item of type %.40q", kind)
	}
	return nil
}

func chatParts(content gjson.Result) (parts []string, err *Error) {
	if content.Type == gjson.String {
		return []string{chatText(content.Str)}, nil
	}
	for _, part := range content.Array() {
		switch kind := part.Get("type").Str; {
		case kind == "input_text", kind == "output_text", kind == "text", kind == "refusal":
			parts = append(parts, chatText(part.Get("text").Str+part.Get("refusal").Str))
		case kind == "encrypted_content": // Codex's label for what one agent wrote to another, which no engine encrypts
			parts = append(parts, chatText(part.Get("encrypted_content").Str))
		case kind == "input_image" && part.Get("image_url").Str != "":
			parts = append(parts, chatImage(part.Get("image_url").Str, part.Get("detail").Str))
		case kind == "input_audio":
			parts = append(parts, part.Raw)
		default:
			return nil, untranslatable("input", "content of type %.40q", kind)
		}
	}
	return parts, nil
}
