package kube

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/serve/api"
	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

// briefCanary accepts a slower version, since noise would decide on a loaded machine.
var briefCanary = []string{"--canary", "2s", "--force"}

func deploy(image string, flags ...string) []string {
	return append([]string{"deploy", "--image", image}, flags...)
}

func testDeploy(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "deploy", 2, "router.replicas=1,store.persistent=true,settings.continuation=off")
	urls, operators := r.routers(1)
	o, before := operators[0], r.deployment()
	// The chart's router starts with no key, and serves nobody until one is made.
	chat := testkit.Chat{URL: urls[0], Prompt: "river", Tokens: 32}
	if answer := chat.Stream(t.Context()); answer.Status != http.StatusUnauthorized {
		t.Errorf("with no key, a request got %d: %v", answer.Status, answer.Err)
	}
	chat.Key = strings.TrimSpace(o.Run("token", "create", "app", "--scope", "infer"))
	traffic := testkit.KeepStreaming(t, 6, chat)

	expectExit(t, o.Try("rollback"), 2, "only one version")
	expectExit(t, o.Try("deploy", "--", "engine", "--port", "{port}"), 2, "--image IMAGE")
	expectExit(t, o.Try(deploy("engine:2", "--dry-run")...), 0, "At least 2 of 2")
	expectExit(t, o.Try(deploy("engine:typo")...), 1, "rolled back", "ImagePullBackOff")
	expectExit(t, o.Try(deploy("engine:crashes")...), 1, "rolled back", "status 3", "CUDA out of memory")
	expectExit(t, o.Try(deploy("engine:fails")...), 1, "rolled back", "the canary "+engines+"-canary")
	r.expectUntouched(before)
	r.awaitPods("engine", 2)

	var report struct {
		Result  string
		Canary  struct{ New struct{ Requests int } }
		Started []struct{ Replica string }
	}
	if o.JSON(&report, deploy("engine:2", briefCanary...)...); report.Result != "deployed" || report.Canary.New.Requests == 0 || len(report.Started) != 3 {
		t.Errorf("want a canary with traffic and then two Pods, got %+v", report)
	}
	r.expectImage("engine:2", 2)

	// Without a canary, a bad image reaches the Deployment, and is taken back.
	expectExit(t, o.Try(deploy("engine:typo", "--skip-canary")...), 1, "rolled back", "ImagePullBackOff")
	r.expectImage("engine:2", 2)
	o.Run(append([]string{"rollback"}, briefCanary...)...)
	r.expectImage("engine:1", 2)
	traffic.StopWhole()

	// Helm can go on with the release while its values name the image that runs.
	if output, err := r.helm("upgrade"); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
	if output, err := r.helm("upgrade", "--set", "engine.image=engine:3"); err == nil || !strings.Contains(output, `conflict with "muster"`) {
		t.Errorf("docs/reference/kubernetes.md says that Helm refuses to replace an image that muster set: %v\n%s", err, output)
	}
}

func testInterruptedDeploys(t *testing.T, cluster *kubetest.Cluster) {
	r := install(t, cluster, "interrupted", 1)
	o := r.operator()
	server, before := r.serve(o), r.deployment()
	// An old replica that is drained cannot be compared with, so the canary takes its whole time.
	o.Run("drain", o.awaitServing(1)[0].Name)
	comparing := func() {
		o.awaitPool("the canary", func(s api.Pool) bool { return s.Change != nil && strings.Contains(s.Change.Step, "compar") })
	}

	o.Run(deploy("engine:2", "--detach")...)
	comparing()
	o.Run("abort")
	r.awaitPods("engine", 1)
	o.awaitPool("the abort", func(s api.Pool) bool { return s.Change == nil })
	r.expectUntouched(before)

	o.Run(deploy("engine:2", "--detach", "--canary", "4s", "--force")...)
	comparing()
	server.Kill()
	r.serve(o).AwaitOutput("rolling Deployment")
	o.awaitPool("the next muster to finish", func(s api.Pool) bool { return s.Change == nil && s.Version.Image == "engine:2" })
	r.expectImage("engine:2", 1)

	// Its Pods fit nowhere, so this roll lasts until someone else's takes its place.
	r.edit(`{"template":{"spec":{"nodeSelector":{"gpu":"none"}}}}`)
	o.awaitPool("status to tell of the Pending Pod", warnsOf("cannot be scheduled"))
	rolling := o.Start(deploy("engine:1", "--skip-canary")...)
	o.awaitPool("the roll", func(s api.Pool) bool { return s.Change != nil && strings.HasPrefix(s.Change.Step, "waiting for") })
	r.edit(`{"template":{"spec":{"nodeSelector":null,"containers":[{"name":"engine","image":"engine:3"}]}}}`)
	if err := rolling.Wait(); err == nil || !strings.Contains(rolling.Output(), "someone else changed the version") {
		t.Errorf("the deploy ended with %v:\n%s", err, rolling.Output())
	}
	r.expectImage("engine:3", 1)
	o.awaitPool("muster to follow", func(s api.Pool) bool {
		return s.Version.Image == "engine:3" && s.Previous != nil && s.Previous.Image == "engine:2"
	})
}
