package kubetest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"muster/internal/testkit"
)

var errNoImage = errors.New("no such image")

// Path is where a path of the Pod's first container lies on this machine.
func (p *Pod) Path(path string) string { return p.outside(p.object.Spec.Containers[0]).Replace(path) }

// outside makes up for the lack of namespaces. In arguments and variables, a
// mount's path becomes its volume's folder, and 0.0.0.0 the Pod's own address.
func (p *Pod) outside(c corev1.Container) *strings.Replacer {
	pairs := []string{"0.0.0.0", p.IP}
	for _, mount := range c.VolumeMounts {
		pairs = append(pairs, mount.MountPath+"/", p.kubelet.cluster.path(filepath.Join(p.dir, mount.Name))+"/")
	}
	return strings.NewReplacer(pairs...)
}

func (p *Pod) startContainer(ctx context.Context, c corev1.Container) (*testkit.Process, error) {
	entryPoint, pulled := p.kubelet.entryPoints[c.Image]
	if !pulled {
		return nil, fmt.Errorf("back-off pulling image %q: %w", c.Image, errNoImage)
	}
	env, err := p.environment(c)
	wrapper, credentials, credentialsErr := p.credentials()
	if err = errors.Join(err, credentialsErr, p.mountVolumes(), ctx.Err()); err != nil {
		return nil, err
	}
	argv := slices.Concat(c.Command, c.Args)
	for i, word := range argv {
		argv[i] = p.outside(c).Replace(word)
	}
	if len(c.Command) == 0 {
		argv = slices.Insert(argv, 0, entryPoint)
	}
	// The shell looks a command up on the container's PATH.
	argv = slices.Concat(wrapper, []string{"/bin/sh", "-c", `exec "$@"`, "sh"}, argv)
	env = append(env, credentials...)
	return testkit.Start(p.kubelet.cluster.t, argv, append(env, "PATH="+filepath.Dir(entryPoint), "GORACE=halt_on_error=1 atexit_sleep_ms=0")...), nil
}

func (p *Pod) environment(c corev1.Container) (env []string, err error) {
	for _, variable := range c.Env {
		if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
			var secret corev1.Secret
			if err := p.get("secrets", from.SecretKeyRef.Name, &secret); err != nil {
				return nil, err
			}
			variable.Value = string(secret.Data[from.SecretKeyRef.Key])
		}
		env = append(env, variable.Name+"="+p.outside(c).Replace(variable.Value))
	}
	return append(env, "HOSTNAME="+p.object.Name), nil
}

// mountVolumes makes every volume a folder, and fills those of ConfigMaps.
func (p *Pod) mountVolumes() error {
	cluster := p.kubelet.cluster
	for _, volume := range p.object.Spec.Volumes {
		dir := filepath.Join(p.dir, volume.Name)
		if err := os.MkdirAll(cluster.path(dir), 0o700); err != nil {
			return err
		}
		var files corev1.ConfigMap
		if volume.ConfigMap != nil {
			if err := p.get("configmaps", volume.ConfigMap.Name, &files); err != nil {
				return err
			}
		}
		for name, text := range files.Data {
			cluster.write(filepath.Join(dir, name), text)
		}
	}
	return nil
}

func (p *Pod) get(resource, name string, into any) error {
	return p.kubelet.cluster.Try(http.MethodGet, "/api/v1/namespaces/"+p.object.Namespace+"/"+resource+"/"+name, "", into)
}
