package gate

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"syscall"
	"time"

	"muster/internal/step/route"
)

// relay passes every route to the engine, and counts the requests.
type relay struct {
	proxy *httputil.ReverseProxy

	// mu makes admitting and counting one step, so that zero after close is final.
	mu     sync.Mutex
	count  int
	closed bool
	empty  chan struct{}
}

func newRelay(enginePort int) *relay {
	target := &url.URL{Scheme: "http", Host: fmt.Sprintf("127.0.0.1:%d", enginePort)}
	return &relay{empty: make(chan struct{}), proxy: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			if r.Out.ContentLength > 0 {
				r.Out.Body = &countedBody{LimitedReader: io.LimitedReader{R: r.Out.Body, N: r.Out.ContentLength}, Closer: r.Out.Body}
			}
		},
		// Engines close connections that they advertised as reusable, and a POST
		// on such a one cannot be sent again. A loopback connection costs little.
		Transport:     &http.Transport{DisableKeepAlives: true, DisableCompression: true},
		FlushInterval: -1,
		ErrorHandler:  engineUnreachable,
		// Its only complaints are of streams that broke, which it passes on by breaking them too.
		ErrorLog: log.New(io.Discard, "", 0),
	}}
}

// countedBody ends by its own count. The transport reads once more after the
// last byte; by then a quick engine may have answered, net/http has closed the
// body, and that read's error would cut the answer.
type countedBody struct {
	io.LimitedReader
	io.Closer
}

func (r *relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	// Metrics are wanted most during a drain, and are not worth waiting for.
	if request.Method != http.MethodGet || request.URL.Path != "/metrics" {
		if !r.admit() {
			w.Header().Set(route.DrainingHeader, "1")
			w.Header().Set("Connection", "close")
			refuse(w, request, http.StatusServiceUnavailable, "this replica is draining; send the request to another")
			return
		}
		defer r.release()
	}
	r.proxy.ServeHTTP(w, request)
}

func (r *relay) admit() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.count++
	}
	return !r.closed
}

func (r *relay) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.count--; r.closed && r.count == 0 {
		close(r.empty)
	}
}

// close refuses new requests. The channel is closed when the last one has ended.
func (r *relay) close() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed = true; r.count == 0 {
		close(r.empty)
	}
	return r.empty
}

func (r *relay) inFlight() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.count
}

func engineUnreachable(w http.ResponseWriter, request *http.Request, err error) {
	if errors.Is(err, syscall.ECONNREFUSED) {
		refuse(w, request, http.StatusServiceUnavailable, "the engine is not listening yet")
		return
	}
	// The engine dropped the request. So does the gate, since a router tells a
	// replica's death from an error by the broken connection.
	panic(http.ErrAbortHandler)
}

// refuse reads the request first: closing on an unread body resets the
// connection, and the sender would never see the refusal.
func refuse(w http.ResponseWriter, request *http.Request, status int, message string) {
	const mostBytes, mostTime = 256 << 20, 10 * time.Second
	if request.Body != nil {
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(mostTime))
		_, _ = io.CopyN(io.Discard, request.Body, mostBytes) // The refusal is sent regardless.
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error":{"message":%q,"type":"unavailable_error","code":%d}}`+"\n", message, status)
}
