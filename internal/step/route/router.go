// Package route is the data path. For each request it reads the body once,
// acquires a replica from the request's pool, relays the answer, and releases
// the replica with how that ended. A client gets a whole answer or an explicit
// error: a request that fails is retried elsewhere, and a stream that is cut is
// continued elsewhere or ends with an error event.
//
// The router judges no replica's health; that is the pool's work.
package route

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"muster/internal/record/store"
	"muster/internal/record/telemetry"
	"muster/internal/step/route/keys"
	"muster/internal/traffic/h1/downstream"
	"muster/internal/traffic/h1/upstream"
)

// The headers that muster adds or reads.
const (
	// ReplicaHeader names the replica that began the answer. In a request from
	// muster's own synthetic caller, it picks the replica.
	ReplicaHeader = "X-Muster-Replica"
	// ThenAnyReplica after that name lets the request move on if the replica fails it.
	ThenAnyReplica = ", *"
	// WaitHeader is the request's time in the router's queue, in milliseconds.
	WaitHeader      = "X-Muster-Wait-Ms"
	RequestIDHeader = "X-Request-Id"
	// DrainingHeader marks a gate's 503, which is retried without blame.
	DrainingHeader = "X-Muster-Draining"
)

const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
	// farewell is how long the requests cut off by a shutdown have to say so.
	farewell = 2 * time.Second
)

// Limits bounds what a client can make the router hold. Zero means the default.
type Limits struct {
	// Body is the largest request body; default 64 MB.
	Body int64
	// Memory bounds all request bodies and buffered replies together; default
	// 1 GB, or twice Body if that is more.
	Memory int64
	// Reply is how much of a reply that does not stream is held back so that it
	// can be retried; default 32 MB. A longer one is relayed as it comes.
	Reply int64
	// Connections caps the clients' connections; default 7/16 of the limit on open files, and at most 65,536.
	Connections int
	// ClientTimeout is how long a client may take to send or read 64 KB; default 30 s.
	ClientTimeout time.Duration
	// KeepAlive is how long a stream that waits may go without a byte; default 15 s.
	KeepAlive time.Duration
}

func (l Limits) withDefaults() Limits {
	l.Body = cmp.Or(l.Body, 64<<20)
	l.Memory = cmp.Or(l.Memory, max(1<<30, 2*l.Body))
	l.Reply = cmp.Or(l.Reply, 32<<20)
	l.ClientTimeout = cmp.Or(l.ClientTimeout, 30*time.Second)
	l.KeepAlive = cmp.Or(l.KeepAlive, 15*time.Second)
	return l
}

// Options configures a Router. Only Backends is required. The hooks are called
// on the request's goroutine, and must be quick.
type Options struct {
	Backends []Backend
	// Guard checks keys. Nil admits everybody, and nobody as synthetic.
	Guard  *keys.Guard
	Limits Limits
	// CORS lists the origins whose pages may call the router, or "*".
	CORS []string
	// TLS, if set, makes Serve speak HTTPS, with HTTP/2.
	TLS *tls.Config
	// Store keeps Responses, and serves no other request. Nil keeps none.
	Store *store.Store

	// Arrived is told of each request that is demand on a pool, before it can
	// be refused for want of room. Synthetic requests are not demand.
	Arrived func(pool string)
	// Observe gets each inference request's record when the request ends.
	Observe func(*telemetry.Request)
	// Traceparent is given the client's traceparent header, or "", and returns
	// the one for the engine. Nil passes on the client's.
	Traceparent func(client string) string
}

// Router serves the inference port.
type Router struct {
	options  Options
	backends atomic.Pointer[[]*backend]
	upstream upstream.Client
	memory   memory
	uploads  uploads
	// unpacking holds a token for each compressed body that is being read.
	unpacking chan struct{}
	server    *downstream.Server
	stopping  atomic.Bool
	// hadSeveral keeps the last pool from answering for one that a reload removed.
	hadSeveral atomic.Bool
	// cutOff ends the context of every request.
	cutOff context.CancelCauseFunc
}

var errStopping = errors.New("the router is stopping")

// New returns a router that is not serving yet.
func New(options Options) *Router {
	options.Limits = options.Limits.withDefaults()
	r := &Router{options: options, memory: memory{limit: options.Limits.Memory}, unpacking: make(chan struct{}, unpackers)}
	r.SetBackends(options.Backends)
	base, cutOff := context.WithCancelCause(context.Background())
	r.cutOff = cutOff
	r.server = downstream.New(downstream.Options{
		Handler: r, Base: base, TLS: options.TLS, MaxConns: options.Limits.Connections,
		HeaderTimeout: min(headerTimeout, options.Limits.ClientTimeout),
		ReadTimeout:   options.Limits.ClientTimeout, // extended while a body keeps coming
		IdleTimeout:   idleTimeout,
	})
	return r
}

// Serve answers requests on listener, and returns nil after Shutdown. If ctx
// ends first, it cuts off the open requests with an error and returns nil.
func (r *Router) Serve(ctx context.Context, listener net.Listener) error {
	stopped := make(chan struct{})
	detach := context.AfterFunc(ctx, func() {
		defer close(stopped)
		_ = r.Shutdown(ctx) // which can only report that ctx has ended
	})
	err := r.server.Serve(listener)
	if !detach() {
		<-stopped
	}
	if err != nil {
		return fmt.Errorf("serve on %s: %w", listener.Addr(), err)
	}
	return nil
}

// Shutdown stops listening and waits for the open requests. Those still open
// when ctx ends get an error, as a status or an event, and so does the caller.
func (r *Router) Shutdown(ctx context.Context) error {
	r.stopping.Store(true)
	defer r.upstream.Close()
	err := r.server.Shutdown(ctx)
	r.cutOff(errStopping)
	if err == nil {
		return nil
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if r.server.Shutdown(last) != nil {
		r.server.Close()
	}
	return fmt.Errorf("wait for open requests: %w", err)
}
