package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"muster/internal/base/invalid"
)

const (
	// recorderBound is the most entries that wait for a store in trouble.
	recorderBound = 1024
	recorderRetry = time.Second
	// recorderGrace is how long Run goes on writing after it is told to stop.
	recorderGrace = 5 * time.Second
)

// Recorder writes entries for callers that must never wait for the store, such
// as a health change on the data path. It keeps their order and retries while
// the store is in trouble. Entries past its bound are dropped, and the thread
// says how many once it can be written again.
type Recorder struct {
	append func(context.Context, Entry) (Entry, error)
	wake   chan struct{}
	// writing admits one Flush at a time.
	writing chan struct{}

	mu      sync.Mutex
	waiting []Entry
	dropped int
	err     error
}

// NewRecorder returns a Recorder that writes to s while Run runs.
func NewRecorder(s *Store) *Recorder {
	return &Recorder{append: s.Append, wake: make(chan struct{}, 1), writing: make(chan struct{}, 1)}
}

// Record queues an entry, dated now. It never blocks.
func (r *Recorder) Record(e Entry) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	r.mu.Lock()
	if len(r.waiting) < recorderBound {
		r.waiting = append(r.waiting, e)
	} else {
		r.dropped++
	}
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Err is the trouble that keeps entries waiting now, or nil.
func (r *Recorder) Err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.err
}

// Run writes entries until ctx ends, then gives those still waiting a last
// few seconds. It returns an error if any were left unwritten.
func (r *Recorder) Run(ctx context.Context) error {
	// A write is not cut short when ctx ends: one cancelled as it commits would
	// be written twice.
	writes, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		select {
		case <-time.After(recorderGrace):
			cancel()
		case <-writes.Done():
		}
	})()
	for {
		wake, retry := r.wake, (<-chan time.Time)(nil)
		if r.Flush(writes) != nil {
			wake, retry = nil, time.After(recorderRetry)
		}
		select {
		case <-wake:
		case <-retry:
		case <-ctx.Done():
			return r.lastFlush(writes)
		}
	}
}

// lastFlush says what is lost if it fails, and the trouble behind that.
func (r *Recorder) lastFlush(ctx context.Context) error {
	err := r.Flush(ctx)
	if err == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return fmt.Errorf("%d entries were never written: %w", len(r.waiting)+r.dropped, cmp.Or(r.err, err))
}

// Flush writes every waiting entry now, and stops at the first that fails.
func (r *Recorder) Flush(ctx context.Context) error {
	select {
	case r.writing <- struct{}{}:
		defer func() { <-r.writing }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	for {
		e, ok := r.next()
		if !ok {
			return nil
		}
		_, err := r.append(ctx, e)
		if invalid.Is(err) {
			// No retry can mend it, and it must not hold up the rest.
			slog.Error("an entry was left out of the thread", "error", err)
			err = nil
		}
		if r.settle(err); err != nil {
			return err
		}
	}
}

// next returns the oldest waiting entry, which stays queued until it is settled.
func (r *Recorder) next() (Entry, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) == 0 && r.dropped > 0 {
		r.waiting = append(r.waiting, Entry{
			Kind: KindNote, Actor: Muster, Why: "the store could not be written",
			Summary: fmt.Sprintf("%d entries were lost: more than %d were waiting for the store.", r.dropped, recorderBound),
		})
		r.dropped = 0
	}
	if len(r.waiting) == 0 {
		return Entry{}, false
	}
	return r.waiting[0], true
}

func (r *Recorder) settle(err error) {
	r.mu.Lock()
	isNew := err != nil && r.err == nil
	if r.err == nil || !errors.Is(err, context.Canceled) { // Running out of time is not the trouble.
		r.err = err
	}
	if err == nil {
		r.waiting[0] = Entry{}
		r.waiting = r.waiting[1:]
	}
	r.mu.Unlock()
	if isNew {
		slog.Warn("the thread cannot be written; entries wait in memory", "error", err)
	}
}
