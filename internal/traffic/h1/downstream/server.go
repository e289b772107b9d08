// Package downstream holds the router's connections from clients.
//
// It serves the requests that SDKs and proxies send, plain HTTP/1.1 with a
// stated length, on the connection's own goroutine and with next to no
// allocation. At the first request of any other shape, such as a chunked, an
// oversized or a malformed one, the connection passes to net/http with its
// unread bytes. So this package rejects nothing, and decides no doubtful framing.
// TLS, and every connection on a system other than Linux, are net/http's too.
package downstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	maxHeaderBytes = 64 << 10
	// acceptPause is the wait after the process has run out of descriptors.
	acceptPause = 50 * time.Millisecond
	// warningGap is the least time between two warnings of that.
	warningGap = time.Second
)

// Options configures a Server. All but TLS and MaxConns are required.
type Options struct {
	// Handler must keep neither the request nor its header maps after it returns.
	// The request's context ends when the client hangs up or Base ends, and need
	// not end with the request.
	Handler http.Handler
	Base    context.Context
	// TLS, if set, makes the server speak HTTPS, with HTTP/2.
	TLS *tls.Config
	// HeaderTimeout and ReadTimeout bound the reading of a request's head and of
	// all of it. A handler can extend the second with an http.ResponseController.
	HeaderTimeout, ReadTimeout time.Duration
	// IdleTimeout is how long a connection is kept between requests.
	IdleTimeout time.Duration
	// MaxConns caps the connections. Zero suits the limit on open files.
	MaxConns int
}

// Server is an HTTP server for one listener.
type Server struct {
	options Options
	general *http.Server
	seats   seats
	// stopping ends at Shutdown or Close.
	stopping context.Context
	stop     context.CancelFunc
	// leaving is set by Leave.
	leaving atomic.Bool

	mu    sync.Mutex
	conns map[*conn]struct{}
	// ended is closed when the last of conns has. It is nil until they are accepted.
	ended chan struct{}
}

// New returns a server that is not serving yet.
func New(options Options) *Server {
	s := &Server{options: options, conns: map[*conn]struct{}{}}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.general = &http.Server{
		TLSConfig:         options.TLS.Clone(),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: options.HeaderTimeout,
		ReadTimeout:       options.ReadTimeout,
		IdleTimeout:       options.IdleTimeout,
		BaseContext:       func(net.Listener) context.Context { return options.Base },
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	s.seats.most, s.seats.taken = cmp.Or(options.MaxConns, defaultMaxConns()), map[net.Conn]*seat{}
	s.general.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.leaving.Load() {
			w.Header().Set("Connection", "close") // HTTP/2 makes a GOAWAY of it.
		}
		options.Handler.ServeHTTP(w, r)
	})
	s.seats.seatGeneral(s.general)
	return s
}

// Serve answers requests on listener, and closes it. It returns nil after
// Shutdown or Close. Call it once.
func (s *Server) Serve(listener net.Listener) error {
	var err error
	if s.options.TLS != nil {
		err = s.general.ServeTLS(listener, "", "")
	} else if _, ok := listener.(syscall.Conn); ok && listener.Addr().Network() == "tcp" && watchesHangUps {
		err = s.servePlain(listener)
	} else {
		err = s.general.Serve(listener)
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func (s *Server) servePlain(listener net.Listener) error {
	defer listener.Close()
	defer context.AfterFunc(s.stopping, func() { _ = listener.Close() })()
	ended := make(chan struct{})
	defer close(ended)
	s.mu.Lock()
	s.ended = ended
	s.mu.Unlock()

	hangUps, err := newHangUps()
	if err != nil {
		return fmt.Errorf("watch for clients that hang up: %w", err)
	}
	others := newHandOver(listener.Addr())
	var helpers, conns sync.WaitGroup
	helpers.Go(hangUps.run)
	helpers.Go(func() { _ = s.general.Serve(others) }) // it fails only when others is closed
	defer func() {
		conns.Wait()
		hangUps.close()
		_ = others.Close()
		helpers.Wait()
	}()
	var warned time.Time
	for {
		accepted, err := listener.Accept()
		switch tcp, _ := accepted.(*net.TCPConn); {
		case err == nil:
			if seat := s.seats.take(tcp); seat != nil {
				conns.Go(func() { s.serveConn(tcp, seat, hangUps, others) })
			}
		case s.stopping.Err() != nil:
			return nil
		case exhausted(err):
			if time.Since(warned) >= warningGap {
				warned = time.Now()
				slog.Warn("cannot accept a connection", "error", err)
			}
			time.Sleep(acceptPause)
		default:
			s.Close()
			return err
		}
	}
}

func exhausted(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno.Temporary() || errno == syscall.ENOBUFS || errno == syscall.ENOMEM
}

func (s *Server) serveConn(tcp *net.TCPConn, seat *seat, hangUps *hangUps, others *handOver) {
	c := newConn(s, tcp)
	c.arrival.seat = seat
	defer c.hangUp()
	unwatch, err := hangUps.watch(tcp, c.hangUp)
	if err != nil {
		s.seats.leave(tcp)
		others.give(c.socket, nil)
		return
	}
	defer unwatch()
	s.mu.Lock()
	s.conns[c] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	}()
	err = c.serve()
	s.seats.leave(tcp) // net/http takes a seat of its own
	if errors.Is(err, errNotPlain) {
		others.give(c.socket, c.unread())
	} else {
		_ = tcp.Close()
	}
}

// Leave has each connection end with its next answer, which says so. None is closed
// while it is idle, when its client may be about to use it. Leave(false) undoes that.
func (s *Server) Leave(leaving bool) { s.leaving.Store(leaving) }

// Connections counts those that are open.
func (s *Server) Connections() int {
	s.seats.mu.Lock()
	defer s.seats.mu.Unlock()
	return len(s.seats.taken)
}

// Shutdown stops listening, closes idle connections, and waits for the open
// requests until ctx ends. It may be called again, to wait longer.
func (s *Server) Shutdown(ctx context.Context) error {
	s.general.SetKeepAlivesEnabled(false)
	// Until the plain connections end, one of them may still be handed over.
	if ended := s.halt((*conn).dismiss); ended != nil {
		select {
		case <-ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return s.general.Shutdown(ctx)
}

// Close closes the listener and every connection at once.
func (s *Server) Close() {
	s.halt(func(c *conn) {
		c.hangUp()
		_ = c.socket.Close()
	})
	_ = s.general.Close() // it can only report on the listener
}

func (s *Server) halt(end func(*conn)) (ended <-chan struct{}) {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.conns {
		end(c)
	}
	return s.ended
}
