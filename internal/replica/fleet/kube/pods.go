package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/intstr"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
)

// crashesToStick is how often a container ends before waiting for it is pointless.
const crashesToStick = 2

// hopeless are the kubelet's reasons for a container that needs someone's help to
// start. ErrImagePull is not one, since it turns into ImagePullBackOff if it lasts.
var hopeless = []string{"ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError"}

// member is a Pod as it was last reported.
type member struct {
	fleet.Replica
	ip string
	// released is set once a leaving Pod has been drained.
	leaving, released bool
}

// reconcileLocked reports how the copy of the cluster differs from what has been reported.
func (f *Fleet) reconcileLocked(now time.Time) {
	f.dismissLocked(now)
	declared := f.declarationLocked()
	renewed := f.deployment.Spec.Template.Annotations[renewedAt]
	var pending []fleet.Instance
	for _, pod := range slices.SortedFunc(maps.Values(f.pods), func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) }) {
		replica, set, ours := f.replicaLocked(pod)
		if !ours || pod.DeletionTimestamp != nil || ended(pod) && !replica.Canary {
			continue
		}
		instance := instanceOf(pod)
		instance.Canary = replica.Canary
		instance.Current = set != nil && set.spec.Version() == declared.Spec.Version() && set.template.Annotations[renewedAt] == renewed
		if _, _, err := f.engineOf(&pod.Spec); err != nil {
			instance.Unready, instance.Stuck = err.Error(), true
		}
		declared.Instances = append(declared.Instances, instance)
		if replica.Unready = instance.Unready; replica.URL != "" && !ended(pod) {
			f.admitLocked(pod, replica)
		} else if instance.Stuck || unschedulable(pod) != "" {
			pending = append(pending, instance)
		}
	}
	f.troubleLocked("pending", describePending(pending))
	if !reflect.DeepEqual(declared, f.declared) {
		f.declared = declared
		f.report(fleet.Event{Kind: fleet.Declared, Declaration: declared})
	}
}

// dismissLocked lets go of the Pods that are ending. One that has left the list
// stays a member until it is drained, so that its streams go on.
func (f *Fleet) dismissLocked(now time.Time) {
	for id, m := range f.members {
		pod := f.pods[id]
		// A Pod whose sandbox was made anew has another address, and returns under that.
		over := pod == nil || ended(pod) || pod.Status.PodIP != m.ip
		if !m.leaving && (over || pod.DeletionTimestamp != nil) {
			m.leaving = true
			f.report(fleet.Event{Kind: fleet.Leaving, Replica: m.Replica})
		}
		// The timestamp is the deadline. A Pod on a lost node stays listed long after it.
		if m.released && (over || pod.DeletionTimestamp == nil || now.After(pod.DeletionTimestamp.Time)) {
			delete(f.members, id)
			f.report(fleet.Event{Kind: fleet.Gone, Replica: m.Replica})
		}
	}
}

// admitLocked reports a Pod that has an address, if it is new or has changed.
func (f *Fleet) admitLocked(pod *corev1.Pod, replica fleet.Replica) {
	if m := f.members[pod.UID]; m != nil {
		if !m.leaving && (m.Unready != replica.Unready || m.Restarts != replica.Restarts) {
			m.Unready, m.Restarts = replica.Unready, replica.Restarts
			f.report(fleet.Event{Kind: fleet.Changed, Replica: m.Replica})
		}
		return
	}
	// Names and addresses are reused. The heir waits until the Pod before it has gone.
	for _, other := range f.members {
		if other.Name == replica.Name || other.URL == replica.URL {
			return
		}
	}
	f.members[pod.UID] = &member{Replica: replica, ip: pod.Status.PodIP}
	f.report(fleet.Event{Kind: fleet.Added, Replica: replica})
}

// replicaLocked reports whether a Pod is the Deployment's or its canary: others may carry the same labels.
func (f *Fleet) replicaLocked(pod *corev1.Pod) (replica fleet.Replica, set *replicaSet, ours bool) {
	replica = fleet.Replica{Name: pod.Name, Managed: true}
	if owner := metav1.GetControllerOf(pod); owner != nil {
		set = f.sets[owner.UID]
	}
	if set != nil {
		replica.Spec = set.spec
	} else if replica.Spec, replica.Canary = f.canarySpec(pod); !replica.Canary {
		return replica, nil, false
	}
	if engine, port, err := f.engineOf(&pod.Spec); err == nil && pod.Status.PodIP != "" {
		scheme := "http://"
		if f.opt.HTTPS {
			scheme = "https://"
		}
		replica.URL = scheme + net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(port))
		for _, status := range pod.Status.ContainerStatuses {
			if status.Name == engine.Name {
				replica.Restarts = int(status.RestartCount)
			}
		}
	}
	return replica, set, true
}

func (f *Fleet) canarySpec(pod *corev1.Pod) (spec fleet.Spec, isCanary bool) {
	isCanary = pod.Name == f.canaryName() && json.Unmarshal([]byte(pod.Annotations[canaryKey]), &spec) == nil
	return spec, isCanary
}

func (f *Fleet) declarationLocked() fleet.Declaration {
	d := &f.deployment.Spec
	declared := fleet.Declaration{Name: f.title(), Spec: f.specOf(&d.Template), Count: int(*d.Replicas), Paused: d.Paused}
	if engine, _, err := f.engineOf(&d.Template.Spec); err == nil {
		declared.Gated = gated(engine)
	}
	declared.Unavailable = declared.Count
	if rolling := d.Strategy.RollingUpdate; d.Strategy.Type != appsv1.RecreateDeploymentStrategyType && rolling != nil {
		// The API server has checked both.
		surge, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxSurge, declared.Count, true)
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(rolling.MaxUnavailable, declared.Count, false)
		if surge == 0 {
			unavailable = max(unavailable, 1)
		}
		declared.Unavailable = min(unavailable, declared.Count)
	}
	return declared
}

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	if i := slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return pod.Status.Conditions[i]
	}
	return corev1.PodCondition{}
}

func unschedulable(pod *corev1.Pod) string {
	if scheduled := condition(pod, corev1.PodScheduled); scheduled.Status == corev1.ConditionFalse {
		return cmp.Or(scheduled.Message, scheduled.Reason)
	}
	return ""
}

// instanceOf says, in the cluster's own words, what keeps a Pod from being Ready.
func instanceOf(pod *corev1.Pod) fleet.Instance {
	instance := fleet.Instance{Name: pod.Name, ID: string(pod.UID)}
	why := "its Pod is not Ready"
	switch {
	case ended(pod):
		why, instance.Stuck = "its Pod has ended: "+cmp.Or(pod.Status.Message, string(pod.Status.Phase)), true
	case condition(pod, corev1.PodReady).Status == corev1.ConditionTrue:
		return instance
	case unschedulable(pod) != "":
		why = "its Pod cannot be scheduled: " + unschedulable(pod)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting, death := status.State.Waiting, cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		switch {
		case instance.Stuck || status.Ready:
		case waiting != nil && (slices.Contains(hopeless, waiting.Reason) || waiting.Reason == "ErrImagePull"):
			why = fmt.Sprintf("its container %s cannot start: %s: %s", status.Name, waiting.Reason, waiting.Message)
			instance.Stuck = slices.Contains(hopeless, waiting.Reason)
		case death != nil && (death.ExitCode != 0 || status.RestartCount > 0):
			why = fmt.Sprintf("its container %s exited with status %d (%s)", status.Name, death.ExitCode, death.Reason)
			deaths := int(status.RestartCount)
			if status.State.Running == nil {
				deaths++
			}
			instance.Stuck, instance.Log = deaths >= crashesToStick, printable.Text(secret.MaskText(strings.TrimSpace(death.Message)))
		}
	}
	instance.Unready = printable.Line(secret.MaskText(why))
	return instance
}

// describePending tells of Pods that status cannot list, since they have no address.
func describePending(pending []fleet.Instance) string {
	if len(pending) == 0 {
		return ""
	}
	trouble := pending[0].Name + " has not started: " + pending[0].Unready
	if len(pending) > 1 {
		trouble += fmt.Sprintf("; nor have %d more", len(pending)-1)
	}
	return trouble
}

func (f *Fleet) troubleLocked(topic, trouble string) {
	if f.troubles[topic] != trouble {
		f.troubles[topic] = trouble
		f.report(fleet.Event{Kind: fleet.Trouble, Topic: "kubernetes " + topic, Evidence: trouble})
	}
}

// PodRuns asks the API server whether any Pod of the namespace has this name and has not ended.
func (f *Fleet) PodRuns(ctx context.Context, name string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// The Role allows a list, and no get.
	found, err := f.client.pods.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()})
	if err != nil {
		return false, explain(ctx, "look for Pod "+name, err)
	}
	return slices.ContainsFunc(found.Items, func(pod corev1.Pod) bool {
		return pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded
	}), nil
}
