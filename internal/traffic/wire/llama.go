package wire

import (
	"github.com/tidwall/gjson"
)

// Llama is llama.cpp's own /infill and /completion, which editors' plug-ins call.
var Llama Protocol = llama{}

type llama struct{}

type llamaCall struct {
	*jsonCall
	follower llamaStream
}

func (llama) Read(_ string, body []byte) (Call, *Error) {
	c, err := readJSONCall(body, []string{"input_extra", "input_prefix", "prompt", "input_suffix"}, "n_cmpl")
	if err != nil {
		return nil, err
	}
	c.usage = llamaUsage
	s := llamaStream{transcript{dialect: unspoken{why: "continuation is not proved for llama.cpp's own routes"}}}
	s.answer.Choices = max(c.choices(), count(c.raw("n_cmpl")))
	return &llamaCall{c, s}, nil
}

func (llama) AppendError(dst []byte, e *Error) []byte { return Chat.AppendError(dst, e) }

func llamaUsage(reply gjson.Result) Usage {
	return Usage{InputTokens: countOf(reply, "tokens_evaluated"), CachedTokens: countOf(reply, "timings.cache_n"), OutputTokens: countOf(reply, "tokens_predicted")}
}

func (c *llamaCall) Stream() Stream { return &c.follower }

func (c *llamaCall) Body(engine Engine) Body {
	c.follower.beginLeg(Continuation{}, unasked{})
	return c.jsonCall.Body(engine)
}

// A llamaStream has no event for its end: each choice's last says "stop": true.
type llamaStream struct{ transcript }

func (s *llamaStream) Relay(dst []byte, event Event) ([]byte, Step) {
	if len(event.Data) == 0 {
		return append(dst, event.Raw...), Step{}
	}
	value, failure := readJSON(event.Data)
	if failure != nil {
		return s.fail(dst, failure)
	}
	part := choice{index: min(countOf(value, "index"), maxChoices), text: escapedText([]byte(value.Get("content").Raw))}
	if value.Get("stop").Bool() {
		part.finish = []byte("stop")
	}
	return append(dst, event.Raw...), Step{Output: s.deliver(llamaUsage(value), part)}
}

func (*llamaStream) AppendEnd(dst []byte, _ bool) []byte     { return dst }
func (*llamaStream) AppendError(dst []byte, e *Error) []byte { return appendChatError(dst, e) }
