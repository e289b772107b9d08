package change

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
)

const (
	maxRunning = 64
	maxEnded   = 64
)

// Reason is why a change was not taken, found or aborted.
type Reason int

// The reasons.
const (
	Unknown Reason = iota
	Ended
	TooMany
	Unavailable
)

// Refusal is an error with a Reason.
type Refusal struct {
	error
	Reason Reason
}

func (r Refusal) Unwrap() error { return r.error }

// Errorf returns a Refusal.
func (r Reason) Errorf(format string, a ...any) error { return Refusal{fmt.Errorf(format, a...), r} }

// Register holds the changes that this router is to carry out, and remembers
// the latest, so that anyone may follow or abort them.
type Register struct {
	due chan *Change

	mu      sync.Mutex
	changes []*Change // oldest first
	closed  bool
}

// NewRegister returns an empty one. Its owner must work off Due, and Close it.
func NewRegister() *Register { return &Register{due: make(chan *Change, maxRunning)} }

// Due yields each change once, until Close. Whoever takes one must End it.
func (r *Register) Due() <-chan *Change { return r.due }

// Add makes a change due, to go on from where view shows it, for as long as term lasts.
func (r *Register) Add(term context.Context, c *Change, view View) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changes = slices.DeleteFunc(r.changes, func(old *Change) bool { return old.View().ID == view.ID })
	switch {
	case r.closed:
		return Unavailable.Errorf("%w, and takes no more changes", ErrStopping)
	case r.forgetOldLocked() >= maxRunning:
		return TooMany.Errorf("%d changes are under way; wait for one to end", maxRunning)
	}
	c.term, c.view = term, view
	c.ctx, c.cancel = context.WithCancelCause(term)
	r.changes = append(r.changes, c)
	r.due <- c // There is room for all that have not ended.
	return nil
}

// Show lists a change that another process carries out, or brings it up to date.
// Its Context ends if it is aborted here.
func (r *Register) Show(view View) *Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.changes, func(c *Change) bool { return c.View().ID == view.ID })
	if i < 0 {
		r.forgetOldLocked()
		c := &Change{Actor: view.Actor, term: context.Background()}
		c.ctx, c.cancel = context.WithCancelCause(c.term)
		i, r.changes = len(r.changes), append(r.changes, c)
	}
	c := r.changes[i]
	c.mu.Lock()
	defer c.mu.Unlock()
	c.view = view
	c.wakeLocked()
	return c
}

// forgetOldLocked drops the oldest of the changes that have ended, and counts the others.
func (r *Register) forgetOldLocked() (running int) {
	ended := 0
	for i, c := range slices.Backward(r.changes) {
		if !c.View().Done && !c.Passed() {
			running++
		} else if ended++; ended > maxEnded {
			r.changes = slices.Delete(r.changes, i, i+1)
		}
	}
	return running
}

// All returns the changes that are remembered, oldest first.
func (r *Register) All() []*Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.changes)
}

// Find returns a change that is remembered.
func (r *Register) Find(id string) (*Change, error) {
	for _, c := range r.All() {
		if c.View().ID == id {
			return c, nil
		}
	}
	return nil, Unknown.Errorf("this server knows no change %q; `muster log` shows what became of earlier ones", id)
}

// Close refuses new changes, ends those under way with ErrStopping, and awaits
// them. Call it before the admin port shuts down, so that followers hear the end.
func (r *Register) Close() {
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		close(r.due)
	}
	r.mu.Unlock()
	all := r.All()
	for _, c := range all {
		c.cancel(ErrStopping)
	}
	for _, c := range all {
		if c.Action != "" { // Or else it is only shown here.
			c.Await(context.Background(), math.MaxInt)
		}
	}
}

// Closed reports whether Close has been called.
func (r *Register) Closed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.closed
}
