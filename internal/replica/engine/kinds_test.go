package engine

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"muster/internal/replica/sim"
	"muster/internal/testkit"
	"muster/internal/traffic/wire"
)

// A twist changes a request on its way to the engine, or answers it and returns nil.
type twist func(w http.ResponseWriter, body []byte) []byte

// disguised puts a front before a simulator, which lists it under another owner.
func disguised(t *testing.T, options sim.Options, owner string, change twist) string {
	t.Helper()
	options.Speed = 1000
	target, err := url.Parse(sim.Start(t, options).URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: &http.Transport{DisableKeepAlives: true}}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/models" {
			_, _ = io.WriteString(w, `{"data":[{"id":"sim","owned_by":"`+owner+`"}]}`)
			return
		}
		body, _ := io.ReadAll(r.Body)
		if change != nil && r.URL.Path == wire.ChatPath {
			if body = change(w, body); body == nil {
				return
			}
		}
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}

func without(paths ...string) twist {
	return func(_ http.ResponseWriter, body []byte) []byte {
		for _, path := range paths {
			body, _ = sjson.DeleteBytes(body, path)
		}
		return body
	}
}

func answering(status int, paths ...string) twist {
	return func(w http.ResponseWriter, body []byte) []byte {
		for _, path := range paths {
			if !gjson.GetBytes(body, path).Exists() {
				return body
			}
		}
		if status == 0 {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(status)
		return nil
	}
}

func TestEachKindIsProvedOnItsOwn(t *testing.T) {
	const all = wire.AllKinds
	thinks := sim.Options{ReasoningTokens: 12}
	llama := sim.Options{ReasoningTokens: 12, NoTokenIDs: true, OpenReasoning: true}
	dropsLateReasoning := func(w http.ResponseWriter, body []byte) []byte {
		if gjson.GetBytes(body, "messages.1.content").Str == "" {
			return body
		}
		return without("messages.1.reasoning", "messages.1.reasoning_content")(w, body)
	}
	for name, c := range map[string]struct {
		options sim.Options
		owner   string
		change  twist
		proved  wire.Kinds
		way     wire.Way
		reason  string
	}{
		"a model that does not reason":  {sim.Options{}, "vllm", nil, all &^ wire.Reasoning, "", "does not reason"},
		"by ids":                        {thinks, "vllm", nil, all, wire.ByIDs, ""},
		"reasoning that never ends":     {sim.Options{ReasoningTokens: 5000}, "vllm", nil, all, wire.ByIDs, ""},
		"reasoning that is always on":   {thinks, "vllm", without("chat_template_kwargs"), all, wire.ByIDs, ""},
		"ids that are ignored":          {thinks, "vllm", without("kv_transfer_params"), all &^ wire.Reasoning, "", "inside its reasoning"},
		"by fields, on any engine":      {llama, "other", nil, all, wire.ByFields, ""},
		"a template that drops it":      {llama, "llamacpp", dropsLateReasoning, all &^ wire.Reasoning, "", "text after its reasoning"},
		"a template that closes it":     {sim.Options{ReasoningTokens: 12, NoTokenIDs: true}, "llamacpp", nil, all &^ wire.Reasoning, "", "inside its reasoning"},
		"by markers":                    {sim.Options{ReasoningTokens: 12, NoTokenIDs: true}, "sglang", nil, all, wire.ByMarkers, ""},
		"no prefill beside tools":       {thinks, "vllm", answering(400, "tools", "messages.1"), all &^ wire.ToolCalls, wire.ByIDs, "400"},
		"a schema that is not enforced": {thinks, "vllm", without("response_format"), all &^ wire.Structured, wire.ByIDs, "schema"},
		"no choices on offer":           {thinks, "vllm", answering(400, "n"), all, wire.ByIDs, "not tried"},
	} {
		got, err := proveOn(t, disguised(t, c.options, c.owner, c.change))
		reasons := got.Reasoning.Reason + got.ToolCalls.Reason + got.Structured.Reason + got.Choices.Reason
		if err != nil || !got.Chat || got.Proved() != c.proved || got.Way != c.way || !strings.Contains(reasons, c.reason) || got.KeepsGrammar {
			t.Errorf("%s: %v, %#v", name, err, got)
		}
		for kind := range (all &^ got.Proved()).Each() {
			if found := got.Proof(kind); (found.Fix == "") != (found.Reason == errNoReasoning.Error()) {
				t.Errorf("%s: %s has %+v", name, kind, found)
			}
		}
	}
}

func TestAModelThatAlwaysReasonsLosesChatWithItsReasoning(t *testing.T) {
	got, err := proveOn(t, disguised(t, sim.Options{ReasoningTokens: 12}, "vllm", without("chat_template_kwargs", "kv_transfer_params")))
	if err != nil || got.Chat || !got.Completions || !strings.HasPrefix(got.Reason, "the model always reasons, and a test") || got.Fix == "" {
		t.Errorf("%v, %#v", err, got)
	}
}

func TestAProbeThatIsHeldUpKeepsWhatItHasDecided(t *testing.T) {
	for name, c := range map[string]struct {
		trouble     twist
		first, then wire.Kinds
	}{
		"a full queue": {answering(503, "response_format"), wire.AllKinds &^ wire.Structured, wire.AllKinds},
		"a crash":      {answering(0, "response_format"), wire.Reasoning | wire.ToolCalls, wire.AllKinds &^ wire.Structured},
	} {
		options := sim.Options{ReasoningTokens: 12}
		first, err := proveOn(t, disguised(t, options, "vllm", c.trouble))
		if err == nil || first.Proved() != c.first {
			t.Errorf("%s: %v, %#v", name, err, first)
		}
		// The second probe must not ask for what is decided.
		then, err := clientFor(t, disguised(t, options, "vllm", answering(503, "tools")), Options{}).ProbeContinuation(t.Context(), first, 0)
		if err != nil || then.Proved() != c.then {
			t.Errorf("%s, then: %v, %#v", name, err, then)
		}
	}
}

func TestPatienceBoundsOnlyTheKindsBesideText(t *testing.T) {
	got, err := clientFor(t, sim.Start(t, sim.Options{Speed: 1000, ReasoningTokens: 12}).URL, Options{}).ProbeContinuation(t.Context(), wire.Continuation{}, time.Nanosecond)
	if !errors.Is(err, ErrProbeSlow) || !got.Chat || got.Reasoning != (wire.Proof{}) {
		t.Errorf("%v, %#v", err, got)
	}
}

func TestEveryKindIsProvedOnRealLlamaServer(t *testing.T) {
	for _, args := range [][]string{nil, {"--reasoning", "off"}} {
		llama := testkit.StartLlamaThinker(t, args...)
		got, err := proveOn(t, llama.URL)
		if llama.Kill(); err != nil || got.Proved() != wire.AllKinds || got.Way != wire.ByFields || !got.KeepsGrammar || got.ToolCalls.Reason+got.Choices.Reason != "" {
			t.Errorf("%v: %v, %#v", args, err, got)
		}
	}
}

func TestAThinkingModelKeepsTextOnRealOllama(t *testing.T) {
	ollama := testkit.StartOllamaThinker(t)
	got, err := clientFor(t, ollama.URL, Options{Model: "thinker"}).ProbeContinuation(t.Context(), wire.Continuation{}, 0)
	// The parser of a template does not learn that thinking is open, and gives the rest of it as text.
	if err != nil || !got.OllamaChat || got.Proved() != wire.AllKinds&^wire.Reasoning || got.Reasoning.Fix == "" || got.ToolCalls.Reason+got.Structured.Reason != "" {
		t.Errorf("%v, %#v", err, got)
	}
}
