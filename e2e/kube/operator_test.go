package kube

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/replica/pool"
	"muster/internal/serve/api"
	"muster/internal/step/route/keys"
	"muster/internal/testkit"
)

// operator polls the admin API itself: a `muster status` for each look would
// take the CPU that the control plane needs.
type operator struct {
	*testkit.Operator
	t          *testing.T
	kubeconfig string
	server     api.Server
	client     *api.Client
}

func (o *operator) status() api.Status {
	o.t.Helper()
	server, err := api.Find(o.Dir)
	if err != nil {
		o.t.Fatal(err)
	}
	if server.PID != o.server.PID {
		secret, err := keys.OwnerSecret(o.Dir)
		if err != nil {
			o.t.Fatal(err)
		}
		o.server, o.client = server, server.Client(secret)
	}
	status, err := o.client.Status(o.t.Context(), "")
	if err != nil {
		o.t.Fatal(err)
	}
	return status
}

func (o *operator) awaitPool(what string, done func(api.Pool) bool) {
	o.t.Helper()
	testkit.Eventually(o.t, what, func() bool { return done(o.status().Pools[0]) })
}

func (o *operator) awaitReplicas(what string, done func([]api.Replica) bool) (replicas []api.Replica) {
	o.t.Helper()
	testkit.Eventually(o.t, what, func() bool {
		replicas = o.status().Replicas
		return done(replicas)
	})
	return replicas
}

// awaitServing waits until there are just so many replicas, and all serve.
func (o *operator) awaitServing(count int) []api.Replica {
	o.t.Helper()
	return o.awaitReplicas("the replicas to serve", func(replicas []api.Replica) bool {
		return len(replicas) == count && !slices.ContainsFunc(replicas, func(r api.Replica) bool { return r.State != pool.Serving })
	})
}

func warnsOf(text string) func(api.Pool) bool {
	return func(p api.Pool) bool { return strings.Contains(strings.Join(p.Warnings, "\n"), text) }
}
