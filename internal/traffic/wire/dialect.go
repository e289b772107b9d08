package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// An ErrorChecker is a Protocol whose clients cannot read every engine's errors.
type ErrorChecker interface {
	// ReadsError reports whether an engine's error body has the protocol's shape.
	ReadsError(body []byte) bool
}

// A dialectCall is a JSON request in a protocol other than OpenAI's. They all
// spell model, stream, tools and messages alike, so it reads and edits those as
// a chat call does. By itself it is a call that never streams.
type dialectCall struct {
	*openAICall
	// places holds the members that the protocol asked for.
	places map[string]span
	// usage reads the token counts of a reply.
	usage func(reply gjson.Result) Usage
}

// readDialect reads a request whose prompt is the members named by prompt, and
// finds the others too.
func readDialect(body []byte, prompt []string, others ...string) (*dialectCall, *Error) {
	call, err := chat.Read("", body)
	if err != nil {
		return nil, err
	}
	c := &dialectCall{openAICall: call.(*openAICall), places: map[string]span{}}
	c.bar = ""
	_, err = readObject(body, func(name string, at span) *Error {
		switch {
		case !slices.Contains(prompt, name) && !slices.Contains(others, name):
			c.barIf(barsContinuation(name, at.of(body)), name)
		case c.places[name].present():
			return duplicate(name)
		default:
			c.places[name] = at
		}
		return nil
	})
	c.request.Prompt = nil
	for _, name := range prompt {
		switch value := c.places[name].of(body); {
		case len(value) <= 2:
		case name == "messages":
			c.request.Prompt = appendWithoutMedia(c.request.Prompt, value[1:len(value)-1])
		default:
			c.request.Prompt = append(c.request.Prompt, value[1:len(value)-1])
		}
	}
	return c, err
}

func duplicate(name string) *Error {
	return invalid("duplicate_field", name, "the request body has %q twice; send it once", name)
}

func (c *dialectCall) raw(name string) []byte { return c.places[name].of(c.editor.src) }

func (c *dialectCall) get(name string) gjson.Result { return gjson.ParseBytes(c.raw(name)) }

func (c *dialectCall) barIf(bars bool, name string) {
	if bars {
		c.bar = cmp.Or(c.bar, name)
	}
}

func (c *dialectCall) Stream() Stream { return nil }

func (c *dialectCall) Body(engine Engine) Body {
	e := c.edit(engine)
	return e.body()
}

func (c *dialectCall) ReadReply(body []byte) (Usage, error) {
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

// A dialectStream is what the streams of those protocols share: the chat
// stream's account of legs, text and usage, and a continuation for an engine
// that gives no running count. The protocol reads and writes the events.
type dialectStream struct {
	openAIStream
	of *dialectCall
	// limit is the request's bound on tokens, or zero, and setLimit edits it.
	limit    int
	setLimit func(e *editor, tokens int)
	stops    []string
}

func newDialectStream(c *dialectCall) dialectStream {
	return dialectStream{openAIStream: openAIStream{call: c.openAICall, answer: Answer{KeepText: true}}, of: c}
}

// start returns the request for an engine that begins the answer.
func (s *dialectStream) start(engine Engine) Body {
	s.beginLeg(unasked{})
	return s.of.Body(engine)
}

// deliver counts part of the answer as sent, and reports whether it is output.
func (s *dialectStream) deliver(part choice) bool {
	s.answer.chunk = chunk{choices: append(s.answer.chunk.choices[:0], part)}
	output := s.answer.accept()
	if output {
		s.leg.outputs++
	}
	return output
}

// fail ends the leg at an event that the client must not see.
func (s *dialectStream) fail(dst []byte, e *Error) ([]byte, Step) {
	s.answer.failure = e
	return dst, Step{Last: true}
}

// fit returns what the client may have of a leg's next text. It returns false
// if the leg ends here: at a stop string, or because the text does not fit.
func (s *dialectStream) fit(fresh string, last bool) (string, bool) {
	text, verdict := s.leg.seam.pass(fresh, last)
	switch verdict {
	case misfit:
		s.answer.failure = brokenStream("the continued text does not fit the text already sent")
	case stopped:
		s.leg.outputs++
		s.finish("stop")
	}
	return text, verdict == fits
}

// canContinue is CanContinue, given whether the probe also passed on this route.
func (s *dialectStream) canContinue(proof Continuation, proved bool) error {
	if proof.Chat && !proved {
		return errors.New("continuation is not proved for this route on this engine")
	}
	return s.CanContinue(proof)
}

// carryOn is Continue, once CanContinue has passed.
func (s *dialectStream) carryOn(engine Engine, meter Meter) (Body, error) {
	delivered := s.answer.Text()
	prompted := delivered
	if engine.Trims {
		prompted = strings.TrimRightFunc(delivered, unicode.IsSpace)
	} else if len(s.stops) > 0 { // a word's space may have come without the word
		prompted = strings.TrimRight(delivered, " ")
	}
	before, err := s.count(engine, meter, prompted)
	if err != nil {
		return nil, fmt.Errorf("counting the tokens already sent: %w", err)
	}
	s.beginLeg(unasked{})
	s.leg.before, s.leg.seam = before, newSeam(delivered, prompted, s.stops)
	if s.limit > 0 && before >= s.limit {
		s.leg.before = s.limit
		s.finish("length")
		return nil, nil
	}
	e := s.call.extend(engine, prompted)
	if s.limit > 0 {
		s.setLimit(&e, s.limit-before)
	}
	return e.body(), nil
}

// count must be exact, since every answer in these protocols ends with its usage.
func (s *dialectStream) count(engine Engine, meter Meter, text string) (tokens int, err error) {
	switch {
	case text == "":
		return 0, nil
	case engine.Count == ByTokenizer:
		return meter.CountTokens(text)
	case engine.Count != ByPrompt:
		return 0, errors.New("the engine has no tokenizer")
	}
	if s.promptTokens == 0 {
		if s.promptTokens, err = s.measure(engine, meter, ""); err != nil {
			return 0, err
		}
	}
	longer, err := s.measure(engine, meter, text)
	if err == nil && longer <= s.promptTokens {
		err = errors.New("the engine cut the prompt to fit its context")
	}
	return longer - s.promptTokens, err
}

// measure asks for one token, to learn the size of the prompt extended by text.
func (s *dialectStream) measure(engine Engine, meter Meter, text string) (int, error) {
	e := s.call.extend(engine, text)
	s.call.set(&e, fieldStream, "false")
	s.setLimit(&e, 1)
	reply, err := meter.Call(e.body())
	if err != nil {
		return 0, err
	}
	if tokens := s.of.usage(gjson.ParseBytes(reply)).InputTokens; tokens > 0 {
		return tokens, nil
	}
	return 0, errors.New("the engine's reply has no usage")
}
