package route

import (
	"errors"
	"io"
	"time"

	"muster/internal/replica/pool"
	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

// lingerTime is how long the end of a body may trail its last event, before the
// connection is closed rather than kept.
const lingerTime = 100 * time.Millisecond

// anchorInterval is how often the pool is told whether a stream could be continued.
const anchorInterval = 250 * time.Millisecond

// relay passes a replica's stream on, with one write for all the events of one
// read. It leaves the end of a whole answer in a.out, to be sent after the
// replica is released.
func (a *attempt) relay(response *upstream.Response) outcome {
	a.stream = a.call.Stream()
	if !a.call.Request().Stream {
		a.client.watch(a.client.timeout)
	}
	if a.resumed && !a.marked {
		a.marked, a.out = true, a.stream.AppendMoved(a.out, a.lease.Name())
	}
	splitter := wire.Splitter{Framing: a.stream.Framing()}
	for {
		data, err := response.Next()
		splitter.Feed(data)
		last := a.relayEvents(&splitter)
		if !last && errors.Is(err, io.EOF) {
			splitter.End()
			a.relayEvents(&splitter)
		}
		if err == nil {
			err = splitter.Err()
		}
		if a.amendment.MaxTokens > 0 && a.cramped(a.stream.LegUsage()) {
			return a.tooCramped(a.stream.LegUsage())
		}
		if last || err != nil {
			return a.endRelay(response, err)
		}
		if !a.flush() {
			return a.endRelay(response, errClientLeft)
		}
		if !a.progressed { // An engine may open its stream before it has begun on the prompt.
			a.keepWaiting()
		}
	}
}

var errClientLeft = errors.New("the client left")

// relayEvents moves the complete events to a.out, and reports whether one of
// them was the last that matters.
func (a *attempt) relayEvents(splitter *wire.Splitter) (last bool) {
	output := false
	for !last {
		event, ok := splitter.Next()
		if !ok {
			break
		}
		var step wire.Step
		a.out, step = a.stream.Relay(a.out, event)
		output, last = output || step.Output, step.Last
	}
	if output {
		a.noteOutput()
	}
	a.keepWithinMemory()
	return last
}

func (a *attempt) noteOutput() {
	if a.progressed {
		a.lease.Progress()
	} else {
		a.lease.FirstToken()
		a.progressed = true
	}
	now := a.lease.LastProgress()
	if a.firstOutput.IsZero() {
		a.firstOutput = now
	} else {
		a.record.Sample.LongestGap = max(a.record.Sample.LongestGap, now.Sub(a.lastOutput))
	}
	a.lastOutput = now
	a.keepHeldAlive(now)
	if now.Sub(a.anchorJudged) >= anchorInterval {
		a.anchorJudged = now
		a.lease.Anchor(a.stream.CanContinue(a.engine(a.lease).Continuation) != nil)
	}
}

// begin commits the response at its first event. Until then, a failure can
// still have a status of its own.
func (a *attempt) begin() {
	if !a.streaming && len(a.out) > 0 {
		a.streaming = true
		a.commit(a.head.status, a.head.fields)
	}
}

// flush reports whether the client took what there was to send.
func (a *attempt) flush() bool {
	a.begin()
	sent := a.send(a.out)
	a.out = a.out[:0]
	return sent
}

// send writes to the client while the replica is held, and reports whether the
// client took it.
func (a *attempt) send(p []byte) bool {
	a.lease.Delivering(true)
	defer a.lease.Delivering(false)
	return a.client.send(p) == nil
}

// endRelay judges a stream that ended with readErr, or at an event if that is nil.
func (a *attempt) endRelay(response *upstream.Response, readErr error) (o outcome) {
	clean := readErr == nil || errors.Is(readErr, io.EOF)
	err := a.stream.Err()
	switch {
	case err == nil:
		a.begin()
		if readErr == nil && response.Reusable() && a.flush() {
			response.Linger(lingerTime)
		}
		o = outcome{ending: pool.Whole, clean: clean}
	case errors.Is(readErr, errClientLeft) || !a.flush():
		o = outcome{ending: pool.ClientLeft}
	case errors.Is(err, wire.ErrNextLeg):
		o = outcome{nextLeg: true}
	case !errors.Is(err, wire.ErrUnfinished):
		o = a.unfinished(err)
	case clean: // as Ollama does when it is stopped, so this too may be a death
		o = a.unfinished(err)
		o.ending = pool.Cut
	default:
		o = a.broken(readErr)
	}
	o.usage = a.stream.LegUsage()
	return o
}
