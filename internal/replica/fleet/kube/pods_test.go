package kube

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"muster/internal/base/invalid"
	"muster/internal/replica/fleet"
)

// scene plays orders of events that a real control plane seldom gives. e2e/kube has the real one.
type scene struct {
	*Fleet
	t      *testing.T
	events []string
}

func template() corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "engine", Image: "engine:1", Ports: []corev1.ContainerPort{{ContainerPort: 8000}}},
	}}}
}

func ownedBy(kind, name string, meta metav1.ObjectMeta) metav1.ObjectMeta {
	meta.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: name, UID: types.UID(name), Controller: new(true)}}
	return meta
}

func newScene(t *testing.T) *scene {
	s := &scene{Fleet: newFleet(Options{}, &client{namespace: "llm"}, "engine"), t: t}
	s.report = func(e fleet.Event) {
		if e.Replica.Name != "" {
			s.events = append(s.events, strings.TrimSpace(fmt.Sprint(e.Kind, " ", e.Replica.Name, " ", e.Replica.URL, " ", e.Replica.Unready)))
		}
	}
	s.synced, s.deployment = true, &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(1)), Template: template()}}
	s.addSet("set", "engine")
	return s
}

func (s *scene) addSet(name, deployment string) {
	s.update(func() {
		s.keepSetLocked(&appsv1.ReplicaSet{
			ObjectMeta: ownedBy("Deployment", deployment, metav1.ObjectMeta{UID: types.UID(name)}), Spec: appsv1.ReplicaSetSpec{Template: template()},
		})
	})
}

func (s *scene) put(id types.UID, name, ip string, edits ...func(*corev1.Pod)) {
	pod := &corev1.Pod{
		ObjectMeta: ownedBy("ReplicaSet", "set", metav1.ObjectMeta{UID: id, Name: name}), Spec: template().Spec,
		Status: corev1.PodStatus{PodIP: ip, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}
	for _, edit := range edits {
		edit(pod)
	}
	s.update(func() { s.pods[id] = pod })
}

func (s *scene) vanish(id types.UID) { s.update(func() { delete(s.pods, id) }) }

func (s *scene) drained(name string) {
	if err := s.Terminate(s.t.Context(), name); err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) expect(events ...string) {
	s.t.Helper()
	if !slices.Equal(s.events, events) {
		s.t.Fatalf("got %q, want %q", s.events, events)
	}
	s.events = nil
}

func deadlineIn(d time.Duration) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(d))) }
}

func TestAPodThatLeftTheListStaysUntilDrainedAndItsHeirsWait(t *testing.T) {
	s := newScene(t)
	s.put("1", "a", "10.0.0.1")
	s.vanish("1")
	s.put("2", "a", "10.0.0.2")
	s.put("3", "b", "10.0.0.1")
	s.expect("added a http://10.0.0.1:8000", "leaving a http://10.0.0.1:8000")
	s.drained("a")
	s.expect("gone a http://10.0.0.1:8000", "added a http://10.0.0.2:8000", "added b http://10.0.0.1:8000")
}

func TestADrainedPodIsListedUntilItEndsOrItsDeadlinePasses(t *testing.T) {
	s := newScene(t)
	s.put("1", "a", "fd00::1")
	s.put("1", "a", "fd00::1", deadlineIn(time.Hour))
	s.drained("a")
	s.expect("added a http://[fd00::1]:8000", "leaving a http://[fd00::1]:8000")
	s.put("1", "a", "fd00::1", deadlineIn(-time.Second))
	s.update(func() {})
	s.expect("gone a http://[fd00::1]:8000")
}

func TestAPodIsReportedOnceItHasAnAddressAndFollowsItsReadiness(t *testing.T) {
	s := newScene(t)
	unready := func(pod *corev1.Pod) { pod.Status.Conditions = nil }
	s.put("1", "a", "", unready)
	s.expect()
	s.put("1", "a", "10.0.0.1", unready)
	s.put("1", "a", "10.0.0.1")
	s.put("1", "a", "10.0.0.1", func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
	s.expect("added a http://10.0.0.1:8000 its Pod is not Ready", "changed a http://10.0.0.1:8000", "leaving a http://10.0.0.1:8000")
}

func TestAPodWhoseAddressChangesLeavesAndReturns(t *testing.T) {
	s := newScene(t)
	s.put("1", "a", "10.0.0.1")
	s.put("1", "a", "10.0.0.2")
	s.drained("a")
	s.expect("added a http://10.0.0.1:8000", "leaving a http://10.0.0.1:8000", "gone a http://10.0.0.1:8000", "added a http://10.0.0.2:8000")
}

func TestOnlyTheDeploymentsOwnPodsCount(t *testing.T) {
	s := newScene(t)
	of := func(set string) func(*corev1.Pod) {
		return func(pod *corev1.Pod) { pod.ObjectMeta = ownedBy("ReplicaSet", set, pod.ObjectMeta) }
	}
	s.addSet("theirs", "other")
	s.put("1", "a", "10.0.0.1", of("theirs"))
	s.put("2", "b", "10.0.0.2", of("late"))
	s.expect()
	s.addSet("late", "engine")
	s.expect("added b http://10.0.0.2:8000")
}

func TestTheEngineIsFoundAmongContainers(t *testing.T) {
	pod := &corev1.PodSpec{Containers: []corev1.Container{
		{Name: "logs"},
		{Name: "vllm", Ports: []corev1.ContainerPort{{Name: "metrics", ContainerPort: 9090}, {Name: "http", ContainerPort: 8000}}},
	}}
	for settings, want := range map[Options]string{
		{}:                                "vllm 8000",
		{Port: "metrics"}:                 "vllm 9090",
		{Port: "8000"}:                    "vllm 8000",
		{Container: "vllm", Port: "7000"}: "vllm 7000",
		{Container: "logs"}:               "--container-port",
		{Container: "typo"}:               "no container typo",
	} {
		engine, port, err := (&Fleet{opt: settings}).engineOf(pod)
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(engine.Name, " ", port)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%+v: got %s, want %s", settings, got, want)
		}
	}
}

func TestAVersionGivesBackItsTemplate(t *testing.T) {
	s := newScene(t)
	old := s.declared.Spec
	s.update(func() { s.deployment.Spec.Template.Spec.Containers[0].Args = []string{"--fast"} })
	if s.declared.Spec.SameCommand(old) {
		t.Fatal("other arguments made no other version")
	}
	old.Image, old.Revision = "engine:2", "now"
	restored, err := s.templateFor(old)
	if err != nil || s.specOf(restored).Version() != old.Version() || restored.Spec.Containers[0].Args != nil {
		t.Fatalf("got %+v, %v", restored, err)
	}
	s.update(func() { clear(s.sets) })
	if err := s.Check(old); !invalid.Is(err) {
		t.Errorf("a forgotten template gave %v", err)
	}
}
