package wire

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// Responses is OpenAI's Responses API. Its calls are *ResponsesCall.
var Responses Protocol = responses{}

type responses struct{}

const maxResponsesFields = 256

// A ResponsesCall is one turn of a conversation. The engine gets the whole
// context and keeps none of it; what the client sees carries muster's ids.
//
// Call SetContext once, before the first attempt.
type ResponsesCall struct {
	// ID is the response's, and Previous that of the one that it follows.
	ID, Previous string
	// Store says whether the response is to be kept, which the reply reports.
	// MustStore is set if the client asked for that itself, and not by default.
	Store, MustStore bool

	translation
	request Request
	editor  editor
	fields  map[string]span
	names   []string // of fields, in order
	created int64
	// history is the items of earlier turns, and input this turn's.
	history, input []string
	// expanded is set if the engine must get more than the client's input.
	expanded bool
	// forgotten is the part of the context that Shorten keeps from the engine.
	forgotten struct{ from, to int }

	// offered holds the tools of the chat request, by their names in it.
	offered map[string]offeredTool
	model   string
	stream  responsesStream
}

func (responses) AppendError(dst []byte, e *Error) []byte { return chat.AppendError(dst, e) }

func (responses) Read(_ string, body []byte) (Call, *Error) {
	var random [idDigits / 2]byte
	_, _ = rand.Read(random[:]) // never fails
	c := &ResponsesCall{ID: responsePrefix + hex.EncodeToString(random[:]), fields: map[string]span{}, created: time.Now().Unix()}
	var err *Error
	if c.editor, err = readObject(body, func(name string, at span) *Error { return c.note(name, at, at.of(body)) }); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	c.request.Model, c.Previous = c.get("model").Str, c.get("previous_response_id").Str
	c.request.Stream, c.request.Tools = c.get("stream").Type == gjson.True, isSet(c.value("tools"))
	c.Store, c.MustStore = c.get("store").Type != gjson.False, c.get("store").Type == gjson.True
	c.write, c.follow = c.writeChat, c.stream.followChat
	c.stream.reset(c)
	if err := c.readInput(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *ResponsesCall) note(name string, at span, value []byte) *Error {
	if name == "request_id" && isSet(value) { // vLLM's name for the request inside the engine
		c.request.notePrivileged(name)
	}
	switch {
	case c.fields[name].present():
		return invalid("duplicate_field", name, "the request body has %.100q twice; send it once", name)
	case len(c.names) == maxResponsesFields:
		return invalid("too_many_fields", "", "the request body has more than %d fields", maxResponsesFields)
	case name == "conversation" && isSet(value):
		return invalid("pins_replica", name, "muster keeps no conversation objects: leave conversation out, and give each turn the last response's id as previous_response_id")
	}
	c.fields[name], c.names = at, append(c.names, name)
	return c.request.screen(name, value)
}

// check refuses what muster would otherwise misread, or could not store.
func (c *ResponsesCall) check() *Error {
	if err := checkStrings(c.editor.src); err != nil {
		return err
	}
	if count(c.value("n")) > 1 {
		return invalid("invalid_value", "n", "a response is one answer; leave n out, and send the request once for each")
	}
	for _, f := range [...]struct{ name, starts, want string }{
		{"model", `"`, "a string"}, {"previous_response_id", `"`, "a string"}, {"instructions", `"`, "a string"},
		{"input", `"[`, "a string or a list of items"}, {"tools", "[", "a list"},
		{"store", "tf", "true or false"}, {"stream", "tf", "true or false"},
		{"max_tool_calls", "0123456789", "a number that is not negative"},
	} {
		if value := c.value(f.name); len(value) > 0 && value[0] != 'n' && strings.IndexByte(f.starts, value[0]) < 0 {
			return invalid("invalid_type", f.name, "%s must be %s", f.name, f.want)
		}
	}
	return nil
}

// checkStrings looks inside a body's strings, which the first scan skips.
func checkStrings(body []byte) *Error {
	if body = bytes.TrimPrefix(body, []byte("\ufeff")); !utf8.Valid(body) || !json.Valid(body) {
		return invalid("invalid_json", "", "a string in the request body is not valid JSON: escape line ends and backslashes, and use UTF-8")
	}
	return nil
}

func (c *ResponsesCall) value(name string) []byte { return c.fields[name].of(c.editor.src) }

func (c *ResponsesCall) get(name string) gjson.Result { return gjson.ParseBytes(c.value(name)) }

// Request implements Call. Its Prompt is set by SetContext.
func (c *ResponsesCall) Request() *Request { return &c.request }

// Stream implements Call.
func (c *ResponsesCall) Stream() Stream { return &c.stream }

// Choose implements Translatable.
func (c *ResponsesCall) Choose(routes Routes, proof Continuation) *Error {
	var mayHold Kinds
	if proof.Proved() != 0 && !c.needsOwnRoute() {
		mayHold = kindsOf(&c.request, true, c.chatFormat() != "")
	}
	return c.choose(routes, proof, routes.Responses, c.fromAgent(), mayHold)
}

// Body implements Call.
func (c *ResponsesCall) Body(engine Engine) Body {
	c.model = cmp.Or(engine.Model, c.request.Model)
	if c.stream.reset(c); c.overChat {
		c.takeOver(&c.stream.transcript)
		return c.chatCall.Body(engine)
	}
	e := c.editor
	set := func(name, value string) { e.set(c.fields[name], name, value) }
	set("store", "false")
	if c.model != c.request.Model {
		set("model", string(quote(c.model)))
	}
	if c.Previous != "" {
		set("previous_response_id", "null")
	}
	if c.expanded {
		set("input", jsonList(c.remembered()))
	}
	if format := c.chatFormat(); c.routes.ChatFormat && format != "" {
		set("response_format", format)
	}
	return e.body()
}

// ReadReply implements Call.
func (c *ResponsesCall) ReadReply(body []byte) (Usage, error) {
	s := &c.stream
	if s.chat == nil {
		s.adopt(string(body))
		return s.Usage(), s.Err()
	}
	pieces, usage, err := s.chat.readReply(body)
	if s.writePieces(pieces); err == nil && s.answer.failure != nil {
		err = s.answer.failure
	}
	return usage, err
}

// Reply implements Translatable.
func (c *ResponsesCall) Reply([]byte) []byte { return []byte(c.Result()) }

// NotStored takes back the promise to keep the response.
func (c *ResponsesCall) NotStored() {
	c.Store, c.stream.result = false, with(c.Result(), "store", "false")
}

// Result returns the response of a whole answer. A stream holds its last
// events back until AppendEnd, so that the response can be stored first.
func (c *ResponsesCall) Result() string {
	if c.stream.result == "" {
		c.stream.conclude()
	}
	return c.stream.result
}

// echoed lists the members that the SDKs expect of every response, and their
// values where the request gives none.
var echoed = [...]struct{ name, otherwise string }{
	{"instructions", "null"}, {"max_output_tokens", "null"}, {"temperature", "null"}, {"top_p", "null"},
	{"tools", "[]"}, {"tool_choice", `"auto"`}, {"parallel_tool_calls", "true"}, {"metadata", "{}"},
}

// echoedIfGiven lists those that the engines' own routes also repeat.
var echoedIfGiven = [...]string{
	"reasoning", "text", "truncation", "user", "service_tier", "max_tool_calls", "prompt_cache_key", "safety_identifier", "presence_penalty", "frequency_penalty",
}

// stamp makes a response object muster's own, and adds what the engine left out.
// Only a finished one can say that it is stored.
func (c *ResponsesCall) stamp(response string) string {
	response = with(response, "id", quoted(c.ID))
	response = withDefaults(response, "object", `"response"`, "created_at", strconv.FormatInt(c.created, 10),
		"model", quoted(c.model), "status", `"in_progress"`, "output", "[]", "error", "null", "incomplete_details", "null")
	for _, member := range echoed {
		given := c.get(member.name)
		switch has := gjson.Get(response, member.name).Exists(); {
		case given.Type != gjson.Null && (!has || member.name == "metadata"): // which Ollama empties
			response = with(response, member.name, given.Get("@ugly").Raw)
		case !has:
			response = with(response, member.name, member.otherwise)
		}
	}
	for _, name := range echoedIfGiven {
		if given := c.get(name); given.Exists() && c.overChat {
			response = withDefaults(response, name, given.Get("@ugly").Raw)
		}
	}
	if c.overChat {
		response = withDefaults(response, "background", "false", "truncation", `"disabled"`)
	}
	return with(response, "previous_response_id", string(appendNullable(nil, c.Previous)), "store", "false")
}

// with returns a JSON object with members set, given as pairs of path and JSON.
func with(object string, pairs ...string) string {
	data := []byte(object)
	for i := 0; i < len(pairs); i += 2 {
		data = setRaw(data, pairs[i], pairs[i+1])
	}
	return string(data)
}

// withDefaults is with for the members that are absent.
func withDefaults(object string, pairs ...string) string {
	for i := 0; i < len(pairs); i += 2 {
		if !gjson.Get(object, pairs[i]).Exists() {
			object = with(object, pairs[i], pairs[i+1])
		}
	}
	return object
}

func quoted(text string) string { return string(quote(text)) }

func jsonList(elements []string) string { return "[" + strings.Join(elements, ",") + "]" }
