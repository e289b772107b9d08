package sim

import (
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
)

// replayBytesPerToken turns a trace's token counts into the bytes that a
// router would see.
const replayBytesPerToken = 4

// ReplayRequest is one request of a Replay.
type ReplayRequest struct {
	At                        time.Duration
	InputTokens, OutputTokens int
	// Blocks is as in Sequence, in blocks of the first replica's BlockTokens.
	Blocks []uint64
	// Bytes is the prompt's length as the router sees it; zero is four a token.
	Bytes  int
	Caller string
	// Unary marks a call that does not stream, whose first token nobody sees.
	Unary bool
}

// Router is what a Replay needs of a scheduler. Replicas are numbered from
// zero, and a ticket's Owner is its request's index.
type Router interface {
	Submit(now time.Duration, t *schedule.Ticket)
	Dispatch(now time.Duration) []*schedule.Ticket
	FirstToken(now time.Duration, t *schedule.Ticket)
	Finish(now time.Duration, t *schedule.Ticket, usage schedule.Usage)
	NextWake(now time.Duration) (time.Duration, bool)
}

// Replay is a pool of simulated replicas behind a router, in virtual time. The
// router learns only what a live one would: never the costs or an output's length.
type Replay struct {
	// Replicas has one Model for each replica, and at least one.
	Replicas []Model
	// Config sets up the product's scheduler, and its Target judges the samples.
	Config schedule.Config
	// Router, if set, replaces the product's scheduler for one Run.
	Router Router
	// Speed divides every arrival time; zero means 1.
	Speed float64
	// Jitter lengthens each step by a random share of it with this mean, drawn
	// from Seed, as a busy host would.
	Jitter float64
	Seed   uint64
	// NoCache makes the replicas keep no prefixes, unknown to the router.
	NoCache bool
	// StopEarly ends the run once more requests have missed than the target allows.
	StopEarly bool
}

// ReplayResult has one element in each slice for each request, in their order.
type ReplayResult struct {
	// Samples has no Outcome for a request that had not ended when a run stopped early.
	Samples []slo.Sample
	// Waits is the time spent in the router's queue.
	Waits []time.Duration
	// Replicas is where each request went, or -1.
	Replicas []int
	// Misses counts the requests that ended outside the target, refusals included.
	Misses int
	// Held says that no more missed than the target allows.
	Held bool
}

// Run plays the requests, which must be in order of arrival, from cold caches.
// The same inputs give the same result.
func (r Replay) Run(requests []ReplayRequest) ReplayResult {
	if r.Speed <= 0 {
		r.Speed = 1
	}
	if r.Router == nil {
		r.Router = NewScheduler(r.Config, len(r.Replicas))
	}
	return newReplayRun(r, requests).play()
}

// NewScheduler returns the product's scheduler over routable replicas that are
// numbered from zero.
func NewScheduler(config schedule.Config, replicas int) *schedule.Scheduler {
	s := schedule.New(config)
	for id := range schedule.ReplicaID(replicas) {
		s.Add(id)
		s.Set(id, true, 1)
	}
	return s
}
