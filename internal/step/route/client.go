package route

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/traffic/wire"
)

const (
	// stride is how much a client must send or read in each ClientTimeout.
	stride = 64 << 10
	// hurriedTimeout replaces ClientTimeout once the request must leave its replica.
	hurriedTimeout = time.Second
	// discardTime bounds the reading of a body that has been refused.
	discardTime = 3 * time.Second
)

// refuseUnread refuses at once, and then lets the rest of the body come for a
// moment. A client that reads only when it has sent everything would otherwise
// see a broken pipe, and not the reason.
func (x *exchange) refuseUnread(e *wire.Error) {
	control := &x.client.control
	if x.request.ProtoMajor > 1 || control.EnableFullDuplex() != nil {
		x.refuse(e)
		return
	}
	x.client.Header().Set("Connection", "close")
	x.refuse(e)
	if control.Flush() == nil && control.SetReadDeadline(time.Now().Add(discardTime)) == nil {
		_, _ = io.Copy(io.Discard, x.request.Body) // however it ends, the connection closes
	}
}

// A clientWriter writes to a client that may have stopped reading.
//
// A stream has no deadline for each write, which would cost a timer operation a
// chunk, and under HTTP/2 would also end a stream that is only quiet. A watchdog
// looks now and then for a write that has not moved, and fails it.
type clientWriter struct {
	http.ResponseWriter
	control http.ResponseController
	timeout time.Duration
	// writes is odd during a write.
	writes atomic.Uint64
	alive  keepAlive

	mu       sync.Mutex
	watchdog *time.Timer
	period   time.Duration // zero while nothing is watched
	seen     uint64
}

// Header is for the request's goroutine, and so ends the keep-alives.
func (c *clientWriter) Header() http.Header {
	c.alive.hush()
	return c.ResponseWriter.Header()
}

// watch starts the watchdog, or changes its period. Any goroutine may call it.
func (c *clientWriter) watch(period time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.period, c.seen = period, c.writes.Load()
	if c.watchdog == nil {
		c.watchdog = time.AfterFunc(period, c.look)
	} else {
		c.watchdog.Reset(period)
	}
}

func (c *clientWriter) look() {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch writes := c.writes.Load(); {
	case c.period == 0:
	case writes%2 == 1 && writes == c.seen:
		_ = c.control.SetWriteDeadline(time.Unix(1, 0)) // fails only on a closed connection
	default:
		c.seen = writes
		c.watchdog.Reset(c.period)
	}
}

// unwatch must be called before the handler returns.
func (c *clientWriter) unwatch() {
	c.alive.hush()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.period = 0; c.watchdog != nil {
		c.watchdog.Stop()
	}
}

// send delivers bytes now. The watchdog must be running.
func (c *clientWriter) send(p []byte) error {
	if len(p) > 0 {
		c.alive.hush()
	}
	return c.write(p)
}

func (c *clientWriter) write(p []byte) (err error) {
	for len(p) > 0 && err == nil {
		n := min(len(p), stride)
		c.writes.Add(1)
		if _, err = c.Write(p[:n]); err == nil {
			err = c.control.Flush()
		}
		c.writes.Add(1)
		p = p[n:]
	}
	return err
}

// sendLast writes the end of a response. It leaves the flush to net/http, which
// adds the end of the body in the same write.
func (c *clientWriter) sendLast(p []byte) error {
	c.alive.hush()
	for {
		n := min(len(p), stride)
		_ = c.control.SetWriteDeadline(time.Now().Add(c.timeout)) // fails only on a closed connection
		_, err := c.Write(p[:n])
		if p = p[n:]; err != nil || len(p) == 0 {
			return err
		}
	}
}
