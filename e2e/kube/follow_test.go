package kube

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"muster/internal/serve/api"
	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

func testOtherWriters(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "writers", 2)
	o, before := r.operator(), r.deployment()
	refused := func(flags ...string) testkit.Ran {
		return o.Try(slices.Concat([]string{"serve"}, testkit.AnyPorts, flags)...)
	}
	expectExit(t, refused("--deployment", "llm-muster"), 1, `cannot get resource "deployments"`, "Role")
	expectExit(t, refused("--deployment", engines, "--container-port", "grpc"), 2, "no port named grpc")

	// Neither a sizing, a start, a reload nor a stop changes the Deployment.
	o.Run("size", "--peak", "5/s", "--per-replica", "1/s")
	server := r.serve(o)
	o.Run("reload")
	o.awaitPool("the sizing's warning", warnsOf("calls for 6 replicas, and the pool has 2"))
	server.Stop()
	r.expectUntouched(before)
	pods := r.awaitPods("engine", 2)

	r.edit(`{"replicas":3}`)
	server = r.serve(o)
	o.awaitServing(3)
	expectExit(t, o.Try("add", "http://127.0.0.1:1"), 2, "none can be added by URL")

	// A Pod that is not Ready is sent nothing, though it answers; its streams go on.
	traffic, unready := stream(t, server.URL, 6), r.Running(pods[0])
	unready.FailReadiness.Store(true)
	o.awaitReplicas("the Pod to be empty", func(replicas []api.Replica) bool {
		return slices.ContainsFunc(replicas, func(r api.Replica) bool {
			return r.Name == pods[0].Name && r.Reason == "its Pod is not Ready" && r.InFlight == 0
		})
	})
	unready.FailReadiness.Store(false)
	traffic.StopWhole()
	r.Running(pods[1]).Crash()
	testkit.Eventually(t, "the container's restart", func() bool {
		return slices.ContainsFunc(r.pods("engine"), func(pod corev1.Pod) bool { return pod.Status.ContainerStatuses[0].RestartCount == 1 })
	})
	r.awaitPods("engine", 3)
	o.awaitServing(3)

	// Kubernetes would take the newest Pod; muster names another, and then spares the busy one.
	o.Run("remove", pods[0].Name)
	left := o.awaitServing(2)
	newest := left[slices.IndexFunc(left, func(r api.Replica) bool { return r.Name != pods[1].Name })].Name
	o.Run("drain", pods[1].Name)
	long := testkit.KeepStreaming(t, 1, testkit.Chat{URL: server.URL, Tokens: 64})
	o.Run("scale", "1")
	if long.StopWhole(); r.awaitPods("engine", 1)[0].Name != newest {
		t.Errorf("the busy Pod %s was not the one kept", newest)
	}

	// A Pod with the same labels is not the Deployment's.
	stranger := corev1.Pod{ObjectMeta: before.Spec.Template.ObjectMeta, Spec: before.Spec.Template.Spec}
	stranger.Name = "stranger"
	body, _ := json.Marshal(stranger)
	r.Call(t, http.MethodPost, r.core("pods"), string(body), nil)
	r.awaitPods("engine", 2)
	r.Call(t, http.MethodPost, "/apis/autoscaling/v1/namespaces/writers/horizontalpodautoscalers",
		fmt.Sprintf(`{"metadata":{"name":"keda"},"spec":{"maxReplicas":4,"scaleTargetRef":{"apiVersion":"apps/v1","kind":"Deployment","name":%q}}}`, engines), nil)
	expectExit(t, o.Try("scale", "2"), 2, "HorizontalPodAutoscaler keda")
	if replicas := o.status().Replicas; len(replicas) != 1 {
		t.Errorf("got %+v, want only %s", replicas, newest)
	}
	r.Call(t, http.MethodDelete, r.core("pods/stranger"), "", nil)

	r.Call(t, http.MethodDelete, r.apps("deployments/"+engines), "", nil)
	o.awaitPool("status to tell of the deletion", warnsOf("has been deleted"))
	expectExit(t, o.Try("scale", "2"), 2, "there is no Deployment writers/"+engines)
}

func testMeasureAndAutoscale(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "measure", 2, "image.tag=test") // These Pods really copy the gate.
	o, before := r.operator(), r.deployment()
	server := r.serve(o, "--autoscale", "3:4", "--autoscale-dry-run", "--per-replica", "100/s")
	pod := o.awaitServing(2)[0].Name

	var measurement struct {
		Rate float64 `json:"rate_per_s"`
	}
	o.JSON(&measurement, "measure", "--replica", pod, "--target", "ttft=20s", "--percentile", "50",
		"--input-tokens", "16", "--output-tokens", "2", "--budget", "10s", "--max-requests", "100")
	if measurement.Rate <= 0 {
		t.Errorf("the measurement has no rate")
	}
	o.awaitServing(2)
	o.awaitPool("a dry run to publish its count", func(s api.Pool) bool { return s.Desired == 3 })
	r.expectUntouched(before)

	server.Stop()
	r.serve(o, "--autoscale", "3:4", "--per-replica", "100/s")
	r.awaitPods("engine", 3)
	o.awaitServing(3)
}
