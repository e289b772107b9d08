package fleet

import (
	"context"
	"errors"
	"sync"
	"time"

	"muster/internal/base/pause"
)

// Runner is what a part of a fleet holds while its Run lasts.
type Runner struct {
	Ctx    context.Context // Apply starts goroutines that belong to Run.
	Report func(Event)
	Tasks  sync.WaitGroup
}

// ErrNotRunning is what a fleet answers outside its Run.
var ErrNotRunning = errors.New("the fleet is not running")

// Running reports whether Run has begun and not ended.
func (r *Runner) Running() bool { return r.Ctx != nil && r.Ctx.Err() == nil }

// Await returns once Run's context and every goroutine have ended. Taking the
// lock waits out a caller that saw the context alive and is starting one.
func (r *Runner) Await(lock sync.Locker) {
	<-r.Ctx.Done()
	lock.Lock()
	lock.Unlock() //nolint:staticcheck // The empty section is the barrier.
	r.Tasks.Wait()
}

// Lasts reports whether there stays true for all of limit, or until ctx ends.
func Lasts(ctx context.Context, limit time.Duration, there func() bool) bool {
	for deadline := time.Now().Add(limit); there(); {
		if time.Now().After(deadline) || !pause.For(ctx, 100*time.Millisecond) {
			return true
		}
	}
	return false
}
