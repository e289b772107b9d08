// Package pause waits for a time, unless a context ends first.
package pause

import (
	"context"
	"time"
)

// For waits for d, and reports whether ctx goes on.
func For(ctx context.Context, d time.Duration) bool { return OrWake(ctx, d, nil) }

// OrWake is For, but also ends the wait when it receives from wake.
func OrWake(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
