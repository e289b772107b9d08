package kube

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"muster/internal/base/invalid"
	"muster/internal/replica/fleet"
)

const (
	// restartedAt is what `kubectl rollout restart` sets. It is a Spec's Revision.
	restartedAt = "kubectl.kubernetes.io/restartedAt"
	// renewedAt makes a drill's roll replace the Pods and leave the version as it is.
	renewedAt = "muster/renewed-at"
)

// replicaSet is one of the Deployment's. A Pod's version is read from its
// ReplicaSet, since admission adds to the Pod's own spec.
type replicaSet struct {
	template *corev1.PodTemplateSpec
	spec     fleet.Spec
}

func (f *Fleet) keepSetLocked(set *appsv1.ReplicaSet) {
	delete(f.sets, set.UID)
	if owner := metav1.GetControllerOf(set); owner != nil && owner.Kind == "Deployment" && owner.Name == f.name {
		template := &set.Spec.Template
		delete(template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		f.sets[set.UID] = &replicaSet{template: template, spec: f.specOf(template)}
	}
}

// specOf splits a template into the engine's image, the last restart, and a digest of the rest.
func (f *Fleet) specOf(template *corev1.PodTemplateSpec) fleet.Spec {
	rest := template.DeepCopy()
	engine := &rest.Spec.Containers[max(f.containerOf(&rest.Spec), 0)]
	spec := fleet.Spec{Image: engine.Image, Revision: rest.Annotations[restartedAt]}
	engine.Image = ""
	maps.DeleteFunc(rest.Annotations, func(key, _ string) bool { return key == restartedAt || key == renewedAt })
	encoded, _ := json.Marshal(rest) // It was decoded from JSON.
	sum := sha256.Sum256(encoded)
	spec.Template = hex.EncodeToString(sum[:8])
	return spec
}

// templateFor undoes specOf, from the Deployment's template or an earlier one.
func (f *Fleet) templateFor(spec fleet.Spec) (*corev1.PodTemplateSpec, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var template *corev1.PodTemplateSpec
	for _, set := range f.sets {
		if set.spec.Template == spec.Template {
			template = set.template
		}
	}
	if f.declared.Spec.Template == spec.Template && f.deployment != nil {
		template = &f.deployment.Spec.Template
	}
	if template == nil {
		return nil, invalid.Errorf("%s no longer has the ReplicaSet of version %s, whose Pods differed in more than their image; "+
			"restore its template by hand, or deploy only the image with --image %s", f.title(), spec.Version(), spec.Image)
	}
	template = template.DeepCopy()
	template.Spec.Containers[max(f.containerOf(&template.Spec), 0)].Image = spec.Image
	if delete(template.Annotations, restartedAt); spec.Revision != "" {
		metav1.SetMetaDataAnnotation(&template.ObjectMeta, restartedAt, spec.Revision)
	}
	return template, nil
}

// containerOf finds the engine: the container named in the settings, else the
// first that declares the port, else the first. It is -1 if the named one is missing.
func (f *Fleet) containerOf(pod *corev1.PodSpec) int {
	if f.opt.Container != "" {
		return slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == f.opt.Container })
	}
	return max(slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return f.declaredPort(c) != 0 }), 0)
}

// declaredPort is the port that the settings name, else the one named http, else the only one.
func (f *Fleet) declaredPort(c corev1.Container) int {
	wanted := cmp.Or(f.opt.Port, "http")
	for _, port := range c.Ports {
		if number := int(port.ContainerPort); port.Name == wanted || strconv.Itoa(number) == wanted || f.opt.Port == "" && len(c.Ports) == 1 {
			return number
		}
	}
	return 0
}

func (f *Fleet) engineOf(pod *corev1.PodSpec) (engine *corev1.Container, port int, err error) {
	i := f.containerOf(pod)
	if i < 0 {
		return nil, 0, fmt.Errorf("it has no container %s; give --container the name of one, such as %s", f.opt.Container, pod.Containers[0].Name)
	}
	engine = &pod.Containers[i]
	number, _ := strconv.Atoi(f.opt.Port) // A number need not be declared.
	if port = cmp.Or(number, f.declaredPort(*engine)); port == 0 {
		return nil, 0, fmt.Errorf("its container %s declares no port named %s; give the engine's port with --container-port", engine.Name, cmp.Or(f.opt.Port, "http"))
	}
	return engine, port, nil
}

// gated reports whether the engine runs behind `muster gate`, or has a hook in its place.
func gated(engine *corev1.Container) bool {
	words := slices.Concat(engine.Command, engine.Args)
	i := slices.Index(words, "gate")
	return i == 0 || i > 0 && path.Base(words[i-1]) == "muster" || engine.Lifecycle != nil && engine.Lifecycle.PreStop != nil
}
