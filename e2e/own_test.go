package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func TestAnotherFineTuneUnderOneNameGetsNoTrafficUntilAccepted(t *testing.T) {
	tuned := filepath.Join(t.TempDir(), "tiny.gguf")
	if err := testkit.WriteTinyModel(tuned, testkit.ModelOptions{Seed: 1}); err != nil {
		t.Fatal(err)
	}
	flags := []string{"--replica", testkit.StartLlama(t, "-m", tuned).URL, "--replica", testkit.StartLlama(t).URL, "--replica", testkit.StartLlama(t).URL}
	o := testkit.NewOperator(t)
	server := o.Serve(flags...)
	o.AwaitReplicas("the odd one to be named", func(r []testkit.Replica) bool { return len(r) == 3 && strings.Contains(r[0].Reason, "other weights") })
	o.AwaitServing(2)
	o.Run("accept", "u1", "--why", "a trial")
	server.Stop()
	o.Serve(flags...)
	o.AwaitServing(3)
	expectIn(t, o.Run("check"), "in a way that was accepted")
}

func TestTheEnginesOfARenamedPoolAreStopped(t *testing.T) {
	t.Parallel()
	o, server, before := servePool(t, 1, testkit.SimCommand(t), "--keep-replicas")
	server.Stop()
	if !alive(before[0].PID) {
		t.Fatal("the replica was not kept")
	}
	renamed := o.Serve(slices.Concat([]string{"--pool", "renamed", "--"}, testkit.SimCommand(t))...)
	if awaitText(t, renamed.Process, "left running for pool default"); alive(before[0].PID) {
		t.Error("the old pool's engine runs on")
	}
}
