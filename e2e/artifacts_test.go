package e2e

import (
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"muster/internal/record/store"
	"muster/internal/testkit"
)

func TestEachStepReadsTheOneBefore(t *testing.T) {
	t.Parallel()
	trace := filepath.Join(t.TempDir(), "trace.jsonl")
	o, server, replicas := servePool(t, 2, testkit.SimCommand(t, "--slots", "2"), "--record-trace", trace)
	traffic := testkit.KeepStreaming(t, 1, testkit.Chat{URL: server.URL, Prompt: "confidential", Tokens: 20})
	o.Run("measure", "--replica", replicas[0].Name, "--target", "ttft=1s", "--max-requests", "50", "--input-tokens", "32", "--output-tokens", "8")
	traffic.StopWhole()
	o.AwaitServing(2)
	expectIn(t, lineOf(strings.ReplaceAll(o.Run("config"), "default  ", ""), "target"), "artifact: measurement", "ttft=1s")

	var sized struct{ Replicas int }
	o.JSON(&sized, "size", "--peak", "120/min", "--per-replica", "40/min")
	server.AwaitOutput("calls for 4 replicas")
	server.Stop()

	recorded, err := os.ReadFile(trace)
	if err != nil || !strings.Contains(string(recorded), `"output_tokens":20`) || strings.Contains(string(recorded), "confidential") {
		t.Errorf("the trace (%v):\n%s", err, recorded)
	}
	o.Serve(append([]string{"--"}, testkit.SimCommand(t, "--slots", "2", "--model", "other")...)...).AwaitOutput("does not run, so it is not used")
	o.AwaitServing(sized.Replicas)
}

func TestALockedStoreStopsNoInference(t *testing.T) {
	t.Parallel()
	o, server, replicas := servePool(t, 2, testkit.SimCommand(t))
	db, err := sql.Open("sqlite", filepath.Join(o.Dir, store.FileName)+"?_pragma=busy_timeout(60000)")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	db.SetMaxOpenConns(1)
	if _, err := db.Exec("BEGIN EXCLUSIVE"); err != nil {
		t.Fatal(err)
	}
	traffic := testkit.KeepStreaming(t, 2, testkit.Chat{URL: server.URL, Tokens: 50})
	send(t, syscall.SIGKILL, replicas[0].PID)
	testkit.Eventually(t, "status to report it", func() bool { return strings.Contains(o.Run("status", "--json"), "cannot be written") })
	awaitRestart(o, replicas[0])
	traffic.StopWhole()

	if _, err := db.Exec("ROLLBACK"); err != nil {
		t.Fatal(err)
	}
	awaitLog(t, o, "", "SIGKILL")
}
