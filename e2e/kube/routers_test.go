package kube

import (
	"strings"
	"testing"

	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

// testSharedStore sends every request and command to the router that does not lead.
func testSharedStore(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "shared", 1)
	store := "MUSTER_STORE=" + testkit.StartPostgres(t).NewStore(t)
	leader, follower := r.operator(), r.operator()
	leader.Env, follower.Env = append(leader.Env, store), append(follower.Env, store)
	// Any steady traffic at all needs the second Pod.
	flags := []string{"--continuation", "off", "--drain-timeout", "10s", "--autoscale", "1:2", "--per-replica", "1/min", "--spare", "0"}
	leading := r.serve(leader, flags...)
	traffic := stream(t, r.serve(follower, flags...).URL, 4)
	follower.AwaitServing(2)

	deploying := follower.Start(deploy("engine:2", "--skip-canary", "--as", "alice")...)
	testkit.Eventually(t, "the roll to begin", func() bool { return strings.Contains(deploying.Output(), "rolling Deployment") })
	leading.Kill()
	if err := deploying.Wait(); err != nil {
		t.Fatalf("the deploy: %v\n%s", err, deploying.Output())
	}
	r.expectImage("engine:2", 2)
	traffic.StopWhole()
	expectExit(t, follower.Try("log", "--kind", "deploy"), 0, "alice", "Deployed version")
	if log := follower.Run("log", "--kind", "autoscale"); strings.Count(log, "Scaling from 1 to 2") != 1 {
		t.Errorf("the one decision should have one entry:\n%s", log)
	}
}
