package kubetest

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"
)

// Intercept changes a kubeconfig so that each of its calls waits for before,
// which lets a test set the scene just before the API server hears of one.
func (c *Cluster) Intercept(t testing.TB, kubeconfig string, before func(*http.Request)) {
	t.Helper()
	target, _ := url.Parse(c.url) // Start wrote it.
	relay := httptest.NewTLSServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { before(r.In); r.SetURL(target) },
		Transport: c.http.Transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
	})
	t.Cleanup(func() {
		relay.CloseClientConnections() // A watch does not end by itself.
		relay.Close()
	})
	authority := kubeconfig + ".crt"
	text, err := os.ReadFile(kubeconfig)
	if err == nil {
		err = os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: relay.Certificate().Raw}), 0o600)
	}
	if err == nil {
		err = os.WriteFile(kubeconfig, []byte(strings.NewReplacer(c.url, relay.URL, c.path("certs/apiserver.crt"), authority).Replace(string(text))), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}
