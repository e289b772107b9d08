package sim

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"slices"
)

const messagesPath = "/v1/messages"

// messagesRequest is the part of a body in Anthropic's protocol that the simulator heeds.
type messagesRequest struct {
	System   content `json:"system"`
	Messages []struct {
		Role    string `json:"role"`
		Content blocks `json:"content"`
	} `json:"messages"`
	MaxTokens *int     `json:"max_tokens"`
	Stop      []string `json:"stop_sequences"`
	Stream    bool     `json:"stream"`
	Thinking  struct {
		Type string `json:"type"`
	} `json:"thinking"`
	Tools []struct {
		Name string `json:"name"`
	} `json:"tools"`
	ToolChoice struct {
		Type string `json:"type"`
		Name string `json:"name"`
	} `json:"tool_choice"`
}

// blocks is a message's content, given as a string or as a list.
type blocks []struct {
	Type    string  `json:"type"`
	Text    content `json:"text"`
	Content content `json:"content"` // of a tool's result
}

func (b *blocks) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = slices.Concat([]byte(`[{"text":`), data, []byte(`}]`))
	}
	type plain blocks
	return json.Unmarshal(data, (*plain)(b))
}

// asChat gives the chat request with the same prompt, and so the same answer.
func (m *messagesRequest) asChat() *request {
	r := &request{chat: true, MaxTokens: m.MaxTokens, Stop: m.Stop, Stream: m.Stream, thinkingOff: m.Thinking.Type == "disabled"}
	if m.System != "" && len(m.Messages) > 0 {
		r.Messages = []message{{"system", m.System}}
	}
	for _, turn := range m.Messages {
		var text content
		results := 0
		for _, block := range turn.Content {
			if text += block.Text; block.Type == "tool_result" {
				r.Messages = append(r.Messages, message{"tool", block.Content})
				results++
			}
		}
		if text != "" || results == 0 {
			r.Messages = append(r.Messages, message{turn.Role, text})
		}
	}
	for _, offered := range m.Tools {
		if m.ToolChoice.Type != "tool" || m.ToolChoice.Name == offered.Name {
			var t tool
			t.Function.Name = offered.Name
			r.Tools = append(r.Tools, t)
		}
	}
	r.ToolChoice = json.RawMessage(map[string]string{"any": `"required"`, "tool": `"required"`, "none": `"none"`}[m.ToolChoice.Type])
	return r
}

func (s *Server) messages(w http.ResponseWriter, r *http.Request) bool {
	var body messagesRequest
	if !readBody(w, r, &body) {
		return false
	}
	if body.MaxTokens == nil {
		writeError(w, r, http.StatusBadRequest, "'max_tokens' is required")
		return false
	}
	return s.generate(w, r, body.asChat(), func(out *reply) dialect { return &messagesReply{reply: out, index: -1} })
}

func (s *Server) countTokens(w http.ResponseWriter, r *http.Request) {
	var body messagesRequest
	if !readBody(w, r, &body) {
		return
	}
	chat := body.asChat()
	if err := chat.validate(); err != nil {
		writeError(w, r, http.StatusBadRequest, err.Error())
		return
	}
	text, _ := chat.render(!s.options.NoContinue)
	writeJSON(w, http.StatusOK, map[string]int{"input_tokens": CountTokens(text)})
}

// contentBlock is a block of content, or a delta of one.
type contentBlock struct {
	Type        string          `json:"type,omitempty"`
	Text        *string         `json:"text,omitempty"`
	Thinking    *string         `json:"thinking,omitempty"`
	Signature   string          `json:"signature,omitempty"`
	ID          string          `json:"id,omitempty"`
	Name        string          `json:"name,omitempty"`
	Input       json.RawMessage `json:"input,omitempty"`
	PartialJSON string          `json:"partial_json,omitempty"`
	*ending
}

type ending struct {
	StopReason   *string `json:"stop_reason"`
	StopSequence *string `json:"stop_sequence"`
}

type messagesUsage struct {
	Input     int `json:"input_tokens"`
	Output    int `json:"output_tokens"`
	CacheRead int `json:"cache_read_input_tokens"`
}

type messagesBody struct {
	ID      string         `json:"id"`
	Type    string         `json:"type"`
	Role    string         `json:"role"`
	Content []contentBlock `json:"content"`
	Model   string         `json:"model"`
	Usage   messagesUsage  `json:"usage"`
	ending
}

type messagesEvent struct {
	Type    string         `json:"type"`
	Message *messagesBody  `json:"message,omitempty"`
	Index   *int           `json:"index,omitempty"`
	Block   *contentBlock  `json:"content_block,omitempty"`
	Delta   *contentBlock  `json:"delta,omitempty"`
	Usage   *messagesUsage `json:"usage,omitempty"`
}

// messagesReply writes an answer in Anthropic's protocol, as vLLM does.
type messagesReply struct {
	*reply
	index int    // of the last block begun
	open  string // the type of the block that is open
}

func (r *messagesReply) body() *messagesBody {
	return &messagesBody{ID: r.envelope.ID, Type: "message", Role: "assistant", Content: []contentBlock{}, Model: r.envelope.Model,
		Usage: messagesUsage{r.answer.prompt.tokens - r.cached, r.answer.produced(), r.cached}}
}

func (r *messagesReply) ending() ending {
	c := &r.answer.choices[0]
	if c.stopper.met != "" {
		return ending{new("stop_sequence"), &c.stopper.met}
	}
	return ending{StopReason: new(map[string]string{"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}[c.finish])}
}

func (r *messagesReply) toolUse(input []byte) contentBlock {
	if !json.Valid(input) { // cut short by the limit
		input = []byte("{}")
	}
	return contentBlock{Type: "tool_use", ID: "toolu_" + rand.Text(), Name: r.answer.tool, Input: input}
}

func (r *messagesReply) whole() {
	body, out := r.body(), r.answer.choices[0].unsent
	if len(out.reasoning) > 0 {
		body.Content = append(body.Content, contentBlock{Type: "thinking", Thinking: new(string(out.reasoning)), Signature: rand.Text()})
	}
	if len(out.text) > 0 {
		body.Content = append(body.Content, contentBlock{Type: "text", Text: new(string(out.text))})
	}
	if len(out.arguments) > 0 {
		body.Content = append(body.Content, r.toolUse(out.arguments))
	}
	body.ending = r.ending()
	writeJSON(r.w, http.StatusOK, body)
}

func (r *messagesReply) greet() {
	if !r.greeted {
		r.greeted = true
		r.send(messagesEvent{Type: "message_start", Message: r.body()})
	}
}

func (r *messagesReply) deltas() {
	out := r.answer.choices[0].unsent
	r.answer.choices[0].unsent = output{}
	if len(out.reasoning) > 0 {
		r.extend(contentBlock{Type: "thinking", Thinking: new("")}, contentBlock{Type: "thinking_delta", Thinking: new(string(out.reasoning))})
	}
	if len(out.text) > 0 {
		r.extend(contentBlock{Type: "text", Text: new("")}, contentBlock{Type: "text_delta", Text: new(string(out.text))})
	}
	if len(out.arguments) > 0 {
		r.extend(r.toolUse(nil), contentBlock{Type: "input_json_delta", PartialJSON: string(out.arguments)})
	}
}

// extend sends a delta, after starting its block if another is open.
func (r *messagesReply) extend(start, delta contentBlock) {
	if r.open != start.Type {
		r.closeBlock()
		r.index, r.open = r.index+1, start.Type
		r.send(messagesEvent{Type: "content_block_start", Index: &r.index, Block: &start})
	}
	r.send(messagesEvent{Type: "content_block_delta", Index: &r.index, Delta: &delta})
}

func (r *messagesReply) closeBlock() {
	if r.open == "thinking" {
		r.send(messagesEvent{Type: "content_block_delta", Index: &r.index, Delta: &contentBlock{Type: "signature_delta", Signature: rand.Text()}})
	}
	if r.open != "" {
		r.send(messagesEvent{Type: "content_block_stop", Index: &r.index})
	}
}

func (r *messagesReply) end() {
	r.deltas()
	r.closeBlock()
	r.send(messagesEvent{Type: "message_delta", Delta: &contentBlock{ending: new(r.ending())}, Usage: &r.body().Usage})
	r.send(messagesEvent{Type: "message_stop"})
}

func (r *messagesReply) send(event messagesEvent) {
	r.write("event: " + event.Type + "\ndata: ")
	_ = r.encoder.Encode(event)
	r.write("\n")
}
