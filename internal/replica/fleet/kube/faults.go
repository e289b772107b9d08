package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/base/pause"
	"muster/internal/replica/fleet"
)

// Kill deletes a Pod with no grace period, the harshest end that the API offers.
func (f *Fleet) Kill(ctx context.Context, name string) error {
	pod, err := f.podNamed(name)
	if err != nil {
		return err
	}
	return f.remove(ctx, pod, new(int64(0)))
}

// budgetPatience is how long an eviction is asked for again. A budget counts a
// Pod that has just become Ready only once its controller has caught up.
const budgetPatience = 30 * time.Second

// Evict asks the eviction API, as `kubectl drain` does, and so respects disruption budgets.
func (f *Fleet) Evict(ctx context.Context, name string) error {
	pod, err := f.podNamed(name)
	if err != nil {
		return err
	}
	err = f.askEviction(ctx, pod)
	for began := time.Now(); apierrors.IsTooManyRequests(err) && time.Since(began) < budgetPatience && pause.For(ctx, retryEvery/4); {
		err = f.askEviction(ctx, pod)
	}
	if apierrors.IsTooManyRequests(err) && ctx.Err() == nil {
		return fmt.Errorf("evict %s: %w: a PodDisruptionBudget allows no eviction now", name, fleet.ErrUnsupported)
	}
	return f.awaitEnding(ctx, pod, explainFault(ctx, "evict "+name, err))
}

func (f *Fleet) askEviction(ctx context.Context, pod *corev1.Pod) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}},
	}
	eviction.SetGroupVersionKind(policyv1.SchemeGroupVersion.WithKind("Eviction"))
	return f.client.pods.GetClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).Body(eviction).Do(ctx).Error()
}

// Freeze cannot be done through the API.
func (f *Fleet) Freeze(_ context.Context, name string) error {
	return fmt.Errorf("freeze %s: %w: Kubernetes has no way to pause a container", name, fleet.ErrUnsupported)
}

// Slow cannot be done through the API.
func (f *Fleet) Slow(_ context.Context, name string, _ float64) error {
	return fmt.Errorf("slow %s: %w: Kubernetes has no way to slow a container's GPU", name, fleet.ErrUnsupported)
}

// Thaw has nothing to undo.
func (f *Fleet) Thaw(context.Context, string) error { return nil }

func (f *Fleet) podNamed(name string) (*corev1.Pod, error) {
	if found := f.podsWhere(func(pod *corev1.Pod) bool { return pod.Name == name }); len(found) > 0 {
		return found[0], nil
	}
	return nil, fmt.Errorf("%s has no Pod %s", f.title(), name)
}

// remove deletes this very Pod, and no heir to its name. A nil grace is the Pod's own.
func (f *Fleet) remove(ctx context.Context, pod *corev1.Pod, grace *int64) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := f.client.pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	return f.awaitEnding(ctx, pod, explainFault(ctx, "delete "+pod.Name, err))
}

// explainFault takes a Pod that has gone already for success, and lets a drill
// skip what its Role does not allow.
func explainFault(ctx context.Context, doing string, err error) error {
	switch {
	case apierrors.IsNotFound(err) || apierrors.IsConflict(err):
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w: %w", fleet.ErrUnsupported, explain(ctx, doing, err))
	default:
		return explain(ctx, doing, err)
	}
}

func (f *Fleet) awaitEnding(ctx context.Context, pod *corev1.Pod, failure error) error {
	if failure == nil {
		f.awaitNo(ctx, func(p *corev1.Pod) bool { return p.UID == pod.UID && p.DeletionTimestamp == nil })
	}
	return failure
}
