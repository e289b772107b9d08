package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"muster/internal/testkit"
)

func TestARequestThatPausesAnyReplicaLeavesThePoolServing(t *testing.T) {
	t.Parallel()
	o, server, _ := servePool(t, 2, testkit.SimCommand(t, "--speed", "0.25", "--pause-on", "compile", "--pause-for", "12s"))
	traffic := testkit.KeepStreaming(t, 4, testkit.Chat{URL: server.URL, Tokens: 400})
	pausing := testkit.Chat{URL: server.URL, Prompt: "compile a kernel", Tokens: 5}.Stream(t.Context())
	expectSameText(t, traffic.StopWhole())
	if totals := counts(o); pausing.Err != nil || totals.Ejections != 1 || totals.Restarts != 0 || totals.Continuations == 0 {
		t.Errorf("it got %v, and the counts are %+v", pausing.Err, totals)
	}
	o.AwaitServing(2)
}

func TestAStreamThatCannotBeContinuedSitsOutAPause(t *testing.T) {
	t.Parallel()
	o, server, replicas := servePool(t, 2, testkit.SimCommand(t, "--speed", "0.25", "--pause-on", "compile", "--pause-for", "12s"), "--continuation", "off")
	traffic := testkit.KeepStreaming(t, 4, testkit.Chat{URL: server.URL, Tokens: 400})
	if a := (testkit.Chat{URL: replicas[0].URL, Prompt: "compile a kernel", Tokens: 1}).Stream(t.Context()); a.Err != nil {
		t.Fatal(a.Err)
	}
	traffic.StopWhole()
	if totals := counts(o); totals.Ejections != 1 {
		t.Errorf("the counts are %+v", totals)
	}
}

func TestTheOperatorsWarmUpRunsBeforeAReplicaServes(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "warm.jsonl")
	requests := `{"messages":[{"role":"user","content":"compile"}],"max_tokens":1}` + "\n" + `{"url":"/v1/nowhere","body":{}}`
	if err := os.WriteFile(file, []byte(requests), 0o600); err != nil {
		t.Fatal(err)
	}
	replica, o := testkit.StartSim(t, "--pause-on", "compile", "--pause-for", "1h"), testkit.NewOperator(t)
	o.Serve("--replica", replica.URL, "--replica", testkit.StartSim(t).URL, "--warm-up", file)
	testkit.Eventually(t, "one to be held at the first request, and one to fail the second", func() bool {
		status := o.Run("status")
		return strings.Contains(status, "warming up: request 1 of warm.jsonl") && strings.Contains(status, "request 2 of warm.jsonl failed")
	})
	o.AwaitServing(1)
}

func TestAReplicaThatLeaksStaysOutUntilItIsAccepted(t *testing.T) {
	t.Parallel()
	command := testkit.SimCommand(t, "--keep-state")
	o, server, _ := servePool(t, 2, command)
	if ran := o.Try("check"); ran.Code != 1 {
		t.Fatalf("%+v", ran)
	}
	expectOut := func(count int) {
		t.Helper()
		o.AwaitReplicas("all to be out", func(replicas []testkit.Replica) bool {
			return len(replicas) == count && strings.Count(fmt.Sprint(replicas), "unhealthy") == count
		})
		if status, _ := call(t, http.MethodGet, server.URL+"/health", "", ""); status != http.StatusServiceUnavailable {
			t.Errorf("/health gave %d", status)
		}
		expectIn(t, o.Run("status"), "it keeps state", "muster accept r1")
	}
	expectOut(2)
	server.Stop()
	server = o.Serve(append([]string{"--replicas", "3", "--"}, command...)...)
	expectOut(3)
	expectIn(t, o.Run("accept", "r1", "--why", "only one tenant"), "Accepted r1, r2, r3")
	o.AwaitServing(3)
}

// vllmWithAdapters is a simulated replica that lists as vLLM does, and serves
// the adapter "tuned" only while loaded is set.
func vllmWithAdapters(t *testing.T, loaded *atomic.Bool) string {
	target, err := url.Parse(testkit.StartSim(t).URL)
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(target))
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) {
		models := `{"id":"sim","owned_by":"vllm"}`
		if loaded.Load() {
			models += `,{"id":"tuned","owned_by":"vllm","parent":"sim"}`
		}
		fmt.Fprintf(w, `{"data":[%s]}`, models)
	})
	front := httptest.NewServer(mux)
	t.Cleanup(front.Close)
	return front.URL
}

func TestAnAdapterIsServedAsSoonAsItIsLoaded(t *testing.T) {
	t.Parallel()
	var first, second atomic.Bool
	o := testkit.NewOperator(t)
	server := o.Serve("--replica", vllmWithAdapters(t, &first), "--replica", vllmWithAdapters(t, &second))
	o.AwaitServing(2)
	tuned := testkit.Chat{URL: server.URL, Model: "tuned", Prompt: "hi", Tokens: 2}
	if a := tuned.Stream(t.Context()); a.Err == nil {
		t.Error("it was served before it was loaded")
	}
	second.Store(true)
	for range 4 {
		if a := tuned.Stream(t.Context()); a.Err != nil || a.Replica != "u2" {
			t.Fatalf("%q answered %v", a.Replica, a.Err)
		}
	}
	_, listing := call(t, http.MethodGet, server.URL+"/v1/models", "", "")
	expectIn(t, listing, `"tuned"`)
	first.Store(true)
	testkit.Eventually(t, "u1 to serve it too", func() bool { return tuned.Stream(t.Context()).Replica == "u1" })
	if totals := counts(o); totals.Ejections != 0 {
		t.Errorf("the counts are %+v", totals)
	}
}
