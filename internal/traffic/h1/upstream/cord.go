package upstream

import (
	"context"
	"sync"
)

// A Cord lets any goroutine end the calls that one goroutine makes in turn. It
// does a context's job without its allocations. The zero value is ready to use.
type Cord struct {
	mu     sync.Mutex
	pulled bool
	// What a pull must end, if anything.
	conn   *conn
	cancel context.CancelFunc
}

// Pull ends the call under way, by closing its connection, and fails all later
// ones. It does not block.
func (c *Cord) Pull() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pulled = true
	c.endLocked()
}

func (c *Cord) endLocked() {
	if c.pulled && c.conn != nil {
		c.conn.abort()
	}
	if c.pulled && c.cancel != nil {
		c.cancel()
	}
}

// Context is for the caller's other work between calls. It ends at a pull,
// until the next one is made.
func (c *Cord) Context() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel = cancel
	c.endLocked()
	return ctx, cancel
}

// tie makes conn the connection that a pull closes; nil unties it. It reports
// whether the cord is still whole.
func (c *Cord) tie(conn *conn) (whole bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn = conn
	c.endLocked()
	return !c.pulled
}
