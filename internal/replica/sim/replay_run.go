package sim

import (
	"container/heap"
	"math"
	"math/rand/v2"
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
	engines  []replayEngine
	stepping byStepEnd
	random   *rand.Rand
	events   []Event

	now, wake time.Duration
	ended     int
	result    ReplayResult
}

type replayCall struct {
	ticket     schedule.Ticket
	sequence   Sequence
	firstToken time.Duration
}

type replayEngine struct {
	batcher *Batcher
	busy    bool
	stepEnd time.Duration
	events  []Event // what will have happened at stepEnd
}

func newReplayRun(r Replay, requests []ReplayRequest) *replayRun {
	run := &replayRun{
		Replay: r, requests: requests, wake: replayNever,
		calls:   make([]replayCall, len(requests)),
		engines: make([]replayEngine, len(r.Replicas)),
		random:  rand.New(rand.NewPCG(r.Seed, 0)),
		result: ReplayResult{
			Samples:  make([]slo.Sample, len(requests)),
			Waits:    make([]time.Duration, len(requests)),
			Replicas: slices.Repeat([]int{-1}, len(requests)),
		},
	}
	for i, model := range r.Replicas {
		run.engines[i].batcher = NewBatcher(model)
	}
	return run
}

func (r *replayRun) play() ReplayResult {
	// The tolerance keeps 1% of 100 at one despite binary rounding.
	allowed := int(r.Config.Target.MissShare()*float64(len(r.requests)) + 1e-9)
	next := 0
	for r.ended < len(r.requests) && (!r.StopEarly || r.result.Misses <= allowed) {
		arrival, stepEnd := replayNever, replayNever
		if next < len(r.requests) {
			arrival = time.Duration(float64(r.requests[next].At) / r.Speed)
		}
		if len(r.stepping) > 0 {
			stepEnd = r.stepping[0].stepEnd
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
	request, call := &r.requests[i], &r.calls[i]
	tokens := max(request.InputTokens, 1)
	prompt := schedule.Prompt{Bytes: request.Bytes}
	if prompt.Bytes == 0 {
		prompt.Bytes = tokens * replayBytesPerToken
	}
	if size := r.Replicas[0].BlockTokens; size > 0 {
		// A live router hashes whole blocks only.
		prompt.Blocks = request.Blocks[:min(len(request.Blocks), tokens/size)]
		prompt.BlockBytes = size * prompt.Bytes / tokens
	}
	call.sequence = Sequence{InputTokens: tokens, OutputTokens: request.OutputTokens, Blocks: request.Blocks, Owner: int64(i)}
	if r.NoCache {
		call.sequence.Blocks = nil
	}
	call.ticket = schedule.Ticket{
		Caller: request.Caller, Prompt: prompt, BodyBytes: prompt.Bytes,
		Stream: !request.Unary, Arrived: r.now, Owner: int64(i),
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
		e := &r.engines[t.Replica]
		e.batcher.Add(&r.calls[t.Owner].sequence)
		if !e.busy {
			r.startStep(e)
			heap.Push(&r.stepping, e)
		}
	}
	r.wake = replayNever
	if at, ok := r.Router.NextWake(r.now); ok {
		r.wake = max(at, r.now+1)
	}
}

func (r *replayRun) startStep(e *replayEngine) {
	took, events := e.batcher.Step()
	if r.Jitter > 0 {
		took += time.Duration(float64(took) * r.Jitter * r.random.ExpFloat64())
	}
	e.busy, e.stepEnd, e.events = true, r.now+took, events
}

// endStep starts the engine's next step before the router hears of this one,
// since no real router can react in between.
func (r *replayRun) endStep() {
	e := r.stepping[0]
	r.events = append(r.events[:0], e.events...)
	if e.batcher.Idle() {
		e.busy = false
		heap.Pop(&r.stepping)
	} else {
		r.startStep(e)
		heap.Fix(&r.stepping, 0)
	}
	for _, event := range r.events {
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
	t, s := &call.ticket, &call.sequence
	sample := slo.Sample{
		Outcome: slo.Whole, TTFT: call.firstToken - t.Arrived, E2E: r.now - t.Arrived,
		InputTokens: s.input(), OutputTokens: s.output(),
	}
	if !t.Stream {
		sample.TTFT = sample.E2E
	} else if s.output() > 1 {
		sample.TPOT = (r.now - call.firstToken) / time.Duration(s.output()-1)
	}
	r.record(t.Owner, sample)
	r.Router.Finish(r.now, t, schedule.Usage{
		InputTokens: s.input(), CachedTokens: s.CachedTokens, OutputTokens: s.output(), Whole: true,
	})
}

func (r *replayRun) record(i int64, sample slo.Sample) {
	r.result.Samples[i] = sample
	r.ended++
	if !r.Config.Target.Met(sample) {
		r.result.Misses++
	}
}

// byStepEnd is a heap of the busy engines, the next to end a step on top.
type byStepEnd []*replayEngine

func (h byStepEnd) Len() int           { return len(h) }
func (h byStepEnd) Less(i, j int) bool { return h[i].stepEnd < h[j].stepEnd }
func (h byStepEnd) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *byStepEnd) Push(x any)        { *h = append(*h, x.(*replayEngine)) }

func (h *byStepEnd) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
