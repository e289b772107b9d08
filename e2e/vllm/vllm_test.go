package vllm

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/testkit"
)

// startLimit is for a start on a machine that runs every other test meanwhile.
const startLimit = 10 * time.Minute

// rig is a muster with two replicas of its own, which outlive it.
type rig struct {
	*testkit.Operator
	server   *testkit.Server
	replicas []testkit.Replica
	command  []string
}

func TestOnRealVLLM(t *testing.T) {
	// With thinking off its text has no end, which a stream that is to be cut needs. A request can turn it on.
	command := append(testkit.VLLMCommand(t), "--default-chat-template-kwargs", `{"enable_thinking":false}`)
	g := &rig{Operator: testkit.NewOperator(t), command: command}
	g.Env = testkit.VLLMEnv(t)
	g.server = g.Serve(slices.Concat([]string{"--keep-replicas", "--alias", "*", "--replicas", "2", "--"}, command)...)
	g.awaitBoth(t)
	g.AwaitKinds()

	// The order matters: the first needs replicas that have served nobody, and the last two end some.
	t.Run("a first logprobs or schema request harms nothing", g.firstUses)
	t.Run("the SDKs get what the engine gives", g.sdks)
	t.Run("other routes give what the engine gives", g.otherRoutes)
	t.Run("a bad schema is the client's fault", g.badSchema)
	t.Run("Codex's requests", func(t *testing.T) { testkit.CodexTurn(t, g.server.URL, "thinker") })
	t.Run("Claude Code's requests", func(t *testing.T) { testkit.ClaudeCodeTurn(t, g.server.URL, "claude-opus") })
	t.Run("each kind of answer is continued", func(t *testing.T) { everyKind.CutEach(t, g.replicas[0].URL, 6, 45, 60) })
	t.Run("a kill breaks no stream of any kind", g.killUnderEveryKind)
	g.awaitBoth(t)
	g.server.Stop()
	t.Run("up passes the five steps", g.up)
}

func (g *rig) awaitBoth(t *testing.T) {
	t.Helper()
	// Each look starts a process, which takes the CPU from the replicas that are starting.
	for deadline := time.Now().Add(startLimit); ; time.Sleep(3 * time.Second) {
		if g.replicas = g.Replicas(); len(g.replicas) == 2 && g.replicas[0].State == "serving" && g.replicas[1].State == "serving" {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v the replicas are %+v", startLimit, g.replicas)
		}
	}
}

func (g *rig) count(t *testing.T, name string) int64 {
	t.Helper()
	count := gjson.Get(g.Run("--json", "status"), "pools.0.counts."+name)
	if !count.Exists() {
		t.Fatalf("status does not count %s", name)
	}
	return count.Int()
}

// post may be called from any goroutine.
func post(t *testing.T, url, body string) (int, string) {
	t.Helper()
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		t.Error(err)
		return 0, ""
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil {
		t.Error(err)
	}
	return response.StatusCode, string(reply)
}

// vLLM compiles a kernel or a grammar for each of these, and is silent
// meanwhile. The replicas started with an empty cache of kernels.
func (g *rig) firstUses(t *testing.T) {
	traffic := testkit.KeepStreaming(t, 2, testkit.Chat{URL: g.server.URL, Model: "thinker", Tokens: 200})
	var requests sync.WaitGroup
	for fields, path := range map[string]string{
		`"logprobs":true,"top_logprobs":2`: "choices.0.logprobs.content.0.top_logprobs.1.token",
		`"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":` + testkit.ThinkerSchema + `}}`: "choices.0.message.content|@fromstr|answer",
	} {
		for range g.replicas {
			requests.Go(func() {
				status, reply := post(t, g.server.URL+"/v1/chat/completions", `{"model":"thinker","max_tokens":60,"messages":[{"role":"user","content":"hi"}],`+fields+`}`)
				if status != http.StatusOK || !gjson.Get(reply, path).Exists() {
					t.Errorf("%s: %d, and no %s in %s", fields, status, path, reply)
				}
			})
		}
	}
	requests.Wait()
	traffic.StopWhole()
	samePID := func(a, b testkit.Replica) bool { return a.PID == b.PID }
	if now := g.Replicas(); g.count(t, "restarts") != 0 || !slices.EqualFunc(now, g.replicas, samePID) {
		t.Errorf("the replicas were %+v, and are %+v", g.replicas, now)
	}
}

func (g *rig) otherRoutes(t *testing.T) {
	const hi = `"messages":[{"role":"user","content":"hi"}]`
	for _, c := range []struct {
		path, fields, compared string
		status                 int
	}{
		{"/tokenize", hi, "tokens", http.StatusOK},
		{"/detokenize", `"tokens":[104,105]`, "prompt", http.StatusOK},
		{"/v1/completions", `"prompt":"hi"`, "[choices.0.text,usage.completion_tokens]", http.StatusOK},
		{"/v1/chat/completions", hi + `,"n":2,"max_tokens":5`, "choices.#.message.content", http.StatusOK},
		{"/v1/chat/completions", hi + `,"temperature":-1`, "error.message", http.StatusBadRequest},
		{"/v1/chat/completions", `"messages":[{"role":"user","content":"` + strings.Repeat("1", testkit.ThinkerContext) + `"}]`, "error.message", http.StatusBadRequest},
		{"/v1/embeddings", `"input":"hi"`, "data", http.StatusNotFound},
	} {
		body := `{"model":"thinker",` + c.fields + `}`
		status, got := post(t, g.server.URL+c.path, body)
		ownStatus, own := post(t, g.replicas[0].URL+c.path, body)
		if status != c.status || ownStatus != c.status || gjson.Get(got, c.compared).Raw != gjson.Get(own, c.compared).Raw {
			t.Errorf("%s %.80s:\nthrough muster   %d %s\nthe engine's own %d %s", c.path, c.fields, status, got, ownStatus, own)
		}
	}
}

// vLLM reports it inside a stream that it has begun, or just breaks the stream.
func (g *rig) badSchema(t *testing.T) {
	const hi, schema = `"messages":[{"role":"user","content":"hi"}],"max_tokens":9`, `"schema":{"type":"nope"}`
	for path, fields := range map[string]string{
		"/v1/chat/completions": hi + `,"response_format":{"type":"json_schema","json_schema":{"name":"a",` + schema + `}}`,
		"/v1/messages":         hi + `,"output_config":{"format":{"type":"json_schema",` + schema + `}}`,
		"/v1/responses":        `"input":"hi","text":{"format":{"type":"json_schema","name":"a",` + schema + `}}`,
	} {
		status, reply := post(t, g.server.URL+path, `{"model":"thinker","stream":true,`+fields+`}`)
		if status != http.StatusBadRequest || !strings.Contains(reply, "Invalid type: nope") {
			t.Errorf("%s: %d %s", path, status, reply)
		}
	}
}

// up adopts the two replicas, which saves their start.
func (g *rig) up(t *testing.T) {
	flags := fmt.Sprintf("--once --url %s --peak 6/min --target ttft=60s,tpot=5s --budget 2m --max-requests 50 --input-tokens 64 --output-tokens 32 --", g.replicas[0].URL)
	up := g.Start(slices.Concat([]string{"--json", "up"}, testkit.AnyPorts, strings.Fields(flags), g.command)...)
	err, output := up.Wait(), up.Output()
	var got json.RawMessage
	_, result, _ := strings.Cut(output, "\n{")
	if err != nil || json.NewDecoder(strings.NewReader("{"+result)).Decode(&got) != nil {
		t.Fatalf("muster up: %v\n%s", err, output)
	}
	t.Log(output)
	for path, want := range map[string]string{
		"measurement.simulated": "false", "sizing.replicas": "2", "drill.passed": "true", "drill.scenarios.#.passed": "[true,true]",
	} {
		if value := gjson.GetBytes(got, path); value.String() != want {
			t.Errorf("%s is %s, want %s", path, value, want)
		}
	}
	g.Run("verify")
}
