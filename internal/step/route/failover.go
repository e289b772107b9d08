package route

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"muster/internal/base/slo"
	"muster/internal/replica/pool"
	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

// An outcome is how one attempt on one replica ended.
type outcome struct {
	ending pool.Ending
	usage  wire.Usage
	// evidence is for the operator. It holds nothing that an engine wrote, since
	// an engine's errors can quote the prompt.
	evidence string
	// failure is what the client gets if no later attempt succeeds.
	failure *wire.Error
	// held is set if x.head and x.reply are a complete response to pass on.
	held bool
	// clean is set if the engine ended its stream itself.
	clean bool
	// final rules out another attempt.
	final bool
	// nextLeg is set if the same replica is to be asked for more.
	nextLeg bool
}

// run tries replicas until one gives a whole answer or no other may be tried.
func (x *exchange) run(request pool.Request) {
	defer x.keepNothing()
	var last outcome
	for {
		x.keepWaiting()
		lease, err := x.backend.Pool.Acquire(x.request.Context(), request)
		if err != nil {
			x.giveUp(last, err)
			return
		}
		x.record.Replica = lease.Name()
		x.record.Wait += lease.Waited()
		x.keepWaiting()
		if request.Resumed {
			x.record.Continuations++
		} else if request.Previous != nil {
			x.record.Retries++
		}
		last = x.attempt(lease, request.Resumed)
		if last.final || last.ending == pool.Whole || last.ending == pool.Rejected || last.ending == pool.ClientLeft {
			x.conclude(last)
			return
		}
		request.Previous, request.Resumed = lease, x.stream != nil && x.stream.Delivered()
		if !request.Resumed {
			continue
		}
		// Only a replica like this one may carry on, so its proof stands for theirs.
		if err := x.stream.CanContinue(x.engine(lease).Continuation); err != nil && !errors.Is(err, wire.ErrOnlyByReplay) {
			x.conclude(last.notContinued(err))
			return
		}
	}
}

func (o outcome) notContinued(why error) outcome {
	e := *o.failure
	e.Message += "; the answer cannot be continued: " + why.Error()
	o.failure, o.final = &e, true
	return o
}

// giveUp answers a request that got no replica, after the attempt last if any.
func (x *exchange) giveUp(last outcome, err error) {
	refusal, ok := errors.AsType[*pool.Refusal](err)
	if !ok {
		x.conclude(outcome{ending: pool.ClientLeft})
		return
	}
	status := http.StatusServiceUnavailable
	switch {
	case refusal.Reason == pool.QueueFull:
		status = http.StatusTooManyRequests
	case refusal.Reason == pool.KilledReplicas || refusal.Reason == pool.StalledReplica:
		status, last.held = http.StatusBadGateway, false
		x.client.Header().Set("X-Should-Retry", "false") // or the SDKs would give it the next
	case last.failure != nil:
		status = last.failure.Status
	}
	if overloaded(status) && (!last.held || !x.head.has("Retry-After")) {
		x.retryAfter(refusal.RetryAfter)
	}
	if last.failure == nil {
		x.refuse(wire.Errorf(status, string(refusal.Reason), "%v", refusal))
		return
	}
	e := *last.failure
	e.Status, e.Message = status, e.Message+"; "+refusal.Error()
	last.failure = &e
	x.conclude(last)
}

func (h head) has(name string) bool {
	return slices.ContainsFunc(h.fields, func(f upstream.Field) bool { return f.Name == name })
}

// conclude sends the client the last that it will get. The replica has been
// released by now, so a slow reader holds none.
func (x *exchange) conclude(o outcome) {
	switch {
	case o.ending == pool.ClientLeft && errors.Is(context.Cause(x.request.Context()), errStopping) && x.canRefuse():
		x.refuse(stopping())
	case o.ending == pool.ClientLeft:
		x.noteClientLeft()
		panic(http.ErrAbortHandler) // a client that is only stuck must not see a clean end
	case o.ending == pool.Whole && x.translatable != nil:
		x.deliverTranslatable(o)
	case o.ending == pool.Whole:
		x.deliver(o)
	case o.held && !x.committed() && !x.keptAlive():
		x.noteFailure(x.head.status, o.failure.Code)
		x.sendWhole(x.head, x.reply.bytes)
	case x.canRefuse():
		x.refuse(o.failure)
	default:
		x.noteFailure(o.failure.Status, o.failure.Code)
		panic(http.ErrAbortHandler) // a cut body must not look complete
	}
}

// canRefuse reports whether the response can still carry an error.
func (x *exchange) canRefuse() bool { return !x.committed() || x.streaming }

func (x *exchange) deliver(o outcome) {
	x.record.Sample.Outcome = slo.Whole
	switch {
	case o.held:
		x.noteUsage(o.usage)
		body := x.reply.bytes
		if x.translatable != nil {
			body = x.translatable.Reply(body)
		}
		if x.keptAlive() {
			x.deliverLate(body)
		} else {
			x.sendWhole(x.head, body)
		}
	case x.streaming:
		// A client may hang up as soon as it has the finish reason.
		_ = x.client.sendLast(x.stream.AppendEnd(x.out, o.clean))
	default:
		_ = x.client.sendLast(nil) // a long reply has been relayed as it came
	}
}
