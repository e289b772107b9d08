package wire

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// OpenAI's routes.
var (
	Chat        Protocol = chat
	Completions Protocol = completions
	Embeddings  Protocol = embeddings
)

type openAI int

const (
	chat openAI = iota
	completions
	embeddings
)

// A field is a member of the request that muster reads or edits.
type field int

const (
	fieldModel field = iota
	fieldStream
	fieldStreamOptions
	fieldTimings
	fieldMessages
	fieldPrompt
	fieldInput
	fieldTools
	fieldN
	fieldStop
	fieldMaxTokens
	fieldMaxCompletionTokens
	fieldNPredict
	fieldMinTokens
	fieldContinueFinal
	fieldAddGeneration
	fieldTemperature // of this and those below, the last of two counts
	fieldSeed
	fieldIncludeReasoning
	fieldReturnIDs
	fieldKVTransfer
	fieldCount
)

var fieldNames = [fieldCount]string{
	"model", "stream", "stream_options", "timings_per_token", "messages", "prompt", "input", "tools", "n", "stop",
	"max_tokens", "max_completion_tokens", "n_predict", "min_tokens", "continue_final_message", "add_generation_prompt",
	"temperature", "seed", "include_reasoning", "return_token_ids", "kv_transfer_params",
}

type openAICall struct {
	route   openAI
	request Request
	editor  editor // of the client's body; copied for each use
	fields  [fieldCount]span
	parts   [3][]byte // backs request.Prompt
	stamp   span      // of Claude Code, in the first message
	// bar names a field that rules out a continuation, and forced one that forces a call.
	bar, forced string
	shape       shape
	stream      openAIStream
}

func (p openAI) Read(_ string, body []byte) (Call, *Error) {
	c, err := p.readFields(body, nil)
	if err != nil {
		return nil, err
	}
	c.readPrompt(c.fields[fieldTools], c.fields[[...]field{fieldMessages, fieldPrompt, fieldInput}[p]])
	return c, nil
}

// readFields reads all of a request but its prompt. If also is set, it sees each member too.
func (p openAI) readFields(body []byte, also func(name string, at span) *Error) (*openAICall, *Error) {
	c := &openAICall{route: p}
	var err *Error
	c.editor, err = readObject(body, func(name string, at span) *Error {
		if err := c.note(name, at, at.of(body)); err != nil || also == nil {
			return err
		}
		return also(name, at)
	})
	if err != nil {
		return nil, err
	}
	model := c.value(fieldModel)
	if isSet(model) && !isString(model) {
		return nil, invalid("invalid_model", "model", "model must be a string; GET /v1/models lists the names")
	}
	c.request.Model = unescape(escapedText(model))
	c.request.Stream = p != embeddings && string(c.value(fieldStream)) == "true"
	c.request.Tools = isSet(c.value(fieldTools))
	c.request.MaxTokens = max(count(c.value(fieldMaxTokens)), count(c.value(fieldMaxCompletionTokens)))
	c.stamp = findChatStamp(body, c.fields[fieldMessages])
	c.editor.drop(c.stamp)
	return c, nil
}

func (c *openAICall) note(name string, at span, value []byte) *Error {
	for f, known := range fieldNames {
		if name != known {
			continue
		}
		if c.fields[f].present() && field(f) < fieldTemperature { // engines differ on which one counts
			return duplicate(known)
		}
		c.fields[f] = at
		break
	}
	c.noteTerms(name, at, value)
	return c.request.screen(name, value)
}

func (c *openAICall) value(f field) []byte { return c.fields[f].of(c.editor.src) }

func (c *openAICall) set(e *editor, f field, value string) { e.set(c.fields[f], fieldNames[f], value) }

func (c *openAICall) streamOption(name string) bool {
	return c.fields[fieldStreamOptions].present() && gjson.GetBytes(c.value(fieldStreamOptions), name).Bool()
}

// choices is how many the client asked for.
func (c *openAICall) choices() int {
	n := max(count(c.value(fieldN)), 1)
	if prompt := c.value(fieldPrompt); c.route == completions && len(prompt) > 0 && prompt[0] == '[' {
		if gjson.GetBytes(prompt, "0").Type != gjson.Number { // a list of numbers is one prompt
			n *= max(int(gjson.GetBytes(prompt, "#").Int()), 1)
		}
	}
	return n
}

func (c *openAICall) Request() *Request { return &c.request }

func (c *openAICall) Stream() Stream {
	if c.route == embeddings {
		return nil
	}
	return c.follower()
}

func (c *openAICall) follower() *openAIStream {
	if c.stream.transcript == nil {
		c.follow(new(newTranscript(c)))
	}
	return &c.stream
}

// follow makes this call the one that adds to a transcript.
func (c *openAICall) follow(t *transcript) {
	t.dialect, t.fallback, t.answer.Choices = c, nil, c.choices()
	t.answer.Kinds |= c.kinds()
	c.stream = openAIStream{transcript: t, call: c}
}

func (c *openAICall) Body(engine Engine) Body {
	e := c.edit(engine)
	if c.request.Stream || c.stream.transcript != nil {
		c.follower().beginLeg(engine.Continuation, c.ask(&e, engine.Continuation))
	}
	return e.body()
}

// edit starts on the body for an engine.
func (c *openAICall) edit(engine Engine) editor {
	e := c.editor
	if engine.Model != "" && engine.Model != c.request.Model {
		c.set(&e, fieldModel, string(quote(engine.Model)))
	}
	return e
}

// unasked is what muster asked an engine for on its own behalf, and must keep
// from the client.
type unasked struct{ finalUsage, runningUsage, timings, ids, reasoning bool }

func (c *openAICall) ask(e *editor, proof Continuation) unasked {
	u := c.askUsage(e, proof.Usage)
	c.askToFollow(e, proof, &u)
	return u
}

func (c *openAICall) askUsage(e *editor, style UsageStyle) (u unasked) {
	options := c.value(fieldStreamOptions)
	switch {
	case style == "" || !c.request.Stream:
	case style == TimingsUsage:
		if u.timings = !isSet(c.value(fieldTimings)); u.timings {
			c.set(e, fieldTimings, "true")
		}
	case !isSet(options):
		u = unasked{finalUsage: true, runningUsage: true}
		if style == RunningUsage {
			c.set(e, fieldStreamOptions, `{"include_usage":true,"continuous_usage_stats":true}`)
		} else {
			c.set(e, fieldStreamOptions, `{"include_usage":true}`)
		}
	case options[0] == '{':
		text := string(options)
		if u.finalUsage = !c.streamOption("include_usage"); u.finalUsage {
			text, _ = sjson.SetRaw(text, "include_usage", "true") // the path is valid
			u.runningUsage = true
		}
		if style == RunningUsage && !c.streamOption("continuous_usage_stats") {
			text, _ = sjson.SetRaw(text, "continuous_usage_stats", "true")
			u.runningUsage = true
		}
		c.set(e, fieldStreamOptions, text)
	}
	return u
}

func (c *openAICall) ReadReply(body []byte) (Usage, error) {
	var reply chunk
	if err := reply.read(body); err != nil {
		return Usage{}, brokenStream("the engine's reply is not JSON: " + err.Error())
	}
	if reply.failure != nil {
		return Usage{}, ReadError(0, body)
	}
	if len(reply.choices) == 0 && c.route != embeddings {
		return reply.usage, brokenStream("the engine's reply has no choices")
	}
	for _, choice := range reply.choices {
		if choice.gaveUp() || choice.unfinished {
			return reply.usage, errors.New("the engine gave up the answer before it was finished")
		}
	}
	return reply.usage, nil
}

func (openAI) AppendError(dst []byte, e *Error) []byte {
	kind := "invalid_request_error"
	switch status := cmp.Or(e.Status, http.StatusBadGateway); {
	case status == http.StatusUnauthorized:
		kind = "authentication_error"
	case status == http.StatusForbidden:
		kind = "permission_error"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status >= 500:
		kind = "server_error"
	}
	dst = append(append(dst, `{"error":{"message":`...), quote(e.Message)...)
	dst = append(dst, `,"type":"`+kind+`","param":`...)
	dst = append(appendNullable(dst, e.Param), `,"code":`...)
	return append(appendNullable(dst, e.Code), "}}"...)
}

func appendNullable(dst []byte, text string) []byte {
	if text == "" {
		return append(dst, "null"...)
	}
	return append(dst, quote(text)...)
}
