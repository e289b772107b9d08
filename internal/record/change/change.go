// Package change is the one type in which anything is asked of a pool. The same
// Change goes from the admin port down to the fleet. Whoever works on it calls Say,
// and whoever follows it reads its View.
package change

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/store"
)

const (
	maxProgressLines = 1000
	maxProgressLine  = 8 << 10
)

// The causes with which a change's context ends.
var (
	ErrAborted  = errors.New("aborted")
	ErrStopping = errors.New("the server is stopping")
)

// Change is something that muster does, for a caller or of its own accord. It goes on
// if that caller leaves. Its JSON is what is filed for a leader on another router.
type Change struct {
	Actor   store.Actor `json:"actor"`
	Request `json:"request"`
	// RestsOn lists the entries that led to it.
	RestsOn []int64 `json:"-"`
	// Inherited is set if an earlier leader began it.
	Inherited bool `json:"-"`
	// Filed is set if it came through the store, where the next leader would find it.
	Filed bool `json:"-"`

	// term ends when the change is no longer this router's to finish, and ctx also at an abort.
	term, ctx context.Context
	cancel    context.CancelCauseFunc

	mu sync.Mutex
	// view has the last lines of progress, up to line Next.
	view      View
	handedOn  bool
	passed    bool
	listeners []func(line string)
	// news, while someone awaits it, is closed at the next line or at the end.
	news chan struct{}
}

// New makes a change that has not begun.
func New(actor store.Actor, req Request) *Change {
	return &Change{Request: req, Actor: actor, view: View{
		// A random id cannot be taken for that of an earlier server's change.
		ID: strings.ToLower(rand.Text()[:8]), Action: req.Action, Pool: req.Pool, What: req.String(),
		Actor: actor, Why: secret.MaskText(req.Why), Began: time.Now().UTC(),
	}}
}

// Own is a change that muster makes of its own accord.
func Own(why string) *Change { return New(store.Muster, Request{Why: why}) }

// Tell has listen hear each later line of progress, and returns c. listen must not block, and may be nil.
func (c *Change) Tell(listen func(line string)) *Change {
	c.mu.Lock()
	defer c.mu.Unlock()
	if listen != nil {
		c.listeners = append(c.listeners, listen)
	}
	return c
}

// Say reports a step, or what is being waited for.
func (c *Change) Say(line string) {
	masked := secret.MaskText(line)
	c.mu.Lock()
	c.addLocked(masked)
	listeners := c.listeners
	c.mu.Unlock()
	for _, listen := range listeners {
		listen(line)
	}
}

// Sayf is Say with a format.
func (c *Change) Sayf(format string, a ...any) { c.Say(fmt.Sprintf(format, a...)) }

func (c *Change) addLocked(masked string) {
	v := &c.view
	v.Progress = append(v.Progress[max(0, len(v.Progress)+1-maxProgressLines):], masked[:min(len(masked), maxProgressLine)])
	v.Next++
	c.wakeLocked()
}

func (c *Change) wakeLocked() {
	if c.news != nil {
		close(c.news)
		c.news = nil
	}
}

// View returns the change with all the progress that is kept.
func (c *Change) View() View {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.view.After(0)
}

// Await returns once the change has more than seen lines, is done or passed on, or ctx has ended.
func (c *Change) Await(ctx context.Context, seen int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.view.Done && !c.passed && c.view.Next <= seen && ctx.Err() == nil {
		if c.news == nil {
			c.news = make(chan struct{})
		}
		news := c.news
		c.mu.Unlock()
		select {
		case <-news:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
}

// Context is that of a change in a Register. It ends at an abort, at a shutdown, or with the leader's term.
func (c *Change) Context() context.Context { return c.ctx }

// End gives a change in a Register its result. The Outcome is kept even with an error.
func (c *Change) End(outcome Outcome, err error) {
	defer c.cancel(nil)
	if cause := context.Cause(c.ctx); cause != nil && errors.Is(err, context.Canceled) {
		err = fmt.Errorf("%s did not finish: %w", c.Request, cause)
	}
	outcome.Summary, outcome.Result = secret.MaskText(outcome.Summary), store.MaskJSON(outcome.Result)
	for i, warning := range outcome.Warnings {
		outcome.Warnings[i] = secret.MaskText(warning)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.view.Done, c.view.Ended, c.view.Outcome = true, time.Now().UTC(), outcome
	if err != nil {
		c.view.Error, c.view.Invalid, c.handedOn = secret.MaskText(err.Error()), invalid.Is(err), c.term.Err() != nil
	}
	c.wakeLocked()
}

// Pass is End for a change that another process of this router goes on with.
func (c *Change) Pass() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.passed, c.handedOn = true, c.Filed
	c.wakeLocked()
}

// Passed reports whether Pass has been called.
func (c *Change) Passed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.passed
}

// HandedOn reports whether the end of a term cut the change short, which leaves it to the next leader.
func (c *Change) HandedOn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.handedOn
}

// Abort ends the context of a change in a Register, and does not wait for it.
// reason follows the word "aborted" in its cause.
func (c *Change) Abort(reason string) (View, error) {
	cause := fmt.Errorf("%w %s", ErrAborted, secret.MaskText(reason))
	c.mu.Lock()
	defer c.mu.Unlock()
	view, err := c.view.Aborting()
	if err == nil && !c.view.Aborted {
		c.addLocked(cause.Error())
		c.view.Aborted = true
		c.cancel(cause)
	}
	return view, err
}
