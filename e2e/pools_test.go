package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/testkit"
)

func TestSeveralPoolsShareOneAddressAndReload(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "muster.yaml")
	write := func(pools ...string) {
		if err := os.WriteFile(file, []byte("continuation: off\npools:\n"+strings.Join(pools, "")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pool := func(name string, replicas int, more string) string {
		return fmt.Sprintf("  %s:\n    command: %s sim --port {port} --model %[1]s-model\n    replicas: %[3]d\n    %s\n", name, testkit.Binary(t), replicas, more)
	}
	write(pool("chat", 2, "alias: [assistant]"), pool("code", 1, ""))
	o := testkit.NewOperator(t)
	o.Env = []string{"MUSTER_CONFIG=" + file}
	server := o.Serve()
	o.AwaitServing(3)

	_, models := call(t, http.MethodGet, server.URL+"/v1/models", "", "")
	expectIn(t, models, "chat-model", "code-model", "assistant")
	if a := ask(t, testkit.Chat{URL: server.URL, Model: "nope"}); a.Status != http.StatusNotFound || !strings.Contains(a.Err.Error(), "code-model") {
		t.Errorf("an unknown model gave %v", a.Err)
	}
	chat := testkit.KeepStreaming(t, 4, testkit.Chat{URL: server.URL, Model: "assistant", Tokens: 100})
	code := testkit.KeepStreaming(t, 2, testkit.Chat{URL: server.URL, Model: "code-model", Tokens: 300})

	before := o.Replicas()
	write(pool("chat", 1, "polcy: work"))
	if ran := o.Try("reload"); ran.Code != 2 || !strings.Contains(ran.Stderr, "policy") || len(o.Replicas()) != len(before) {
		t.Errorf("a bad file gave exit %d and %s", ran.Code, ran.Stderr)
	}

	code.Last()
	write(pool("chat", 1, "alias: [assistant]\n    policy: round-robin"), pool("tiny", 1, ""))
	send(t, syscall.SIGHUP, server.PID)
	server.AwaitOutput(`Reloaded; changed: policy, pool code \(removed\), pool tiny \(added\), replicas`)
	code.StopWhole()
	chat.StopWhole()
	after := o.AwaitServing(2)
	if len(after) != 2 || after[1].Pool != "tiny" || slices.ContainsFunc(before, func(r testkit.Replica) bool { return r.Pool == "code" && alive(r.PID) }) {
		t.Errorf("after the reload: %+v", after)
	}
	awaitLog(t, o, "--pool chat", "policy work -> round-robin")
	expectIn(t, o.Run("config", "--pool", "chat"), "round-robin", "line 7")

	write(pool("chat", 1, ""))
	o.Run("reload")
	if a := ask(t, testkit.Chat{URL: server.URL, Model: "tiny-model"}); a.Status != http.StatusNotFound {
		t.Errorf("a removed pool's model gave %d", a.Status)
	}

	expectSteps := func(want string) {
		t.Helper()
		site := filepath.Join(t.TempDir(), "site")
		o.Run("export", site)
		page := readFile(t, filepath.Join(site, "thread.md"))
		if strings.Count(page, "\n## Pool ") != 1 || !strings.Contains(page, "\n## Pool "+want) {
			t.Errorf("want only the steps of %s:\n%s", want, page)
		}
	}
	expectSteps("chat")
	server.Stop()
	write(pool("tiny", 1, "")) // one comes back unchanged, and one goes while no server runs
	o.Serve()
	o.AwaitServing(1)
	expectSteps("tiny")
}

func TestAReplicaThatDiffersGetsNoTrafficUntilAccepted(t *testing.T) {
	t.Parallel()
	odd := testkit.StartSim(t, "--context-length", "2048")
	flags := []string{"--replica", testkit.StartSim(t).URL, "--replica", odd.URL, "--replica", testkit.StartSim(t).URL}
	o := testkit.NewOperator(t)
	server := o.Serve(flags...)
	o.AwaitReplicas("the odd one to be named", func(replicas []testkit.Replica) bool {
		return len(replicas) == 3 && strings.Contains(replicas[1].Reason, "context length is 2048")
	})
	testkit.KeepStreaming(t, 6, testkit.Chat{URL: server.URL, Tokens: 20}).StopWhole()
	if seen := simStats(t, odd.URL).Seen; seen != 0 {
		t.Errorf("it was sent %d requests", seen)
	}
	o.Run("accept", odd.URL, "--why", "our prompts are short")
	server.Stop()
	o.Serve(flags...)
	o.AwaitServing(3)
	expectIn(t, o.Run("log"), "our prompts are short")
}

func TestAPoolAtZeroStartsAReplicaForItsFirstRequest(t *testing.T) {
	t.Parallel()
	o := testkit.NewOperator(t)
	flags := slices.Concat([]string{"--autoscale", "0:2", "--spare", "0", "--"}, testkit.SimCommand(t))
	if ran := o.Try(slices.Concat([]string{"serve"}, testkit.AnyPorts, flags)...); ran.Code != 2 || !strings.Contains(ran.Stderr, "--per-replica") {
		t.Errorf("with no rate: exit %d, %s", ran.Code, ran.Stderr)
	}
	server := o.Serve(append([]string{"--per-replica", "10/s"}, flags...)...)
	o.AwaitServing(1)
	o.Run("scale", "0")
	if a := ask(t, testkit.Chat{URL: server.URL}); a.Err != nil {
		t.Error(a.Err)
	}
	awaitLog(t, o, "--json", `"autoscale"`)
}
