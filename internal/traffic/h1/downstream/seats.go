package downstream

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// mostConns bounds the memory of connections where descriptors would not.
	mostConns = 1 << 16
	// sampled is how many waiting connections are compared to find one to close.
	sampled = 64
)

// defaultMaxConns leaves a descriptor for each connection's replica, and some for the rest of the process.
func defaultMaxConns() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return mostConns
	}
	return int(min(files.Cur/16*7, mostConns))
}

// seats caps the connections. At the cap, a new one takes the seat of one that
// has long kept the server waiting: idle, or slow with its head or its body. So
// only requests that have arrived whole can fill the server.
type seats struct {
	most int
	// busy counts the seats with a request that is being answered.
	busy atomic.Int64

	mu     sync.Mutex
	taken  map[net.Conn]*seat
	warned time.Time
}

type seat struct {
	of *seats
	// answering counts its whole requests, of which HTTP/2 can have several.
	answering atomic.Int32
	// since is when it began its latest wait for the client, in Unix nanoseconds.
	since atomic.Int64
}

// take seats a connection, or closes it and returns nil.
func (s *seats) take(conn net.Conn) *seat {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.taken) >= s.most {
		if time.Since(s.warned) >= time.Minute {
			s.warned = time.Now()
			slog.Warn("at the limit of connections; closing those that are idle or slow", "limit", s.most)
		}
		leaving := s.longestWaitingLocked()
		if leaving == nil {
			drop(conn)
			return nil
		}
		delete(s.taken, leaving)
		drop(leaving)
	}
	taken := &seat{of: s}
	taken.wait(time.Now())
	s.taken[conn] = taken
	return taken
}

func (s *seats) longestWaitingLocked() (longest net.Conn) {
	seen, earliest := 0, int64(0)
	for conn, seat := range s.taken {
		if seat.answering.Load() > 0 {
			continue
		}
		if since := seat.since.Load(); longest == nil || since < earliest {
			longest, earliest = conn, since
		}
		if seen++; seen == sampled {
			break
		}
	}
	return longest
}

// drop closes a connection without TLS's farewell, which waits for the client.
func drop(conn net.Conn) {
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	_ = conn.Close()
}

func (s *seats) leave(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.taken, conn)
}

func (s *seat) wait(from time.Time) { s.since.Store(from.UnixNano()) }

// answer and answered enclose the time in which the client owes the server nothing.
func (s *seat) answer() {
	if s.answering.Add(1) == 1 {
		s.of.busy.Add(1)
	}
}

func (s *seat) answered() {
	if s.wait(time.Now()); s.answering.Add(-1) == 0 {
		s.of.busy.Add(-1)
	}
}

// Full reports whether so many requests are being answered that the handler
// should refuse more. The seats that are left are for saying so.
func (s *Server) Full() bool { return int(s.seats.busy.Load()) > s.seats.most-max(s.seats.most/16, 1) }

type seatKey struct{}

// seatGeneral makes net/http's connections keep seats too.
func (s *seats) seatGeneral(server *http.Server) {
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, seatKey{}, s.take(conn))
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			s.leave(conn)
		}
	}
	handler := server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		taken, _ := r.Context().Value(seatKey{}).(*seat)
		if taken == nil {
			panic(http.ErrAbortHandler) // its connection has been closed
		}
		body := &seatedBody{ReadCloser: r.Body, arrival: arrival{seat: taken}}
		defer body.end()
		if taken.wait(time.Now()); r.ContentLength == 0 {
			body.arrive()
		}
		r = r.WithContext(r.Context()) // net/http goes by the type of its own request's body
		r.Body = body
		handler.ServeHTTP(w, r)
	})
}

// An arrival is one request's hold on a seat.
type arrival struct {
	seat  *seat
	whole bool
}

func (a *arrival) arrive() {
	if !a.whole {
		a.whole = true
		a.seat.answer()
	}
}

func (a *arrival) end() {
	if a.whole {
		a.whole = false
		a.seat.answered()
	}
}

type seatedBody struct {
	io.ReadCloser
	arrival
}

func (b *seatedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.arrive()
	}
	return n, err
}
