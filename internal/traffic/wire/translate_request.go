package wire

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// A chatRequest is a chat completion that is being written for another
// protocol's request. Its members and parts are JSON.
type chatRequest struct {
	routes Routes
	// portable asks for messages that every chat template takes: one system
	// message, at the start, and no role twice in a row. Without it the roles stay
	// as the engine's own route had them.
	portable bool
	// prefillFlags is set if the engine must be told to carry on a last assistant message.
	prefillFlags bool

	members  []member
	messages []*chatMessage
	tools    []string
	// media is what tool results held beside text. A tool message cannot hold it,
	// so it follows the last of them, from the user.
	media []string
}

type member struct{ name, json string }

type chatMessage struct {
	role, reasoning, callID string
	parts, calls            []string
}

// set adds a member, unless the value is absent or null.
func (r *chatRequest) set(name, json string) {
	if json != "" && json != "null" {
		r.members = append(slices.DeleteFunc(r.members, func(m member) bool { return m.name == name }), member{name, json})
	}
}

// turn returns the message that a role's next content goes into. An assistant's
// reasoning, text and calls are one message.
func (r *chatRequest) turn(role string) *chatMessage {
	if role != "tool" {
		r.showMedia()
	}
	n := len(r.messages)
	if r.portable && (role == "system" || role == "developer") {
		// A later one stays in its place, where it keeps the cached prefix whole.
		if role = "user"; n == 0 || r.messages[n-1].role == "system" {
			role = "system"
		}
	}
	if n == 0 || r.messages[n-1].role != role || role == "tool" || !r.portable && role != "assistant" {
		r.messages = append(r.messages, &chatMessage{role: role})
	}
	return r.messages[len(r.messages)-1]
}

func (r *chatRequest) showMedia() {
	if media := r.media; len(media) > 0 {
		r.media = nil
		r.say("user", media...)
	}
}

func (r *chatRequest) say(role string, parts ...string) {
	message := r.turn(role)
	message.parts = append(message.parts, parts...)
}

func (r *chatRequest) reason(text string) {
	if text != "" {
		r.turn("assistant").reasoning += text
	}
}

func (r *chatRequest) call(id, name, arguments string) {
	message := r.turn("assistant")
	message.calls = append(message.calls, `{"type":"function","id":`+quoted(id)+`,"function":{"name":`+quoted(name)+`,"arguments":`+quoted(arguments)+`}}`)
}

func (r *chatRequest) result(callID string, parts ...string) {
	message := r.turn("tool")
	message.callID = callID
	for _, part := range parts {
		if strings.HasPrefix(part, chatTextHead) {
			message.parts = append(message.parts, part)
		} else {
			r.media = append(r.media, part)
		}
	}
}

// offer adds a function. Its schema and strict are JSON, or empty.
func (r *chatRequest) offer(name, description, schema, strict string) {
	function := `{"name":` + quoted(name)
	if description != "" {
		function += `,"description":` + quoted(description)
	}
	if !isSet([]byte(schema)) { // which llama.cpp and TGI require
		schema = `{"type":"object","properties":{}}`
	}
	if function += `,"parameters":` + schema; strict == "true" || strict == "false" {
		function += `,"strict":` + strict
	}
	r.tools = append(r.tools, `{"type":"function","function":`+function+`}}`)
}

func (r *chatRequest) force(function string) {
	r.set("tool_choice", `{"type":"function","function":{"name":`+quoted(function)+`}}`)
}

func (r *chatRequest) body() []byte {
	r.showMedia()
	body := []byte("{")
	for _, m := range r.members {
		if len(r.tools) > 0 || m.name != "tool_choice" && m.name != "parallel_tool_calls" { // which engines refuse without tools
			body = append(body, quoted(m.name)+":"+m.json+","...)
		}
	}
	if len(r.tools) > 0 {
		body = append(body, `"tools":`+jsonList(r.tools)+","...)
	}
	body = append(body, `"messages":[`...)
	for i, message := range r.messages {
		if i > 0 {
			body = append(body, ',')
		}
		body = r.appendMessage(body, message)
	}
	return append(body, "]}"...)
}

func (r *chatRequest) appendMessage(dst []byte, m *chatMessage) []byte {
	dst = append(append(dst, `{"role":`+quoted(m.role)+`,"content":`...), r.content(m)...)
	switch {
	case m.reasoning == "":
	case r.routes.PlainReasoning:
		dst = append(dst, `,"reasoning":`+quoted(m.reasoning)...)
	default:
		dst = append(dst, `,"reasoning_content":`+quoted(m.reasoning)...)
	}
	if len(m.calls) > 0 {
		dst = append(dst, `,"tool_calls":`+jsonList(m.calls)...)
	}
	if m.role == "tool" {
		dst = append(dst, `,"tool_call_id":`+quoted(m.callID)...)
	}
	return append(dst, '}')
}

// content writes text alone as one string, which every server takes.
func (r *chatRequest) content(m *chatMessage) string {
	texts := make([]string, len(m.parts))
	for i, part := range m.parts {
		text, isText := strings.CutPrefix(part, chatTextHead)
		if !isText || i > 0 && !r.portable && m.role != "tool" {
			return jsonList(m.parts)
		}
		texts[i] = text[:len(text)-len(`"}`)]
	}
	return `"` + strings.Join(texts, `\n`) + `"`
}

const chatTextHead = `{"type":"text","text":"`

func chatText(text string) string { return chatTextHead + quoted(text)[1:] + `}` }

func chatImage(url, detail string) string {
	image := `{"url":` + quoted(url)
	if detail == "low" || detail == "high" {
		image += `,"detail":"` + detail + `"`
	}
	return `{"type":"image_url","image_url":` + image + `}}`
}

func joinTexts(parts gjson.Result) string {
	var text strings.Builder
	for _, part := range parts.Array() {
		text.WriteString(part.Get("text").Str)
	}
	return text.String()
}
