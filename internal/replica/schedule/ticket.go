package schedule

import (
	"errors"
	"time"
)

// The reasons for which a ticket is refused.
var (
	ErrQueueFull     = errors.New("the queue of waiting requests is full")
	ErrWaitedTooLong = errors.New("no replica had room before the longest wait ran out")
)

// ReplicaID is the submitter's own name for a replica.
type ReplicaID int

// Ticket is one attempt to place one request. The submitter fills in the
// request's side and must not change it, or reuse Prompt.Blocks, until the
// ticket is refused, cancelled or finished.
type Ticket struct {
	// Caller is who shares the queue fairly with other callers.
	Caller string
	// Priority orders waiting requests: higher goes first.
	Priority  int
	Prompt    Prompt
	BodyBytes int
	// Hint is HashHint of the client's own name for its session, or zero.
	Hint uint64
	// Patience is the longest that this client can be kept waiting for memory, if
	// that is under MaxMemoryWait. It never shortens Config.MaxWait.
	Patience time.Duration
	// Stream says that FirstToken will be called.
	Stream bool
	// Arrived is when the client's request came, which starts its target's clock.
	Arrived time.Duration
	// Retry marks a request that was admitted before. It goes first, and is
	// never refused for a full queue.
	Retry bool
	// Resumed marks a continuation. Its client is in the middle of an answer,
	// so it is not held and ignores the concurrency cap.
	Resumed bool
	// Allow limits the replicas that may take the request; nil allows any. It
	// is called from Dispatch.
	Allow func(ReplicaID) bool
	// Owner is the submitter's own.
	Owner int64

	// Replica is where the request goes, once Dispatch returns it with no Err.
	Replica ReplicaID
	// Err is why the request was refused.
	Err error

	turn

	// While it waits:
	lane      *lane
	submitted time.Duration
	deadline  float64 // when its first token is due
	lacksRoom bool    // it has had to wait for memory
	yields    bool    // triage has moved it to the back
	work      float64 // as triage last estimated it
	match     match
	size      size // of its prefill on the replica that has most of it cached

	// Once it is bound:
	on         *replica
	bound      float64
	charge     float64 // its prefill in seconds, as added to the replica's backlog
	prefilling bool    // it is in the replica's list of prefills
	signals    bool    // the end of its prefill will be seen
	shared     bool    // another router may have prefill ahead of it
	long, chat bool    // its prefill is a long one, or it is a stream with a short prompt
	cached     float64 // bytes, as well as is known
	timed      bool    // its prefill has been learned from
	firstToken float64 // when it came, or is expected if it will not be seen
}

// WaitsForMemory reports whether the ticket is a session's turn that has found
// no room in any cache, and so may wait past Config.MaxWait. Any Dispatch may
// make it true, and it stays so after the ticket is bound or refused.
func (t *Ticket) WaitsForMemory() bool { return t.lacksRoom }

// urgent tickets belong to requests that were admitted before.
func (t *Ticket) urgent() bool { return t.Retry || t.Resumed }

// Usage is what an engine reported of a request; zero counts are unknown.
type Usage struct {
	InputTokens, CachedTokens, OutputTokens int
	// Whole says that the answer ended normally, so its timing can be learned from.
	Whole bool
	// CalledTool says that it ended in a tool call, after which an agent is soon back.
	CalledTool bool
}

// UncachedBytes is how much of a bound ticket's prompt is not known to have been cached.
func (t *Ticket) UncachedBytes() int { return int(t.size.fresh) }
