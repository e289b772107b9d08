package e2e

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"muster/internal/testkit"
)

// noting wraps an engine's command so that each start leaves its pid in a file.
func noting(pidFile string, command []string) []string {
	return append([]string{"sh", "-c", `echo $$ >>"$0"; exec "$@"`, pidFile}, command...)
}

func TestBadInputNamesItsCauseAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { taken.Close() })
	sim := testkit.SimCommand(t)
	crashing := []string{"sh", "-c", "echo cannot open the weights >&2; exit 3", "{port}"}
	// Only the first to make the folder finds room, as if it had filled the GPU.
	crowded := func() []string {
		return append([]string{"sh", "-c", `mkdir "$0" || { echo CUDA out of memory >&2; exit 1; }; exec "$@"`, filepath.Join(t.TempDir(), "gpu")}, sim...)
	}
	const up = "up --once --peak 120/min --target ttft=2s --max-requests 50"
	for name, c := range map[string]struct {
		args    string
		command []string
		code    int
		says    []string
	}{
		"a malformed rate":        {"up --peak 120 --target ttft=2s", sim, 2, []string{"120/min"}},
		"a malformed target":      {"up --peak 2/s --target ttft=2", sim, 2, []string{"unit", "ttft=2s"}},
		"no target":               {"up --peak 2/s", sim, 2, []string{"--target"}},
		"no peak":                 {"up --target ttft=2s", sim, 2, []string{"--peak"}},
		"no port":                 {up, sim[:2], 2, []string{"{port}"}},
		"no port to serve":        {"serve", sim[:2], 2, []string{"{port}"}},
		"a port in use":           {up + " --listen " + taken.Addr().String(), sim, 1, []string{"already in use", "--listen"}},
		"an exit at start":        {up, crashing, 1, []string{"cannot open the weights"}},
		"an exit at serve":        {"serve --replicas 2", crashing, 1, []string{"cannot open the weights"}},
		"a wrong key":             {up + " --engine-key-env WRONG", append(sim, "--api-key", "right-secret"), 2, []string{"refused", "--engine-key-env"}},
		"a wrong key at serve":    {"serve", append(sim, "--api-key", "right-secret"), 2, []string{"refused", "--engine-key-env"}},
		"an unknown model":        {up + " --model nope", sim, 2, []string{"nope", "sim"}},
		"an unreachable target":   {"up --peak 2/s --target ttft=1ms --budget 20s", sim, 2, []string{"idle", "ttft"}},
		"too many for the GPUs":   {up + " --per-replica 10/min --gpus 0,1 --output-tokens 4", sim, 1, []string{"13 replicas", "room for 2"}},
		"a weak estimate":         {up + " --peak 9000/s --output-tokens 4", append(sim, "--slots", "1", "--service-time", "50ms"), 1, []string{"weak estimate", "A peak of", "--replicas N"}},
		"too many for the memory": {"serve --replicas 3", crowded(), 1, []string{"1 of 3", "out of memory"}},
	} {
		t.Run(name, func(t *testing.T) {
			o := testkit.NewOperator(t)
			o.Env = []string{"WRONG=wrong-secret"}
			pidFile := filepath.Join(t.TempDir(), "pids")
			words := strings.Fields(c.args)
			ran := o.Try(slices.Concat(words[:1], testkit.AnyPorts, words[1:], []string{"--"}, noting(pidFile, c.command))...)
			if ran.Code != c.code || strings.Contains(ran.Stderr+ran.Stdout, "-secret") {
				t.Errorf("exit %d, want %d and no secret:\n%s", ran.Code, c.code, ran.Stderr)
			}
			expectIn(t, ran.Stderr, c.says...)
			pids, _ := os.ReadFile(pidFile) // there is none if nothing was started
			for _, word := range strings.Fields(string(pids)) {
				if pid, _ := strconv.Atoi(word); alive(pid) {
					t.Errorf("child %d is still running", pid)
				}
			}
			if len(pids) > 0 {
				o.Run("verify")
			}
		})
	}
}

func TestASecondServeOnTheSameFolderIsRefused(t *testing.T) {
	t.Parallel()
	o, server, replicas := servePool(t, 1, testkit.SimCommand(t))
	ran := o.Try(slices.Concat([]string{"serve"}, testkit.AnyPorts, []string{"--"}, testkit.SimCommand(t))...)
	if ran.Code != 1 {
		t.Errorf("exit %d", ran.Code)
	}
	expectIn(t, ran.Stderr, "already serving", strconv.Itoa(server.PID), "--dir")
	if now := o.Replicas(); !slices.Equal(now, replicas) {
		t.Errorf("the first server had %v, and has %v", replicas, now)
	}
}
