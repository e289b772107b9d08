package wire

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// Ollama's routes. OllamaShow also shapes the errors of its listings.
var (
	OllamaChat     Protocol = ollamaChat
	OllamaGenerate Protocol = ollamaGenerate
	OllamaEmbed    Protocol = ollamaEmbed
	OllamaShow     Protocol = ollamaShow
)

type ollama int

const (
	ollamaChat ollama = iota
	ollamaGenerate
	ollamaEmbed
	ollamaShow
)

var ollamaPrompts = [...][]string{{"tools", "messages"}, {"system", "context", "prompt"}, {"input", "prompt"}, nil}

// NumCtx names the option with which a client sets Ollama's context.
const NumCtx = "options.num_ctx"

// ollamaReloading lists what makes Ollama load the model again while every
// other request waits.
var ollamaReloading = []string{
	"shift", NumCtx, "options.num_batch", "options.num_gpu", "options.main_gpu", "options.num_thread", "options.use_mmap", "options.draft_num_predict",
}

type ollamaCall struct {
	*jsonCall
	route    ollama
	follower ollamaStream
}

func (p ollama) Read(_ string, body []byte) (Call, *Error) {
	c, err := readJSONCall(body, ollamaPrompts[p], "options", "format", "think", "template", "name", "shift", "keep_alive")
	if err != nil {
		return nil, err
	}
	c.screenOllama()
	c.usage = ollamaUsage
	c.request.Stream = (p == ollamaChat || p == ollamaGenerate) && string(c.value(fieldStream)) != "false"
	if p == ollamaShow && c.request.Model == "" { // its older spelling; model wins if muster adds it
		c.request.Model = c.get("name").Str
	}
	if p == ollamaEmbed || p == ollamaShow {
		return c, nil
	}
	c.barIf(isSet(c.raw("format")), "format")
	c.barIf(isSet(c.raw("think")), "think")

	options := c.get("options")
	c.asked = terms{limit: countOf(options, "num_predict"), stops: textsOf(options.Get("stop")), endsWithOutput: true, endsWithInput: true}
	c.setLimit = func(e *editor, tokens int) {
		edited := []byte("{}")
		if options.IsObject() {
			edited = c.raw("options")
		}
		e.set(c.places["options"], "options", string(setRaw(edited, "num_predict", strconv.Itoa(tokens))))
	}
	call := &ollamaCall{jsonCall: c, route: p}
	call.follower.transcript = newTranscript(call)
	call.follower.framing = NDJSON
	return call, nil
}

func (c *ollamaCall) proved(proof Continuation) error {
	if c.route == ollamaGenerate {
		return errors.New("the engine wraps the prompt of /api/generate in the chat template")
	}
	return proof.require(proof.Chat && proof.OllamaChat)
}

func (c *jsonCall) screenOllama() {
	r := &c.request
	if isSet(c.raw("template")) { // which is code
		r.notePrivileged("template")
	}
	if shift := c.get("shift"); shift.IsBool() {
		r.notePrivileged("shift")
		r.NoShift = !shift.Bool()
	}
	for key, value := range c.get("options").ForEach {
		name := "options." + fieldName([]byte(key.Str))
		if value.Type != gjson.Null && slices.Contains(ollamaReloading, name) {
			r.notePrivileged(name)
		}
		if name == NumCtx {
			r.NumCtx = max(r.NumCtx, int(value.Int()))
		}
	}
	keep := c.get("keep_alive")
	after, err := time.ParseDuration(keep.String())
	r.unloads = len(r.Prompt) == 0 && err == nil && after == 0
}

// outgrown refuses an answer that went past a fence, where Ollama forgot part of the prompt.
func outgrown(usage Usage, fence int) *Error {
	if fence == 0 || usage.InputTokens+usage.OutputTokens <= fence {
		return nil
	}
	return ReadError(http.StatusBadRequest, fmt.Appendf(nil,
		`{"error":"the conversation outgrew the %d tokens of context that the pool has loaded; shorten it, or have the operator raise OLLAMA_CONTEXT_LENGTH"}`, fence))
}

func ollamaUsage(reply gjson.Result) Usage {
	return Usage{InputTokens: countOf(reply, "prompt_eval_count"), CachedTokens: countOf(reply, "prompt_eval_cached_count"), OutputTokens: countOf(reply, "eval_count")}
}

func (c *ollamaCall) Stream() Stream { return &c.follower }

func (c *ollamaCall) Body(engine Engine) Body {
	c.follower.fence = engine.Fence
	c.follower.beginLeg(unasked{})
	return c.jsonCall.Body(engine)
}

func (c *ollamaCall) ReadReply(body []byte) (Usage, error) {
	usage, err := c.jsonCall.ReadReply(body)
	if err == nil && !gjson.GetBytes(body, "done").Bool() {
		return Usage{}, errors.New("the engine gave up the answer before it was finished")
	}
	if failure := outgrown(usage, c.follower.fence); failure != nil {
		return usage, failure
	}
	return usage, err
}

func (ollama) AppendError(dst []byte, e *Error) []byte {
	return append(append(append(dst, `{"error":`...), quote(e.Message)...), '}')
}

func (ollama) ReadsError(body []byte) bool { return gjson.GetBytes(body, "error").Type == gjson.String }

// An ollamaStream relays lines of JSON. They carry no id, so a later leg differs
// from the first only at the seam and in its last line's counts.
type ollamaStream struct {
	transcript
	fence int
}

func (s *ollamaStream) Relay(dst []byte, event Event) ([]byte, Step) {
	if len(event.Data) == 0 {
		return dst, Step{}
	}
	line, failure := readJSON(event.Data)
	if failure != nil {
		return s.fail(dst, failure)
	}
	part, data := readOllamaLine(line), event.Data
	if part.gaveUp() {
		return s.fail(dst, brokenStream("the engine gave up the answer"))
	}
	if part.finish != nil {
		if failure := outgrown(ollamaUsage(line), s.fence); failure != nil {
			return s.fail(dst, failure)
		}
	}
	step := Step{Output: len(part.text) > 0 || part.extra != "", Last: part.finish != nil}
	if s.head == nil {
		s.head = bytes.Clone(data)
	}
	if s.leg.seam.open() {
		if !s.fit(&part, false) {
			return dst, Step{Last: true}
		}
		data = setRaw(data, "message.content", requoted(part.text))
	}
	s.deliver(Usage{}, part)
	if step.Last {
		if s.answer.Usage = ollamaUsage(line); s.leg.before > 0 {
			data = s.withUsage(data)
		}
	}
	return append(append(dst, data...), '\n'), step
}

func readOllamaLine(line gjson.Result) (part choice) {
	text, holder := line.Get("response"), line
	if message := line.Get("message"); message.Exists() {
		text, holder = message.Get("content"), message
	}
	part.text = escapedText([]byte(text.Raw))
	switch {
	case holder.Get("thinking").Str != "":
		part.extra = "reasoning"
	case holder.Get("tool_calls.0").Exists():
		part.extra = "a tool call"
	}
	if line.Get("done").Bool() {
		if part.finish = []byte(line.Get("done_reason").Str); len(part.finish) == 0 {
			part.finish = []byte("stop")
		}
	}
	return part
}

func (s *ollamaStream) withUsage(line []byte) []byte {
	u := s.Usage()
	return setRaw(setRaw(line, "prompt_eval_count", strconv.Itoa(u.InputTokens)), "eval_count", strconv.Itoa(u.OutputTokens))
}

func (s *ollamaStream) AppendEnd(dst []byte, _ bool) []byte {
	if s.ownFinish == "" {
		return dst
	}
	line := setRaw(setRaw(s.head, "message", `{"role":"assistant","content":""}`), "done", "true")
	return append(append(dst, s.withUsage(setRaw(line, "done_reason", `"`+s.ownFinish+`"`))...), '\n')
}

func (s *ollamaStream) AppendError(dst []byte, e *Error) []byte {
	return append(ollamaChat.AppendError(dst, e), '\n')
}
