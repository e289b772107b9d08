// Package kube is the fleet of one Kubernetes Deployment's Pods.
//
// It keeps a copy of the Deployment, its ReplicaSets and its Pods by list and
// watch, and derives every event from that copy. It writes only when one of
// fleet.Orchestrator's methods or a fault is called, so any number of routers
// can run it, and a cluster that is away changes nothing that is reported.
package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/replica/fleet"
)

// startPatience is how long a start waits for an API server that does not answer.
const startPatience = 10 * time.Second

// Options say which Pods are the replicas.
type Options struct {
	Deployment string // NAME or NAMESPACE/NAME
	Kubeconfig string
	Container  string
	Port       string // a number, or the name of a container's port
	// HTTPS is set if the engines speak TLS.
	HTTPS bool
}

// Fleet is a fleet.Orchestrator.
type Fleet struct {
	opt    Options
	client *client
	name   string

	mu     sync.Mutex
	report func(fleet.Event)
	// deployment is the last one seen, and stays if it is deleted.
	deployment *appsv1.Deployment
	sets       map[types.UID]*replicaSet
	pods       map[types.UID]*corev1.Pod
	// synced is set once all three have been listed. Nothing is reported before.
	synced bool
	// members are the Pods reported as Added and not yet as Gone.
	members  map[types.UID]*member
	declared fleet.Declaration
	// failing holds what keeps each watch from working, and troubles what was last reported.
	failing, troubles map[string]string
}

var (
	_ fleet.Orchestrator = (*Fleet)(nil)
	_ fleet.Host         = (*Fleet)(nil)
)

// New reads the kubeconfig, and calls nobody. Its errors are invalid.Errorf.
func New(opt Options) (*Fleet, error) {
	namespace, name, found := strings.Cut(opt.Deployment, "/")
	if !found {
		namespace, name = "", opt.Deployment
	}
	c, err := connect(opt.Kubeconfig, namespace)
	if err != nil {
		return nil, err
	}
	return newFleet(opt, c, name), nil
}

func newFleet(opt Options, c *client, name string) *Fleet {
	return &Fleet{
		opt: opt, client: c, name: name,
		sets: map[types.UID]*replicaSet{}, pods: map[types.UID]*corev1.Pod{}, members: map[types.UID]*member{},
		failing: map[string]string{}, troubles: map[string]string{},
	}
}

func (f *Fleet) title() string { return "Deployment " + f.client.namespace + "/" + f.name }

// Run fails if the Deployment cannot be read at the start. Later failures are
// reported as Trouble, and leave the replicas as they were last seen.
func (f *Fleet) Run(ctx context.Context, report func(fleet.Event)) error {
	f.update(func() { f.report = report })
	sources := f.sources()
	for began := time.Now(); ; {
		err := f.listAll(ctx, sources)
		if err == nil {
			break
		} else if ctx.Err() != nil {
			return nil //nolint:nilerr // A stop during the start is no failure.
		} else if !errors.Is(err, fleet.ErrAway) || time.Since(began) > startPatience {
			return err
		}
		pause.For(ctx, retryEvery)
	}
	f.update(func() { f.synced = true })
	report(fleet.Event{Kind: fleet.Synced})

	var watching sync.WaitGroup
	for _, s := range sources {
		watching.Go(func() { f.follow(ctx, s) })
	}
	for pause.For(ctx, time.Second) {
		f.update(func() {}) // A Pod's deadline passes without any event.
	}
	watching.Wait()
	return nil
}

func (f *Fleet) listAll(ctx context.Context, sources []source) error {
	if err := f.Refresh(ctx); err != nil {
		return err
	}
	for _, s := range sources {
		if err := s.list(ctx); err != nil {
			return err
		}
	}
	return nil
}

// update changes the copy of the cluster, and reports what follows from that.
func (f *Fleet) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if change(); f.synced {
		f.reconcileLocked(time.Now())
	}
}

// Refresh reads the Deployment.
func (f *Fleet) Refresh(ctx context.Context) error {
	_, err := f.read(ctx)
	return err
}

func (f *Fleet) read(ctx context.Context) (*appsv1.Deployment, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	d, err := f.client.deployments.Get(ctx, f.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, invalid.Errorf("there is no %s; create it, or name another with --deployment NAMESPACE/NAME", f.title())
	} else if err != nil {
		return nil, explain(ctx, "read "+f.title(), err)
	}
	if _, _, err := f.engineOf(&d.Spec.Template.Spec); err != nil {
		return nil, invalid.Errorf("%s: %w", f.title(), err)
	}
	f.update(func() { f.keepDeploymentLocked(d) })
	return d, nil
}

// keepDeploymentLocked ignores a watch that lags behind what a call has returned.
func (f *Fleet) keepDeploymentLocked(d *appsv1.Deployment) {
	if known := f.deployment; known == nil || known.UID != d.UID || known.Generation <= d.Generation {
		f.deployment = d
	}
}

// Apply does nothing; see fleet.Orchestrator.
func (f *Fleet) Apply(context.Context, fleet.Desired) error { return nil }

// Terminate notes that a leaving Pod holds none of this router's requests.
func (f *Fleet) Terminate(_ context.Context, name string) error {
	f.update(func() {
		for _, m := range f.members {
			m.released = m.released || m.leaving && m.Name == name
		}
	})
	return nil
}

// Restart is left to the Pod's liveness probe.
func (f *Fleet) Restart(_ context.Context, name string) error {
	return fmt.Errorf("restart %s: %w: that is the kubelet's to do", name, fleet.ErrUnsupported)
}

// Stop leaves the Pods alone.
func (f *Fleet) Stop(context.Context) error { return nil }

// Check refuses a command, a malformed image, and a template that the cluster has forgotten.
func (f *Fleet) Check(spec fleet.Spec) error {
	if len(spec.Command) > 0 {
		return invalid.Errorf("the Pods of %s start from its template, not from a command; deploy with --image IMAGE, or edit the Deployment", f.title())
	}
	if strings.ContainsFunc(spec.Image, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return invalid.Errorf("%q is not an image; write it like vllm/vllm-openai:v0.11.0", spec.Image)
	}
	_, err := f.templateFor(spec)
	return err
}

// Fits leaves room to the scheduler: a Pod with none stays Pending, and says why.
func (f *Fleet) Fits(int) error { return nil }

// Traits allows any count. Its grace is what the kubelet gives even a Pod that is deleted by force.
func (f *Fleet) Traits() fleet.Traits {
	return fleet.Traits{Scales: true, Evicts: true, Grace: 2 * time.Second}
}
