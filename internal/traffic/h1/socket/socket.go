// Package socket makes a TCP connection cheap for many small reads and writes,
// which is most of what relaying tokens costs.
package socket

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// Conn is a TCP connection with the whole contract of net.Conn, and two savings.
//
// Putting off or clearing a deadline touches no timer: the earlier one stays
// set, and is corrected if it ever fires.
//
// On Linux, small reads and writes do not announce themselves to the Go
// scheduler. They cannot block, and the announcement wakes the runtime's monitor
// thread, which in a mostly idle process costs more than the call.
type Conn struct {
	net.Conn
	tcp *net.TCPConn
	raw syscall.RawConn
	transfers
	reading, writing deadline
}

// Wrap takes over a connection. From then on only the result may set its deadlines.
func Wrap(tcp *net.TCPConn) *Conn {
	c := &Conn{Conn: tcp, tcp: tcp}
	c.raw, _ = tcp.SyscallConn() // fails only for a nil connection
	c.open()
	c.reading.arm, c.writing.arm = tcp.SetReadDeadline, tcp.SetWriteDeadline
	return c
}

// Read implements net.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	for {
		if n, err := c.read(p); err == nil || !c.reading.firedEarly(err) {
			return n, err
		}
	}
}

// Write implements net.Conn.
func (c *Conn) Write(p []byte) (written int, err error) {
	for {
		n, err := c.write(p[written:])
		if written += n; err == nil || !c.writing.firedEarly(err) {
			return written, err
		}
	}
}

// WriteParts writes several slices with as few system calls as it can.
func (c *Conn) WriteParts(parts net.Buffers) error {
	for {
		if _, err := parts.WriteTo(c.Conn); err == nil || !c.writing.firedEarly(err) {
			return err
		}
	}
}

// Quiet reports whether the connection is open, with neither data nor an end
// waiting.
func (c *Conn) Quiet() bool {
	quiet := false
	return c.raw.Control(func(fd uintptr) { quiet = wouldWait(fd) }) == nil && quiet
}

// CloseWrite tells the other side that nothing more will be sent.
func (c *Conn) CloseWrite() error { return c.tcp.CloseWrite() }

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.reading.set(t), c.writing.set(t))
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.reading.set(t) }

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.writing.set(t) }

// A deadline is one direction's. The zero time means none, and armed is never
// later than wanted.
type deadline struct {
	arm           func(time.Time) error
	mu            sync.Mutex
	wanted, armed time.Time
}

func (d *deadline) set(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.wanted = t
	if t.IsZero() || !d.armed.IsZero() && !t.Before(d.armed) {
		return nil
	}
	d.armed = t
	return d.arm(t)
}

// firedEarly reports whether err came from a deadline that has since been put
// off. If so, it has armed the true one.
func (d *deadline) firedEarly(err error) bool {
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.wanted.IsZero() && time.Until(d.wanted) <= 0 {
		return false
	}
	d.armed = d.wanted
	return d.arm(d.wanted) == nil
}
