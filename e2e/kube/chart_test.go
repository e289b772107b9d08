package kube

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

func TestChartRenders(t *testing.T) {
	vllm := []string{"-f", chart + "/values-vllm.yaml"}
	for name, c := range map[string]struct {
		flags      []string
		has, lacks []string
		refused    bool
	}{
		"no values": {
			has:   []string{"kind: Deployment", "kind: Role\n", "kind: PodDisruptionBudget", "readinessProbe", "livenessProbe", "drain-timeout: 120s", "require-key: true"},
			lacks: []string{"component: engine", "ClusterRole", `"*"`},
		},
		"grace follows the drain timeout": {
			flags: append(vllm, "--set", "drainTimeoutSeconds=600"),
			has:   []string{"drain-timeout: 600s", "terminationGracePeriodSeconds: 620", "--drain-timeout=605s", "terminationGracePeriodSeconds: 640"},
		},
		"a shared store": {
			flags: []string{"--set", "router.replicas=3,store.secret=postgres"},
			has:   []string{"MUSTER_STORE", `secretKeyRef: {name: "postgres"`}, lacks: []string{"PersistentVolumeClaim", "--store"},
		},
		"watching only":         {flags: []string{"--set", "rbac.changes=false"}, lacks: []string{"patch", "[create", "delete"}},
		"routers on one SQLite": {flags: []string{"--set", "router.replicas=2"}, refused: true, has: []string{"store.secret"}},
		"a password in values":  {flags: []string{"--set", "settings.store=postgres://x"}, refused: true, has: []string{"store.secret"}},
		"an engine with no port": {
			flags: append(vllm, "--set", "engine.command={vllm,serve}"), refused: true, has: []string{"127.0.0.1:{port}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := kubetest.Helm(t, os.DevNull, append([]string{"template", "llm", chart}, c.flags...)...)
			output = regexp.MustCompile(`(?m)^ *#.*$`).ReplaceAllString(output, "")
			in := func(part string) bool { return strings.Contains(output, part) }
			if (err != nil) != c.refused || slices.ContainsFunc(c.lacks, in) || slices.ContainsFunc(c.has, func(part string) bool { return !in(part) }) {
				t.Errorf("error %v; want %q and none of %q in:\n%s", err, c.has, c.lacks, output)
			}
		})
	}
}

// testChartInstalls has the API server judge the chart as it is shipped, whose images no Pod can pull here.
func testChartInstalls(t *testing.T, cluster *kubetest.Cluster) {
	// The router must meet the strictest Pod Security level.
	cluster.Call(t, http.MethodPost, "/api/v1/namespaces", `{"metadata":{"name":"plain","labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`, nil)
	for namespace, flags := range map[string][]string{"plain": nil, "vllm": {"--create-namespace", "-f", chart + "/values-vllm.yaml"}} {
		if output, err := cluster.Helm(t, append([]string{"install", "llm", chart, "-n", namespace}, flags...)...); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
	}
	plain := release{Cluster: cluster, t: t, namespace: "plain"}
	testkit.Eventually(t, "the router's Pod to be admitted", func() bool { return len(plain.pods("router")) == 1 })

	for _, denied := range []string{
		`"resource":"secrets","verb":"get"`, `"resource":"pods","subresource":"exec","verb":"create"`,
		`"group":"apps","resource":"deployments","name":"llm-muster","verb":"patch"`,
		`"group":"apps","resource":"deployments","name":"` + engines + `","verb":"delete"`,
	} {
		var review struct{ Status struct{ Allowed bool } }
		cluster.Call(t, http.MethodPost, "/apis/authorization.k8s.io/v1/subjectaccessreviews",
			fmt.Sprintf(`{"spec":{"user":"system:serviceaccount:plain:llm-muster","resourceAttributes":{"namespace":"plain",%s}}}`, denied), &review)
		if review.Status.Allowed {
			t.Errorf("the Role allows %s", denied)
		}
	}
}
