package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/serve/api"
	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

// expectDrill plays the scenarios, each given as "name: the start of its outcome".
func expectDrill(t *testing.T, o *operator, outcomes ...string) {
	t.Helper()
	args := []string{"--json", "drill", "--yes", "--phase", "200ms"}
	for _, outcome := range outcomes {
		name, _, _ := strings.Cut(outcome, ":")
		args = append(args, name)
	}
	var report struct {
		Scenarios []struct {
			Name, Status string
			Reasons      []string
		}
	}
	ran := o.Try(args...)
	if err := json.Unmarshal([]byte(ran.Stdout), &report); err != nil || len(report.Scenarios) != len(outcomes) {
		t.Fatalf("%v:\n%s%s", err, ran.Stderr, ran.Stdout)
	}
	for i, s := range report.Scenarios {
		status, reason, _ := strings.Cut(outcomes[i], ", ")
		if status != s.Name+": "+s.Status || !strings.Contains(strings.Join(s.Reasons, "\n"), reason) {
			t.Errorf("got %+v, want %s\n%s", s, outcomes[i], ran.Stderr)
		}
	}
}

func testDrill(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "drill", 2)
	o := r.operator()
	r.holdStreamsAt(o, http.MethodDelete, "")
	r.serve(o)
	version := o.awaitServing(2)[0].Version
	expectDrill(t, o, "kill: passed", "evict: passed", "deploy: passed", "bad-deploy: passed")
	r.expectImage("engine:1", 2)
	if now := o.awaitServing(2)[0].Version; now != version {
		t.Errorf("the drill changed the version from %s to %s, which would make the measurement stale", version, now)
	}
}

// holdStreamsAt keeps a drill's first victim from finishing its streams, from just
// before the call that ends its Pod. So they are open however late its signal comes.
func (r *release) holdStreamsAt(o *operator, method, subresource string) {
	var first sync.Once
	pods := r.awaitPods("engine", 2)
	r.Intercept(r.t, o.kubeconfig, func(call *http.Request) {
		for _, pod := range pods {
			if call.Method != method || !strings.HasSuffix(call.URL.Path, "/"+pod.Name+subresource) {
				continue
			}
			first.Do(func() {
				engine := fmt.Sprintf("http://%s:%d", pod.Status.PodIP, pod.Spec.Containers[0].Ports[0].ContainerPort)
				if err := holdStreams(call.Context(), engine); err != nil {
					r.t.Errorf("hold the streams of %s: %v", pod.Name, err)
				}
			})
		}
	})
}

// holdStreams hangs a simulated engine, and waits until it has a request.
func holdStreams(ctx context.Context, engine string) error {
	hung, err := http.Post(engine+"/sim/faults", "application/json", strings.NewReader(`{"hang":true}`))
	if err != nil {
		return err
	}
	hung.Body.Close()
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		response, err := http.Get(engine + "/sim/stats")
		if err != nil {
			return err
		}
		var stats struct{ Held int }
		err = json.NewDecoder(response.Body).Decode(&stats)
		if response.Body.Close(); err != nil || stats.Held > 0 {
			return err
		}
	}
	return ctx.Err()
}

func testDrillWithoutGate(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "ungated", 0)
	port := r.deployment().Spec.Template.Spec.Containers[0].Ports[0].ContainerPort
	r.edit(`{"replicas":2,"template":{"spec":{"containers":[{"name":"engine","command":["engine"],"args":["--host","0.0.0.0","--port","` + strconv.Itoa(int(port)) + `"]}]}}}`)
	o := r.operator()
	r.holdStreamsAt(o, http.MethodPost, "/eviction")
	server := r.serve(o)
	expectDrill(t, o, "evict: failed, behind `muster gate`", "hang: skipped, no way to pause", "slow: skipped, no way to slow", "cold: passed")

	// The next muster takes back the replica that a drill had added.
	o.Start("drill", "--yes", "--phase", "2s", "cold")
	testkit.Eventually(t, "the drill to add a replica", func() bool { return *r.deployment().Spec.Replicas == 3 })
	server.Kill()
	r.serve(o)
	r.awaitPods("engine", 2)
	o.awaitPool("that to end", func(s api.Pool) bool { return s.Change == nil })
	expectExit(t, o.Try("scale", "1"), 0, "is not behind `muster gate`")
}
