package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/base/pause"
	"muster/internal/replica/fleet"
)

const (
	// canaryKey is the label that marks a canary, and the annotation that holds its Spec.
	canaryKey = "muster/canary"
	// rollAttempts allows for writers that change only the count meanwhile.
	rollAttempts = 5
)

// canaryName is fixed, so the API server lets only one deploy have a canary,
// even among routers that share no store.
func (f *Fleet) canaryName() string { return f.name + "-canary" }

// StartCanary creates a Pod from the template of spec. It has the template's
// labels, so that network policies and affinities hold for it, but no
// pod-template-hash, so that no ReplicaSet counts or adopts it.
func (f *Fleet) StartCanary(ctx context.Context, spec fleet.Spec, life time.Duration) error {
	d, err := f.read(ctx)
	if err != nil {
		return err
	}
	if kept, err := f.awaitCanaryPlace(ctx, spec); kept || err != nil {
		return err
	}
	template, err := f.templateFor(spec)
	if err != nil {
		return err
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: f.canaryName(), Labels: template.Labels, Annotations: template.Annotations}, Spec: template.Spec}
	encoded, _ := json.Marshal(spec) // It holds only strings.
	metav1.SetMetaDataLabel(&pod.ObjectMeta, canaryKey, "true")
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, canaryKey, string(encoded))
	// If muster dies, the Pod still gives its GPU back, and goes with its Deployment.
	pod.Spec.ActiveDeadlineSeconds = new(int64(life/time.Second) + 1)
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: d.Name, UID: d.UID}}

	// An abort must not leave in doubt whether the Pod exists.
	call, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	created, err := f.client.pods.Create(call, pod, metav1.CreateOptions{FieldManager: fieldManager})
	if err != nil {
		return explain(call, "create the canary's Pod", err)
	}
	awaitEcho(call, func() bool { return len(f.podsWhere(func(p *corev1.Pod) bool { return p.UID == created.UID })) > 0 })
	return nil
}

func (f *Fleet) canary() *corev1.Pod {
	if found := f.podsWhere(func(pod *corev1.Pod) bool { return pod.Name == f.canaryName() }); len(found) > 0 {
		return found[0]
	}
	return nil
}

// awaitCanaryPlace waits for an earlier canary to go, unless it is of spec and can be kept.
func (f *Fleet) awaitCanaryPlace(ctx context.Context, spec fleet.Spec) (kept bool, err error) {
	for pod := f.canary(); pod != nil; pod = f.canary() {
		switch running, _ := f.canarySpec(pod); {
		case pod.DeletionTimestamp != nil:
		case ended(pod):
			if err := f.remove(ctx, pod, nil); err != nil {
				return false, err
			}
		case running.Version() == spec.Version():
			return true, nil
		default:
			return false, fmt.Errorf("another deploy is trying %s in the Pod %s; wait for it, or if its muster is gone, run: kubectl delete pod -n %s %[2]s",
				running.Image, pod.Name, pod.Namespace)
		}
		if !pause.For(ctx, 50*time.Millisecond) {
			return false, fmt.Errorf("the last canary, %s, has not ended: %w", pod.Name, context.Cause(ctx))
		}
	}
	return false, nil
}

// StopCanary deletes the canary's Pod, with its usual grace.
func (f *Fleet) StopCanary(ctx context.Context, spec fleet.Spec) error {
	if pod := f.canary(); pod != nil {
		if running, _ := f.canarySpec(pod); running.Version() == spec.Version() {
			return f.remove(ctx, pod, nil)
		}
	}
	return nil
}

// Roll changes the Deployment's template, and leaves the pace to its strategy.
func (f *Fleet) Roll(ctx context.Context, from, to fleet.Spec) error {
	for attempt := 1; ; attempt++ {
		d, err := f.read(ctx)
		if err != nil {
			return err
		}
		renew := from.Version() == to.Version()
		switch present := f.specOf(&d.Spec.Template); {
		case present.Version() == to.Version() && !renew:
			return nil
		case present.Version() != from.Version():
			return fmt.Errorf("%w: %s now has %s", fleet.ErrSuperseded, f.title(), present.Image)
		}
		patch, err := f.rollPatch(d, to, renew)
		if err != nil {
			return err
		}
		// An abort must not leave in doubt whether the roll has begun.
		call, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
		d, err = f.client.deployments.Patch(call, f.name, types.JSONPatchType, patch, asMuster)
		failure := explain(call, "change the template of "+f.title(), err)
		if cancel(); err == nil {
			f.update(func() { f.keepDeploymentLocked(d) })
		}
		if !apierrors.IsInvalid(err) || attempt == rollAttempts { // A failed test is Invalid.
			return failure
		}
	}
}

type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

func operate[T any](op, path string, value T) operation {
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	return operation{op, path, encoded}
}

// rollPatch holds only if nobody has changed d's spec since it was read. It
// names as little as it can, so fields that this client does not know survive.
func (f *Fleet) rollPatch(d *appsv1.Deployment, to fleet.Spec, renew bool) ([]byte, error) {
	template, err := f.templateFor(to)
	if err != nil {
		return nil, err
	}
	if renew {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, renewedAt, time.Now().UTC().Format(time.RFC3339Nano))
	}
	patch := []operation{operate("test", "/metadata/generation", d.Generation)}
	if f.specOf(&d.Spec.Template).Template != to.Template {
		return json.Marshal(append(patch, operate("replace", "/spec/template", template)))
	}
	image := fmt.Sprintf("/spec/template/spec/containers/%d/image", f.containerOf(&template.Spec))
	return json.Marshal(append(patch, operate("replace", image, to.Image), operate("add", "/spec/template/metadata", template.ObjectMeta)))
}
