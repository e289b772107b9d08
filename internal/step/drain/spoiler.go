package drain

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/replica/sim"
)

// spoiler makes a sound engine look like a bad version: it relays muster's
// probes, and answers 500 to every other request that has a body. It lives in
// this process, so it cannot outlast a drill.
type spoiler struct {
	address string
	engine  atomic.Pointer[url.URL]
	server  http.Server
	served  sync.WaitGroup
}

func startSpoiler(currentTLS func() *tls.Config) (*spoiler, error) {
	var replicaTLS *tls.Config
	if currentTLS != nil {
		replicaTLS = currentTLS()
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("start the relay of a bad version: %w", err)
	}
	s := &spoiler{address: "http://" + listener.Addr().String()}
	relay := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(s.engine.Load()) },
		ErrorLog:     log.New(io.Discard, "", 0),                                            // It would only tell of probes that were called off.
		Transport:    &http.Transport{TLSClientConfig: replicaTLS, DisableKeepAlives: true}, // An engine may close a kept one.
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusServiceUnavailable) },
	}
	s.server.ReadHeaderTimeout = time.Minute
	s.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.engine.Load() != nil && (r.Method == http.MethodGet || r.UserAgent() == sim.ProbeAgent) {
			relay.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body) // An unread body would reset the connection.
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		fmt.Fprint(w, `{"error":{"message":"this version is bad on purpose, for a drill","type":"server_error","code":500}}`)
	})
	s.served.Go(func() { _ = s.server.Serve(listener) }) // It ends with close.
	return s, nil
}

// front points the relay at an engine, and returns the relay's own URL.
func (s *spoiler) front(address string) string {
	if parsed, err := url.Parse(address); err == nil {
		s.engine.Store(parsed)
	}
	return s.address
}

func (s *spoiler) close() {
	s.server.Close()
	s.served.Wait()
}
