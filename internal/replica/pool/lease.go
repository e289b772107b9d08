package pool

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/wire"
)

// Ending is how one attempt on one replica ended. It decides who is blamed.
type Ending string

const (
	// Whole is a finished answer.
	Whole Ending = "whole"
	// ClientLeft is a client that hung up or stopped reading. Nobody is blamed.
	ClientLeft Ending = "client_left"
	// Rejected is the engine's refusal of the request itself, such as a 4xx or a
	// feature that is off. Nobody is blamed.
	Rejected Ending = "rejected"
	// Busy is the engine's full queue. It counts against a replica only if that
	// has none of the pool's work, and another then serves the request.
	Busy Ending = "busy"
	// Unreachable is a connection that could not be made. It ejects the replica
	// at once, and counts against no limit on retries.
	Unreachable Ending = "unreachable"
	// Failed is the engine's own error, as a status or an event. Before any
	// output it counts against the replica only if another then serves the request.
	Failed Ending = "failed"
	// Cut is an answer that broke off, or never came, on a fresh or working
	// connection. The replica is probed at once.
	Cut Ending = "cut"
	// MovedOff is a request taken off a draining replica, or turned away by a
	// draining gate. It blames nobody, and counts against no limit on retries.
	MovedOff Ending = "moved_off"
)

func (e Ending) failure() bool { return e == Busy || e == Failed || e == Cut }

// Result is what the router saw of one attempt.
type Result struct {
	// Ending may be given as Cut for an interrupted lease: the pool knows why it
	// interrupted, and corrects it.
	Ending Ending
	// Usage.Whole is set from Ending.
	Usage schedule.Usage
	// Kinds is what a streamed answer held.
	Kinds wire.Kinds
	// Evidence is the error or status behind a failure, with no prompt in it.
	Evidence string
}

// Observation is one finished attempt, as Watch reports it. Its times count from
// when the replica got the request, so they compare replicas and not queues.
type Observation struct {
	Replica, Version string
	Synthetic        bool
	Stream           bool
	Ending           Ending
	Evidence         string
	// InFlight is the replica's load when the request joined it, itself included.
	InFlight int
	Sample   slo.Sample
}

// Lease is one attempt's hold on one replica. Its methods belong to the
// goroutine that acquired it.
type Lease struct {
	pool    *Pool
	request Request
	ticket  schedule.Ticket
	decided chan struct{} // made only if the request waits
	refusal *Refusal

	// Set when bound, and fixed from then on.
	replica            *replica
	life               *life
	lineage            string
	identity           engine.Identity
	continuation       wire.Continuation
	submitted, started time.Duration
	inFlight           int

	// Guarded by Pool.mu.
	index      int // in replica.leases
	forCanary  bool
	stranded   time.Duration
	firstToken time.Duration
	released   time.Duration
	ending     Ending
	evidence   string
	blamed     bool
	drainedOff bool // MovedOff by a drain's timeout, and not by a gate
	// suspect marks an attempt that may have stalled its replica, and alone one
	// that no other could have.
	suspect, alone bool

	// The holder writes these without the lock. lastToken is on the pool's clock.
	lastToken, longestGap atomic.Int64
	delivering, anchored  atomic.Bool

	mu          sync.Mutex
	interrupted error
	onInterrupt func()
}

// Name is the replica's name.
func (l *Lease) Name() string { return l.replica.Name }

// URL is the replica's base URL.
func (l *Lease) URL() string { return l.replica.URL }

// Identity is what the replica said it is when it warmed.
func (l *Lease) Identity() engine.Identity { return l.identity }

// Continuation is what was proved of continuing this replica's answers; it
// allows nothing if the operator turned continuation off.
func (l *Lease) Continuation() wire.Continuation { return l.continuation }

// Waited is how long this attempt waited in the pool's queue.
func (l *Lease) Waited() time.Duration { return l.started - l.submitted }

// CountTokens asks the replica's tokenizer.
func (l *Lease) CountTokens(ctx context.Context, text string) (int, error) {
	return l.replica.engine.CountTokens(ctx, text)
}

// OnInterrupt sets what unblocks the holder when the pool takes the request off
// its replica; nil clears it. It is called at once if that has already happened,
// and never after the next OnInterrupt or Release returns. It must not block.
func (l *Lease) OnInterrupt(unblock func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onInterrupt = unblock
	if l.interrupted != nil && unblock != nil {
		unblock()
	}
}

// Interrupted is ErrStalled, ErrReplicaGone or ErrDrainTimeout if the pool has
// taken the request off its replica, and otherwise nil.
func (l *Lease) Interrupted() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.interrupted
}

func (l *Lease) interrupt(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.interrupted == nil {
		l.interrupted = cause
		if l.onInterrupt != nil {
			l.onInterrupt()
		}
	}
}

func (p *Pool) interruptLocked(r *replica, cause error) {
	for _, l := range r.leases {
		p.deferred = append(p.deferred, func() { l.interrupt(cause) })
	}
}

// FirstToken says that the first real output has come, which ends the prefill.
// It counts as Progress too. Later calls do nothing more.
func (l *Lease) FirstToken() {
	l.Progress()
	p := l.pool
	p.mu.Lock()
	defer p.unlock()
	if l.firstToken != 0 || l.released != 0 {
		return
	}
	l.firstToken = l.lastOutput()
	now := p.now()
	l.replica.tookAt, l.replica.refusals = max(l.replica.tookAt, l.started), 0
	if l.request.Stream {
		p.learnPrefillLocked(l, &p.learned.prefill, l.firstToken)
	}
	p.blameEarlierLocked(now, l)
	p.scheduler.FirstToken(now, &l.ticket)
	p.dispatchLocked(now)
}

// Progress says that real output has come: not a header, a role or a comment.
// It takes no lock.
func (l *Lease) Progress() {
	now := l.pool.now()
	if last := l.lastToken.Swap(int64(now)); last != 0 && int64(now)-last > l.longestGap.Load() {
		l.longestGap.Store(int64(now) - last)
	}
	l.replica.progress.Store(int64(now))
}

// LastProgress is when Progress was last called, without reading the clock again.
func (l *Lease) LastProgress() time.Time { return l.pool.started.Add(l.lastOutput()) }

func (l *Lease) lastOutput() time.Duration { return time.Duration(l.lastToken.Load()) }

// Delivering brackets each write to the client, so that the time a client takes
// to read is not held against the replica. It takes no lock.
func (l *Lease) Delivering(writing bool) { l.delivering.Store(writing) }

// Release ends the attempt. A second call does nothing.
func (l *Lease) Release(result Result) { l.release(result, true) }

// release tells the watchers only of a lease that was handed out: one that its
// caller never got was no attempt.
func (l *Lease) release(result Result, handedOut bool) {
	l.OnInterrupt(nil)
	cause := l.Interrupted()
	if cause != nil && result.Ending != Whole && result.Ending != ClientLeft {
		result.Ending, result.Evidence = Cut, cause.Error()
		if errors.Is(cause, ErrDrainTimeout) {
			result.Ending = MovedOff
		}
	}
	p, r := l.pool, l.replica
	p.mu.Lock()
	if l.released != 0 {
		p.unlock()
		return
	}
	now := p.now()
	l.released, l.ending, l.evidence = now, result.Ending, result.Evidence
	l.drainedOff = result.Ending == MovedOff && cause != nil
	last := r.leases[len(r.leases)-1]
	r.leases[l.index], last.index = last, l.index
	r.leases[len(r.leases)-1] = nil
	r.leases = r.leases[:len(r.leases)-1]
	result.Usage.Whole = result.Ending == Whole
	if result.Usage.Whole && !l.request.Stream {
		p.learnPrefillLocked(l, &p.learned.calls, now)
	}
	if result.Usage.Whole && l.request.Stream && !l.request.Synthetic {
		p.counts.Kinds.add(result.Kinds)
	}
	p.learned.toldOfHits = p.learned.toldOfHits || result.Usage.CachedTokens > 0
	p.scheduler.Finish(now, &l.ticket, result.Usage)
	sample := l.sample(result)
	p.judgeEndingLocked(now, l, sample)
	if r.lifecycle == LifecycleDraining {
		p.announceLocked()
	}
	p.dispatchLocked(now)
	watchers := p.watchers
	p.unlock()
	if !handedOut {
		return
	}
	for _, watch := range watchers {
		(*watch)(Observation{
			Replica: r.Name, Version: r.Version, Synthetic: l.request.Synthetic, Stream: l.request.Stream,
			Ending: result.Ending, Evidence: result.Evidence, InFlight: l.inFlight, Sample: sample,
		})
	}
}

func (l *Lease) sample(result Result) slo.Sample {
	s := slo.Sample{
		Outcome: slo.Failed, E2E: l.released - l.started, LongestGap: time.Duration(l.longestGap.Load()),
		InputTokens: result.Usage.InputTokens, OutputTokens: result.Usage.OutputTokens,
	}
	s.TTFT = s.E2E
	if l.request.Stream && l.firstToken != 0 {
		s.TTFT = l.firstToken - l.started
		if s.OutputTokens > 1 {
			s.TPOT = (l.lastOutput() - l.firstToken) / time.Duration(s.OutputTokens-1)
		}
	}
	switch result.Ending {
	case Whole:
		s.Outcome = slo.Whole
	case Busy:
		s.Outcome = slo.Refused
	case Cut, MovedOff:
		s.Outcome = slo.Cut
	}
	return s
}

// Watch calls observe after each attempt, on the request's own goroutine, until
// stop is called. A call already under way may end after stop returns.
func (p *Pool) Watch(observe func(Observation)) (stop func()) {
	p.mu.Lock()
	defer p.unlock()
	p.watchers = append(slices.Clone(p.watchers), &observe)
	return func() {
		p.mu.Lock()
		defer p.unlock()
		p.watchers = slices.DeleteFunc(slices.Clone(p.watchers), func(w *func(Observation)) bool { return w == &observe })
	}
}
