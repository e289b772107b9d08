package engine

import (
	"context"

	"muster/internal/wire"
)

// ProbeContinuation says which answers of this engine are proved to continue.
func (c *Client) ProbeContinuation(context.Context) (wire.Continuation, error) {
	return wire.Continuation{Reason: "not proved"}, nil
}
