package kube

import (
	"fmt"
	"net/http"
	"slices"
	"testing"

	"muster/internal/serve/api"
	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

// testNoStreamBreaks runs two of the chart's routers, which share nothing.
func testNoStreamBreaks(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "streams", 3, "router.replicas=2,settings.continuation=off,settings.allow-anonymous=true")
	urls, operators := r.routers(2)
	traffic := []*testkit.Traffic{stream(t, urls[0], 6), stream(t, urls[1], 6)}
	// settled returns a Pod that holds a stream, once both routers serve on all.
	settled := func(count int) string {
		r.awaitPods("engine", count, "engine:1")
		var busy string
		for _, o := range operators {
			o.awaitReplicas("the router to follow", func(replicas []api.Replica) bool {
				i := slices.IndexFunc(replicas, func(r api.Replica) bool { return r.InFlight > 0 })
				if i >= 0 {
					busy = replicas[i].Name
				}
				return i >= 0 && len(replicas) == count && !slices.ContainsFunc(replicas, func(r api.Replica) bool { return r.State != "serving" })
			})
		}
		return busy
	}

	r.setImage("engine:2")
	victim := settled(3)
	testkit.Eventually(t, "the budget to allow an eviction", func() bool {
		return r.Try(http.MethodPost, r.core("pods/"+victim+"/eviction"), fmt.Sprintf(`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":%q}}`, victim), nil) == nil
	})
	r.Call(t, http.MethodDelete, r.core("pods/"+settled(3)), "", nil)
	settled(3)
	operators[0].Run("scale", "2")
	settled(2)
	r.edit(`{"replicas":1}`)
	settled(1)

	used := map[string]bool{}
	for _, clients := range traffic {
		for _, exchange := range clients.StopWhole() {
			used[exchange.Replica] = true
		}
	}
	if len(used) < 6 {
		t.Errorf("the streams met only %d Pods: %v", len(used), used)
	}
	expectExit(t, operators[1].Try("log"), 0, "Drained "+victim)
}

func testAPIServerRestart(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "restart", 2)
	o := r.operator()
	traffic := stream(t, r.serve(o, "--continuation", "off").URL, 6)

	r.StopAPIServer()
	o.awaitPool("status to tell of the API server", warnsOf("routing goes on with the Pods last seen"))
	for _, change := range [][]string{{"scale", "3"}, {"deploy", "--image", "engine:2"}, {"remove", o.awaitServing(2)[0].Name}} {
		expectExit(t, o.Try(change...), 1, "nothing was changed", "the Kubernetes API server does not answer")
	}
	r.StartAPIServer(t)
	o.awaitPool("the warning to clear", func(s api.Pool) bool { return len(s.Warnings) == 0 })
	// The controllers may take long to come back, so this asks nothing of them. It
	// raises the count: at a lower one, a controller that had missed the deletion could end the other Pod.
	deleted := o.awaitServing(2)[0].Name
	r.Call(t, http.MethodDelete, r.core("pods/"+deleted), "", nil)
	r.edit(`{"replicas":3}`)
	o.awaitPool("the watches to work again", func(s api.Pool) bool { return s.Desired == 3 })
	o.awaitReplicas("the deleted Pod to go", func(replicas []api.Replica) bool {
		return !slices.ContainsFunc(replicas, func(r api.Replica) bool { return r.Name == deleted })
	})
	traffic.StopWhole()
}
