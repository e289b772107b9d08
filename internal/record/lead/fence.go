package lead

import (
	"context"
	"errors"
	"fmt"
)

// ErrFenced is wrapped when a write was not sent, because its fence forbade it.
var ErrFenced = errors.New("the write was held back")

type fenceKey struct{}

// WithFence has whoever writes outside the store ask may just before each write.
// A method can read and wait for long before it writes, and finishes a write that
// ctx's end would leave in doubt, so ctx alone cannot stop a deposed leader.
func WithFence(ctx context.Context, may func() error) context.Context {
	return context.WithValue(ctx, fenceKey{}, may)
}

// CheckFence wraps ErrFenced if ctx has a fence that forbids a write now.
func CheckFence(ctx context.Context) error {
	if may, fenced := ctx.Value(fenceKey{}).(func() error); fenced {
		if err := may(); err != nil {
			return fmt.Errorf("%w: %w", ErrFenced, err)
		}
	}
	return nil
}
