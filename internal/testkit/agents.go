package testkit

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// The requests here have the fields, headers and kinds of items that Claude Code
// 2.1.358 and Codex 0.177.4 send with their default settings, around other words.

// agentRules stands for an agent's long instructions.
var agentRules = strings.Repeat("Read the files before you change them. ", 50)

const (
	claudeCodeBody = `{"model":%q,"max_tokens":128000,"stream":true,
		"system":[{"type":"text","text":"x-anthropic-billing-header: cc_version=2.1.358.abc; cc_entrypoint=sdk-cli; cch=%05d;"},
			{"type":"text","text":%q,"cache_control":{"type":"ephemeral"}}],
		"messages":[{"role":"user","content":[{"type":"text","text":"Today is a workday."},{"type":"text","text":%q}]},%s],
		"tools":[{"name":"Bash","description":"Runs a command.","input_schema":{"$schema":"https://json-schema.org/draft/2020-12/schema",
				"type":"object","properties":{"command":{"type":"string"},"timeout":{"type":"number"}},"required":["command"],"additionalProperties":false}},
			{"name":"Later","description":"Loads when needed.","input_schema":{"type":"object","properties":{}},"defer_loading":true}],
		"metadata":{"user_id":"{\"session_id\":\"s\"}"},"thinking":{"type":"adaptive","display":"omitted"},
		"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":"all"}]},"output_config":{"effort":"medium"}}`
	claudeCodeFirst = `{"role":"system","content":[{"type":"text","text":"The folder is empty.","cache_control":{"type":"ephemeral"}}],"output_config":{"effort":"medium"}}`
	claudeCodeNext  = `{"role":"system","content":"The folder is empty."},
		{"role":"assistant","content":[{"type":"thinking","thinking":%q,"signature":"abc"},{"type":"tool_use","id":%q,"name":"Bash","input":%s}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":%[2]q,"content":"it ran","is_error":false,"cache_control":{"type":"ephemeral"}}]}`

	codexBody = `{"model":%q,"stream":true,"store":false,"tool_choice":"auto","parallel_tool_calls":true,
		"input":[{"type":"message","id":"msg_1","role":"developer","content":[{"type":"input_text","text":%q}]},
			{"type":"message","id":"msg_2","role":"developer","content":[{"type":"input_text","text":"Only read."},{"type":"input_text","text":"Be brief."}]},
			{"type":"message","id":"msg_3","role":"user","content":[{"type":"input_text","text":"The folder is empty."}]},
			{"type":"message","id":"msg_4","role":"user","content":[{"type":"input_text","text":%q}]}%s],
		"tools":[{"type":"function","name":"exec_command","description":"Runs a command.","strict":false,
				"parameters":{"type":"object","properties":{"cmd":{"type":"string"}},"required":["cmd"],"additionalProperties":false}},
			{"type":"namespace","name":"goals","description":"Goals.","tools":[{"type":"function","name":"get_goal","description":"Reads one.","strict":false,
				"parameters":{"type":"object","properties":{}}}]},
			{"type":"web_search","external_web_access":false}],
		"reasoning":{"summary":"auto"},"include":["reasoning.encrypted_content"],"prompt_cache_key":"s","client_metadata":{"session_id":"s"}}`
)

// ClaudeCodeTurn takes Thinker, served at url as model, through a call of
// Claude Code's shell and on to its last text, and fails the test otherwise.
func ClaudeCodeTurn(t testing.TB, url, model string) {
	t.Helper()
	ask := func(stamp int, rest string) gjson.Result {
		return agentEvents(t, url+"/v1/messages?beta=true", fmt.Sprintf(claudeCodeBody, model, stamp, agentRules, CallBash, rest),
			"Anthropic-Version", "2023-06-01", "Anthropic-Beta", "claude-code-20250219,interleaved-thinking-2025-05-14", "X-Api-Key", "dummy")
	}
	first := ask(1, claudeCodeFirst)
	call, input := first.Get(`#(content_block.type=="tool_use").content_block`), joined(first.Get("#.delta.partial_json"))
	if call.Get("name").Str != "Bash" || gjson.Get(input, "command").Str != ThinkerShell || joined(first.Get("#.delta.stop_reason")) != "tool_use" {
		t.Fatalf("want a call of Bash, got %s", first.Raw)
	}
	second := ask(2, fmt.Sprintf(claudeCodeNext, joined(first.Get("#.delta.thinking")), call.Get("id").Str, input))
	if !isLastText(joined(second.Get("#.delta.text"))) || joined(second.Get("#.delta.stop_reason")) != "end_turn" || second.Get("@reverse.0.type").Str != "message_stop" {
		t.Fatalf("want text and the end of the turn, got %s", second.Raw)
	}
}

// CodexTurn is ClaudeCodeTurn for Codex, which sends back every item that it was given.
func CodexTurn(t testing.TB, url, model string) {
	t.Helper()
	ask := func(rest string) gjson.Result {
		events := agentEvents(t, url+"/v1/responses", fmt.Sprintf(codexBody, model, agentRules, CallExec, rest),
			"Accept", "text/event-stream", "Authorization", "Bearer dummy", "Originator", "codex_exec")
		if events.Get("@reverse.0.type").Str != "response.completed" {
			t.Fatalf("the Response did not complete: %s", events.Raw)
		}
		return events.Get(`#(type=="response.output_item.done")#.item`)
	}
	first := ask("")
	call := first.Get(`#(type=="function_call")`)
	if call.Get("name").Str != "exec_command" || call.Get("arguments|@fromstr|cmd").Str != ThinkerShell {
		t.Fatalf("want a call of exec_command, got %s", first.Raw)
	}
	second := ask(fmt.Sprintf(`,%s,{"type":"function_call_output","id":"out_1","call_id":%q,"output":"it ran"}`, first.Raw[1:len(first.Raw)-1], call.Get("call_id").Str))
	if !isLastText(second.Get(`#(type=="message").content.0.text`).Str) {
		t.Fatalf("want text, got %s", second.Raw)
	}
}

func isLastText(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "Hello ") && strings.HasSuffix(text, ".")
}

func joined(list gjson.Result) string {
	var text strings.Builder
	for _, piece := range list.Array() {
		text.WriteString(piece.Str)
	}
	return text.String()
}

// agentEvents posts body, and returns the data of the reply's events as one list.
func agentEvents(t testing.TB, url, body string, headers ...string) gjson.Result {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("POST %s: %s %s (%v)", url, response.Status, reply, err)
	}
	var events []string
	for line := range strings.Lines(string(reply)) {
		if data, isData := strings.CutPrefix(strings.TrimSpace(line), "data: "); isData && data != "[DONE]" {
			events = append(events, data)
		}
	}
	return gjson.Parse("[" + strings.Join(events, ",") + "]")
}
