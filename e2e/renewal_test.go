package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/testkit"
)

func putFile(t *testing.T, path, text string) {
	t.Helper()
	if err := errors.Join(os.WriteFile(path+".new", []byte(text), 0o600), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
}

// issue writes a certificate for loopback that signs itself, with its key, in one file.
func issue(t *testing.T, path, name string) tls.Certificate {
	t.Helper()
	public, private, keyErr := ed25519.GenerateKey(nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, certErr := x509.CreateCertificate(rand.Reader, template, template, public, private)
	key, encodeErr := x509.MarshalPKCS8PrivateKey(private)
	if err := errors.Join(keyErr, certErr, encodeErr); err != nil {
		t.Fatal(err)
	}
	putFile(t, path, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
}

func TestBothPortsShowARenewedCertificate(t *testing.T) {
	t.Parallel()
	pair := filepath.Join(t.TempDir(), "pair.pem")
	issue(t, pair, "first")
	o, server, _ := servePool(t, 1, testkit.SimCommand(t), "--tls-cert", pair, "--tls-key", pair, "--admin-tls-cert", pair, "--admin-tls-key", pair)
	shown := func() (names string) {
		for _, address := range []string{server.URL, server.Admin} {
			conn, err := tls.Dial("tcp", strings.TrimPrefix(address, "https://"), &tls.Config{InsecureSkipVerify: true})
			if err != nil {
				t.Fatal(err)
			}
			names += conn.ConnectionState().PeerCertificates[0].Subject.CommonName + " "
			conn.Close()
		}
		return names
	}
	issue(t, pair, "second")
	if o.Run("reload"); shown() != "second second " {
		t.Errorf("after a reload the ports show %s", shown())
	}
	putFile(t, pair, "half written")
	expectIn(t, o.Try("reload").Stderr, "nothing was reloaded", "cannot load the certificate")
	if server.AwaitOutput("stays in use"); shown() != "second second " {
		t.Errorf("with a broken file the ports show %s", shown())
	}
	issue(t, pair, "third")
	testkit.Eventually(t, "a renewal with no reload", func() bool { return shown() == "third third " })
	o.Run("check") // It sends muster's own requests through the listen port.
}

func TestReplicasAreReachedWithRenewedCertificatesAndKeys(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	authority, pair, keyFile := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "pair.pem"), filepath.Join(dir, "key")
	// The engine takes only the client certificate and the key of one generation.
	var generation atomic.Pointer[string]
	var own atomic.Pointer[tls.Certificate]
	var refused atomic.Int64
	renew := func(name string) {
		own.Store(new(issue(t, authority, name)))
		issue(t, pair, name)
		generation.Store(&name)
	}
	renew("first-generation")
	putFile(t, keyFile, "first-generation")
	sim, _ := url.Parse(testkit.StartSim(t).URL)
	proxy := httputil.NewSingleHostReverseProxy(sim)
	engine := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if want := *generation.Load(); r.TLS.PeerCertificates[0].Subject.CommonName != want || r.Header.Get("Authorization") != "Bearer "+want {
			refused.Add(1)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	engine.Config.ErrorLog = log.New(io.Discard, "", 0)
	engine.Config.SetKeepAlivesEnabled(false)
	engine.TLS = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{Certificates: []tls.Certificate{*own.Load()}, ClientAuth: tls.RequireAnyClientCert}, nil
	}}
	engine.StartTLS()
	t.Cleanup(engine.Close)
	o := testkit.NewOperator(t)
	server := o.Serve("--replica", engine.URL, "--replica-ca", authority, "--replica-cert", pair, "--replica-key", pair, "--engine-key-file", keyFile)
	o.AwaitServing(1)

	putFile(t, keyFile, "second-generation")
	testkit.Eventually(t, "the new key to be tried", func() bool { return refused.Load() > 0 })
	if answer := ask(t, testkit.Chat{URL: server.URL}); answer.Err != nil {
		t.Errorf("with a key file that is ahead of the engine: %v", answer.Err)
	}
	renew("second-generation")
	testkit.Eventually(t, "an answer", func() bool { return ask(t, testkit.Chat{URL: server.URL}).Err == nil })
	o.AwaitServing(1)
}
