package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"muster/internal/testkit"
)

// onlyChat is an engine of no known kind, which has no route but chat.
func onlyChat(t *testing.T, engine string) string {
	t.Helper()
	target, err := url.Parse(engine)
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data":[{"id":"thinker"}]}`) })
	mux.Handle("POST /v1/chat/completions", &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: &http.Transport{DisableKeepAlives: true},
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func serveAt(t *testing.T, engine string, flags ...string) string {
	t.Helper()
	o := testkit.NewOperator(t)
	server := o.Serve(append(flags, "--replica", engine)...)
	o.AwaitServing(1)
	return server.URL
}

// A replay is a request in the shape that a client was seen to send with its
// default settings, less its model and messages, and a part of a right reply.
type replay struct{ client, path, fields, want string }

func replayAll(t *testing.T, url, model, prompt string, replays []replay) {
	t.Helper()
	for _, r := range replays {
		body := fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":%q}],%s}`, model, prompt, r.fields)
		if status, reply := call(t, http.MethodPost, url+r.path, "dummy", body); status != http.StatusOK || !strings.Contains(reply, r.want) {
			t.Errorf("%s on %s with %s: want %q, got %d %s", r.client, r.path, r.fields, r.want, status, reply)
		}
	}
}

func TestAgentsAndLibrariesWorkWithTheirDefaults(t *testing.T) {
	llama := testkit.StartLlamaThinker(t)
	for name, engine := range map[string]string{"llama.cpp": llama.URL, "only chat": onlyChat(t, llama.URL)} {
		t.Run(name, func(t *testing.T) {
			url := serveAt(t, engine, "--alias", "*")
			testkit.CodexTurn(t, url, "thinker")
			testkit.ClaudeCodeTurn(t, url, "claude-opus")

			const chat, city = "/v1/chat/completions", `{"properties":{"city":{"type":"string"}},"required":["city"],"type":"object"}`
			replayAll(t, url, "thinker", "hi", []replay{
				{"aider", chat, `"stream":true,"temperature":0`, `"finish_reason":"stop"`},
				{"LlamaIndex", chat, `"stream":false,"temperature":0.1`, "Hello Be"},
				{"LangChain", chat, `"stream":false,"response_format":{"type":"json_schema","json_schema":{"name":"A","strict":true,"schema":` + testkit.ThinkerSchema + `}}`, `{\"answer\":`},
				{"LangChain and LiteLLM", "/v1/messages", `"max_tokens":4096,"stream":true`, `"stop_reason":"end_turn"`},
			})
			replayAll(t, url, "thinker", testkit.Weather, []replay{
				{"LangChain", chat, `"stream":false,"tools":[{"type":"function","function":{"name":"get_weather","parameters":` + city + `}}]`, `"finish_reason":"tool_calls"`},
				{"LangChain", "/v1/messages", `"max_tokens":4096,"tools":[{"name":"get_weather","input_schema":` + city + `}]`, `"stop_reason":"tool_use"`},
			})
		})
	}
}

// LlamaIndex and aider ask for more context than Ollama has loaded.
func TestOllamasClientsWorkWithTheirDefaults(t *testing.T) {
	ollama := testkit.StartOllama(t)
	testkit.AddBriefOllamaModel(t, ollama)
	url := serveAt(t, ollama.URL, "--model", "brief")
	_, loaded := call(t, http.MethodGet, ollama.URL+"/api/ps", "", "")

	const done = `"done":true`
	replayAll(t, url, "brief", "hi", []replay{
		{"LangChain and LiteLLM", "/api/chat", `"stream":true,"options":{},"tools":[]`, done},
		{"LlamaIndex", "/api/chat", `"stream":false,"options":{"temperature":null,"num_ctx":8192},"tools":[]`, done},
		{"aider", "/api/chat", `"stream":true,"options":{"temperature":0,"num_ctx":8917}`, done},
	})
	for _, body := range []string{`{"model":"brief"}`, `{"name":"brief"}`} {
		if status, reply := call(t, http.MethodPost, url+"/api/show", "", body); status != http.StatusOK || !strings.Contains(reply, "context_length") {
			t.Errorf("/api/show with %s: %d %s", body, status, reply)
		}
	}
	const context = "models.0.context_length"
	if _, now := call(t, http.MethodGet, ollama.URL+"/api/ps", "", ""); gjson.Get(now, context).Int() != gjson.Get(loaded, context).Int() || !gjson.Get(now, context).Exists() {
		t.Errorf("Ollama had %s loaded, and now has %s", loaded, now)
	}
}
