package kube

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

// testSharedStore runs two of the chart's routers on the store that its Secret
// names, and sends every request and command to the one that does not lead.
func testSharedStore(t *testing.T, cluster *kubetest.Cluster) {
	t.Logf("the routers have in-cluster credentials: %t", kubetest.MountsTokens())
	// The traffic is several times what needs the second Pod.
	r := install(t, cluster, "shared", 1, "store.secret=postgres,settings.continuation=off,settings.allow-anonymous=true",
		"settings.autoscale=1:2,settings.per-replica=1/s,settings.spare=0")
	r.Call(t, http.MethodPost, r.core("secrets"), fmt.Sprintf(`{"metadata":{"name":"postgres"},"stringData":{"url":%q}}`, testkit.StartPostgres(t).NewStore(t)), nil)
	// One after the other, so that the first leads.
	r.Call(t, http.MethodPatch, r.apps("deployments/llm-muster"), `{"spec":{"replicas":1}}`, nil)
	leader := r.awaitPods("router", 1)[0]
	r.Call(t, http.MethodPatch, r.apps("deployments/llm-muster"), `{"spec":{"replicas":2}}`, nil)
	urls, operators := r.routers(2)
	other := slices.IndexFunc(r.pods("router"), func(pod corev1.Pod) bool { return pod.Name != leader.Name })
	follower, traffic := operators[other], stream(t, urls[other], 8)
	follower.AwaitServing(2)

	deploying := follower.Start(deploy("engine:2", "--skip-canary", "--as", "alice")...)
	testkit.Eventually(t, "the roll to begin", func() bool { return strings.Contains(deploying.Output(), "rolling Deployment") })
	// Its node is lost, and its Pod is then deleted.
	if err := r.Running(leader).Freeze(); err != nil {
		t.Fatal(err)
	}
	r.Call(t, http.MethodDelete, r.core("pods/"+leader.Name), `{"gracePeriodSeconds":0}`, nil)
	if err := deploying.Wait(); err != nil {
		t.Fatalf("the deploy: %v\n%s", err, deploying.Output())
	}
	r.expectImage("engine:2", 2)
	traffic.StopWhole()
	expectExit(t, follower.Try("log", "--kind", "deploy"), 0, "alice", "Deployed version")
	testkit.Eventually(t, "the lost router to be forgotten", func() bool {
		return strings.Contains(follower.Run("log", "--kind", "note"), "its Pod "+leader.Name+" has ended")
	})
	if log := follower.Run("log", "--kind", "autoscale"); strings.Count(log, "Scaling from 1 to 2") != 1 {
		t.Errorf("the one decision should have one entry:\n%s", log)
	}
}
