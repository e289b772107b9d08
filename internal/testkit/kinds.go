package testkit

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// The routes that a Chat can take.
const (
	ChatRoute      = "/v1/chat/completions"
	ResponsesRoute = "/v1/responses"
	MessagesRoute  = "/v1/messages"
	OllamaRoute    = "/api/chat"
)

// A Kind is a kind of answer that a Chat asks for.
type Kind string

// The kinds. All but PlainText begin with reasoning.
const (
	PlainText       Kind = "text"
	Reasoning       Kind = "reasoning"
	HiddenReasoning Kind = "hidden reasoning"
	ToolCalls       Kind = "tool calls" // two, after some text
	ForcedCall      Kind = "a forced call"
	Structured      Kind = "structured output"
	Choices         Kind = "three choices"
)

// KindsOn lists the kinds that a route can ask for.
func KindsOn(route string) []Kind {
	kinds := []Kind{PlainText, Reasoning, ToolCalls, Structured}
	if route != OllamaRoute {
		kinds = append(kinds, ForcedCall)
	}
	if route == ChatRoute {
		kinds = append(kinds, HiddenReasoning, Choices)
	}
	return kinds
}

// The tokens of an AgentSim's reasoning, unless a question says, and of its text.
const AgentReasoning, AgentAnswer = 8, 40

// AgentSim holds the flags of a simulator that gives every Kind, in about 64 tokens.
var AgentSim = []string{"--reasoning-tokens", strconv.Itoa(AgentReasoning), "--answer-tokens", strconv.Itoa(AgentAnswer)}

// AgentChat is the i-th question of a kind for an AgentSim. Their reasoning
// differs in length, so that one moment finds answers in each of their parts.
func AgentChat(route string, kind Kind, i int) Chat {
	wishes := fmt.Sprintf("sim:reasoning=%d sim:string=36", 1+i*7%40)
	switch kind {
	case PlainText:
		wishes = "sim:reasoning=0"
	case ToolCalls:
		wishes = fmt.Sprintf("sim:reasoning=%d sim:preamble=%d sim:calls=2 sim:string=6", 1+i*7%30, i%8)
	}
	return Chat{Route: route, Kind: kind, Prompt: fmt.Sprintf("tell of river number %d %s", i, wishes), Tokens: 200}
}

func (c Chat) bodyOfKind(model, prompt []byte) []byte {
	const function = `"name":"save","parameters":` + ThinkerSchema
	words := map[string]struct{ base, tools, forced, schema string }{
		ChatRoute: {`"messages":%s,"max_tokens":%d,"stream_options":{"include_usage":true}`, `[{"type":"function","function":{` + function + `}}]`,
			`"required"`, `"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":%s}}`},
		MessagesRoute: {`"messages":%s,"max_tokens":%d`, `[{"name":"save","input_schema":` + ThinkerSchema + `}]`,
			`{"type":"any"}`, `"output_config":{"format":{"type":"json_schema","schema":%s}}`},
		ResponsesRoute: {`"input":%s,"max_output_tokens":%d,"store":false`, `[{"type":"function",` + function + `}]`,
			`"required"`, `"text":{"format":{"type":"json_schema","name":"n","schema":%s}}`},
		OllamaRoute: {`"messages":%s,"think":true,"options":{"num_predict":%d}`, `[{"type":"function","function":{` + function + `}}]`, "", `"format":%s`},
	}[c.Route]
	// No temperature is set, as most agents set none: a greedy answer could be asked for again.
	body := fmt.Appendf(nil, `{"model":%s,"stream":true,`+words.base, model, fmt.Sprintf(`[{"role":"user","content":%s}]`, prompt), c.Tokens)
	return append(body, map[Kind]string{
		HiddenReasoning: `,"include_reasoning":false`,
		ToolCalls:       `,"tools":` + words.tools,
		ForcedCall:      `,"tools":` + words.tools + `,"tool_choice":` + words.forced,
		Structured:      "," + fmt.Sprintf(words.schema, ThinkerSchema),
		Choices:         `,"n":3,"seed":1`,
	}[c.Kind]+"}"...)
}

// A hearing puts an answer of any protocol together, part by part. Whatever
// comes twice or in another part shows in the result.
type hearing struct {
	*Answer
	parts   map[string]string
	ids     map[string]bool
	started func()
	last    time.Time
}

func (h *hearing) add(part, text string) {
	if text == "" {
		return
	}
	if !h.last.IsZero() {
		h.LongestGap = max(h.LongestGap, time.Since(h.last))
	} else if h.started != nil {
		h.started()
	}
	h.parts[part], h.last = h.parts[part]+text, time.Now()
}

// hear reads a stream into a, whose Text lists the parts by name, without their ids.
func (c Chat) hear(body io.Reader, a *Answer) error {
	h := hearing{Answer: a, parts: map[string]string{}, ids: map[string]bool{}, started: c.Started}
	take := map[string]func(gjson.Result){ChatRoute: h.chat, MessagesRoute: h.messages, ResponsesRoute: h.responses, OllamaRoute: h.ollama}[c.Route]
	defer func() {
		for _, part := range slices.Sorted(maps.Keys(h.parts)) {
			a.Text += fmt.Sprintf("%s: %q\n", part, h.parts[part])
		}
		a.IDs = len(h.ids)
	}()
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		data := strings.TrimPrefix(lines.Text(), "data: ")
		switch event := gjson.Parse(data); {
		case !strings.HasPrefix(data, "{"):
		case !gjson.Valid(data):
			return fmt.Errorf("%w, in the middle of %q", ErrSilentCut, data)
		case event.Get("error").Type != gjson.Null || event.Get("type").Str == "response.failed":
			return fmt.Errorf("%w: %s", errEvent, data)
		default:
			take(event)
		}
	}
	if err := lines.Err(); err != nil || a.Finish == "" {
		return errors.Join(ErrSilentCut, err)
	}
	return nil
}

func (h *hearing) count(usage gjson.Result, input, output string) {
	if usage.IsObject() {
		h.PromptTokens, h.CompletionTokens = int(usage.Get(input).Int()), int(usage.Get(output).Int())
	}
}

func (h *hearing) chat(event gjson.Result) {
	h.ids[event.Get("id").Str] = true
	if event.Get("usage").IsObject() { // It comes last.
		h.count(event.Get("usage"), "prompt_tokens", "completion_tokens")
		h.Finish = h.parts["0 finish"]
	}
	for _, choice := range event.Get("choices").Array() {
		index, delta := choice.Get("index").Raw, choice.Get("delta")
		if delta.Get("role").Str != "" {
			h.Roles++
		}
		h.add(index+" reasoning", cmp.Or(delta.Get("reasoning").Str, delta.Get("reasoning_content").Str))
		h.add(index+" text", delta.Get("content").Str)
		h.add(index+" finish", choice.Get("finish_reason").Str)
		for _, call := range delta.Get("tool_calls").Array() {
			part := index + " call " + call.Get("index").Raw
			if call.Get("id").Str != "" {
				h.add(part, "ID ")
			}
			h.add(part, call.Get("function.name").Str+call.Get("function.arguments").Str)
		}
	}
}

func (h *hearing) messages(event gjson.Result) {
	block, delta := event.Get("index").Raw, event.Get("delta")
	switch usage := event.Get("usage"); event.Get("type").Str {
	case "message_start":
		h.Roles, h.ids[event.Get("message.id").Str] = h.Roles+1, true
	case "content_block_start":
		h.add(block, "<"+event.Get("content_block.type").Str+" "+event.Get("content_block.name").Str+">")
	case "content_block_delta":
		h.add(block, delta.Get("thinking").Str+delta.Get("text").Str+delta.Get("partial_json").Str)
	case "content_block_stop":
		h.add(block, "</>")
	case "message_delta":
		h.add("finish", delta.Get("stop_reason").Str)
		h.count(usage, "input_tokens", "output_tokens")
		h.PromptTokens += int(usage.Get("cache_read_input_tokens").Int())
	case "message_stop":
		h.Finish = h.parts["finish"]
	}
}

func (h *hearing) responses(event gjson.Result) {
	kind, response := event.Get("type").Str, event.Get("response")
	if response.Exists() {
		h.ids[response.Get("id").Str] = true
	}
	switch {
	case kind == "response.created":
		h.Roles++
	case kind == "response.output_item.added":
		h.add(event.Get("output_index").Raw, "<"+event.Get("item.type").Str+" "+event.Get("item.name").Str+">")
	case strings.HasSuffix(kind, ".delta"):
		h.add(event.Get("output_index").Raw, event.Get("delta").Str)
	case kind == "response.completed" || kind == "response.incomplete":
		h.add("output", response.Get("output.#.[type,name,arguments,content.#.text,summary.#.text]").Raw)
		h.count(response.Get("usage"), "input_tokens", "output_tokens")
		h.Finish = response.Get("status").Str
	}
}

func (h *hearing) ollama(line gjson.Result) {
	h.add("reasoning", line.Get("message.thinking").Str)
	h.add("text", line.Get("message.content").Str)
	for _, call := range line.Get("message.tool_calls").Array() {
		h.add("calls", call.Get("function.name").Str+call.Get("function.arguments").Raw)
	}
	if line.Get("done").Bool() {
		h.Finish += line.Get("done_reason").Str
		h.count(line, "prompt_eval_count", "eval_count")
	}
}
