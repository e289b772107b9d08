// Package upstream holds the router's connections to replicas.
//
// It speaks just enough HTTP/1.1, in the caller's goroutine. Against
// net/http's client that saves two goroutines a connection and two hand-offs a
// call, and it yields everything that one read returned, so that the router
// can relay it in one write.
package upstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"muster/internal/traffic/h1/socket"
)

const (
	dialTimeout = 5 * time.Second
	// idleTimeout is under the 5 s after which vLLM, SGLang and llama.cpp close
	// an idle connection.
	idleTimeout = 4 * time.Second
	// justUsed is how long a connection is trusted without a system call to look at it.
	justUsed = time.Millisecond
	maxIdle  = 256 // for each replica
	// staleWindow is how soon a reused connection must fail to be taken for
	// stale. A later failure came while the replica worked on the request.
	staleWindow = 2 * time.Second
)

// ErrUnreachable marks a failure to connect: the replica never saw the request.
var ErrUnreachable = errors.New("cannot connect")

// IsLocal reports whether a failure to connect is this machine's own want of
// descriptors or buffers, and so says nothing of the replica.
func IsLocal(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOBUFS)
}

// Client keeps connections to any number of replicas. The zero value is ready
// to use, and safe for concurrent use.
type Client struct {
	mu      sync.Mutex
	idle    idleConns
	sweeper *time.Timer // set while any connection is idle
	closed  bool
}

// idleConns holds each replica's connections, the most recently used last.
type idleConns map[Address][]*conn

// Request is one HTTP request.
type Request struct {
	To     Address
	Method string
	// Path, with its query, goes after the address's own.
	Path string
	// Header holds lines made by AppendHeader. Host and Content-Length are added.
	Header []byte
	Body   [][]byte
}

// Do sends a request and reads the response's head into res, which the caller
// may reuse once it is closed. If a kept connection turns out to be stale, it
// tries a fresh one. A pull on cord ends any read or write until res is closed.
func (c *Client) Do(cord *Cord, req *Request, res *Response) error {
	var broken error
	if kept := c.take(req.To); kept != nil {
		start := time.Now()
		err := c.exchange(cord, kept, req, res)
		if err == nil || kept.answered || !cord.tie(nil) || time.Since(start) > staleWindow {
			return err
		}
		broken = err
	}
	fresh, err := dial(cord, req.To)
	switch {
	case err == nil:
		return c.exchange(cord, fresh, req, res)
	case broken != nil:
		// The replica was there when the request left, and may have died of it.
		return broken
	}
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}

func (c *Client) exchange(cord *Cord, conn *conn, req *Request, res *Response) error {
	res.client, res.conn, res.cord, res.deadline = c, conn, cord, false
	cord.tie(conn)
	conn.answered = false
	// A server may refuse a body without reading it, so its answer is worth a try.
	writeErr := conn.write(req)
	if err := res.readHead(req.Method == http.MethodHead); err != nil {
		res.Close()
		if writeErr != nil {
			return fmt.Errorf("sending the request: %w", writeErr)
		}
		return fmt.Errorf("reading the response: %w", err)
	}
	res.reusable = res.reusable && writeErr == nil
	return nil
}

func dial(cord *Cord, to Address) (*conn, error) {
	ctx, untie := cord.Context()
	defer untie()
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var dialer net.Dialer
	dialed, err := dialer.DialContext(ctx, "tcp", to.dial)
	if err != nil {
		return nil, err
	}
	tcp := socket.Wrap(dialed.(*net.TCPConn))
	if !to.secure {
		return newConn(to, tcp, tcp), nil
	}
	config := new(tls.Config)
	if to.tls != nil {
		config = to.tls.Clone()
	}
	config.NextProtos = []string{"http/1.1"}
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(to.dial)
	}
	secured := tls.Client(tcp, config)
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = tcp.Close()
		return nil, err
	}
	return newConn(to, secured, tcp), nil
}

// take returns an idle connection that still looks open, or nil.
func (c *Client) take(to Address) *conn {
	for {
		c.mu.Lock()
		list := c.idle[to]
		if len(list) == 0 {
			c.mu.Unlock()
			return nil
		}
		conn := list[len(list)-1]
		list[len(list)-1] = nil
		c.idle[to] = list[:len(list)-1]
		c.mu.Unlock()
		// Looking tells a replica that died earlier from one that dies of the next request.
		if idle := time.Since(conn.idleSince); idle < justUsed || idle < idleTimeout && conn.tcp.Quiet() {
			return conn
		}
		conn.discard()
	}
}

func (c *Client) put(conn *conn) {
	conn.idleSince = time.Now()
	c.mu.Lock()
	list := c.idle[conn.address]
	keep := !c.closed && len(list) < maxIdle
	if keep {
		if c.idle == nil {
			c.idle = idleConns{}
		}
		c.idle[conn.address] = append(list, conn)
		if c.sweeper == nil {
			c.sweeper = time.AfterFunc(idleTimeout, c.sweep)
		}
	}
	c.mu.Unlock()
	if !keep {
		conn.discard()
	}
}

// sweep closes what has been idle too long, and forgets replicas that are gone.
func (c *Client) sweep() {
	var old []*conn
	c.mu.Lock()
	for to, list := range c.idle {
		for len(list) > 0 && (c.closed || time.Since(list[0].idleSince) >= idleTimeout) {
			old, list = append(old, list[0]), list[1:]
		}
		if c.idle[to] = list; len(list) == 0 {
			delete(c.idle, to)
		}
	}
	switch {
	case c.sweeper == nil:
	case len(c.idle) > 0:
		c.sweeper.Reset(idleTimeout)
	default:
		c.sweeper.Stop()
		c.sweeper = nil
	}
	c.mu.Unlock()
	for _, conn := range old {
		conn.discard()
	}
}

// Close closes the idle connections, and each open one as its response ends.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.sweep()
}
