package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/replica/schedule"
)

// Request is what the pool needs to know to place one attempt.
type Request struct {
	Caller   string
	Priority int
	// Model is the name asked for. An adapter's goes only to replicas that have it.
	Model string
	// Synthetic marks muster's own traffic.
	Synthetic bool
	// Prompt.Blocks must stay unchanged until Release.
	Prompt    schedule.Prompt
	BodyBytes int
	// Hint is schedule.HashHint of the client's name for its session.
	Hint   uint64
	Stream bool
	// MayPause marks a stream whose engine may hold output back while it works,
	// as some do for a tool call. Its silence is no sign of a hang.
	MayPause bool
	// Arrived is when the client's request came; zero means now.
	Arrived time.Time
	// Pin names the only replica that may take the request, or with PinsFirst, its first attempt.
	Pin       string
	PinsFirst bool
	// Previous is the released lease of the attempt that this one follows. The
	// request then avoids the replicas that failed it, and is subject to the
	// limits on retries.
	Previous *Lease
	// Resumed says that part of the answer has been delivered, so only a replica
	// with Previous's version and fingerprint fits.
	Resumed bool
}

// Reason is why the pool refused a request.
type Reason string

// Only QueueFull is the sender's doing (HTTP 429); the others are the pool's (503).
const (
	QueueFull       Reason = "queue_full"
	WaitedTooLong   Reason = "waited_too_long"
	NoMemory        Reason = "no_kv_memory"
	NoReplica       Reason = "no_replica"
	NoOtherReplica  Reason = "no_other_replica"
	NoRetryBudget   Reason = "retry_budget"
	KilledReplicas  Reason = "killed_replicas"
	StalledReplica  Reason = "stalled_replica"
	TooManyAttempts Reason = "too_many_attempts"
	Stopping        Reason = "stopping"
)

var reasonTexts = map[Reason]string{
	QueueFull:       "every replica is busy and the queue is full",
	WaitedTooLong:   "no replica had room before the longest wait ran out",
	NoMemory:        "the replicas' KV caches are full of other sessions, and this one's turn did not come before the longest wait ran out; send it again, and it keeps its place",
	NoReplica:       "no replica is serving",
	NoOtherReplica:  "no other replica can take the request",
	NoRetryBudget:   "too many requests are being retried",
	KilledReplicas:  "two replicas died while working on this request, so it is not given to a third",
	StalledReplica:  "this request may have stalled a replica, so it is not given to the last one that serves",
	TooManyAttempts: "the request failed on too many replicas",
	Stopping:        "the router is stopping",
}

// Refusal is Acquire's error, unless its context ended.
type Refusal struct {
	Pool       string
	Reason     Reason
	RetryAfter time.Duration
}

func (r *Refusal) Error() string { return fmt.Sprintf("pool %s: %s", r.Pool, reasonTexts[r.Reason]) }

// Acquire picks a replica and counts the request on it in one step, waiting in
// the pool's queue if it must. The lease must be released exactly once.
func (p *Pool) Acquire(ctx context.Context, req Request) (*Lease, error) {
	if req.Previous != nil {
		p.awaitVerdict(ctx, req.Previous)
	}
	l := &Lease{pool: p, request: req}
	p.mu.Lock()
	p.submitLocked(l)
	decided := l.replica != nil || l.refusal != nil
	if !decided {
		l.decided = make(chan struct{})
	}
	p.unlock()
	if !decided {
		select {
		case <-l.decided:
		case <-ctx.Done():
			p.abandon(l)
			return nil, context.Cause(ctx)
		}
	}
	if l.refusal != nil {
		return nil, l.refusal
	}
	return l, nil
}

func (p *Pool) submitLocked(l *Lease) {
	now, req := p.now(), &l.request
	l.submitted = now
	l.ticket = schedule.Ticket{
		Caller: req.Caller, Priority: req.Priority, Prompt: req.Prompt, BodyBytes: req.BodyBytes, Hint: req.Hint,
		Stream: req.Stream, Arrived: now, Retry: req.Previous != nil, Resumed: req.Resumed,
	}
	if !req.Stream {
		l.ticket.Patience = CallPatience
	}
	if !req.Arrived.IsZero() {
		l.ticket.Arrived = req.Arrived.Sub(p.started)
	}
	if reason := p.admitLocked(now, l); reason != "" {
		p.refuseLocked(l, reason)
		return
	}
	p.lastLease++
	l.ticket.Owner = p.lastLease
	p.waiting[l.ticket.Owner] = l
	p.scheduler.Submit(now, &l.ticket)
	p.dispatchLocked(now)
}

// admitLocked sets where the request may go, or says why it may go nowhere.
func (p *Pool) admitLocked(now time.Duration, l *Lease) Reason {
	req := &l.request
	if p.stopped {
		return Stopping
	}
	if req.Previous != nil || req.Pin != "" || p.canary.name != "" || p.adapterLocked(req.Model) != "" {
		l.forCanary = req.Previous == nil && req.Pin == "" && p.canary.draw()
		l.ticket.Allow = func(id schedule.ReplicaID) bool {
			r := p.byID[id]
			return l.fits(r) && p.canaryAllowsLocked(l, r)
		}
	}
	if req.Previous != nil {
		return p.admitRetryLocked(now, l)
	}
	p.counts.Requests++
	p.retries.earn()
	return ""
}

// fits reports whether r could take the request if it were serving.
func (l *Lease) fits(r *replica) bool {
	req := &l.request
	if req.Pin != "" && req.Pin != r.Name && (!req.PinsFirst || req.Previous == nil) {
		return false
	}
	if adapter := l.pool.adapterLocked(req.Model); adapter != "" && !slices.Contains(r.identity.Adapters, adapter) {
		return false
	}
	if l.accusedBefore() && (r.stalledAt != 0 || r == l.pool.reserveLocked()) {
		return false
	}
	if req.Resumed && req.Previous != nil {
		was := req.Previous
		if r.Version != was.replica.Version || r.lineage != "" && r.lineage != was.lineage {
			return false
		}
	}
	for was := req.Previous; was != nil; was = was.request.Previous {
		// A drained replica may be resumed, but a gate that has turned the request away would again.
		if was.life == r.life && !was.drainedOff {
			return false
		}
	}
	return true
}

func (p *Pool) anyServingFitsLocked(l *Lease) bool {
	if l.ticket.Allow == nil {
		return p.routable > 0
	}
	return slices.ContainsFunc(p.replicas, func(r *replica) bool { return r.routable && l.fits(r) })
}

// dispatchLocked must follow every call to the scheduler.
func (p *Pool) dispatchLocked(now time.Duration) {
	if len(p.waiting) == 0 {
		return
	}
	for _, t := range p.scheduler.Dispatch(now) {
		l := p.waiting[t.Owner]
		delete(p.waiting, t.Owner)
		switch {
		case t.Err == nil:
			p.bindLocked(now, l, p.byID[t.Replica])
		case !p.anyServingFitsLocked(l):
			p.refuseLocked(l, NoReplica)
		case errors.Is(t.Err, schedule.ErrQueueFull):
			p.refuseLocked(l, QueueFull)
		case t.WaitsForMemory():
			p.refuseLocked(l, NoMemory)
		default:
			p.refuseLocked(l, WaitedTooLong)
		}
	}
	if len(p.waiting) > 0 {
		if at, ok := p.scheduler.NextWake(now); ok {
			p.wake.Reset(max(at-now, time.Millisecond))
		}
	}
}

func (p *Pool) bindLocked(now time.Duration, l *Lease, r *replica) {
	l.replica, l.life, l.lineage, l.started = r, r.life, r.lineage, now
	l.identity, l.continuation = r.identity, p.continuationLocked(r)
	if len(r.leases) == 0 && !r.challenged {
		r.quietFrom = now
	}
	l.index = len(r.leases)
	r.leases = append(r.leases, l)
	l.inFlight = len(r.leases)
	switch {
	case l.request.Resumed:
		p.counts.Continuations++
	case l.request.Previous != nil:
		p.counts.Retries++
	}
	if l.decided != nil {
		close(l.decided)
	}
}

func (p *Pool) refuseLocked(l *Lease, reason Reason) {
	l.refusal = &Refusal{Pool: p.name, Reason: reason, RetryAfter: p.scheduler.RetryAfter(p.now())}
	if reason == NoMemory { // It keeps its place only if it is soon back.
		l.refusal.RetryAfter = time.Second
	}
	p.counts.Refused++
	if l.decided != nil {
		close(l.decided)
	}
}

func (p *Pool) withdrawLocked(l *Lease, reason Reason) {
	p.scheduler.Cancel(&l.ticket)
	delete(p.waiting, l.ticket.Owner)
	p.refuseLocked(l, reason)
}

// abandon undoes a wait whose client has left, even if it was bound meanwhile.
func (p *Pool) abandon(l *Lease) {
	p.mu.Lock()
	bound := l.replica != nil
	if !bound && l.refusal == nil {
		p.scheduler.Cancel(&l.ticket)
		delete(p.waiting, l.ticket.Owner)
		p.dispatchLocked(p.now())
	}
	p.unlock()
	if bound {
		l.release(Result{Ending: ClientLeft}, false)
	}
}

// expireStrandedLocked refuses requests that no serving replica has fitted for
// longer than the brief wait.
func (p *Pool) expireStrandedLocked(now time.Duration) {
	wait := cmp.Or(p.settings.NoReplicaWait, DefaultNoReplicaWait)
	for _, l := range p.waiting {
		switch {
		case p.anyServingFitsLocked(l):
			l.stranded = 0
		case l.stranded == 0:
			l.stranded = now
		case now-l.stranded >= wait && p.routable > 0:
			p.withdrawLocked(l, l.strandedReason())
		case now-l.stranded >= wait:
			p.withdrawLocked(l, NoReplica)
		}
	}
}
