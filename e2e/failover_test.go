package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"muster/internal/testkit"
)

func TestKillingAReplicaBreaksNoStream(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T) ([]string, testkit.Chat){
		"sim": func(t *testing.T) ([]string, testkit.Chat) {
			return testkit.SimCommand(t, "--speed", "0.25"), testkit.Chat{Tokens: 100}
		},
		"llama-server": func(t *testing.T) ([]string, testkit.Chat) {
			return append(testkit.LlamaCommand(t), "-np", "20", "-c", "10240"), testkit.Chat{Model: "tiny", Tokens: 150}
		},
	} {
		t.Run(name, func(t *testing.T) {
			command, chat := setUp(t)
			o, server, replicas := servePool(t, 3, command)
			chat.URL = server.URL
			traffic := testkit.KeepStreaming(t, 60, chat)
			// A quick engine may have written all its answers before the router has
			// read them, and then a kill cuts none.
			kills := 0
			testkit.Eventually(t, "a kill to cut a stream", func() bool {
				victim := o.AwaitServing(3)[kills%3]
				send(t, syscall.SIGKILL, victim.PID)
				kills++
				awaitRestart(o, victim)
				return counts(o).Continuations > 0
			})
			expectSameText(t, traffic.StopWhole())

			o.AwaitServing(3)
			if totals := counts(o); totals.Ejections != kills || totals.Restarts != kills {
				t.Errorf("after %d kills: %+v", kills, totals)
			}
			awaitLog(t, o, "", replicas[0].Name, "killed")
		})
	}
}

func TestStreamsLeaveAReplicaThatHangsWithAGreenProbe(t *testing.T) {
	t.Parallel()
	o, server, replicas := servePool(t, 3, testkit.SimCommand(t, "--speed", "0.25", "--keep-alive", "200ms"))
	hung := replicas[0]
	traffic := testkit.KeepStreaming(t, 9, testkit.Chat{URL: server.URL, Tokens: 100})
	call(t, http.MethodPost, hung.URL+"/sim/faults", "", `{"hang": true}`)
	status, _ := call(t, http.MethodGet, hung.URL+"/health", "", "")
	exchanges := traffic.StopWhole()
	if status != http.StatusOK || counts(o).Continuations == 0 {
		t.Errorf("its probe gave %d, and the counts are %+v", status, counts(o))
	}
	expectSameText(t, exchanges)

	testkit.Eventually(t, "the hung replica to be replaced", func() bool { return !alive(hung.PID) })
	o.AwaitServing(3)
	awaitLog(t, o, "", "no output for")
}

func TestTheNextServeAdoptsTheReplicas(t *testing.T) {
	t.Parallel()
	command := testkit.SimCommand(t)
	pids := func(replicas []testkit.Replica) (pids []int) {
		for _, r := range replicas {
			pids = append(pids, r.PID)
		}
		return pids
	}
	o, server, first := servePool(t, 2, command)
	again := append([]string{"--keep-replicas", "--replicas", "2", "--"}, command...)
	for _, end := range []func(*testkit.Server){(*testkit.Server).Kill, (*testkit.Server).Stop} {
		end(server)
		server = o.Serve(again...)
		if now := pids(o.AwaitServing(2)); !slices.Equal(now, pids(first)) {
			t.Fatalf("the replicas were %v, and are %v", pids(first), now)
		}
	}
	if a := (testkit.Chat{URL: server.URL, Prompt: "hi", Tokens: 5}).Stream(t.Context()); a.Err != nil {
		t.Error(a.Err)
	}
}

func TestAPoisonRequestTakesNoThirdReplica(t *testing.T) {
	t.Parallel()
	_, server, replicas := servePool(t, 3, testkit.SimCommand(t, "--poison", "hemlock"))
	a := testkit.Chat{URL: server.URL, Prompt: "a cup of hemlock", Tokens: 5}.Stream(t.Context())
	expectIn(t, fmt.Sprint(a.Err), "not given to a third")
	// A dying process closes its sockets before it is gone.
	testkit.Eventually(t, "two replicas to die", func() bool {
		replicas = slices.DeleteFunc(replicas, func(r testkit.Replica) bool { return !alive(r.PID) })
		return len(replicas) <= 1
	})
	if len(replicas) == 0 || ask(t, testkit.Chat{URL: replicas[0].URL}).Err != nil {
		t.Error("no replica survived")
	}
}
