package sim

import (
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// completion is a whole reply or one chunk, for chat and for completions.
type completion struct {
	ID          string        `json:"id"`
	Object      string        `json:"object"`
	Created     int64         `json:"created"`
	Model       string        `json:"model"`
	Fingerprint string        `json:"system_fingerprint"`
	Choices     []replyChoice `json:"choices"`
	Usage       *usage        `json:"usage,omitempty"`
	PromptIDs   []uint32      `json:"prompt_token_ids,omitempty"`
}

type replyChoice struct {
	Index        int           `json:"index"`
	Delta        *replyMessage `json:"delta,omitempty"`
	Message      *replyMessage `json:"message,omitempty"`
	Text         *string       `json:"text,omitempty"`
	FinishReason *string       `json:"finish_reason"`
	StopReason   string        `json:"stop_reason,omitempty"`
	IDs          []uint32      `json:"token_ids,omitempty"`
}

type replyMessage struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
	// Reasoning is vLLM's name for what SGLang and llama.cpp call ReasoningContent.
	Reasoning        string `json:"reasoning,omitempty"`
	ReasoningContent string `json:"reasoning_content,omitempty"`
}

type toolCall struct {
	Index    int    `json:"index"`
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      string `json:"name,omitempty"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	Details          struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	Output struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details,omitzero"`
}

// reply writes one answer in the shapes that vLLM uses. Write errors are left
// to the request's context, which ends when the client has gone.
type reply struct {
	w        http.ResponseWriter
	encoder  *json.Encoder
	request  *request
	answer   *answer
	envelope completion
	cached   int
	opened   bool   // the stream's headers are set
	greeted  bool   // the role chunks are written
	finished []bool // by choice: its finish reason is written
}

func newReply(w http.ResponseWriter, r *request, a *answer, model string) *reply {
	id, object := "cmpl-", "text_completion"
	if r.chat {
		id, object = "chatcmpl-", "chat.completion"
		if r.Stream {
			object += ".chunk"
		}
	}
	return &reply{w: w, encoder: json.NewEncoder(w), request: r, answer: a, finished: make([]bool, len(a.choices)), envelope: completion{
		ID: id + rand.Text(), Object: object, Created: time.Now().Unix(), Model: model, Fingerprint: "simulated",
	}}
}

func (r *reply) usage(choices []choice) *usage {
	u := &usage{PromptTokens: r.answer.prompt.tokens}
	for i := range choices {
		u.CompletionTokens += choices[i].produced
		u.Output.ReasoningTokens += choices[i].thought
	}
	u.TotalTokens, u.Details.CachedTokens = u.PromptTokens+u.CompletionTokens, r.cached
	return u
}

// showsIDs is false where reasoning is hidden, since the ids would give it away.
func (r *reply) showsIDs() bool { return r.request.ReturnIDs && !r.request.hidesReasoning() }

// take turns what choice i has not sent yet into its wire form.
func (r *reply) take(i int) replyChoice {
	out := &r.answer.choices[i].unsent
	defer func() { *out = output{text: out.text[:0], ids: out.ids[:0]} }()
	text := string(out.text)
	taken := replyChoice{Index: i}
	if r.showsIDs() {
		taken.IDs = slices.Clone(out.ids)
	}
	if !r.request.chat {
		taken.Text = &text
		return taken
	}
	m := &replyMessage{}
	if !r.request.hidesReasoning() {
		m.Reasoning, m.ReasoningContent = string(out.reasoning), string(out.reasoning)
	}
	for _, piece := range out.calls {
		call := toolCall{Index: piece.index}
		if piece.name != "" {
			call.ID, call.Type, call.Function.Name = "call_"+rand.Text(), "function", piece.name
		}
		call.Function.Arguments = piece.arguments
		m.ToolCalls = append(m.ToolCalls, call)
	}
	if text != "" {
		m.Content = &text
	}
	if r.request.Stream {
		taken.Delta = m
		return taken
	}
	if m.Role = "assistant"; m.ToolCalls == nil {
		m.Content = &text
	}
	taken.Message = m
	return taken
}

// last is take with the finish reason.
func (r *reply) last(i int) replyChoice {
	c := r.take(i)
	c.FinishReason, c.StopReason, r.finished[i] = &r.answer.choices[i].finish, r.answer.choices[i].stopper.met, true
	return c
}

// whole writes the reply to a request that does not stream.
func (r *reply) whole() {
	body := r.envelope
	for i := range r.answer.choices {
		body.Choices = append(body.Choices, r.last(i))
	}
	if body.Usage = r.usage(r.answer.choices); r.request.ReturnIDs {
		body.PromptIDs = r.answer.prompt.ids
	}
	writeJSON(r.w, http.StatusOK, body)
}

// greet writes each choice's role chunk, once.
func (r *reply) greet() {
	if r.greeted || !r.request.chat {
		return
	}
	r.greeted = true
	for i := range r.answer.choices {
		r.chunk(replyChoice{Index: i, Delta: &replyMessage{Role: "assistant", Content: new("")}})
	}
}

// deltas writes the new output of each choice. As on vLLM, the token that
// reaches the limit comes in one chunk with the finish reason.
func (r *reply) deltas() {
	for i := range r.answer.choices {
		c := &r.answer.choices[i]
		if r.request.hidesReasoning() {
			c.unsent.reasoning = nil
		}
		switch {
		case c.unsent.empty() && (!r.showsIDs() || len(c.unsent.ids) == 0):
		case c.finish == "length":
			r.chunk(r.last(i))
		default:
			r.chunk(r.take(i))
		}
	}
}

// end writes the finish chunks, the usage if it was asked for, and [DONE].
func (r *reply) end() {
	for i := range r.answer.choices {
		if !r.finished[i] {
			r.chunk(r.last(i))
		}
	}
	if r.request.StreamOptions.IncludeUsage {
		body := r.envelope
		body.Choices, body.Usage = []replyChoice{}, r.usage(r.answer.choices)
		r.event(&body)
	}
	r.write("data: [DONE]\n\n")
}

func (r *reply) chunk(c replyChoice) {
	body := r.envelope
	body.Choices = []replyChoice{c}
	if options := r.request.StreamOptions; options.IncludeUsage && options.ContinuousUsage {
		body.Usage = r.usage(r.answer.choices[c.Index : c.Index+1])
	}
	if c.Delta != nil && c.Delta.Role != "" && r.request.ReturnIDs {
		body.PromptIDs = r.answer.prompt.ids
	}
	r.event(&body)
}

func (r *reply) event(body *completion) {
	r.write("data: ")
	_ = r.encoder.Encode(body)
	r.write("\n")
}

func (r *reply) write(text string) {
	if !r.opened {
		r.opened = true
		r.w.Header().Set("Content-Type", "text/event-stream")
		r.w.Header().Set("Cache-Control", "no-cache")
	}
	_, _ = io.WriteString(r.w, text)
}

func (r *reply) flush() {
	if r.opened {
		_ = http.NewResponseController(r.w).Flush()
	}
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// writeError answers in the protocol of the request's route, with vLLM's types.
func writeError(w http.ResponseWriter, r *http.Request, status int, message string) {
	type detail struct {
		Message string `json:"message"`
		Type    string `json:"type"`
		Code    int    `json:"code,omitempty"`
	}
	body := struct {
		Type  string `json:"type,omitempty"`
		Error detail `json:"error"`
	}{Error: detail{message, strings.TrimSuffix(strings.ReplaceAll(http.StatusText(status), " ", ""), "Error") + "Error", status}}
	if strings.HasPrefix(r.URL.Path, messagesPath) {
		body.Type, body.Error.Code = "error", 0
	}
	writeJSON(w, status, body)
}
