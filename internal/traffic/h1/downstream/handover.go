package downstream

import (
	"bytes"
	"net"
	"sync"

	"muster/internal/traffic/h1/socket"
)

// A handOver is the listener from which net/http takes the connections that are
// not plain.
type handOver struct {
	address net.Addr
	conns   chan net.Conn
	closed  chan struct{}
	once    sync.Once
}

func newHandOver(address net.Addr) *handOver {
	return &handOver{address: address, conns: make(chan net.Conn), closed: make(chan struct{})}
}

// give passes on a connection and the bytes already read from it, or closes it.
func (h *handOver) give(conn *socket.Conn, unread []byte) {
	select {
	case h.conns <- &replayed{Conn: conn, unread: bytes.Clone(unread)}:
	case <-h.closed:
		_ = conn.Close()
	}
}

func (h *handOver) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed:
		return nil, net.ErrClosed
	}
}

func (h *handOver) Close() error {
	h.once.Do(func() { close(h.closed) })
	return nil
}

func (h *handOver) Addr() net.Addr { return h.address }

type replayed struct {
	*socket.Conn
	unread []byte
}

func (r *replayed) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		r.unread = nil
		return r.Conn.Read(p)
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
