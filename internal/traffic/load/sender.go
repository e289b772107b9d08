// Package load sends inference traffic and times it as a client sees it. Every
// clock starts at a request's planned arrival, and no request waits for
// another, so a slow replica cannot hide by slowing the sender.
package load

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"muster/internal/base/slo"
	"muster/internal/traffic/h1/resend"
	"muster/internal/traffic/wire"
	"muster/internal/traffic/workload"
)

// DefaultTimeout is how long a request may take, as in the OpenAI SDKs.
const DefaultTimeout = 10 * time.Minute

// Options says where traffic goes and what it is.
type Options struct {
	// URL is the server's base, with or without /v1.
	URL   string
	Key   string
	Model string
	// Header is added to every request.
	Header http.Header
	TLS    *tls.Config
	Mix    workload.Mix
	// Timeout ends a request as slo.TimedOut. Zero means DefaultTimeout.
	Timeout time.Duration
	// KeepText fills in Result.Text.
	KeepText bool
}

// Result is one request as its client saw it.
type Result struct {
	slo.Sample
	// Planned is the arrival that the Sample counts from.
	Planned time.Time
	// Lag is how late the sender was. It is part of the Sample's times.
	Lag time.Duration
	// Asked is what the prompt was built to be. The Sample has what came back.
	Asked workload.Lengths
	// Counted says that the Sample's token counts are the server's. Otherwise
	// the input is as asked, and the output is known only for an answer that ran
	// to its limit. A chunk may hold many tokens, so for others it is zero, as is TPOT.
	Counted      bool
	CachedTokens int
	// Kinds is what the answer held, and for one that failed, also what it was asked to.
	Kinds wire.Kinds
	// Status is the HTTP status, or zero if none came.
	Status int
	// Error says what went wrong, unless the outcome is slo.Whole.
	Error string
	Fault Fault

	// Replica and RequestID come from a muster router's response headers.
	Replica   string
	RequestID string
	// ContinuedOn lists the replicas that took the stream over, in order.
	ContinuedOn []string
	// Resumed is when the first token came after the last of those moves.
	Resumed time.Duration

	// Text is the answer, with Options.KeepText.
	Text string
}

// Ended is when the request ended.
func (r Result) Ended() time.Time { return r.Planned.Add(r.E2E) }

// Fault says how a request failed below HTTP.
type Fault string

// The faults. A request that was answered, even with an error, has none.
const (
	Unreachable Fault = "unreachable" // nothing accepted the connection
	Broken      Fault = "broken"      // the connection ended in mid-request
	Exhausted   Fault = "exhausted"   // the sender ran out of files or ports
	Abandoned   Fault = "abandoned"   // the caller's context ended
)

// Sender sends requests to one server. It is safe for concurrent use.
type Sender struct {
	options   Options
	base      string
	transport resend.Transport
	inFlight  atomic.Int64

	mu      sync.Mutex
	prompts *workload.Prompts
}

// New returns a Sender whose prompts no earlier Sender has used. Close it.
func New(options Options) *Sender {
	return &Sender{
		options: options,
		base:    strings.TrimSuffix(strings.TrimRight(options.URL, "/"), "/v1"),
		prompts: workload.NewPrompts(options.Mix, options.Model, rand.Uint64()),
		// No cap on connections, and no HTTP/2 with its cap on streams: either
		// would queue requests here, unseen.
		transport: resend.Transport{Transport: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
			TLSClientConfig:     options.TLS,
			MaxIdleConnsPerHost: 1024,
			IdleConnTimeout:     4 * time.Second, // engines close theirs at 5 s
			DisableCompression:  true,
		}},
	}
}

// Close drops the idle connections.
func (s *Sender) Close() { s.transport.CloseIdleConnections() }

// InFlight counts the requests that are open now.
func (s *Sender) InFlight() int { return int(s.inFlight.Load()) }

// Next returns the mix's next request.
func (s *Sender) Next() workload.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.prompts.Next()
}

// Send sends one request now and waits for its end. Its clock started at
// planned. If firstToken is not nil, it is called with the TTFT.
func (s *Sender) Send(ctx context.Context, request workload.Request, planned time.Time, firstToken func(time.Duration)) Result {
	return s.Follow(ctx, request, planned, func(soFar Result) {
		if firstToken != nil {
			firstToken(soFar.TTFT)
		}
	})
}

// Follow is Send for a caller that needs to know who is answering: at the first
// token it calls firstToken with the result so far.
func (s *Sender) Follow(ctx context.Context, request workload.Request, planned time.Time, firstToken func(soFar Result)) Result {
	s.inFlight.Add(1)
	defer s.inFlight.Add(-1)
	limited, cancel := context.WithDeadline(ctx, planned.Add(cmp.Or(s.options.Timeout, DefaultTimeout)))
	defer cancel()

	x := exchange{firstToken: firstToken, keepText: s.options.KeepText}
	x.Planned, x.Lag = planned, max(time.Since(planned), 0)
	x.Asked = workload.Lengths{Input: request.InputTokens, Output: request.OutputTokens}
	x.InputTokens = request.InputTokens
	err := s.roundTrip(limited, request, &x)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		x.fail(slo.TimedOut, Abandoned, "the sender stopped waiting")
	case limited.Err() != nil:
		x.fail(slo.TimedOut, "", "no whole answer within "+cmp.Or(s.options.Timeout, DefaultTimeout).String())
	case x.Status == 0:
		x.fail(slo.Failed, faultOf(err), err.Error())
	default:
		x.fail(slo.Cut, Broken, err.Error())
	}
	return x.finish()
}

func (s *Sender) roundTrip(ctx context.Context, request workload.Request, x *exchange) error {
	x.path, x.request = request.Path, request.Body
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, s.base+request.Path, bytes.NewReader(request.Body))
	if err != nil {
		return err
	}
	maps.Copy(out.Header, s.options.Header)
	out.Header.Set("Content-Type", "application/json")
	if user := out.URL.User; user != nil {
		password, _ := user.Password()
		out.SetBasicAuth(user.Username(), password)
	}
	if s.options.Key != "" {
		out.Header.Set("Authorization", "Bearer "+s.options.Key)
	}

	response, err := s.transport.RoundTrip(out)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	x.Status = response.StatusCode
	x.Replica, x.RequestID = response.Header.Get("X-Muster-Replica"), response.Header.Get("X-Request-Id")
	return x.read(response)
}

func faultOf(err error) Fault {
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.EADDRNOTAVAIL) {
		return Exhausted
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return Unreachable
	}
	return Broken
}
