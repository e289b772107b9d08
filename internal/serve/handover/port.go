package handover

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Port is a listening socket that several processes may hold. Each takes connections
// only between Open and Shut; while none does, they wait in the kernel.
type Port struct {
	address net.Addr

	mu sync.Mutex
	// socket is nil after Release.
	socket       *net.TCPListener
	open, closed bool
	// changed is closed and replaced at each change of the above.
	changed chan struct{}
}

func newPort(listener net.Listener, err error) (*Port, error) {
	if err != nil {
		return nil, err
	}
	socket, ok := listener.(*net.TCPListener)
	if !ok {
		return nil, errors.Join(errors.New("it is not a TCP socket"), listener.Close())
	}
	return &Port{address: socket.Addr(), socket: socket, changed: make(chan struct{})}, nil
}

// Inherit returns the port of a socket that was handed over, shut. It leaves the file open.
func Inherit(socket *os.File) (*Port, error) { return newPort(net.FileListener(socket)) }

// Listen returns a new port, shut. It may overlap with the sockets in beside, which are
// about to be closed, as when 127.0.0.1:8080 becomes 0.0.0.0:8080.
func Listen(address string, beside ...*os.File) (*Port, error) {
	listener, err := net.Listen("tcp", address)
	if !errors.Is(err, syscall.EADDRINUSE) || len(beside) == 0 {
		return newPort(listener, err)
	}
	for _, file := range beside {
		share(file, 1)
		defer share(file, 0)
	}
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error { return shareRaw(raw, 1) }}
	p, err := newPort(config.Listen(context.Background(), "tcp", address))
	if err == nil {
		share(p.socket, 0)
	}
	return p, err
}

func share(socket syscall.Conn, on int) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = shareRaw(raw, on) // Without it, the address is reported as in use.
	}
}

func shareRaw(raw syscall.RawConn, on int) error {
	return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, on) })
}

func (p *Port) change(do func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.changed)
	p.changed = make(chan struct{})
	return do()
}

// Open has Accept take connections. After Release, it listens on the address anew.
func (p *Port) Open() error {
	return p.change(func() error {
		if p.closed {
			return nil
		}
		if p.socket == nil {
			again, err := Listen(p.address.String())
			if err != nil {
				return err
			}
			p.socket = again.socket
		}
		p.open = true
		return p.socket.SetDeadline(time.Time{})
	})
}

// Shut leaves new connections to the other processes.
func (p *Port) Shut() {
	_ = p.change(func() error { // It fails only for a socket that is closed.
		if p.open = false; p.socket == nil {
			return nil
		}
		return p.socket.SetDeadline(time.Now())
	})
}

// Release lets go of the socket, so that its address is free once no process holds it.
func (p *Port) Release() { _ = p.change(p.releaseLocked) } // Nothing is lost if it fails.

func (p *Port) releaseLocked() error {
	socket := p.socket
	if p.socket, p.open = nil, false; socket == nil {
		return nil
	}
	return socket.Close()
}

// Close is Release for good. It may be called again.
func (p *Port) Close() error {
	return p.change(func() error {
		p.closed = true
		return p.releaseLocked()
	})
}

// Accept waits for a connection, also while the port is shut.
func (p *Port) Accept() (net.Conn, error) {
	for {
		p.mu.Lock()
		socket, open, closed, changed := p.socket, p.open, p.closed, p.changed
		p.mu.Unlock()
		if closed {
			return nil, net.ErrClosed
		}
		if open {
			if conn, err := socket.Accept(); !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, net.ErrClosed) {
				return conn, err
			}
		}
		<-changed
	}
}

// Addr is the address that the socket is bound to.
func (p *Port) Addr() net.Addr { return p.address }

// SyscallConn lets the socket be handed over.
func (p *Port) SyscallConn() (syscall.RawConn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.socket == nil {
		return nil, net.ErrClosed
	}
	return p.socket.SyscallConn()
}
