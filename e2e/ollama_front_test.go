package e2e

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/testkit"
)

// asOllama returns the address of a front that gives a simulator Ollama's routes,
// and breaks its connections when the simulator does.
func asOllama(t *testing.T, behind *atomic.Pointer[testkit.Process]) string {
	transport := &http.Transport{DisableKeepAlives: true}
	routes := http.NewServeMux()
	routes.Handle("/v1/chat/completions", &httputil.ReverseProxy{
		ErrorLog: log.New(io.Discard, "", 0), Transport: transport,
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: strings.TrimPrefix(behind.Load().URL, "http://")})
		},
	})
	for _, path := range []string{"/v1/models", "/api/version", "/api/tags", "/api/show", "/api/ps"} {
		routes.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			if !alive(behind.Load().PID) {
				panic(http.ErrAbortHandler)
			}
			_, _ = io.WriteString(w, `{"data":[{"id":"sim"}],"version":"1","models":[{"name":"sim","digest":"1","context_length":4096}]}`)
		})
	}
	routes.HandleFunc(testkit.OllamaRoute, func(w http.ResponseWriter, r *http.Request) {
		own, _ := io.ReadAll(r.Body)
		request, _ := http.NewRequestWithContext(r.Context(), http.MethodPost, behind.Load().URL+testkit.ChatRoute, strings.NewReader(ollamaAsChat(own)))
		response, err := transport.RoundTrip(request)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		defer response.Body.Close()
		writeOllamaLines(w, response.Body, gjson.GetBytes(own, "stream").Type != gjson.False)
	})
	front := httptest.NewServer(routes)
	t.Cleanup(front.Close)
	return front.URL
}

func ollamaAsChat(own []byte) string {
	request := gjson.Parse(strings.ReplaceAll(string(own), `"thinking":`, `"reasoning":`))
	body := request.Get(`{messages,tools,"max_tokens":options.num_predict,"chat_template_kwargs":{"enable_thinking":think},` +
		`"stream":!true,"stream_options":!{"include_usage":true}}`).Raw
	if format := request.Get("format"); format.IsObject() {
		body, _ = sjson.SetRaw(body, "response_format", `{"type":"json_schema","json_schema":{"schema":`+format.Raw+`}}`)
	}
	return body
}

// writeOllamaLines sends each call in one line once it is whole, as Ollama does.
func writeOllamaLines(w http.ResponseWriter, chunks io.Reader, stream bool) {
	w.Header().Set("Content-Type", map[bool]string{true: "application/x-ndjson", false: "application/json"}[stream])
	line := func(members string) {
		if stream {
			fmt.Fprintf(w, `{"model":"sim","message":{"role":"assistant",%s},"done":false}`+"\n", members)
			_ = http.NewResponseController(w).Flush()
		}
	}
	var name, arguments, finish string
	for lines := bufio.NewScanner(chunks); lines.Scan(); {
		chunk := gjson.Parse(strings.TrimPrefix(lines.Text(), "data: "))
		delta := chunk.Get("choices.0.delta")
		name, arguments = name+delta.Get("tool_calls.0.function.name").Str, arguments+delta.Get("tool_calls.0.function.arguments").Str
		finish += strings.Replace(chunk.Get("choices.0.finish_reason").Str, "tool_calls", "stop", 1)
		switch usage := chunk.Get("usage"); {
		case delta.Get("reasoning").Str != "":
			line(`"content":"","thinking":` + delta.Get("reasoning").Raw)
		case delta.Get("content").Str != "":
			line(`"content":` + delta.Get("content").Raw)
		case gjson.Valid(arguments):
			line(fmt.Sprintf(`"content":"","tool_calls":[{"function":{"name":%q,"arguments":%s}}]`, name, arguments))
			name, arguments = "", ""
		case usage.IsObject():
			fmt.Fprintf(w, `{"model":"sim","message":{"role":"assistant","content":""},"done":true,"done_reason":%q,"prompt_eval_count":%d,"eval_count":%d}`+"\n",
				finish, usage.Get("prompt_tokens").Int(), usage.Get("completion_tokens").Int())
			return
		}
	}
	panic(http.ErrAbortHandler)
}
