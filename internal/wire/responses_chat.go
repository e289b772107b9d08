package wire

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// notForChat lists the fields that are translated or mean nothing in a chat
// request. Every other passes, as the engines' own sampling fields must.
var notForChat = []string{
	"input", "instructions", "previous_response_id", "conversation", "store", "background", "include", "metadata",
	"tools", "tool_choice", "parallel_tool_calls", "max_tool_calls", "text", "reasoning", "max_output_tokens", "top_logprobs",
	"truncation", "context_management", "prompt", "service_tier", "safety_identifier", "prompt_cache_key", "prompt_cache_retention",
	"stream_options", "messages", "n",
}

func untranslatable(param, format string, a ...any) *Error {
	e := invalid("unsupported_by_engine", param, format, a...)
	e.Message += " cannot be expressed in chat completions, which this engine is asked in"
	return e
}

// translate writes the chat request that asks the same.
func (c *ResponsesCall) translate() *Error {
	if c.chatBody != nil {
		return nil
	}
	if isSet(c.value("prompt")) {
		return untranslatable("prompt", "a stored prompt")
	}
	if c.get("top_logprobs").Int() > 0 || strings.Contains(c.get("include").Raw, "logprobs") {
		return untranslatable("top_logprobs", "a request for log probabilities")
	}
	var members []string
	for _, name := range c.names {
		if !slices.Contains(notForChat, name) {
			members = append(members, quoted(name)+":"+string(c.value(name)))
		}
	}
	body, err := c.withTools(c.withOptions("{" + strings.Join(members, ",") + "}"))
	if err != nil {
		return err
	}
	messages, err := chatMessages(c.get("instructions").Str, c.context())
	if err != nil {
		return err
	}
	chatBody := []byte(with(body, "messages", messages))
	if _, err = chat.Read("", chatBody); err == nil {
		c.chatBody = chatBody
	}
	return err
}

// chatCall starts afresh on the body that translate wrote and checked.
func (c *ResponsesCall) chatCall() *openAICall {
	call, _ := chat.Read("", c.chatBody)
	return call.(*openAICall)
}

func (c *ResponsesCall) withOptions(body string) string {
	if c.request.Stream {
		body = with(body, "stream_options", `{"include_usage":true}`)
	}
	if limit := c.get("max_output_tokens"); limit.Type != gjson.Null {
		body = with(body, "max_tokens", limit.Raw)
	}
	if effort := c.get("reasoning").Get("effort"); effort.Str != "" {
		body = with(body, "reasoning_effort", effort.Raw)
	}
	if format := c.chatFormat(); format != "" {
		body = with(body, "response_format", format)
	}
	return body
}

// chatFormat returns text.format as a response_format, or "" for plain text.
func (c *ResponsesCall) chatFormat() string {
	switch format := c.get("text").Get("format"); format.Get("type").Str {
	case "", "text":
		return ""
	case "json_schema":
		return nested(format)
	default:
		return format.Raw
	}
}

// nested moves an object's members under its type's name, where chat has them.
func nested(flat gjson.Result) string {
	kind := flat.Get("type").Raw
	members, _ := sjson.Delete(flat.Raw, "type") // the path is a plain name
	return `{"type":` + kind + `,` + kind + `:` + members + `}`
}

func (c *ResponsesCall) withTools(body string) (string, *Error) {
	var tools []string
	for _, tool := range c.get("tools").Array() {
		if kind := tool.Get("type").Str; kind != "function" {
			return "", untranslatable("tools", "a tool of type %.40q", kind)
		}
		tools = append(tools, nested(tool))
	}
	if len(tools) == 0 { // and then engines refuse the fields that go with them
		return body, nil
	}
	switch choice := c.get("tool_choice"); {
	case choice.Type == gjson.String:
		body = with(body, "tool_choice", choice.Raw)
	case choice.Get("type").Str == "function":
		body = with(body, "tool_choice", nested(choice))
	case choice.Type != gjson.Null:
		return "", untranslatable("tool_choice", "a tool_choice of type %.40q", choice.Get("type").Str)
	}
	if parallel := c.get("parallel_tool_calls"); parallel.IsBool() {
		body = with(body, "parallel_tool_calls", parallel.Raw)
	}
	return with(body, "tools", jsonList(tools)), nil
}

type chatMessage struct {
	Role       string            `json:"role"`
	Content    chatContent       `json:"content"`
	Reasoning  string            `json:"reasoning_content,omitempty"`
	ToolCalls  []json.RawMessage `json:"tool_calls,omitempty"`
	ToolCallID string            `json:"tool_call_id,omitempty"`
}

// chatContent is a message's parts, as JSON.
type chatContent []string

// MarshalJSON writes a lone text as a string, which every server takes.
func (parts chatContent) MarshalJSON() ([]byte, error) {
	if len(parts) == 0 {
		return []byte(`""`), nil
	}
	if text := gjson.Get(parts[0], "text"); len(parts) == 1 && text.Exists() {
		return []byte(text.Raw), nil
	}
	return []byte(jsonList(parts)), nil
}

// A transcript is the messages that a list of items amounts to.
type transcript []*chatMessage

func chatMessages(instructions string, items []string) (string, *Error) {
	var t transcript
	if instructions != "" {
		t.begin("system").Content = chatContent{chatText(instructions)}
	}
	for _, item := range items {
		if err := t.add(gjson.Parse(item)); err != nil {
			return "", err
		}
	}
	messages, err := json.Marshal(t)
	if err != nil {
		return "", invalid("invalid_json", "input", "the input cannot be written as chat messages: %v", err)
	}
	return string(messages), nil
}

// begin returns the message that an item goes into. An assistant's reasoning,
// text and calls are items apart, but one message.
func (t *transcript) begin(role string) *chatMessage {
	if n := len(*t); n == 0 || role != "assistant" || (*t)[n-1].Role != role {
		*t = append(*t, &chatMessage{Role: role})
	}
	return (*t)[len(*t)-1]
}

func (t *transcript) add(item gjson.Result) *Error {
	switch kind := kindOf(item); kind {
	case messageItem:
		role := item.Get("role").Str
		if role == "developer" { // which few chat templates know
			role = "system"
		}
		return t.begin(role).Content.add(item.Get("content"))
	case callOutputItem:
		message := t.begin("tool")
		message.ToolCallID = item.Get("call_id").Str
		return message.Content.add(item.Get("output"))
	case callItem:
		message := t.begin("assistant")
		message.ToolCalls = append(message.ToolCalls, json.RawMessage(with(`{"type":"function"}`, "id", quoted(item.Get("call_id").Str),
			"function.name", quoted(item.Get("name").Str), "function.arguments", quoted(item.Get("arguments").String()))))
	case reasoningItem:
		if text := cmp.Or(joinTexts(item.Get("content")), joinTexts(item.Get("summary"))); text != "" {
			t.begin("assistant").Reasoning += text
		}
	default:
		return untranslatable("input", "an item of type %.40q", kind)
	}
	return nil
}

func (parts *chatContent) add(content gjson.Result) *Error {
	if content.Type == gjson.String {
		*parts = append(*parts, chatText(content.Str))
		return nil
	}
	for _, part := range content.Array() {
		switch kind := part.Get("type").Str; {
		case kind == "input_text", kind == "output_text", kind == "text", kind == "refusal":
			*parts = append(*parts, chatText(part.Get("text").Str+part.Get("refusal").Str))
		case kind == "input_image" && part.Get("image_url").Str != "":
			*parts = append(*parts, `{"type":"image_url","image_url":{"url":`+part.Get("image_url").Raw+`}}`)
		case kind == "input_audio":
			*parts = append(*parts, part.Raw)
		default:
			return untranslatable("input", "content of type %.40q", kind)
		}
	}
	return nil
}

func chatText(text string) string { return `{"type":"text","text":` + quoted(text) + `}` }

func joinTexts(parts gjson.Result) string {
	var text strings.Builder
	for _, part := range parts.Array() {
		text.WriteString(part.Get("text").Str)
	}
	return text.String()
}
