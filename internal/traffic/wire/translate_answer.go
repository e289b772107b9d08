package wire

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxOutputItems bounds the texts and calls of an answer that muster keeps whole.
const maxOutputItems = 4096

func tooManyItems() *Error {
	return brokenStream(fmt.Sprintf("the engine sent more than %d items", maxOutputItems))
}

func tooMuchText() *Error {
	return brokenStream(fmt.Sprintf("the answer is longer than %d MB", MaxEventBytes>>20))
}

// A chatAnswer reads a chat completion for another protocol, as pieces. The chat
// stream under it keeps the account of legs and usage, and continues it.
type chatAnswer struct {
	*openAIStream
	relayed []byte // the latest chunk
	pieces  []piece
	calls   []chatCallID

	// model and stop are the engine's word for itself, and for the stop string that it met.
	model, stop     string
	reasoningTokens int64
	// cacheWritten is how much of the prompt vLLM added to its cache.
	cacheWritten int
}

type pieceKind int

const (
	textPiece pieceKind = iota
	reasoningPiece
	callPiece
)

// A piece is more of an answer's text, its reasoning or a call's arguments.
type piece struct {
	kind pieceKind
	text string // still escaped
	// call numbers the calls from zero, in the order in which they began.
	call     int
	id, name string
}

type chatCallID struct {
	index int64
	id    string
}

// relay reads a chunk, once the chat stream has fitted it to the text before it.
// The pieces are valid until the next call.
func (a *chatAnswer) relay(event Event) (pieces []piece, step Step) {
	a.relayed, step = a.Relay(a.relayed[:0], event)
	if a.pieces = a.pieces[:0]; a.readPlain() {
		return a.pieces, step
	}
	for raw := range bytes.SplitAfterSeq(a.relayed, []byte("\n\n")) { // a hold gives up several
		if data := parseSSE(raw).Data; bytes.HasPrefix(data, []byte("{")) && a.answer.failure == nil {
			pieces = a.read(data, "delta")
		}
	}
	step.Last = step.Last || a.answer.failure != nil
	return pieces, step
}

// readPlain spares the usual chunk, of a little text or reasoning, a second reading.
func (a *chatAnswer) readPlain() bool {
	choices := a.answer.chunk.choices
	if len(choices) != 1 || a.model == "" || !bytes.HasPrefix(a.relayed, []byte("data: {")) || bytes.IndexByte(a.relayed, '\n') != len(a.relayed)-2 {
		return false
	}
	part := &choices[0]
	p, escaped := piece{kind: textPiece}, part.text
	if len(escaped) == 0 && !a.leg.unasked.reasoning {
		p.kind, escaped = reasoningPiece, part.reasoning
	} else if len(part.reasoning) > 0 {
		return false
	}
	if len(escaped) == 0 || part.calls != nil || part.extra != "" || len(part.finish) > 0 {
		return false
	}
	text := `"` + string(escaped) + `"`
	if !gjson.Valid(text) {
		return false
	}
	p.text = text[1 : len(text)-1]
	a.pieces = append(a.pieces, p)
	return true
}

// readReply is relay for an answer that did not stream.
func (a *chatAnswer) readReply(body []byte) ([]piece, Usage, error) {
	usage, err := a.call.ReadReply(body)
	if err != nil {
		return nil, usage, err
	}
	if a.answer.ReadBody(body); len(a.answer.states) == 0 {
		return nil, usage, brokenStream("the engine's reply has no choices")
	}
	a.pieces = a.pieces[:0]
	pieces := a.read(body, "message")
	if a.answer.failure != nil {
		return nil, usage, a.answer.failure
	}
	return pieces, usage, nil
}

func (a *chatAnswer) read(data []byte, member string) []piece {
	if !gjson.ValidBytes(data) { // the chat stream does not look inside strings
		a.answer.failure = brokenStream("the engine sent a string that is not valid JSON")
		return nil
	}
	chunk := gjson.ParseBytes(data)
	choice := chunk.Get("choices.0")
	said := choice.Get(member)
	a.model = cmp.Or(chunk.Get("model").Str, a.model)
	a.stop = cmp.Or(choice.Get("stop_reason").Str, choice.Get("matched_stop").Str, a.stop) // vLLM's, SGLang's
	usage := chunk.Get("usage")
	a.reasoningTokens = cmp.Or(usage.Get("completion_tokens_details.reasoning_tokens").Int(), a.reasoningTokens)
	a.cacheWritten = cmp.Or(countOf(usage, "prompt_tokens_details.created_cache_tokens"), a.cacheWritten)
	for _, p := range [...]piece{
		{kind: reasoningPiece, text: cmp.Or(inside(said.Get("reasoning")), inside(said.Get("reasoning_content")))},
		{kind: textPiece, text: inside(said.Get("content")) + inside(said.Get("refusal"))},
	} {
		if p.text != "" {
			a.pieces = append(a.pieces, p)
		}
	}
	for place, call := range said.Get("tool_calls").Array() {
		a.readCall(call, int64(place))
	}
	if len(a.calls) > maxOutputItems {
		a.answer.failure = tooManyItems()
		return nil
	}
	return a.pieces
}

func (a *chatAnswer) readCall(call gjson.Result, index int64) {
	if given := call.Get("index"); given.Exists() {
		index = given.Int()
	}
	p := piece{kind: callPiece, call: len(a.calls), id: call.Get("id").String(), name: call.Get("function.name").Str}
	for n, earlier := range slices.Backward(a.calls) {
		if earlier.index == index && (p.id == "" || p.id == earlier.id) {
			p.call = n
			break
		}
	}
	if p.call == len(a.calls) {
		a.calls = append(a.calls, chatCallID{index, p.id})
	}
	arguments := call.Get("function.arguments")
	if arguments.IsObject() { // TGI's
		arguments = gjson.Parse(quoted(arguments.Raw))
	}
	p.text = inside(arguments)
	a.pieces = append(a.pieces, p)
}

// inside returns a JSON string's text, still escaped, or "" for another type.
func inside(text gjson.Result) string {
	if text.Str == "" {
		return ""
	}
	return text.Raw[1 : len(text.Raw)-1]
}

// requoted undoes inside, for text that was put together from pieces.
func requoted(escaped []byte) string {
	return `"` + strings.ToValidUTF8(string(escaped), "\ufffd") + `"`
}
