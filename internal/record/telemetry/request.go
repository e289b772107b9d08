package telemetry

import (
	"time"

	"muster/internal/base/slo"
)

// StatusClientLeft is the Status of a request whose client went away before
// any answer, as in nginx's logs.
const StatusClientLeft = 499

// Request is the record of one client request, made when it ends. It never
// holds a prompt, an answer or a key. An observer that keeps the record, or its
// Blocks, after it returns must copy them.
type Request struct {
	// ID is the X-Request-Id that the client and the engine saw.
	ID string
	// Pool is empty for a request refused before it had one.
	Pool string
	// Replica is the last one that worked on the request, if any did.
	Replica string
	// Caller is the name of the client's key.
	Caller string
	// Synthetic marks muster's own traffic: drills, checks and canaries.
	Synthetic bool
	// Route is a path from the router's table, so it is safe as a label.
	Route  string
	Stream bool
	// Status is the HTTP status sent. A stream that fails keeps its 200; see
	// Sample.Outcome.
	Status int
	// Error is muster's code for what went wrong, such as "queue_full", from a
	// fixed list. It is empty for a whole answer.
	Error string
	// ClientFault marks a request that failed through no fault of the pool: it
	// was invalid, or its client left. It counts against attainment only if it was late by then.
	ClientFault bool

	Arrived time.Time
	// Sample counts from Arrived.
	Sample       slo.Sample
	CachedTokens int
	// Wait is the time spent in the router's queue, over all attempts.
	Wait time.Duration
	// Retries counts attempts that started over on another replica, and
	// Continuations those that carried on from delivered text.
	Retries       int
	Continuations int

	// PromptBytes and Blocks are the prompt's size and its prefix hashes.
	PromptBytes int
	Blocks      []uint64

	// Traceparent is the header passed to the engine, and ClientTraceparent the
	// one that the client sent. Either may be empty.
	Traceparent       string
	ClientTraceparent string
}
