package kubetest

import (
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// mountedRun returns the words that run a command with dir as its /var/run, in
// a mount namespace of its own. It is nil where the machine allows none.
func mountedRun(dir string) []string {
	unshare, unshareErr := exec.LookPath("unshare")
	mount, mountErr := exec.LookPath("mount")
	if errors.Join(unshareErr, mountErr) != nil {
		return nil
	}
	return []string{unshare, "--map-root-user", "--mount", "/bin/sh", "-c", `"$1" -n --bind "$2" /var/run && shift 2 && exec "$@"`, "sh", mount, dir}
}

// MountsTokens reports whether Pods find their credentials as on a real node.
// Otherwise they get the same token in a kubeconfig.
var MountsTokens = sync.OnceValue(func() bool {
	wrapper := mountedRun(os.TempDir())
	return wrapper != nil && exec.Command(wrapper[0], append(wrapper[1:], "/bin/sh", "-c", ":")...).Run() == nil
})

// credentials returns what a container is started with to have its
// ServiceAccount's token, and no other way into any cluster.
func (p *Pod) credentials() (wrapper, env []string, err error) {
	cluster, namespace, spec := p.kubelet.cluster, p.object.Namespace, &p.object.Spec
	if spec.AutomountServiceAccountToken != nil && !*spec.AutomountServiceAccountToken {
		return nil, []string{"KUBECONFIG=" + os.DevNull}, nil
	}
	if !MountsTokens() {
		kubeconfig, err := cluster.KubeconfigOf(namespace, spec.ServiceAccountName)
		return nil, []string{"KUBECONFIG=" + kubeconfig}, err
	}
	token, err := cluster.tokenOf(namespace, spec.ServiceAccountName)
	authority, readErr := os.ReadFile(cluster.path("certs/apiserver.crt"))
	run := filepath.Join(p.dir, ".run")
	for name, text := range map[string]string{"token": token, "ca.crt": string(authority), "namespace": namespace} {
		cluster.write(filepath.Join(run, "secrets/kubernetes.io/serviceaccount", name), text)
	}
	api, _ := url.Parse(cluster.url) // Start wrote it.
	env = []string{"KUBECONFIG=", "HOME=" + cluster.path(p.dir), "KUBERNETES_SERVICE_HOST=" + api.Hostname(), "KUBERNETES_SERVICE_PORT=" + api.Port()}
	return mountedRun(cluster.path(run)), env, errors.Join(err, readErr)
}
