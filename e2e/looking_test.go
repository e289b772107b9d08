package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/testkit"
)

func desired(o *testkit.Operator) int {
	var status struct{ Pools []struct{ Desired int } }
	o.JSON(&status, "status")
	return status.Pools[0].Desired
}

func TestLookingLeavesAServingPoolAsItIs(t *testing.T) {
	t.Parallel()
	o, tail := testkit.NewOperator(t), append([]string{"--"}, testkit.SimCommand(t)...)
	o.Run("size", "--peak", "1/s", "--per-replica", "1/s")
	server := o.Serve(tail...)
	o.AwaitServing(2)
	o.Run("scale", "3")
	o.Run(slices.Concat(strings.Fields("measure --target ttft=5s --max-requests 50 --input-tokens 8 --output-tokens 2 --"), testkit.SimCommand(t, "--slots", "4"))...)
	expectIn(t, o.Try("size", "--peak", "1/s", "--per-replica", "1/s", "--spare", "0").Stderr, "serving pool is unchanged")
	server.AwaitOutput("`muster reload` applies it")
	send(t, syscall.SIGHUP, server.PID)
	server.AwaitOutput("no setting has changed")
	if config := o.Run("config"); desired(o) != 3 || strings.Contains(config, "measurement") {
		t.Errorf("after a SIGHUP there are %d replicas, with:\n%s", desired(o), config)
	}
	server.Stop()
	o.Serve(tail...)
	o.AwaitServing(3)
	expectIn(t, o.Run("reload"), "the count goes from 3 to 1")
	o.AwaitServing(1)
}

func TestASizingFromAURLGivesTheSameModelItsCount(t *testing.T) {
	t.Parallel()
	o := testkit.NewOperator(t)
	o.Run(append(strings.Fields("measure --target ttft=5s --max-requests 50 --input-tokens 8 --output-tokens 2 --url"), testkit.StartSim(t).URL)...)
	o.Run("size", "--peak", "1/h")
	o.Serve(append([]string{"--"}, testkit.SimCommand(t)...)...).AwaitOutput("on 2 of 2 replicas")
}

func TestAnUpThatIsRefusedLeavesNoSizing(t *testing.T) {
	t.Parallel()
	o := testkit.NewOperator(t)
	flags := strings.Fields("--once --peak 100000/s --target ttft=5s --max-requests 50 --input-tokens 8 --output-tokens 2 --gpus 0 --")
	if ran := o.Try(slices.Concat([]string{"up"}, testkit.AnyPorts, flags, testkit.SimCommand(t))...); ran.Code == 0 || !strings.Contains(ran.Stderr, "The measurement is kept") {
		t.Fatalf("up gave %+v", ran)
	}
	if log := o.Run("log", "--json"); !strings.Contains(log, `"measurement"`) || strings.Contains(log, `"sizing"`) {
		t.Errorf("the thread holds %s", log)
	}
}

func TestASIGHUPDuringAChangeIsAppliedAfterIt(t *testing.T) {
	t.Parallel()
	o, file := testkit.NewOperator(t), filepath.Join(t.TempDir(), "muster.yaml")
	putFile(t, file, "replicas: 1\n")
	server := o.Serve(append([]string{"--config", file, "--"}, testkit.SimCommand(t)...)...)
	o.AwaitServing(1)
	deploy := o.Start("deploy", "--restart", "--canary", "1h")
	awaitText(t, deploy, "comparing")
	putFile(t, file, "replicas: 2\n")
	send(t, syscall.SIGHUP, server.PID)
	server.AwaitOutput(`waiting for "deploy" to end`)
	o.Run("rollback")
	server.AwaitOutput("Reloaded; changed: replicas")
	if o.AwaitServing(2); deploy.Wait() == nil {
		t.Error("the deploy that was rolled back succeeded")
	}
}

func TestADrainStopsADrillAndStands(t *testing.T) {
	t.Parallel()
	o, _, _ := servePool(t, 3, testkit.SimCommand(t))
	drill := o.Start("drill", "drain", "--yes", "--phase", "10m")
	awaitText(t, drill, "drilling")
	o.Run("drain", "r2", "--why", "its GPU is failing")
	if drill.Wait() == nil {
		t.Error("the drill passed")
	}
	expectIn(t, drill.Output(), "asked to drain r2")
	for _, r := range o.AwaitServing(2) {
		if (r.State == "drained") != (r.Name == "r2") {
			t.Errorf("%s is %s", r.Name, r.State)
		}
	}
}

func TestEveryRouterKeepsADrainThatCameDuringADeploy(t *testing.T) {
	t.Parallel()
	store, m := testkit.StartPostgres(t).NewStore(t), startMachines(t, 3)
	routers := serveRouters(t, store, 2, m.urls, m.flags()...)
	leader, follower := routers[0], routers[1]
	deploy := leader.Start(append([]string{"deploy", "--canary", "1h", "--"}, m.start("2")...)...)
	awaitText(t, deploy, "comparing")
	follower.Run("drain", "u3")
	follower.Run("rollback")
	expectDrained := func(r sharedRouter) {
		r.AwaitReplicas("u3 alone to be drained", func(replicas []testkit.Replica) bool {
			return len(replicas) == 3 && !slices.ContainsFunc(replicas, func(r testkit.Replica) bool {
				return r.State != map[bool]string{true: "drained", false: "serving"}[r.Name == "u3"]
			})
		})
	}
	expectDrained(leader)
	expectDrained(follower)

	// Nor does the next leader take up a sizing that was only a look.
	follower.Run("size", "--peak", "9/s", "--per-replica", "1/s", "--spare", "4")
	leader.server.AwaitOutput("calls for 13 replicas")
	leader.server.Stop()
	follower.server.AwaitOutput("this router leads now")
	expectDrained(follower)
	if config := follower.Run("config"); strings.Contains(config, "sizing") {
		t.Errorf("the next leader runs on:\n%s", config)
	}
	follower.Run("reload")
	expectIn(t, follower.Run("config"), "artifact: sizing")
}

func TestATrialStaysOffTheGPUsOfServingReplicas(t *testing.T) {
	t.Parallel()
	o, _, _ := servePool(t, 1, testkit.SimCommand(t), "--gpus", "0")
	trial := func(gpus string) testkit.Ran {
		flags := strings.Fields("measure --json --target ttft=5s --max-requests 50 --input-tokens 8 --output-tokens 2 --gpus " + gpus + " --")
		return o.Try(append(flags, testkit.SimCommand(t, "--model", "on-{gpus}")...)...)
	}
	expectIn(t, trial("0").Stderr, "leave too few of the GPUs 0")
	expectIn(t, trial("0,1").Stdout, `"on-1"`)
	expectIn(t, o.Try("size", "--peak", "1/s").Stderr, "not of what the pool runs")
}
