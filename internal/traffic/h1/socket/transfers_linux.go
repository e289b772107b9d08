//go:build amd64 || arm64

package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// mostUnannounced bounds a transfer that the scheduler is not told of. A longer
// one takes long enough, as does the work on its bytes, that other goroutines
// need the runtime's monitor awake.
const mostUnannounced = 16 << 10

type transfers struct{ in, out transfer }

// A transfer is the read or the write under way. It lives in the connection,
// with step bound once, so that a call allocates nothing.
type transfer struct {
	mu    sync.Mutex
	bytes []byte
	done  int
	errno syscall.Errno
	// step returns false to wait until the socket is ready.
	step func(fd uintptr) bool
}

func (c *Conn) open() { c.in.step, c.out.step = c.in.receive, c.out.send }

func (c *Conn) read(p []byte) (int, error) {
	if len(p) == 0 || len(p) > mostUnannounced {
		return c.tcp.Read(p)
	}
	c.in.begin(p)
	n, err := c.end(&c.in, "read", c.raw.Read(c.in.step))
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (c *Conn) write(p []byte) (int, error) {
	if len(p) == 0 || len(p) > mostUnannounced {
		return c.tcp.Write(p)
	}
	c.out.begin(p)
	return c.end(&c.out, "write", c.raw.Write(c.out.step))
}

func (x *transfer) begin(p []byte) {
	x.mu.Lock()
	x.bytes, x.done, x.errno = p, 0, 0
}

// end words a failure as package net would.
func (c *Conn) end(x *transfer, op string, err error) (int, error) {
	n, errno := x.done, x.errno
	x.bytes = nil
	x.mu.Unlock()
	switch {
	case err != nil:
		err = errors.Unwrap(err)
	case errno != 0:
		err = os.NewSyscallError(op, errno)
	default:
		return n, nil
	}
	return n, &net.OpError{Op: op, Net: "tcp", Source: c.tcp.LocalAddr(), Addr: c.tcp.RemoteAddr(), Err: err}
}

func wouldWait(fd uintptr) bool {
	var one [1]byte
	_, _, errno := syscall.RawSyscall6(syscall.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&one[0])), 1, syscall.MSG_PEEK, 0, 0)
	return errno == syscall.EAGAIN
}

func (x *transfer) receive(fd uintptr) bool {
	return x.call(syscall.SYS_RECVFROM, fd, 0)
}

func (x *transfer) send(fd uintptr) bool {
	for x.done < len(x.bytes) && x.errno == 0 {
		if !x.call(syscall.SYS_SENDTO, fd, syscall.MSG_NOSIGNAL) {
			return false
		}
	}
	return true
}

// call returns false if the socket is not ready.
func (x *transfer) call(trap, fd, flags uintptr) bool {
	for rest := x.bytes[x.done:]; ; {
		switch n, _, errno := syscall.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), flags, 0, 0); errno {
		case syscall.EINTR:
		case syscall.EAGAIN:
			return false
		case 0:
			x.done += int(n)
			return true
		default:
			x.errno = errno
			return true
		}
	}
}
