package engine

import (
	"cmp"
	"fmt"

	"muster/internal/traffic/wire"
)

// How a chat request asks for each kind of answer. Templates differ in the name
// of their switch for reasoning, and ignore the one that they do not know.
const (
	lowEffort   = `"reasoning_effort":"low"`
	thinkingOn  = lowEffort + `,"chat_template_kwargs":{"enable_thinking":true,"thinking":true}`
	thinkingOff = `"chat_template_kwargs":{"enable_thinking":false,"thinking":false}`
	askSchema   = `"response_format":{"type":"json_schema","json_schema":{"name":"reply","schema":` +
		`{"type":"object","properties":{"answer":{"type":"string"}},"required":["answer"],"additionalProperties":false}}}`
	offerTool = `"tools":[{"type":"function","function":{"name":"get_weather","description":"Gives the weather at a place.",` +
		`"parameters":{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}}}]`
	forceTool = offerTool + `,"tool_choice":"required"`
	// vLLM refuses several choices at temperature 0.
	askChoices = `"n":2,"temperature":1,"seed":1`
)

// LongAnswer is the body of a streamed chat request for an answer of one kind,
// of about so many tokens. Requests with different salts share no cached prompt.
func LongAnswer(id Identity, model string, kind wire.Kinds, tokens int, salt uint64) []byte {
	// A call or an object must end by itself, so it has room to spare, and no reasoning to use that up.
	task, fields, limit, quiet := "Write a story of %d words.", askChoices, tokens, ""
	if !id.Simulated && !id.Kind.driver().guessed {
		quiet = cmp.Or(id.Kind.driver().continuation.thinkingOff, thinkingOff)
	}
	switch kind {
	case wire.Reasoning:
		task, fields = "Think at length about how to tell a story in %d words, then tell it.", thinkingOn
	case wire.ToolCalls:
		task, fields, limit = "Call get_weather for the WEATHER of a city. In place of its name, describe it in %d words.", join(forceTool, quiet), 3*tokens+longTrial
	case wire.Structured:
		task = `Reply with JSON like {"answer": "..."}. The answer is a story of %d words, on one line and with no quotes.`
		fields, limit = join(askSchema, quiet), 3*tokens+longTrial
	}
	prompt := fmt.Sprintf("%x. "+task, salt, tokens)
	if steer := id.Kind.driver().steer; steer != nil {
		prompt += " " + steer(tokens)
	}
	if id.ContextLength > 0 {
		limit = min(limit, id.ContextLength*3/4)
	}
	return fmt.Appendf(nil, `{"model":%s,"messages":[{"role":"user","content":%s}],"max_tokens":%d,"stream":true,%s}`, quoted(model), quoted(prompt), limit, fields)
}
