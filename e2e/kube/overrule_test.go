package kube

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/replica/pool"
	"muster/internal/serve/api"
	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

func testDrainDuringDeploy(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "overrule", 2)
	o := r.operator()
	r.serve(o)
	failing := o.awaitServing(2)[0].Name
	deploying := o.Start(deploy("engine:2", "--canary", "1h")...)
	testkit.Eventually(t, "the canary's trial", func() bool { return strings.Contains(deploying.Output(), "comparing") })
	o.Run("drain", failing)
	o.Run("rollback")
	if deploying.Wait() == nil {
		t.Error("the deploy that was rolled back succeeded")
	}
	r.expectImage("engine:1", 2)
	o.awaitReplicas("the drain to stand", func(replicas []api.Replica) bool {
		return len(replicas) == 2 && slices.ContainsFunc(replicas, func(r api.Replica) bool { return r.Name == failing && r.State == pool.Drained })
	})
	o.Run("resume", failing)
	o.awaitServing(2)
}
