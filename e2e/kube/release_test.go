package kube

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

const (
	chart   = "../../deploy/helm/muster"
	engines = "llm-muster-engine"
)

// TestKubernetes shares one control plane among releases in namespaces of their own.
func TestKubernetes(t *testing.T) {
	muster := fmt.Sprintf("exec %q ", testkit.Binary(t))
	// A slow engine holds many streams open for little CPU.
	engine := func(flags string) kubetest.Image {
		return kubetest.Image{Program: "engine", Script: muster + `sim --speed 0.25 "$@" ` + flags}
	}
	cluster := kubetest.Start(t, map[string]kubetest.Image{
		"muster:test": {Program: "muster", Script: muster + `"$@"`},
		// Copying the binary for each of some sixty Pods would be much of the tests' time.
		"muster:linked":  {Program: "muster", Script: fmt.Sprintf(`[ "$1" = gate ] && exec /bin/ln -s %q "$3"; `, testkit.Binary(t)) + muster + `"$@"`},
		"engine:1":       engine(""),
		"engine:2":       engine("--engine-version 2"),
		"engine:3":       engine("--engine-version 3"),
		"engine:fails":   engine("--fail-requests"),
		"engine:crashes": {Program: "engine", Script: "echo CUDA out of memory; exit 3"},
	})
	// They mostly wait, so they run all at once, which t.Parallel would not allow on few cores.
	var running sync.WaitGroup
	for name, test := range map[string]func(*testing.T, *kubetest.Cluster){
		"no end of a Pod breaks a stream": testNoStreamBreaks,
		"deploy and roll back":            testDeploy,
		"deploys that are interrupted":    testInterruptedDeploys,
		"drill":                           testDrill,
		"drill without the gate":          testDrillWithoutGate,
		"routers that share a store":      testSharedStore,
		"other writers":                   testOtherWriters,
		"measure and autoscale":           testMeasureAndAutoscale,
		"the chart's own values":          testChartInstalls,
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, cluster) }) })
	}
	running.Wait()
	t.Run("the API server restarts", func(t *testing.T) { testAPIServerRestart(t, cluster) })
}

// release is the chart, installed as llm with simulated engines.
type release struct {
	*kubetest.Cluster
	t          *testing.T
	namespace  string
	routerPort int
	values     []string
}

// install starts no router unless the values ask for one.
func install(t *testing.T, cluster *kubetest.Cluster, namespace string, replicas int, values ...string) *release {
	t.Helper()
	r := &release{Cluster: cluster, t: t, namespace: namespace, routerPort: testkit.FreePort(t)}
	r.values = append([]string{
		"image.tag=linked", "router.replicas=0", "router.preStopSeconds=1", "store.persistent=false",
		fmt.Sprintf("router.port=%d,router.adminPort=%d,engine.port=%d", r.routerPort, testkit.FreePort(t), testkit.FreePort(t)),
		"engine.enabled=true,engine.image=engine:1,engine.minReadySeconds=0", fmt.Sprintf("engine.replicas=%d", replicas),
	}, values...)
	if output, err := r.helm("install", "--create-namespace"); err != nil {
		t.Fatalf("helm install: %v\n%s", err, output)
	}
	t.Cleanup(func() {
		var list corev1.PodList
		if t.Failed() && r.Try(http.MethodGet, r.core("pods"), "", &list) == nil {
			for _, pod := range list.Items {
				t.Logf("%s: %+v\n%s", pod.Name, pod.Status.ContainerStatuses, r.Running(pod).Output())
			}
		}
		for _, name := range []string{"llm-muster", engines} {
			// Their processes would slow the other tests. All end with the cluster anyway.
			_ = r.Try(http.MethodPatch, r.apps("deployments/"+name), `{"spec":{"replicas":0}}`, nil)
		}
	})
	r.awaitPods("engine", replicas)
	return r
}

func (r *release) helm(verb string, flags ...string) (string, error) {
	args := []string{verb, "llm", chart, "-n", r.namespace, "--set-json", `engine.command=["engine","--port","{port}"]`}
	for _, value := range r.values {
		args = append(args, "--set", value)
	}
	return r.Helm(r.t, append(args, flags...)...)
}

func (r *release) core(path string) string { return "/api/v1/namespaces/" + r.namespace + "/" + path }

func (r *release) apps(path string) string {
	return "/apis/apps/v1/namespaces/" + r.namespace + "/" + path
}

// operator has the chart's ServiceAccount, and no other way into the cluster.
func (r *release) operator() *operator {
	r.t.Helper()
	kubeconfig, err := r.KubeconfigOf(r.namespace, "llm-muster")
	if err != nil {
		r.t.Fatal(err)
	}
	o := &operator{Operator: testkit.NewOperator(r.t), t: r.t, kubeconfig: kubeconfig}
	o.Env = []string{"KUBECONFIG=" + kubeconfig}
	return o
}

// serve runs a router outside the cluster, and waits until it has seen the Pods.
func (r *release) serve(o *operator, flags ...string) *testkit.Server {
	r.t.Helper()
	server := o.Serve(append([]string{"--deployment", engines}, flags...)...)
	server.AwaitOutput("Pool default serves")
	return server
}

// routers returns the URL of each router Pod, and an operator as if by `kubectl exec`.
func (r *release) routers(count int) (urls []string, operators []*operator) {
	r.t.Helper()
	for _, pod := range r.awaitPods("router", count) {
		running, o := r.Running(pod), r.operator()
		o.Dir = running.Path("/var/lib/muster/state")
		urls, operators = append(urls, fmt.Sprintf("http://%s:%d", running.IP, r.routerPort)), append(operators, o)
		r.t.Cleanup(func() {
			if output := running.Output(); r.t.Failed() || strings.Contains(output, "DATA RACE") {
				r.t.Errorf("%s wrote:\n%s", pod.Name, output)
			}
		})
	}
	return urls, operators
}

func (r *release) pods(component string) []corev1.Pod {
	r.t.Helper()
	var list corev1.PodList
	r.Call(r.t, http.MethodGet, r.core("pods?labelSelector=app.kubernetes.io/component="+component), "", &list)
	return list.Items
}

// awaitPods waits until there are just so many, all Ready and none ending, nor any of the images named.
func (r *release) awaitPods(component string, count int, gone ...string) (pods []corev1.Pod) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprintf("%d %s Pods", count, component), func() bool {
		pods = r.pods(component)
		return len(pods) == count && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			statuses := pod.Status.ContainerStatuses
			return pod.DeletionTimestamp != nil || len(statuses) == 0 || !statuses[0].Ready || slices.Contains(gone, pod.Spec.Containers[0].Image)
		})
	})
	return pods
}

func (r *release) deployment() (d appsv1.Deployment) {
	r.t.Helper()
	r.Call(r.t, http.MethodGet, r.apps("deployments/"+engines), "", &d)
	return d
}

// edit changes the engines' Deployment as someone else would.
func (r *release) edit(spec string) {
	r.t.Helper()
	r.Call(r.t, http.MethodPatch, r.apps("deployments/"+engines), `{"spec":`+spec+`}`, nil)
}

func (r *release) setImage(image string) {
	r.t.Helper()
	r.edit(`{"template":{"spec":{"containers":[{"name":"engine","image":"` + image + `"}]}}}`)
}

// expectImage checks the Deployment, and that its Pods come to be so many of that image.
func (r *release) expectImage(image string, count int) {
	r.t.Helper()
	if got := r.deployment().Spec.Template.Spec.Containers[0].Image; got != image {
		r.t.Fatalf("the Deployment has %s, want %s", got, image)
	}
	others := slices.DeleteFunc([]string{"engine:1", "engine:2", "engine:3", "engine:fails"}, func(other string) bool { return other == image })
	r.awaitPods("engine", count, others...)
}

func (r *release) expectUntouched(before appsv1.Deployment) {
	r.t.Helper()
	if after := r.deployment(); after.Generation != before.Generation {
		r.t.Errorf("the Deployment was changed:\n%+v\nto\n%+v", before.Spec, after.Spec)
	}
}

// expectExit runs a command that must end with that code, having said all the parts.
func expectExit(t *testing.T, ran testkit.Ran, code int, parts ...string) {
	t.Helper()
	said := ran.Stdout + ran.Stderr
	if ran.Code != code || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(said, part) }) {
		t.Errorf("got exit %d, want %d and %q in:\n%s", ran.Code, code, parts, said)
	}
}

// stream keeps answers of about a second open.
func stream(t *testing.T, url string, clients int) *testkit.Traffic {
	t.Helper()
	return testkit.KeepStreaming(t, clients, testkit.Chat{URL: url, Tokens: 32})
}
