package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/shirou/gopsutil/v4/process"

	"muster/internal/step/drill"
	"muster/internal/testkit"
)

// quickDrill has the shortest useful phases.
var quickDrill = []string{"drill", "--yes", "--phase", "400ms"}

// drillSim has a short context, which keeps the drill's long streams short.
func drillSim(t *testing.T) []string {
	return testkit.SimCommand(t, "--slots", "4", "--context-length", "320")
}

// runDrill returns a drill's report, whose verdict must agree with the exit code.
func runDrill(t *testing.T, o *testkit.Operator, args ...string) (report drill.Report) {
	t.Helper()
	ran := o.Try(slices.Concat(quickDrill, []string{"--json"}, args)...)
	if err := json.Unmarshal([]byte(ran.Stdout), &report); err != nil || ran.Code != map[bool]int{true: 0, false: 1}[report.Passed] {
		t.Fatalf("exit %d, %v\n%s%s", ran.Code, err, ran.Stderr, ran.Stdout)
	}
	return report
}

func expectAllPassed(t *testing.T, report drill.Report, names []string) {
	t.Helper()
	var passed []string
	for _, s := range report.Scenarios {
		if t.Log(s.Row(), s.Hit, s.Reasons, s.Notes, s.Problems); s.Passed && s.Hit > 0 {
			passed = append(passed, s.Name)
		}
	}
	if !report.Passed || !slices.Equal(passed, names) {
		t.Errorf("%s Of %v, only %v passed.", report.Summary, names, passed)
	}
}

func TestEveryDrillScenarioPassesOnSim(t *testing.T) {
	t.Parallel()
	o := testkit.NewOperator(t)
	o.Run("size", "--peak", "4/s", "--per-replica", "4/s")
	o.Serve(slices.Concat([]string{"--target", "ttft=10s", "--concurrency", "4", "--"}, drillSim(t))...)
	version := o.AwaitServing(2)[0].Version

	junit := filepath.Join(t.TempDir(), "drill.xml")
	report := runDrill(t, o, "--junit", junit)
	expectAllPassed(t, report, drill.Names())
	if !report.Simulated || report.Rate != 4 {
		t.Errorf("the load was %s", report.Load())
	}
	written, _ := os.ReadFile(junit)
	expectIn(t, string(written), `tests="9" failures="0" skipped="0"`)

	// It leaves the pool as it found it, and its traffic was no demand.
	if replicas := o.AwaitServing(2); len(replicas) != 2 || replicas[0].Version != version || replicas[1].Version != version {
		t.Errorf("the pool was on %s, and is now %+v", version, replicas)
	}
	var status struct {
		Pools []struct{ Live *struct{ Requests int } }
	}
	if o.JSON(&status, "status"); status.Pools[0].Live.Requests != 0 {
		t.Errorf("%d requests counted as real", status.Pools[0].Live.Requests)
	}
	expectIn(t, o.Run(append(quickDrill, "kill")...), "kill: passed", "serving  22", "against #", "The drill passed (simulated)")
	expectIn(t, o.Run("log"), report.Summary[:40])
}

func TestEveryDrillScenarioPassesOnLlama(t *testing.T) {
	t.Parallel()
	o, _, _ := servePool(t, 2, testkit.LlamaCommand(t), "--concurrency", "4")
	report := runDrill(t, o, "--rate", "4/s")
	expectAllPassed(t, report, drill.Names())
	if report.Simulated {
		t.Error("it is labelled as simulated")
	}
}

func TestADrillRefusesOrFailsAPoolThatIsNotFit(t *testing.T) {
	t.Parallel()
	o, _, replicas := servePool(t, 2, drillSim(t), "--drain-timeout", "1ms")
	refused := func(code int, part string, args ...string) {
		t.Helper()
		if ran := o.Try(args...); ran.Code != code || !strings.Contains(ran.Stderr, part) {
			t.Errorf("%v: want exit %d with %q, got %d\n%s", args, code, part, ran.Code, ran.Stderr)
		}
	}
	refused(2, "pass --yes", "drill", "kill")
	refused(2, "choose among", "drill", "--yes", "kil")
	refused(2, "--junit", "drill", "--yes", "--junit", filepath.Join(o.Dir, "no", "such.xml"))
	o.Run("drain", replicas[0].Name)
	refused(1, "already degraded", "drill", "--yes")
	o.Run("resume", replicas[0].Name)
	if now := o.Replicas(); now[0].PID != replicas[0].PID || now[1].PID != replicas[1].PID {
		t.Errorf("a refused drill touched the pool: %+v", now)
	}

	failed := func(scenario, reason string) {
		t.Helper()
		report := runDrill(t, o, scenario)
		expectIn(t, string(report.Scenarios[0].Status)+": "+strings.Join(report.Scenarios[0].Reasons, "; "), "failed: ", reason)
	}
	failed("deploy", "did not drain")
	o.Run("size", "--peak", "4/s", "--per-replica", "2/s", "--spare", "0")
	failed("kill", "too small")
}

func frozen(pid int) bool {
	status, err := (&process.Process{Pid: int32(pid)}).Status()
	return err == nil && status[0] == process.Stop
}

func TestADrillUndoesItsFaultHoweverItEnds(t *testing.T) {
	t.Parallel()
	flags := []string{"--stall-timeout", "1h"}
	o, server, replicas := servePool(t, 2, drillSim(t), flags...)
	anyFrozen := func() bool {
		return slices.ContainsFunc(replicas, func(r testkit.Replica) bool { return frozen(r.PID) })
	}
	freeze := func() *testkit.Process {
		command := o.Start(append(quickDrill, "hang")...)
		testkit.Eventually(t, "a replica to be frozen", anyFrozen)
		return command
	}

	command := freeze()
	send(t, syscall.SIGINT, command.PID)
	if err := command.Wait(); err == nil || anyFrozen() {
		t.Errorf("after Ctrl-C the drill ended with %v; a replica is frozen: %v", err, anyFrozen())
	}
	expectIn(t, command.Output(), "did not pass", "interrupted")
	expectIn(t, o.Run("log"), "did not pass")
	o.AwaitServing(2)

	freeze()
	send(t, syscall.SIGKILL, server.PID)
	_ = server.Wait() // it was killed
	o.Serve(slices.Concat(flags, []string{"--replicas", "2", "--"}, drillSim(t))...)
	if o.AwaitServing(2); anyFrozen() {
		t.Error("a replica is still frozen after muster's restart")
	}
}
