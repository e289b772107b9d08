package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
)

const (
	// fieldManager is muster's name in the cluster's audit log and managed fields.
	fieldManager = "muster"
	// victimCost is the deletion cost of a victim. No person would choose it, so
	// a mark that was not acted on can be told from theirs, and taken off.
	victimCost = "-2147483647"
	// echoPatience bounds the wait for a watch to bring back one of muster's own writes.
	echoPatience = 5 * time.Second
)

var asMuster = metav1.PatchOptions{FieldManager: fieldManager}

// Scale marks the victims and writes the scale subresource. The ReplicaSet takes
// Pods that are not Ready first, whatever their mark.
func (f *Fleet) Scale(ctx context.Context, count int, victims []string) error {
	if err := f.checkSoleScaler(ctx); err != nil {
		return err
	}
	if err := f.markVictims(ctx, victims); err != nil {
		return err
	}
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := f.client.deployments.GetClient().Patch(types.MergePatchType).
		Namespace(f.client.namespace).Resource("deployments").Name(f.name).SubResource("scale").Param("fieldManager", fieldManager).
		Body(fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, count)).Do(call).Error()
	if err != nil {
		return explain(call, "scale "+f.title(), err)
	}
	return f.Refresh(ctx)
}

// checkSoleScaler refuses a write that an autoscaler would undo within seconds.
func (f *Fleet) checkSoleScaler(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	all, err := f.client.autoscalers.List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return nil // The check is a courtesy, and a Role may leave it out.
	} else if err != nil {
		return explain(ctx, "list HorizontalPodAutoscalers", err)
	}
	for _, hpa := range all.Items {
		if target := hpa.Spec.ScaleTargetRef; target.Kind == "Deployment" && target.Name == f.name {
			return invalid.Errorf("the HorizontalPodAutoscaler %s sets the count of %s, and would undo this; "+
				"change its bounds, or delete it to let muster scale", hpa.Name, f.title())
		}
	}
	return nil
}

func (f *Fleet) markVictims(ctx context.Context, victims []string) error {
	wrong := func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp == nil && slices.Contains(victims, pod.Name) != (pod.Annotations[corev1.PodDeletionCost] == victimCost)
	}
	for _, pod := range f.podsWhere(wrong) {
		cost := "null"
		if slices.Contains(victims, pod.Name) {
			cost = `"` + victimCost + `"`
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, corev1.PodDeletionCost, cost)
		call, cancel := context.WithTimeout(ctx, callTimeout)
		_, err := f.client.pods.Patch(call, pod.Name, types.MergePatchType, patch, asMuster)
		if apierrors.IsNotFound(err) {
			err = nil
		}
		err = explain(call, "set the deletion cost of "+pod.Name, err)
		if cancel(); err != nil {
			return err
		}
	}
	// Once this watch has the marks, the ReplicaSet controller's very likely has them too.
	f.awaitNo(ctx, wrong)
	return nil
}

// podsWhere selects among the Deployment's Pods and its canary.
func (f *Fleet) podsWhere(selected func(*corev1.Pod) bool) (pods []*corev1.Pod) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, pod := range f.pods {
		if _, _, ours := f.replicaLocked(pod); ours && selected(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// awaitNo gives the watch a moment to show that no Pod is selected any more.
func (f *Fleet) awaitNo(ctx context.Context, selected func(*corev1.Pod) bool) {
	awaitEcho(ctx, func() bool { return len(f.podsWhere(selected)) == 0 })
}

func awaitEcho(ctx context.Context, seen func() bool) {
	for began := time.Now(); !seen() && time.Since(began) < echoPatience && pause.For(ctx, 10*time.Millisecond); {
	}
}
