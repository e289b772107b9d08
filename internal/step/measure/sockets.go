package measure

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// errEngineLost marks an engine that went away in mid-measurement.
var errEngineLost = errors.New("the engine stopped or restarted")

var errNoTokenCounts = invalid.Errorf("the engine reports no token counts and ends its answers before their limit, so tpot cannot be measured; " +
	"turn on its usage in streams, or give a --target of ttft and e2e")

// An engine counts as hung after this many requests and at least this long
// with no sign of life.
const (
	hungRequests = 10
	hungAfter    = 30 * time.Second
)

// sockets is a real server as a Subject. One goroutine uses it.
type sockets struct {
	ctx    context.Context
	sender *load.Sender
	start  time.Time
	next   workload.Request // built ahead, so that no arrival waits for its prompt
	probes *workload.Prompts
	timer  *time.Timer
	// timesTokens says that the target limits TPOT.
	timesTokens bool

	// The requests since the last Abandon.
	batch   context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	events  chan outcome
	open    map[int]struct{}

	// The watch for other traffic reads these.
	peak      atomic.Int64
	quietFrom atomic.Int64 // when abandoned requests have left the engine

	err error
	// spoiled are the requests that the engine's loss, and not load, made fail.
	spoiled      []int
	openAtBreak  int
	lastSign     time.Duration
	sinceSign    []int
	longest      time.Duration
	observations observations
}

type outcome struct {
	id   int
	done bool
	load.Result
}

// observations are the sums over whole answers that warnings are made from.
type observations struct {
	whole, uncounted int
	// lengthless answers have no known count of output tokens.
	lengthless        int
	asked, got        workload.Lengths
	cached            int
	failed, exhausted int
	firstError        string
	firstStatus       int
}

// newSockets sends through sender until ctx ends. Call Abandon when done.
func newSockets(ctx context.Context, sender *load.Sender) *sockets {
	s := &sockets{ctx: ctx, sender: sender, start: time.Now(), next: sender.Next(), timer: time.NewTimer(0)}
	s.reset()
	return s
}

func (s *sockets) reset() {
	s.batch, s.cancel = context.WithCancel(s.ctx)
	s.events, s.open = make(chan outcome, 4096), map[int]struct{}{}
}

// Now implements Subject.
func (s *sockets) Now() time.Duration { return time.Since(s.start) }

// Send implements Subject.
func (s *sockets) Send(id int, planned time.Duration, probe *Probe) workload.Lengths {
	request, batch, events := s.next, s.batch, s.events
	if probe != nil {
		request = s.probes.Text(probe.Text, probe.Lengths)
	}
	post := func(o outcome) {
		select {
		case events <- o:
		case <-batch.Done():
		}
	}
	if len(s.open) == 0 && len(s.sinceSign) == 0 {
		s.lastSign = s.Now()
	}
	s.open[id], s.sinceSign = struct{}{}, append(s.sinceSign, id)
	s.peak.Store(max(s.peak.Load(), int64(len(s.open))))
	started := make(chan struct{})
	s.running.Go(func() {
		close(started)
		result := s.sender.Send(batch, request, s.start.Add(planned), func(ttft time.Duration) {
			post(outcome{id: id, Result: load.Result{Sample: slo.Sample{TTFT: ttft}}})
		})
		if result.Fault != load.Abandoned {
			post(outcome{id, true, result})
		}
	})
	<-started // else the request would wait for the next one's prompt to be built
	if probe == nil {
		s.next = s.sender.Next()
	}
	return workload.Lengths{Input: request.InputTokens, Output: request.OutputTokens}
}

// Next implements Subject.
func (s *sockets) Next(until time.Duration) (Event, bool) {
	if s.Err() != nil {
		return Event{}, false
	}
	select {
	case o := <-s.events:
		return s.take(o), true
	default:
	}
	s.timer.Reset(until - s.Now())
	defer s.timer.Stop()
	select {
	case o := <-s.events:
		return s.take(o), true
	case <-s.timer.C:
		s.checkHung()
	case <-s.ctx.Done():
	}
	return Event{}, false
}

func (s *sockets) take(o outcome) Event {
	if !o.done || o.Outcome == slo.Whole {
		s.lastSign, s.sinceSign = s.Now(), s.sinceSign[:0]
	}
	if o.done {
		if o.id >= 0 { // no probe
			s.observations.add(o.Result)
		}
		s.checkLost(o)
		if seen := s.observations; s.timesTokens && seen.lengthless >= 3 && 2*seen.lengthless > seen.whole {
			s.err = errNoTokenCounts
		}
		delete(s.open, o.id)
	}
	return Event{ID: o.id, Done: o.done, Sample: o.Sample, Lag: o.Lag, Cached: o.CachedTokens}
}

// checkLost notices a refused connection, or every open one breaking together.
func (s *sockets) checkLost(o outcome) {
	switch {
	case o.Outcome == slo.Whole:
		s.spoiled, s.longest = s.spoiled[:0], max(s.longest, o.E2E)
	case o.Fault == load.Unreachable:
		s.spoiled = append(s.spoiled, o.id)
		s.err = fmt.Errorf("%w: %s", errEngineLost, o.Error)
	case o.Fault == load.Broken:
		if len(s.spoiled) == 0 {
			s.openAtBreak = len(s.open)
		}
		if s.spoiled = append(s.spoiled, o.id); len(s.spoiled) >= max(s.openAtBreak, 3) {
			s.err = fmt.Errorf("%w: %d requests in a row lost their connections", errEngineLost, len(s.spoiled))
		}
	}
}

func (s *sockets) checkHung() {
	silence := s.Now() - s.lastSign
	if len(s.sinceSign) >= hungRequests && silence > max(hungAfter, 4*s.longest) {
		s.spoiled = append(s.spoiled, s.sinceSign...)
		s.err = fmt.Errorf("the engine answered none of %d requests in %s", len(s.sinceSign), unit.Seconds(silence))
	}
}

// Abandon implements Subject.
func (s *sockets) Abandon() {
	// linger is how long an engine may go on counting a request that was left.
	const linger = 5 * time.Second
	if len(s.open) > 0 {
		s.quietFrom.Store(int64(s.Now() + linger))
	}
	s.cancel()
	s.running.Wait()
	s.reset()
}

// takePeak returns the most requests that were open since the last call, and
// whether the engine can be expected to hold no others of ours. Any goroutine
// may call it.
func (s *sockets) takePeak() (peak int, settled bool) {
	now := int64(s.sender.InFlight())
	return int(max(s.peak.Swap(now), now)), s.Now() > time.Duration(s.quietFrom.Load())
}

// Err implements Subject.
func (s *sockets) Err() error {
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	return s.err
}

func (o *observations) add(r load.Result) {
	if r.Outcome != slo.Whole {
		if o.failed++; o.firstError == "" {
			o.firstError, o.firstStatus = r.Error, r.Status
		}
		if r.Fault == load.Exhausted {
			o.exhausted++
		}
		return
	}
	if o.whole++; !r.Counted {
		o.uncounted++
	}
	if o.asked.Input += r.Asked.Input; r.OutputTokens > 0 {
		o.asked.Output += r.Asked.Output
	} else {
		o.lengthless++
	}
	o.got.Input, o.got.Output = o.got.Input+r.InputTokens, o.got.Output+r.OutputTokens
	o.cached += r.CachedTokens
}
