package wire

import (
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
	if format := c.get("format"); isSet(c.raw("format")) {
		if c.shape = (shape{"format", c.places["format"], format.Raw}); format.Str == "json" {
			c.shape.schema = anyObject
		}
	}

	options := c.get("options")
	c.asked = terms{limit: countOf(options, "num_predict"), stops: textsOf(options.Get("stop")), endsWithOutput: true, endsWithInput: true}
	c.asked.repeatable = repeatable(options.Get("temperature"), options.Get("seed"))
	c.setLimit = func(e *editor, tokens int) {
		edited := []byte("{}")
		if options.IsObject() {
			edited = c.raw("options")
		}
		e.set(c.places["options"], "options", string(setRaw(edited, "num_predict", strconv.Itoa(tokens))))
	}
	call := &ollamaCall{jsonCall: c, route: p}
	call.follower.transcript = newTranscript(call)
	call.follower.framing, call.follower.answer.Kinds = NDJSON, c.kinds()&Structured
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
	c.follower.beginLeg(engine.Continuation, unasked{})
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
