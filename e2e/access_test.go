package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"muster/internal/testkit"
)

func TestTheListenPortIsOpenUntilAKeyExists(t *testing.T) {
	t.Parallel()
	o, server, _ := servePool(t, 1, testkit.SimCommand(t))
	statusWith := func(key string) int { return ask(t, testkit.Chat{URL: server.URL, Key: key}).Status }
	if status := statusWith(""); status != http.StatusOK {
		t.Errorf("before any key: %d", status)
	}
	var key struct{ Token string }
	o.JSON(&key, "token", "create", "app", "--scope", "infer")
	if without, with := statusWith(""), statusWith(key.Token); without != http.StatusUnauthorized || with != http.StatusOK {
		t.Errorf("without the key %d, with it %d", without, with)
	}
	for token, want := range map[string]int{"": http.StatusUnauthorized, key.Token: http.StatusForbidden} {
		if status, _ := call(t, http.MethodGet, server.Admin+"/api/status", token, ""); status != want {
			t.Errorf("the admin port gave %d, want %d", status, want)
		}
	}
	o.Run("token", "revoke", "app")
	if status := statusWith(key.Token); status != http.StatusUnauthorized {
		t.Errorf("with a revoked key: %d", status)
	}
}

func TestTLSOnBothPortsAndToReplicas(t *testing.T) {
	t.Parallel()
	engine, err := url.Parse(testkit.StartSim(t, "--api-key", "engine-secret").URL)
	if err != nil {
		t.Fatal(err)
	}
	var leaked atomic.Bool
	front := httptest.NewTLSServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(engine)
		if strings.Contains(r.In.Header.Get("Authorization"), "client-secret") {
			leaked.Store(true)
		}
	}})
	t.Cleanup(front.Close)
	keyDER, err := x509.MarshalPKCS8PrivateKey(front.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	save := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	cert, key := save("CERTIFICATE", front.Certificate().Raw), save("PRIVATE KEY", keyDER)

	o := testkit.NewOperator(t)
	o.Env = []string{"ENGINE_KEY=engine-secret"}
	server := o.Serve("--replica", front.URL, "--replica-ca", cert, "--engine-key-env", "ENGINE_KEY",
		"--tls-cert", cert, "--tls-key", key, "--admin-tls-cert", cert, "--admin-tls-key", key)
	o.AwaitServing(1)
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/v1/completions", strings.NewReader(`{"prompt":"hi","max_tokens":2}`))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer client-secret")
	response, err := front.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || response.TLS == nil || !strings.HasPrefix(server.Admin, "https:") || leaked.Load() {
		t.Errorf("%s from %s, admin on %s, client's key leaked: %v", response.Status, server.URL, server.Admin, leaked.Load())
	}
}
