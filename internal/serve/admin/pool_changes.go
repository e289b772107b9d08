package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
)

const (
	maxRunningChanges = 64
	maxEndedChanges   = 64
	maxProgressLines  = 1000
	maxProgressLine   = 8 << 10
)

// The causes with which a change's context ends.
var (
	ErrAborted  = errors.New("aborted")
	ErrStopping = errors.New("the server is stopping")
)

// ChangeFunc makes one change and returns when it is complete. Its context
// does not end with the caller's connection, only with ErrAborted or
// ErrStopping. The Outcome is kept even with an error.
type ChangeFunc func(ctx context.Context, by drain.By, req api.ChangeRequest) (api.Outcome, error)

// Changes runs changes in the background and remembers the latest, so that
// anyone may follow or abort them. The zero value is ready; Close awaits them.
type Changes struct {
	running sync.WaitGroup

	mu       sync.Mutex
	changes  []*change // oldest first
	stopping bool
}

// change is guarded by Changes.mu. Its Progress has the last lines, up to line Next.
type change struct {
	api.Change
	cancel context.CancelCauseFunc
	news   chan struct{} // closed and replaced at each line, and at the end
}

// Begin starts run on a request that has been checked.
func (c *Changes) Begin(actor store.Actor, req api.ChangeRequest, run ChangeFunc) (api.Change, error) {
	return c.adopt(newChange(actor, req), actor, req, run)
}

func newChange(actor store.Actor, req api.ChangeRequest) api.Change {
	return api.Change{
		// A random id cannot be taken for that of an earlier server's change.
		ID: strings.ToLower(rand.Text()[:8]), Action: req.Action, Pool: req.Pool, What: req.String(),
		Actor: actor, Why: secret.MaskText(req.Why), Began: time.Now().UTC(),
	}
}

// adopt is Begin for a change that has its id, and perhaps some progress, already.
func (c *Changes) adopt(begun api.Change, actor store.Actor, req api.ChangeRequest, run ChangeFunc) (api.Change, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changes = slices.DeleteFunc(c.changes, func(ch *change) bool { return ch.ID == begun.ID })
	switch {
	case c.stopping:
		return api.Change{}, failf(http.StatusServiceUnavailable, "%w, and takes no more changes", ErrStopping)
	case c.forgetOldLocked() >= maxRunningChanges:
		return api.Change{}, failf(http.StatusTooManyRequests, "%d changes are under way; wait for one to end", maxRunningChanges)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	ch := &change{cancel: cancel, news: make(chan struct{}), Change: begun}
	c.changes = append(c.changes, ch)
	c.running.Go(func() {
		defer cancel(nil)
		outcome, err := run(ctx, drain.By{Actor: actor, Why: req.Why, Progress: func(line string) { c.report(ch, line) }}, req)
		if cause := context.Cause(ctx); cause != nil && errors.Is(err, context.Canceled) {
			err = fmt.Errorf("%s did not finish: %w", req, cause)
		}
		c.end(ch, outcome, err)
	})
	return ch.Change, nil
}

// forgetOldLocked drops the oldest of the changes that have ended, and counts the others.
func (c *Changes) forgetOldLocked() (running int) {
	ended := 0
	for i, ch := range slices.Backward(c.changes) {
		if !ch.Done {
			running++
		} else if ended++; ended > maxEndedChanges {
			c.changes = slices.Delete(c.changes, i, i+1)
		}
	}
	return running
}

func (c *Changes) report(ch *change, line string) {
	line = secret.MaskText(line)
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.addLocked(line)
}

func (ch *change) addLocked(masked string) {
	ch.Progress = append(ch.Progress[max(0, len(ch.Progress)+1-maxProgressLines):], masked[:min(len(masked), maxProgressLine)])
	ch.Next++
	ch.wakeLocked()
}

func (ch *change) wakeLocked() {
	close(ch.news)
	ch.news = make(chan struct{})
}

func (c *Changes) end(ch *change, outcome api.Outcome, err error) {
	outcome.Summary, outcome.Result = secret.MaskText(outcome.Summary), store.MaskJSON(outcome.Result)
	for i, warning := range outcome.Warnings {
		outcome.Warnings[i] = secret.MaskText(warning)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	ch.Done, ch.Ended, ch.Outcome = true, time.Now().UTC(), outcome
	if err != nil {
		ch.Error, ch.Invalid = secret.MaskText(err.Error()), invalid.Is(err)
	}
	ch.wakeLocked()
}

// viewLocked copies the change with the lines after the first `after`.
func (ch *change) viewLocked(after int) api.Change {
	view := ch.Change
	unseen := min(max(ch.Next-after, 0), len(ch.Progress))
	view.Progress = slices.Clone(ch.Progress[len(ch.Progress)-unseen:])
	return view
}

func (c *Changes) findLocked(id string) (*change, error) {
	i := slices.IndexFunc(c.changes, func(ch *change) bool { return ch.ID == id })
	if i < 0 {
		return nil, failf(http.StatusNotFound, "this server knows no change %q; `muster log` shows what became of earlier ones", id)
	}
	return c.changes[i], nil
}

// Get returns a change with all the progress that is kept.
func (c *Changes) Get(id string) (api.Change, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch, err := c.findLocked(id)
	if err != nil {
		return api.Change{}, err
	}
	return ch.viewLocked(0), nil
}

// List returns the changes that are remembered, oldest first, without their
// progress and results.
func (c *Changes) List() []api.Change {
	c.mu.Lock()
	defer c.mu.Unlock()
	list := make([]api.Change, len(c.changes))
	for i, ch := range c.changes {
		list[i] = ch.viewLocked(ch.Next)
		list[i].Result = nil
	}
	return list
}

// Follow returns a change once it has more than `after` lines or is done. If
// ctx ends first, that is no error: it returns the change as it is.
func (c *Changes) Follow(ctx context.Context, id string, after int) (api.Change, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	ch, err := c.findLocked(id)
	if err != nil {
		return api.Change{}, err
	}
	for !ch.Done && ch.Next <= after && ctx.Err() == nil {
		news := ch.news
		c.mu.Unlock()
		select {
		case <-news:
		case <-ctx.Done():
		}
		c.mu.Lock()
	}
	return ch.viewLocked(after), nil
}

// Abort ends a change's context, and does not wait for it. reason follows the
// word "aborted" in its cause.
func (c *Changes) Abort(id, reason string) (api.Change, error) {
	cause := fmt.Errorf("%w %s", ErrAborted, secret.MaskText(reason))
	c.mu.Lock()
	defer c.mu.Unlock()
	ch, err := c.findLocked(id)
	switch {
	case err != nil:
		return api.Change{}, err
	case ch.Done:
		return api.Change{}, failf(http.StatusConflict, "%s has already ended", ch.What)
	}
	view := ch.viewLocked(ch.Next)
	if !ch.Aborted {
		ch.addLocked(cause.Error())
	}
	ch.Aborted, view.Aborted = true, true
	ch.cancel(cause)
	return view, nil
}

// Close refuses new changes, ends those under way with ErrStopping, and awaits
// them. Call it before the admin port shuts down, so that followers hear the end.
func (c *Changes) Close() {
	c.mu.Lock()
	c.stopping = true
	for _, ch := range c.changes {
		ch.cancel(ErrStopping)
	}
	c.mu.Unlock()
	c.running.Wait()
}

func (c *Changes) closed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stopping
}
