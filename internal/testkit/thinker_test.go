package testkit

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestTheThinkerFollowsItsScriptOnLlama(t *testing.T) {
	llama := StartLlamaThinker(t)
	const tools = `"tools":[
		{"type":"function","function":{"name":"get_weather","parameters":{"type":"object","properties":{"city":{"type":"string"}}}}},
		{"type":"function","function":{"name":"Bash","parameters":{"type":"object","properties":{"command":{"type":"string"}}}}},
		{"type":"function","function":{"name":"exec_command","parameters":{"type":"object","properties":{"cmd":{"type":"string"}}}}}]`
	const answered = `,{"role":"assistant","content":"","tool_calls":[{"id":"a","type":"function","function":{"name":"Bash","arguments":"{}"}}]},
		{"role":"tool","tool_call_id":"a","content":"done"}`
	const thinkingOff = `"chat_template_kwargs":{"enable_thinking":false}`
	for name, c := range map[string]struct {
		prompt, later, fields string
		reasons               bool
		finish                string
		starts                map[string]string
	}{
		"text":         {"hi", "", tools, true, "stop", map[string]string{"content": "Hello "}},
		"thinking off": {"hi", "", thinkingOff, false, "length", map[string]string{"content": "Once a an the"}},
		"ramble":       {Ramble, "", tools, true, "length", map[string]string{"content": "Once a an the"}},
		"JSON": {"hi", "", `"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":` + ThinkerSchema + `}}`, true, "stop",
			map[string]string{"content": `{"answer": "yes `}},
		"a call": {Weather, "", tools, true, "tool_calls", map[string]string{"tool_calls.#.function.name": `["get_weather"]`}},
		"two calls": {Twice, "", tools, true, "tool_calls", map[string]string{"tool_calls.#": "2",
			"tool_calls.0.function.arguments|@fromstr|city": "Oslo ", "tool_calls.1.function.arguments|@fromstr|city": "Rome "}},
		"Bash, after a long prompt": {CallBash + strings.Repeat(" lorem ipsum", 500), "", tools, true, "tool_calls", map[string]string{
			"tool_calls.#.function.name": `["Bash"]`, "tool_calls.0.function.arguments|@fromstr|command": ThinkerShell}},
		"exec_command": {CallExec, "", tools + "," + thinkingOff, false, "tool_calls", map[string]string{
			"tool_calls.#.function.name": `["exec_command"]`, "tool_calls.0.function.arguments|@fromstr|cmd": ThinkerShell}},
		"after a result": {CallBash, answered, tools, true, "stop", map[string]string{"content": "Hello "}},
	} {
		var request map[string]any
		if err := json.Unmarshal([]byte(`{"max_tokens":400,"messages":[{"role":"user","content":"`+c.prompt+`"}`+c.later+`],`+c.fields+`}`), &request); err != nil {
			t.Fatal(err)
		}
		choice := post(t, llama.URL+"/v1/chat/completions", request).Get("choices.0")
		message := choice.Get("message").Raw
		if choice.Get("finish_reason").Str != c.finish || strings.Contains(gjson.Get(message, "reasoning_content").Str, "Okay") != c.reasons {
			t.Errorf("%s: want finish %q and reasoning %v, got %s", name, c.finish, c.reasons, choice)
		}
		for path, want := range c.starts {
			if !strings.HasPrefix(gjson.Get(message, path).String(), want) {
				t.Errorf("%s: %s should start with %q in %s", name, path, want, message)
			}
		}
	}
}
