package measure_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/replica/sim"
	"muster/internal/testkit"
	"muster/internal/traffic/workload"
)

// agentBodies each have a system prompt of 300 words, and ask for 3 tokens.
var agentBodies = map[string]string{
	workload.ResponsesPath: `{"model":"theirs","instructions":"RULES","input":"Hello","max_output_tokens":3}`,
	workload.MessagesPath:  `{"model":"theirs","system":"RULES","messages":[{"role":"user","content":"Hello"}],"max_tokens":3}`,
}

func measureBodies(t *testing.T, url, path, wantPath string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "bodies.jsonl")
	if err := os.WriteFile(file, []byte(strings.Replace(agentBodies[path], "RULES", strings.Repeat("the ", 300), 1)+"\n{}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	trace, err := workload.ReadTrace(file, workload.ReadOptions{SkipBadRows: true})
	if err != nil {
		t.Fatal(err)
	}
	job := jobFor(t, url)
	job.Mix, job.MaxRequests = workload.TraceMix(trace), 60
	report := run(t, job)
	if m := report.Mix; m.Path != wantPath || m.InputTokens < 300 || m.OutputTokens != 3 {
		t.Errorf("%s: measured %s at %s, want %s", path, m, m.Path, wantPath)
	}
	if !warns(report, "1 row left out, as bad rows: line 2") {
		t.Errorf("the row that was left out is not among %q", report.Warnings)
	}
}

func TestBodiesGoOverChatOnlyWhereTheEngineLacksTheirRoute(t *testing.T) {
	t.Parallel()
	chatOnly := small
	chatOnly.NoMessages = true
	measureBodies(t, sim.Start(t, small).URL, workload.MessagesPath, workload.MessagesPath)
	for path := range agentBodies {
		measureBodies(t, sim.Start(t, chatOnly).URL, path, workload.ChatPath)
	}
}

func TestLlamaIsMeasuredOnItsOwnRoutes(t *testing.T) {
	llama := testkit.StartLlama(t)
	for path := range agentBodies {
		measureBodies(t, llama.URL, path, path)
	}
}
