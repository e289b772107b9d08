package wire

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// An ErrorChecker is a Protocol whose clients cannot read every engine's errors.
type ErrorChecker interface {
	// ReadsError reports whether an engine's error body has the protocol's shape.
	ReadsError(body []byte) bool
}

// A jsonCall is a JSON request in a protocol other than OpenAI's. They all
// spell model, stream, tools and messages alike, so it reads and edits those as
// a chat call does. By itself it is a call that never streams.
type jsonCall struct {
	*openAICall
	// places holds the members that the protocol asked for.
	places map[string]span
	// usage reads the token counts of a reply.
	usage func(reply gjson.Result) Usage
	// With asked and setLimit, which edits the bound on tokens, it is all of a
	// dialect but the proof.
	asked    terms
	setLimit func(e *editor, tokens int)
}

// readJSONCall reads a request whose prompt is the members named by prompt, and
// finds the others too.
func readJSONCall(body []byte, prompt []string, others ...string) (*jsonCall, *Error) {
	c, bar := &jsonCall{places: map[string]span{}}, ""
	call, err := chat.readFields(body, func(name string, at span) *Error {
		switch {
		case !slices.Contains(prompt, name) && !slices.Contains(others, name):
			if bar == "" && barsContinuation(name, at.of(body)) {
				bar = name
			}
		case c.places[name].present():
			return duplicate(name)
		default:
			c.places[name] = at
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	c.openAICall, call.bar, call.forced = call, cmp.Or(bar, call.shape.field), "" // those are chat's words, and may mean nothing here
	members := make([]span, len(prompt))
	for i, name := range prompt {
		members[i] = c.places[name]
	}
	c.readPrompt(members...)
	return c, nil
}

func duplicate(name string) *Error {
	return invalid("duplicate_field", name, "the request body has %q twice; send it once", name)
}

func (c *jsonCall) raw(name string) []byte { return c.places[name].of(c.editor.src) }

func (c *jsonCall) get(name string) gjson.Result { return gjson.ParseBytes(c.raw(name)) }

func (c *jsonCall) barIf(bars bool, name string) {
	if bars {
		c.bar = cmp.Or(c.bar, name)
	}
}

func (c *jsonCall) Stream() Stream { return nil }

func (c *jsonCall) Body(engine Engine) Body {
	e := c.edit(engine)
	return e.body()
}

func (c *jsonCall) ReadReply(body []byte) (Usage, error) {
	reply, err := readJSON(body)
	if err != nil {
		return Usage{}, err
	}
	return c.usage(reply), nil
}

// readJSON parses a reply or an event, unless it is broken or reports a failure.
func readJSON(data []byte) (gjson.Result, *Error) {
	if s := (scanner{src: data}); !s.span().present() || s.end() != nil {
		return gjson.Result{}, brokenStream(fmt.Sprintf("the engine sent something that is not JSON: %v", s.err))
	}
	value := gjson.ParseBytes(data)
	if value.IsObject() && (isSet([]byte(value.Get("error").Raw)) || value.Get("object").Str == "error") {
		return value, ReadError(0, data)
	}
	return value, nil
}

func countOf(value gjson.Result, path string) int { return max(int(value.Get(path).Int()), 0) }

func textsOf(list gjson.Result) (texts []string) {
	for _, item := range list.Array() {
		texts = append(texts, item.Str)
	}
	return texts
}

func (c *jsonCall) terms(proof Continuation) terms {
	asked := c.asked
	end, _ := c.findEnd(proof)
	asked.shape, asked.prefilled = c.shape, !end.newMessage
	return asked
}

func (c *jsonCall) resume(engine Engine, p prefix) (Body, unasked) {
	e := c.extend(engine, p)
	if c.asked.limit > 0 {
		c.setLimit(&e, c.asked.limit-p.spent)
	}
	return e.body(), unasked{}
}

func (c *jsonCall) sizing(engine Engine, p prefix) Body {
	e := c.extend(engine, p)
	c.set(&e, fieldStream, "false")
	c.setLimit(&e, 1)
	return e.body()
}

func (c *jsonCall) promptSize(reply []byte) int { return c.usage(gjson.ParseBytes(reply)).InputTokens }
