package sim

import (
	"math"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
)

const replayNever = time.Duration(math.MaxInt64)

// replayRun is the state of one Replay.Run.
type replayRun struct {
	Replay
	requests []ReplayRequest
	calls    []replayCall
	engines  *replayEngines

	now, wake time.Duration
	ended     int
	result    ReplayResult
}

type replayCall struct {
	ticket     schedule.Ticket
	sequence   Sequence
	firstToken time.Duration
}

// prepare makes the call a request that arrives now.
func (c *replayCall) prepare(now time.Duration, owner int64, request *ReplayRequest, blockTokens int) {
	tokens := max(request.InputTokens, 1)
	prompt := schedule.Prompt{Bytes: request.Bytes}
	if prompt.Bytes == 0 {
		prompt.Bytes = tokens * replayBytesPerToken
	}
	if blockTokens > 0 {
		// A live router hashes whole blocks only.
		prompt.Blocks = request.Blocks[:min(len(request.Blocks), tokens/blockTokens)]
		prompt.BlockBytes = blockTokens * prompt.Bytes / tokens
	}
	c.sequence = Sequence{
		InputTokens: tokens, OutputTokens: request.OutputTokens, Blocks: request.Blocks, Owner: owner,
		pinned: c.sequence.pinned,
	}
	c.ticket = schedule.Ticket{
		Caller: request.Caller, Prompt: prompt, BodyBytes: prompt.Bytes,
		Stream: !request.Unary, Arrived: now, Owner: owner,
	}
}

// sample describes the call once its answer has ended.
func (c *replayCall) sample(now time.Duration) slo.Sample {
	t, s := &c.ticket, &c.sequence
	sample := slo.Sample{
		Outcome: slo.Whole, TTFT: c.firstToken - t.Arrived, E2E: now - t.Arrived,
		InputTokens: s.input(), OutputTokens: s.output(),
	}
	if !t.Stream {
		sample.TTFT = sample.E2E
	} else if s.output() > 1 {
		sample.TPOT = (now - c.firstToken) / time.Duration(s.output()-1)
	}
	return sample
}

func (c *replayCall) usage() schedule.Usage {
	s := &c.sequence
	return schedule.Usage{InputTokens: s.input(), CachedTokens: s.CachedTokens, OutputTokens: s.output(), Whole: true}
}

func newReplayRun(r Replay, requests []ReplayRequest) *replayRun {
	return &replayRun{
		Replay: r, requests: requests, wake: replayNever,
		calls:   make([]replayCall, len(requests)),
		engines: newReplayEngines(r.Replicas, r.Jitter, r.Seed),
		result: ReplayResult{
			Samples:  make([]slo.Sample, len(requests)),
			Waits:    make([]time.Duration, len(requests)),
			Replicas: slices.Repeat([]int{-1}, len(requests)),
		},
	}
}

func (r *replayRun) play() ReplayResult {
	// The tolerance keeps 1% of 100 at one despite binary rounding.
	allowed := int(r.Config.Target.MissShare()*float64(len(r.requests)) + 1e-9)
	next := 0
	for r.ended < len(r.requests) && (!r.StopEarly || r.result.Misses <= allowed) {
		arrival, stepEnd := replayNever, r.engines.nextEnd()
		if next < len(r.requests) {
			arrival = time.Duration(float64(r.requests[next].At) / r.Speed)
		}
		switch r.now = min(arrival, stepEnd, r.wake); r.now {
		case replayNever:
			return r.result // a router that lost a request has not held the target
		case stepEnd:
			r.endStep()
		case arrival:
			r.arrive(next)
			next++
		default:
			r.dispatch()
		}
	}
	r.result.Held = r.result.Misses <= allowed
	return r.result
}

func (r *replayRun) arrive(i int) {
	call := &r.calls[i]
	call.prepare(r.now, int64(i), &r.requests[i], r.Replicas[0].BlockTokens)
	if r.NoCache {
		call.sequence.Blocks = nil
	}
	r.Router.Submit(r.now, &call.ticket)
	r.dispatch()
}

func (r *replayRun) dispatch() {
	for _, t := range r.Router.Dispatch(r.now) {
		waited := r.now - t.Arrived
		r.result.Waits[t.Owner] = waited
		if t.Err != nil {
			r.record(t.Owner, slo.Sample{Outcome: slo.Refused, E2E: waited, InputTokens: r.requests[t.Owner].InputTokens})
			continue
		}
		r.result.Replicas[t.Owner] = int(t.Replica)
		r.engines.add(r.now, int(t.Replica), &r.calls[t.Owner].sequence)
	}
	r.wake = replayNever
	if at, ok := r.Router.NextWake(r.now); ok {
		r.wake = max(at, r.now+1)
	}
}

func (r *replayRun) endStep() {
	for _, event := range r.engines.endStep() {
		call := &r.calls[event.Sequence.Owner]
		if event.First {
			if call.firstToken = r.now; call.ticket.Stream {
				r.Router.FirstToken(r.now, &call.ticket)
			}
		}
		if event.Done {
			r.finish(call)
		}
		r.dispatch()
	}
}

func (r *replayRun) finish(call *replayCall) {
	r.record(call.ticket.Owner, call.sample(r.now))
	r.Router.Finish(r.now, &call.ticket, call.usage())
}

func (r *replayRun) record(i int64, sample slo.Sample) {
	r.result.Samples[i] = sample
	r.ended++
	if !r.Config.Target.Met(sample) {
		r.result.Misses++
	}
}
