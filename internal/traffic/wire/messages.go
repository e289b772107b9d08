package wire

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"

	"github.com/tidwall/gjson"
)

// Anthropic's routes.
var (
	Messages    Protocol = anthropic{generates: true}
	CountTokens Protocol = anthropic{}
)

type anthropic struct{ generates bool }

// A messagesCall is served on the engine's own route, or over chat.
type messagesCall struct {
	*jsonCall
	translation
	// current is own, or blocks once the answer comes over chat.
	current struct{ Stream }
	own     messagesStream
	blocks  *blockStream
}

func (p anthropic) Read(_ string, body []byte) (Call, *Error) {
	c, err := readJSONCall(body, nil, "tools", "system", "messages", "stop_sequences", "tool_choice", "thinking", "output_config", "output_format")
	if err != nil {
		return nil, err
	}
	if !isSet(c.value(fieldMessages)) { // llama.cpp answers 500, which the SDKs would send again
		return nil, invalid("messages_missing", "messages", "messages must be a list of at least one message")
	}
	stamp := findStamp(body, c.places["system"])
	c.editor.drop(stamp)
	if !p.generates {
		c.request.Stream, c.usage = false, noUsage
		return newCountCall(c), nil
	}
	c.readUnmarked(stamp, c.places["tools"], c.places["system"], c.places["messages"])
	choice, thinking := c.get("tool_choice").Get("type").Str, c.get("thinking").Get("type").Str
	c.barIf(choice != "" && choice != "auto" && choice != "none", "tool_choice")
	// Adaptive thinking is the model's choice, and on this route an answer that holds some is not continued anyway.
	c.barIf(thinking != "" && thinking != "disabled" && thinking != "adaptive", "thinking")
	c.barIf(c.get("output_config").Get("format").IsObject(), "output_config.format")
	c.barIf(isSet(c.raw("output_format")), "output_format")
	c.usage = func(reply gjson.Result) Usage { return messagesUsage(reply.Get("usage")) }

	c.asked = terms{limit: count(c.value(fieldMaxTokens)), stops: textsOf(c.get("stop_sequences")), endsWithOutput: true}
	c.setLimit = func(e *editor, tokens int) { c.set(e, fieldMaxTokens, strconv.Itoa(tokens)) }

	call := &messagesCall{jsonCall: c}
	call.translation = translation{write: func(r *chatRequest) *Error { return writeMessagesChat(c, r) }, follow: call.followChat}
	call.own = messagesStream{transcript: newTranscript(call), stops: c.asked.stops}
	call.own.fallback, call.current.Stream = &call.translation, &call.own
	return call, nil
}

// messagesUsage adds up the prompt, of which input_tokens is only the uncached part.
func messagesUsage(usage gjson.Result) Usage {
	cached := countOf(usage, "cache_read_input_tokens")
	return Usage{
		InputTokens:  countOf(usage, "input_tokens") + countOf(usage, "cache_creation_input_tokens") + cached,
		CachedTokens: cached,
		OutputTokens: countOf(usage, "output_tokens"),
	}
}

func (c *messagesCall) Stream() Stream { return &c.current }

func (c *messagesCall) proved(proof Continuation) error {
	return proof.require(proof.Chat && proof.Messages)
}

func (c *messagesCall) Choose(routes Routes, proof Continuation) *Error {
	structured := c.get("output_config").Get("format").IsObject() || isSet(c.raw("output_format"))
	mayHold := kindsOf(&c.request, c.get("thinking").Get("type").Str != "disabled", structured)
	if len(c.asked.stops) > 0 && !routes.NamesStop { // which the engine's own route does
		mayHold = 0
	}
	return c.choose(routes, proof, routes.Messages, messagesFromAgent(c.jsonCall), mayHold)
}

func (c *messagesCall) Body(engine Engine) Body {
	if c.overChat {
		c.takeOver(new(newTranscript(nil)))
		c.blocks.model = cmp.Or(engine.Model, c.request.Model)
		return c.chatCall.Body(engine)
	}
	c.own.beginLeg(engine.Continuation, unasked{})
	c.own.opening, c.current.Stream = nil, &c.own
	return c.jsonCall.Body(engine)
}

func (c *messagesCall) ReadReply(body []byte) (Usage, error) {
	if c.overChat {
		return c.blocks.readWhole(body)
	}
	usage, err := c.jsonCall.ReadReply(body)
	if reason := gjson.GetBytes(body, "stop_reason").Str; err == nil && (reason == "" || reason == "abort") {
		return Usage{}, errors.New("the engine gave up the answer before it was finished")
	}
	return usage, err
}

var anthropicErrorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

func (anthropic) AppendError(dst []byte, e *Error) []byte {
	kind := "api_error"
	if e.Status/100 == 4 {
		kind = "invalid_request_error"
	}
	dst = append(dst, `{"type":"error","error":{"type":"`+cmp.Or(anthropicErrorTypes[e.Status], kind)+`","message":`...)
	return append(append(dst, quote(e.Message)...), "}}"...)
}

func (anthropic) ReadsError(body []byte) bool {
	return gjson.GetBytes(body, "type").Str == "error" && gjson.GetBytes(body, "error.message").Exists()
}
