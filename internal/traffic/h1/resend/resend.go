// Package resend sends a request again if its kept connection was already dead.
// llama.cpp closes connections that it said it would keep.
package resend

import (
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// staleWindow is how soon a kept connection must fail to be taken for a dead one.
const staleWindow = 2 * time.Second

// Transport is an http.Transport for requests that are safe to repeat, and whose
// bodies GetBody gives again.
type Transport struct{ *http.Transport }

// RoundTrip implements http.RoundTripper. Each repeat uses up a kept connection.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	var kept atomic.Bool
	ctx := httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { kept.Store(false) },
		GotConn: func(conn httptrace.GotConnInfo) { kept.Store(conn.Reused) },
	})
	start, attempt := time.Now(), request.Clone(ctx)
	// An empty key is not sent, but lets net/http repeat a POST itself. It does so
	// only if the whole of it was written, which a long prompt seldom is.
	attempt.Header["Idempotency-Key"] = nil
	for {
		response, err := t.Transport.RoundTrip(attempt)
		if err == nil || !kept.Load() || ctx.Err() != nil || time.Since(start) > staleWindow || request.GetBody == nil {
			return response, err
		}
		attempt = attempt.Clone(ctx)
		if attempt.Body, err = request.GetBody(); err != nil {
			return nil, err
		}
	}
}
