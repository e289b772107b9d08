package wire

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// source is a file as a tool returns it, escaped for JSON: about 55 bytes a line, with quotes.
func source(seed, lines int) string {
	var text strings.Builder
	for i := range lines {
		fmt.Fprintf(&text, `%d\tif err := run(ctx, step%d); err != nil {\n`, i, seed)
		if i%4 == 0 {
			text.WriteString(`\t\tlog.Print(\"it failed\")\n`)
		}
	}
	return text.String()
}

// An agentClient writes turn n of a session as a real client does. Each turn adds a
// tool's call and its result, in which FILE stands for the text and MARK for the mark
// that only the last has.
type agentClient struct {
	protocol   Protocol
	body, turn string
}

const cacheMark = `,"cache_control":{"type":"ephemeral"}`

var agentClients = map[string]agentClient{
	"chat": {Chat, `{"model":"m","messages":[{"role":"system","content":"SYSTEM"},{"role":"user","content":"go"}TURNS],"tools":[{"type":"function","function":{"name":"read"}}]}`,
		`,{"role":"assistant","content":null,"tool_calls":[{"id":"c#","type":"function","function":{"name":"read","arguments":"{}"}}]},{"role":"tool","tool_call_id":"c#","content":"FILE"}`},
	"chat with marks": {Chat, `{"messages":[{"role":"system","content":[{"type":"text","text":"SYSTEM"` + cacheMark + `}]}TURNS]}`,
		`,{"role":"assistant","content":"ok"},{"role":"user","content":[{"type":"text","text":"FILE"MARK}]}`},
	"completions":           {Completions, `{"prompt":"SYSTEMTURNS","max_tokens":5}`, `<user>FILE`},
	"llama.cpp's own route": {Llama, `{"prompt":"SYSTEMTURNS"}`, `<user>FILE`},
	"Claude Code": {Messages, `{"model":"m","messages":[{"role":"user","content":"go"}TURNS],"system":[{"type":"text","text":"STAMP"},{"type":"text","text":"SYSTEM"` + cacheMark + `}],"tools":[{"name":"read","input_schema":{}}],"max_tokens":9}`,
		`,{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":""},{"type":"tool_use","id":"c#","name":"read","input":{}}]},{"role":"user","content":[{"tool_use_id":"c#","type":"tool_result","content":"FILE"MARK}]}`},
	"Codex": {Responses, `{"model":"m","instructions":"SYSTEM","input":[{"type":"message","role":"user","content":[{"type":"input_text","text":"go"}]}TURNS],"tools":[{"type":"function","name":"read"}],"store":false}`,
		`,{"type":"function_call","name":"read","arguments":"{}","call_id":"c#"},{"type":"function_call_output","call_id":"c#","output":"FILE"}`},
	"Responses with marks": {Responses, `{"instructions":"SYSTEM","input":[{"role":"user","content":"go"}TURNS]}`,
		`,{"role":"assistant","content":"ok"},{"role":"user","content":[{"type":"input_text","text":"FILE"MARK}]}`},
	"Ollama's chat": {OllamaChat, `{"model":"m","messages":[{"role":"system","content":"SYSTEM"}TURNS],"tools":[]}`,
		`,{"role":"assistant","content":"","tool_calls":[{"function":{"name":"read","arguments":{}}}]},{"role":"tool","content":"FILE"}`},
	"Claude Code through a gateway to Ollama": {OllamaChat, `{"messages":[{"role":"system","content":"STAMP\nSYSTEM"}TURNS]}`, `,{"role":"user","content":"FILE"}`},
}

func (c agentClient) write(n int) string {
	var turns strings.Builder
	for i := range n {
		mark := map[bool]string{true: cacheMark}[i == n-1]
		turns.WriteString(strings.NewReplacer("#", fmt.Sprint(i), "FILE", source(i, 80), "MARK", mark).Replace(c.turn))
	}
	stamp := fmt.Sprintf("%s cc_version=2.1; cch=%05x;", stampName, 977*n)
	return strings.NewReplacer("TURNS", turns.String(), "SYSTEM", source(-1, 100), "STAMP", stamp).Replace(c.body)
}

func promptOf(t testing.TB, p Protocol, body string, history ...Turn) []byte {
	t.Helper()
	call := mustRead(t, p, body)
	if stored, ok := call.(*ResponsesCall); ok {
		if err := stored.SetContext(history, nil, 1<<30); err != nil {
			t.Fatal(err)
		}
	}
	return Body(call.Request().Prompt).Bytes()
}

func TestEveryClientsTurnExtendsItsLast(t *testing.T) {
	for name, client := range agentClients {
		var last []byte
		for n := range 5 {
			prompt := promptOf(t, client.protocol, client.write(n))
			if !bytes.HasPrefix(prompt, last) || len(prompt)-len(last) < len(source(n, 79)) {
				t.Errorf("%s: turn %d, of %d bytes, does not extend the %d before it by a file", name, n, len(prompt), len(last))
			}
			last = prompt
		}
	}
}

func TestAStoredConversationIsOneSessionHoweverItIsSent(t *testing.T) {
	first := promptOf(t, Responses, `{"instructions":"Be brief.","input":"one"}`)
	stored := promptOf(t, Responses, `{"instructions":"Be brief.","previous_response_id":"resp_1","input":[{"role":"user","content":[{"type":"input_text","text":"three"}]}]}`, Turn{
		Input:  `[{"role":"user","content":"one"}]`,
		Output: `[{"id":"msg_1","type":"message","status":"completed","role":"assistant","content":[{"type":"output_text","text":"two","annotations":[],"logprobs":null}]}]`,
	})
	whole := promptOf(t, Responses, `{"input":[{"role":"user","content":"one"},{"content":"two","role":"assistant"},{"role":"user","content":"three"}],"instructions":"Be brief."}`)
	if !bytes.HasPrefix(stored, first) || !bytes.Equal(stored, whole) || !bytes.HasSuffix(whole, []byte("three")) {
		t.Errorf("the first turn is %q; the second is %q by its id, and %q sent whole", first, stored, whole)
	}
}

func TestOllamasContextComesBeforeItsPrompt(t *testing.T) {
	if got := promptOf(t, OllamaGenerate, `{"prompt":"next","context":[1,2,3],"system":"Be brief."}`); string(got) != "Be brief.1,2,3next" {
		t.Errorf("the prompt is %q", got)
	}
}

func TestAClientsNameForItsSessionIsFound(t *testing.T) {
	for _, c := range []struct {
		protocol             Protocol
		fields, header, want string
	}{
		{Messages, `"metadata":{"user_id":"user_9f_account__session_57a1-f78c"}`, "", "57a1-f78c"},
		{Messages, `"metadata":{"user_id":"{\"device_id\":\"9f\",\"session_id\":\"54c1-bc4c\"}"}`, "", "54c1-bc4c"},
		{Messages, `"metadata":{"user_id":"a person"}`, "", ""},
		{Messages, `"metadata":7`, "x-claude-code-session-id", "header"},
		{Responses, `"prompt_cache_key":"0199"`, "session_id", "0199"},
		{Responses, `"prompt_cache_key":null`, "session_id", "header"},
		{Chat, `"session_id":"a","prompt_cache_key":"b"`, "", "b"},
		{Chat, `"user":"a person"`, "", ""},
		{OllamaChat, `"prompt_cache_key":7`, "x-session-affinity", "header"},
	} {
		header := http.Header{}
		header.Set(c.header, "header")
		call := mustRead(t, c.protocol, `{"input":"hi","messages":[{"role":"user","content":"hi"}],`+c.fields+`}`)
		if got := call.Request().SessionName(header); string(got) != c.want {
			t.Errorf("%s with %q names %q, want %q", c.fields, c.header, got, c.want)
		}
	}
}

// BenchmarkReadAnAgentsTurn reads about 400 KB.
func BenchmarkReadAnAgentsTurn(b *testing.B) {
	for _, name := range []string{"chat", "Claude Code", "Codex", "Ollama's chat"} {
		b.Run(name, func(b *testing.B) {
			client := agentClients[name]
			body := []byte(client.write(92))
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				if call, err := client.protocol.Read("", body); err != nil {
					b.Fatal(err)
				} else if stored, ok := call.(*ResponsesCall); ok {
					_ = stored.SetContext(nil, nil, 1<<30)
				}
			}
		})
	}
}
