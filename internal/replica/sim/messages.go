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
		Name   string          `json:"name"`
		Schema json.RawMessage `json:"input_schema"`
	} `json:"tools"`
	Output struct {
		Format struct {
			Schema json.RawMessage `json:"schema"`
		} `json:"format"`
	} `json:"output_config"`
	ToolChoice struct {
		Type   string `json:"type"`
		Name   string `json:"name"`
		Single bool   `json:"disable_parallel_tool_use"`
	} `json:"tool_choice"`
}

// blocks is a message's content, given as a string or as a list.
type blocks []struct {
	Type     string          `json:"type"`
	Text     content         `json:"text"`
	Content  content         `json:"content"` // of a tool's result
	Thinking string          `json:"thinking"`
	Name     string          `json:"name"`
	Input    json.RawMessage `json:"input"`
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
	r := &request{chat: true, MaxTokens: m.MaxTokens, Stop: m.Stop, Stream: m.Stream, ParallelCalls: new(!m.ToolChoice.Single)}
	r.Template.Thinking = new(m.Thinking.Type != "disabled")
	if m.System != "" && len(m.Messages) > 0 {
		r.Messages = []message{{Role: "system", Content: m.System}}
	}
	for _, turn := range m.Messages {
		said, results := message{Role: turn.Role}, 0
		for _, block := range turn.Content {
			said.Content, said.Reasoning = said.Content+block.Text, said.Reasoning+block.Thinking
			switch block.Type {
			case "tool_result":
				r.Messages = append(r.Messages, message{Role: "tool", Content: block.Content})
				results++
			case "tool_use":
				said.Calls = append(said.Calls, tool{function{Name: block.Name, Arguments: block.Input}})
			}
		}
		if said.Content != "" || results == 0 {
			r.Messages = append(r.Messages, said)
		}
	}
	for _, offered := range m.Tools {
		r.Tools = append(r.Tools, tool{function{Name: offered.Name, Parameters: offered.Schema}})
	}
	named, _ := json.Marshal(map[string]map[string]string{"function": {"name": m.ToolChoice.Name}}) // strings always encode
	r.ToolChoice = json.RawMessage(map[string]string{"any": `"required"`, "tool": string(named), "none": `"none"`}[m.ToolChoice.Type])
	if schema := m.Output.Format.Schema; schema != nil {
		r.Format = slices.Concat([]byte(`{"type":"json_schema","json_schema":{"schema":`), schema, []byte(`}}`))
	}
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
	writeJSON(w, http.StatusOK, map[string]int{"input_tokens": CountTokens(s.prompted(chat))})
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
	if c.calls > 0 && c.finish != "length" {
		return ending{StopReason: new("tool_use")}
	}
	return ending{StopReason: new(map[string]string{"stop": "end_turn", "length": "max_tokens"}[c.finish])}
}

func toolUse(name string, input []byte) contentBlock {
	if !json.Valid(input) { // cut short by the limit
		input = []byte("{}")
	}
	return contentBlock{Type: "tool_use", ID: "toolu_" + rand.Text(), Name: name, Input: input}
}

func (r *messagesReply) whole() {
	body, out := r.body(), r.answer.choices[0].unsent
	if len(out.reasoning) > 0 {
		body.Content = append(body.Content, contentBlock{Type: "thinking", Thinking: new(string(out.reasoning)), Signature: rand.Text()})
	}
	if len(out.text) > 0 {
		body.Content = append(body.Content, contentBlock{Type: "text", Text: new(string(out.text))})
	}
	for _, call := range out.calls {
		body.Content = append(body.Content, toolUse(call.name, []byte(call.arguments)))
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
	for _, call := range out.calls {
		if call.name != "" {
			r.begin(toolUse(call.name, nil))
		}
		if call.arguments != "" {
			r.send(messagesEvent{Type: "content_block_delta", Index: &r.index, Delta: &contentBlock{Type: "input_json_delta", PartialJSON: call.arguments}})
		}
	}
}

func (r *messagesReply) begin(block contentBlock) {
	r.closeBlock()
	r.index, r.open = r.index+1, block.Type
	r.send(messagesEvent{Type: "content_block_start", Index: &r.index, Block: &block})
}

// extend sends a delta, after starting its block if another is open.
func (r *messagesReply) extend(start, delta contentBlock) {
	if r.open != start.Type {
		r.begin(start)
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
