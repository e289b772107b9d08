package route

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/traffic/wire"
)

const (
	messagesRoute = "/v1/messages"
	ollamaRoute   = "/api/chat"
	objectSchema  = `{"type":"object","properties":{"answer":{"type":"string"}},"required":["answer"],"additionalProperties":false}`
)

// An asking is a streamed request for one kind of answer, in no protocol's words.
type asking struct {
	model, prompt string
	limit         int
	tools, forced bool
	schema        string
	// chat holds members that only chat has.
	chat string
}

// body returns the request for a route, or "" if that cannot ask it.
func (a asking) body(path string) string {
	const parameters = `{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}`
	messages := fmt.Sprintf(`[{"role":"user","content":%q}]`, a.prompt)
	function := `"name":"get_weather","parameters":` + parameters
	words := map[string]struct{ base, tools, forced, schema string }{
		chatPath: {`"messages":%s,"temperature":0,"max_tokens":%d,"stream_options":{"include_usage":true}`, `[{"type":"function","function":{` + function + `}}]`,
			`"required"`, `"response_format":{"type":"json_schema","json_schema":{"name":"n","schema":%s}}`},
		messagesRoute: {`"messages":%s,"temperature":0,"max_tokens":%d`, `[{"name":"get_weather","input_schema":` + parameters + `}]`,
			`{"type":"any"}`, `"output_config":{"format":{"type":"json_schema","schema":%s}}`},
		responsesPath: {`"input":%s,"temperature":0,"max_output_tokens":%d,"store":false`, `[{"type":"function",` + function + `}]`,
			`"required"`, `"text":{"format":{"type":"json_schema","name":"n","schema":%s}}`},
		ollamaRoute: {`"messages":%s,"options":{"temperature":0,"num_predict":%d}`, `[{"type":"function","function":{` + function + `}}]`, "", `"format":%s`},
	}[path]
	if a.chat != "" && path != chatPath || a.forced && words.forced == "" {
		return ""
	}
	body := fmt.Sprintf(`{"model":%q,"stream":true,`+words.base, a.model, messages, a.limit)
	if a.tools {
		body += `,"tools":` + words.tools
	}
	if a.forced {
		body += `,"tool_choice":` + words.forced
	}
	if a.schema != "" {
		body += "," + fmt.Sprintf(words.schema, a.schema)
	}
	return body + a.chat + "}"
}

// A hearing is an answer as a client puts it together, less its ids.
type hearing struct {
	Choices                 [3]heardChoice
	Input, Output, Reasoned int64
}

type heardChoice struct {
	Reasoning, Text, Finish string
	Calls                   []string
}

// hear reads a stream as strictly as the SDKs do. Whatever comes twice shows in the result.
func hear(t *testing.T, path, stream string) (h hearing) {
	t.Helper()
	r, c := &reply{status: http.StatusOK, body: stream}, &h.Choices[0]
	if strings.Contains(stream, `"error":{`) || strings.Contains(stream, "token_ids\":[") {
		t.Fatalf("the client got\n%s", stream)
	}
	switch path {
	case responsesPath:
		response := r.response(t)
		for _, item := range response.Get("output").Array() {
			switch item.Get("type").Str {
			case "reasoning":
				c.Reasoning += "<" + item.Get("content.0.text").Str + item.Get("summary.0.text").Str + ">"
			case "message":
				c.Text += "<" + item.Get("content.0.text").Str + ">"
			default:
				c.Calls = append(c.Calls, item.Get("name").Str+item.Get("arguments").Str)
			}
		}
		usage := response.Get("usage")
		c.Finish, h.Input, h.Output = response.Get("status").Str, usage.Get("input_tokens").Int(), usage.Get("output_tokens").Int()
		h.Reasoned = usage.Get("output_tokens_details.reasoning_tokens").Int()
	case messagesRoute:
		h.hearMessage(t, r.events())
	case ollamaRoute:
		for _, line := range gjson.Get(stream, "..@this").Array() {
			c.Reasoning, c.Text = c.Reasoning+line.Get("message.thinking").Str, c.Text+line.Get("message.content").Str
			for _, call := range line.Get("message.tool_calls").Array() {
				c.Calls = append(c.Calls, call.Get("function.name").Str+call.Get("function.arguments").Raw)
			}
			c.Finish, h.Input, h.Output = c.Finish+line.Get("done_reason").Str, line.Get("prompt_eval_count").Int(), line.Get("eval_count").Int()
		}
	default:
		h.hearChat(t, r.events())
	}
	return h
}

func reasoningOf(delta gjson.Result) string {
	return cmp.Or(delta.Get("reasoning").Str, delta.Get("reasoning_content").Str)
}

func (h *hearing) hearChat(t *testing.T, events []gjson.Result) {
	t.Helper()
	var roles [len(h.Choices)]int
	for _, event := range events[:len(events)-1] {
		if event.Get("id").Raw != events[0].Get("id").Raw {
			t.Fatalf("the id changed at %s", event.Raw)
		}
		if usage := event.Get("usage"); usage.IsObject() {
			h.Input, h.Output = usage.Get("prompt_tokens").Int(), h.Output+usage.Get("completion_tokens").Int()
			h.Reasoned = usage.Get("completion_tokens_details.reasoning_tokens").Int()
		}
		for _, choice := range event.Get("choices").Array() {
			index, delta := choice.Get("index").Int(), choice.Get("delta")
			c := &h.Choices[index]
			if delta.Get("role").Exists() {
				roles[index]++
			}
			if c.Finish != "" || roles[index] != 1 {
				t.Fatalf("out of place: %s", event.Raw)
			}
			c.Reasoning += reasoningOf(delta)
			c.Text, c.Finish = c.Text+delta.Get("content").Str, choice.Get("finish_reason").Str
			for _, call := range delta.Get("tool_calls").Array() {
				if call.Get("id").Str != "" {
					c.Calls = append(c.Calls, "")
				}
				c.Calls[call.Get("index").Int()] += call.Get("function.name").Str + call.Get("function.arguments").Str
			}
		}
	}
}

func (h *hearing) hearMessage(t *testing.T, events []gjson.Result) {
	t.Helper()
	c, blocks, open := &h.Choices[0], int64(0), ""
	for n, event := range events {
		kind, delta := event.Get("type").Str, event.Get("delta")
		if (kind == "message_start") != (n == 0) || (kind == "message_stop") != (n == len(events)-1) ||
			strings.HasPrefix(kind, "content_block") && (event.Get("index").Int() != blocks || (open == "") != (kind == "content_block_start")) {
			t.Fatalf("out of place: %s", event.Raw)
		}
		switch kind {
		case "content_block_start":
			if open = event.Get("content_block.type").Str; open == "tool_use" {
				c.Calls = append(c.Calls, event.Get("content_block.name").Str)
			}
		case "content_block_delta":
			if c.Reasoning, c.Text = c.Reasoning+delta.Get("thinking").Str, c.Text+delta.Get("text").Str; open == "tool_use" {
				c.Calls[len(c.Calls)-1] += delta.Get("partial_json").Str
			}
		case "content_block_stop":
			c.Finish, blocks, open = c.Finish+open+" ", blocks+1, ""
		case "message_delta":
			usage := event.Get("usage")
			c.Finish, h.Output = c.Finish+delta.Get("stop_reason").Str, usage.Get("output_tokens").Int()
			h.Input = usage.Get("input_tokens").Int() + usage.Get("cache_read_input_tokens").Int() + usage.Get("cache_creation_input_tokens").Int()
		}
	}
}

// withOllamaChat adds /api/chat to an engine. As on Ollama, a call comes in one line.
func withOllamaChat(engine http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != ollamaRoute {
			engine.ServeHTTP(w, r)
			return
		}
		var own bytes.Buffer
		_, _ = own.ReadFrom(r.Body)
		request := gjson.Parse(strings.ReplaceAll(own.String(), `"thinking":`, `"reasoning":`))
		body := request.Get(`{model,messages,tools,"max_tokens":options.num_predict,"stream":!true,"stream_options":!{"include_usage":true}}`).Raw
		if format := request.Get("format"); format.IsObject() {
			body, _ = sjson.SetRaw(body, "response_format", `{"type":"json_schema","json_schema":{"name":"n","schema":`+format.Raw+`}}`)
		}
		_, chunks := recordReply(httptest.NewRequest(http.MethodPost, chatPath, strings.NewReader(body)), engine)
		answer := wire.Answer{KeepText: true}
		for event := range wire.Events(bytes.NewReader(chunks), wire.SSE) {
			delta := gjson.GetBytes(event.Data, "choices.0.delta")
			if answer.Read(event) && !delta.Get("tool_calls").Exists() && request.Get("stream").Bool() {
				fmt.Fprintf(w, `{"message":{"content":%q,"thinking":%q},"done":false}`+"\n", delta.Get("content").Str, reasoningOf(delta))
			}
		}
		for _, call := range answer.Calls() {
			fmt.Fprintf(w, `{"message":{"content":"","tool_calls":[{"function":{"name":%q,"arguments":%s}}]},"done":false}`+"\n", call.Name, call.Arguments)
		}
		fmt.Fprintf(w, `{"message":{"content":""},"done":true,"done_reason":%q,"prompt_eval_count":%d,"eval_count":%d}`+"\n",
			answer.FinishReason, answer.Usage.InputTokens, answer.Usage.OutputTokens)
	})
}
