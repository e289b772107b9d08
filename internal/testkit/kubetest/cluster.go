// Package kubetest runs a real Kubernetes control plane on loopback: etcd, the
// API server with RBAC, and the controller manager. No container runtime is
// needed, since a stand-in for the scheduler and the kubelet runs each Pod as
// plain processes.
package kubetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"muster/internal/testkit"
)

// Cluster is a control plane that ends with its test. Its methods act as the
// cluster's administrator, and may be called from parallel subtests.
type Cluster struct {
	// Kubeconfig is the administrator's.
	Kubeconfig string

	t         testing.TB
	dir, url  string
	token     string
	http      *http.Client
	apiArgv   []string
	apiServer *testkit.Process
	kubelet   *kubelet
}

// Start returns once the controllers work. The stand-in kubelet can pull only these images.
func Start(t testing.TB, images map[string]Image) *Cluster {
	t.Helper()
	etcd, apiServer, manager := testkit.Need(t, "etcd"), testkit.Need(t, "kube-apiserver"), testkit.Need(t, "kube-controller-manager")
	port := strconv.Itoa(testkit.FreePort(t))
	c := &Cluster{t: t, dir: t.TempDir(), url: "https://127.0.0.1:" + port, token: rand.Text()}
	c.kubelet = newKubelet(c, images)

	peer := fmt.Sprintf("http://127.0.0.1:%d", testkit.FreePort(t))
	store := testkit.StartServer(t, []string{
		etcd, "--data-dir", c.path("etcd"), "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=100",
		"--listen-client-urls", "http://127.0.0.1:{port}", "--advertise-client-urls", "http://127.0.0.1:{port}",
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
	}, "/health")
	key, tokens := c.write("accounts.key", signingKey(t)), c.write("tokens.csv", c.token+",admin,admin,system:masters\n")
	c.apiArgv = []string{
		apiServer, "--etcd-servers=" + store.URL, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--endpoint-reconciler-type=none", "--cert-dir=" + c.path("certs"), "--token-auth-file=" + tokens, "--authorization-mode=RBAC",
		"--service-account-issuer=" + c.url, "--service-account-key-file=" + key, "--service-account-signing-key-file=" + key,
		"--service-cluster-ip-range=10.0.0.0/24", "--enable-priority-and-fairness=false",
	}
	c.StartAPIServer(t)
	c.Kubeconfig = c.writeKubeconfig("admin", "default", c.token)
	testkit.Start(t, []string{
		manager, "--kubeconfig=" + c.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400",
		"--controllers=deployment,replicaset,disruption,serviceaccount,garbagecollector",
	})
	testkit.Eventually(t, "the controllers to work", func() bool {
		return c.Try(http.MethodGet, "/api/v1/namespaces/default/serviceaccounts/default", "", nil) == nil
	})
	c.kubelet.start()
	return c
}

// StopAPIServer kills the API server.
func (c *Cluster) StopAPIServer() { c.apiServer.Kill() }

// StartAPIServer starts it again, and returns once it is ready.
func (c *Cluster) StartAPIServer(t testing.TB) {
	t.Helper()
	c.apiServer = testkit.Start(c.t, c.apiArgv)
	testkit.Eventually(t, "the API server to be ready", func() bool {
		if c.http == nil {
			trusted := x509.NewCertPool()
			// The file holds the server's certificate and its authority's, and may be half written.
			if chain, _ := os.ReadFile(c.path("certs/apiserver.crt")); !trusted.AppendCertsFromPEM(chain) {
				return false
			}
			c.http = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, ForceAttemptHTTP2: true}}
		}
		return c.Try(http.MethodGet, "/readyz", "", nil) == nil
	})
}

func signingKey(t testing.TB) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: encoded}))
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

// write makes a file in the cluster's folder, and returns its path.
func (c *Cluster) write(name, text string) string {
	path := c.path(name)
	err := os.MkdirAll(filepath.Dir(path), 0o700)
	if err == nil {
		err = os.WriteFile(path, []byte(text), 0o700)
	}
	if err != nil {
		c.t.Error(err)
	}
	return path
}

func (c *Cluster) writeKubeconfig(name, namespace, token string) string {
	return c.write("kubeconfigs/"+name, fmt.Sprintf(`{
  "apiVersion": "v1", "kind": "Config", "current-context": "test",
  "clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
  "users": [{"name": "test", "user": {"token": %q}}],
  "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": %q}}]
}`, c.url, c.path("certs/apiserver.crt"), token, namespace))
}

// KubeconfigOf returns a kubeconfig with no rights but those of a ServiceAccount.
func (c *Cluster) KubeconfigOf(namespace, account string) (string, error) {
	token, err := c.tokenOf(namespace, account)
	if err != nil {
		return "", err
	}
	return c.writeKubeconfig(rand.Text(), namespace, token), nil
}

func (c *Cluster) tokenOf(namespace, account string) (string, error) {
	var reply struct{ Status struct{ Token string } }
	err := c.Try(http.MethodPost, "/api/v1/namespaces/"+namespace+"/serviceaccounts/"+account+"/token", `{"spec":{}}`, &reply)
	return reply.Status.Token, err
}

// Helm runs helm against the cluster, and returns what it wrote.
func (c *Cluster) Helm(t testing.TB, args ...string) (string, error) {
	t.Helper()
	return Helm(t, c.Kubeconfig, args...)
}

// Helm runs helm with this kubeconfig alone, and a home folder of its own.
func Helm(t testing.TB, kubeconfig string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testkit.Need(t, "helm"), args...)
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig, "HOME=" + t.TempDir()}
	output, err := cmd.CombinedOutput()
	return string(output), err
}
