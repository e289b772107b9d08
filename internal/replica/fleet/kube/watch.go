package kube

import (
	"context"
	"maps"
	"math/rand/v2"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"

	"muster/internal/base/pause"
)

const (
	// retryEvery is the least time between two lists of one kind.
	retryEvery = time.Second
	// watchLife bounds a watch, so that one which has silently died is replaced.
	watchLife = 5 * time.Minute
)

// source keeps the copy of one kind of object. Streaming lists would save a
// call, but fail on older etcd.
type source interface {
	name() string
	// list replaces the copy.
	list(ctx context.Context) error
	// watch applies the changes since the last list, until the watch ends.
	watch(ctx context.Context) error
}

type object interface {
	runtime.Object
	metav1.Object
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

// kind is a source of objects of type T.
type kind[T object, L list] struct {
	fleet  *Fleet
	plural string
	client *gentype.ClientWithList[T, L]
	items  func(L) []T
	// These three are called under the fleet's lock. keep is given every object
	// and drop every deletion; prune drops those that a list lacked.
	keep  func(T)
	drop  func(types.UID)
	prune func(listed map[types.UID]bool)
	// scope selects the objects.
	scope func() metav1.ListOptions

	listed  metav1.ListOptions
	version string
}

func (f *Fleet) sources() []source {
	const deleted = "deleted"
	byName := func() metav1.ListOptions { return metav1.ListOptions{FieldSelector: "metadata.name=" + f.name} }
	byLabels := func() metav1.ListOptions {
		f.mu.Lock()
		defer f.mu.Unlock()
		return metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(f.deployment.Spec.Selector)}
	}
	lost := func(types.UID) { f.troubleLocked(deleted, f.title()+" has been deleted") }
	return []source{
		&kind[*appsv1.Deployment, *appsv1.DeploymentList]{
			fleet: f, plural: "Deployments", client: f.client.deployments, scope: byName,
			items: func(l *appsv1.DeploymentList) []*appsv1.Deployment { return pointers(l.Items) },
			keep:  func(d *appsv1.Deployment) { f.keepDeploymentLocked(d); f.troubleLocked(deleted, "") },
			drop:  lost,
			prune: func(listed map[types.UID]bool) {
				if len(listed) == 0 {
					lost("")
				}
			},
		},
		&kind[*appsv1.ReplicaSet, *appsv1.ReplicaSetList]{
			fleet: f, plural: "ReplicaSets", client: f.client.replicaSets, scope: byLabels,
			items: func(l *appsv1.ReplicaSetList) []*appsv1.ReplicaSet { return pointers(l.Items) },
			keep:  f.keepSetLocked,
			drop:  func(id types.UID) { delete(f.sets, id) },
			prune: pruner(f.sets),
		},
		&kind[*corev1.Pod, *corev1.PodList]{
			fleet: f, plural: "Pods", client: f.client.pods, scope: byLabels,
			items: func(l *corev1.PodList) []*corev1.Pod { return pointers(l.Items) },
			keep:  func(pod *corev1.Pod) { pod.ManagedFields, f.pods[pod.UID] = nil, pod },
			drop:  func(id types.UID) { delete(f.pods, id) },
			prune: pruner(f.pods),
		},
	}
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i, item := range items {
		all[i] = &item // A copy, so that one object does not keep the whole list.
	}
	return all
}

func pruner[T any](copies map[types.UID]T) func(map[types.UID]bool) {
	return func(listed map[types.UID]bool) {
		maps.DeleteFunc(copies, func(id types.UID, _ T) bool { return !listed[id] })
	}
}

func (k *kind[T, L]) name() string { return k.plural }

func (k *kind[T, L]) list(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	k.listed = k.scope()
	all, err := k.client.List(ctx, k.listed)
	if err != nil {
		return explain(ctx, "list "+k.plural, err)
	}
	k.version = all.GetResourceVersion()
	k.fleet.update(func() {
		listed := map[types.UID]bool{}
		for _, item := range k.items(all) {
			listed[item.GetUID()] = true
			k.keep(item)
		}
		k.prune(listed)
	})
	return nil
}

func (k *kind[T, L]) watch(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, watchLife+rand.N(watchLife))
	defer cancel()
	options := k.listed
	options.ResourceVersion = k.version
	changes, err := k.client.Watch(ctx, options)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return nil
	} else if err != nil {
		return explain(ctx, "watch "+k.plural, err)
	}
	defer changes.Stop()
	k.fleet.noteWatch(k.plural, nil)
	for look := time.Tick(time.Second); ; {
		select {
		case <-look:
			// A Deployment that was made anew may select other labels.
			if k.scope() != k.listed {
				return nil
			}
		case change := <-changes.ResultChan():
			item, ok := change.Object.(T)
			switch {
			case !ok: // The watch has ended, or sent an error. The next list tells which.
				return nil
			case change.Type == watch.Deleted:
				k.fleet.update(func() { k.drop(item.GetUID()) })
			default:
				k.fleet.update(func() { k.keep(item) })
			}
		}
	}
}

// follow keeps a listed source's copy current until ctx ends.
func (f *Fleet) follow(ctx context.Context, s source) {
	for err := s.watch(ctx); ctx.Err() == nil; {
		if err != nil {
			f.noteWatch(s.name(), err)
		}
		// Routers that lost the API server together must not return together.
		if !pause.For(ctx, retryEvery/2+rand.N(retryEvery)) {
			return
		}
		if err = s.list(ctx); err == nil {
			err = s.watch(ctx)
		}
	}
}

// noteWatch reports the failures of all watches as one trouble.
func (f *Fleet) noteWatch(plural string, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if delete(f.failing, plural); err != nil {
		f.failing[plural] = err.Error()
	}
	trouble := ""
	for _, kind := range []string{"Deployments", "ReplicaSets", "Pods"} {
		if why := f.failing[kind]; why != "" {
			trouble = "routing goes on with the Pods last seen; muster " + why
		}
	}
	f.troubleLocked("api", trouble)
}
