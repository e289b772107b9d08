package e2e

import (
	"net/http"
	"slices"
	"syscall"
	"testing"

	"muster/internal/testkit"
)

// Continuation is off in these tests, so that only draining can save a stream.
var noContinuation = []string{"--continuation", "off"}

func TestNoRemovalBreaksAStreamOnLlamaServer(t *testing.T) {
	command := testkit.LlamaCommand(t)
	o, server, replicas := servePool(t, 3, command, noContinuation...)
	traffic := testkit.KeepStreaming(t, 12, testkit.Chat{URL: server.URL, Model: "tiny", Tokens: 200})

	drained := replicas[0]
	o.Run("drain", drained.Name)
	metrics := func() string {
		_, text := call(t, http.MethodGet, drained.URL+"/metrics", "", "")
		return text
	}
	before := metrics()
	expectIn(t, before, "llamacpp:requests_processing 0\n", "llamacpp:requests_deferred 0\n")
	for range 3 {
		if a := (testkit.Chat{URL: server.URL, Model: "tiny", Prompt: "hi", Tokens: 5}).Stream(t.Context()); a.Err != nil {
			t.Fatal(a.Err)
		}
	}
	if decodes := "llamacpp:n_decode_total"; lineOf(metrics(), decodes) != lineOf(before, decodes) {
		t.Error("the drained engine went on generating")
	}
	o.Run("resume", drained.Name)

	o.Run("scale", "2")
	o.Run(append([]string{"deploy", "--canary", "2s", "--force", "--"}, append(command, "--seed", "1")...)...)
	for _, r := range replicas {
		if alive(r.PID) {
			t.Errorf("%s of the old version is still running", r.Name)
		}
	}
	o.AwaitServing(2)
	traffic.StopWhole()
	if retries := counts(o).Retries; retries != 0 {
		t.Errorf("%d requests met a replica that was going away", retries)
	}
}

func TestStoppingMusterDrainsFirstAndLeavesNoChild(t *testing.T) {
	t.Parallel()
	o, server, replicas := servePool(t, 2, testkit.SimCommand(t), noContinuation...)
	traffic := testkit.KeepStreaming(t, 6, testkit.Chat{URL: server.URL, Tokens: 300})
	traffic.Last()
	send(t, syscall.SIGINT, server.PID)
	traffic.StopWhole()
	if err := server.Wait(); err != nil {
		t.Errorf("muster ended with %v", err)
	}
	if slices.ContainsFunc(replicas, func(r testkit.Replica) bool { return alive(r.PID) }) {
		t.Error("a replica outlived muster")
	}
	expectIn(t, o.Run("log"), "drain")
	o.Run("verify")
}

func TestReplicasGivenByURLAreAddedDrainedAndRemoved(t *testing.T) {
	t.Parallel()
	first, second := testkit.StartSim(t), testkit.StartSim(t)
	o := testkit.NewOperator(t)
	flags := append([]string{"--replica", first.URL}, noContinuation...)
	server := o.Serve(flags...)
	o.AwaitServing(1)
	traffic := testkit.KeepStreaming(t, 4, testkit.Chat{URL: server.URL, Tokens: 100})

	o.Run("add", second.URL, "--why", "more room", "--as", "the night shift")
	o.Run("drain", first.URL)
	before := simStats(t, first.URL)
	traffic.StopWhole()
	if after := simStats(t, first.URL); before.Held != 0 || after != before {
		t.Errorf("the drained engine had %+v, then %+v", before, after)
	}

	server.Stop()
	o.Serve(flags...)
	if replicas := o.AwaitServing(1); len(replicas) != 2 || replicas[0].State != "drained" {
		t.Errorf("after a restart: %+v", replicas)
	}
	o.Run("remove", first.URL)
	if replicas := o.Replicas(); len(replicas) != 1 || !alive(first.PID) {
		t.Errorf("after the removal: %+v; an engine that muster does not own must stay up", replicas)
	}
	expectIn(t, o.Run("log"), "more room", "the night shift")
}

func TestADrainThatTimesOutMovesItsStreams(t *testing.T) {
	t.Parallel()
	o, server, replicas := servePool(t, 2, testkit.SimCommand(t), "--drain-timeout", "100ms")
	setFaults := func(faults string) {
		for _, r := range replicas {
			call(t, http.MethodPost, r.URL+"/sim/faults", "", faults)
		}
	}
	// An answer then takes over a minute, so none ends before the drain.
	setFaults(`{"slowdown": 20}`)
	traffic := testkit.KeepStreaming(t, 4, testkit.Chat{URL: server.URL, Tokens: 600})
	o.Run("drain", replicas[0].Name)
	testkit.Eventually(t, "the engine to let go", func() bool { return simStats(t, replicas[0].URL).Held == 0 })
	setFaults(`{}`)
	expectSameText(t, traffic.StopWhole())
	if totals := counts(o); totals.Continuations == 0 || totals.Ejections != 0 {
		t.Errorf("counts: %+v", totals)
	}
}
