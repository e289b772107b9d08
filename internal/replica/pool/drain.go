package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"muster/internal/base/unit"
)

// ErrDrainTimeout interrupts the requests that outlast a drain.
var ErrDrainTimeout = errors.New("the replica's drain timed out")

// ErrResumed ends a drain whose replica was resumed before it had emptied.
var ErrResumed = errors.New("it was resumed before it had drained")

// drainReportInterval is how often an unchanged wait is reported again.
const drainReportInterval = 5 * time.Second

// DrainReport is one drain's timings.
type DrainReport struct {
	Replica string `json:"replica"`
	// InFlight is the number of requests on the replica when the drain began.
	InFlight int `json:"in_flight"`
	// Moved is how many of them outlasted the timeout and were taken off. The
	// router continues those that it can, and ends the others with an error.
	Moved int `json:"moved"`
	// Failed of them got no whole answer from the replica before that, and Left lost their clients.
	Failed  int          `json:"failed,omitempty"`
	Left    int          `json:"left,omitempty"`
	Timeout unit.Seconds `json:"timeout_s"`
	Took    unit.Seconds `json:"took_s"`
}

// DrainProgress is what a drain is waiting for.
type DrainProgress struct {
	Replica  string
	InFlight int
	Left     time.Duration
	// Overtime says that the timeout has passed, and these requests cannot move.
	Overtime bool
}

func (d DrainProgress) String() string {
	left := cmp.Or(d.Left.Round(time.Second), d.Left.Round(time.Millisecond))
	if d.Overtime {
		return fmt.Sprintf("%s: past the timeout, waiting for %s that no other replica could carry on, at most %v more; --drain-timeout sets a firm limit",
			d.Replica, unit.Count(d.InFlight, "answer"), unit.Seconds(left))
	}
	return fmt.Sprintf("%s: waiting for %d in flight, at most %v more", d.Replica, d.InFlight, unit.Seconds(left))
}

// Drain is DrainWithin the pool's drain timeout.
func (p *Pool) Drain(ctx context.Context, name string, progress func(DrainProgress)) (DrainReport, error) {
	return p.DrainWithin(ctx, name, 0, progress)
}

// DrainWithin stops sending a replica requests, and waits for those in flight.
// Any that outlast the timeout (zero for the pool's) are taken off it, but
// see DrainOvertime for those that this would cut. When it
// returns without an error the replica holds nothing of muster's and is sent
// nothing but health probes until Resume. If ctx ends first, the replica stays
// draining. progress may be nil.
func (p *Pool) DrainWithin(ctx context.Context, name string, timeout time.Duration, progress func(DrainProgress)) (DrainReport, error) {
	p.mu.Lock()
	r, err := p.findLocked(name)
	if err != nil {
		p.unlock()
		return DrainReport{}, err
	}
	began, overtime := p.now(), p.drainOvertimeLocked(timeout)
	timeout = cmp.Or(timeout, p.drainTimeoutLocked(began))
	report := DrainReport{Replica: r.Name, InFlight: len(r.leases), Timeout: unit.Seconds(timeout)}
	open := slices.Clone(r.leases)
	if r.lifecycle == LifecycleWanted {
		r.lifecycle = LifecycleDraining
		p.changedLocked(began, r)
	}
	p.unlock()

	p.awaitEmpty(ctx, r, began+timeout, progress)
	taken := map[*Lease]bool{}
	p.workOvertime(ctx, r, began+timeout+overtime, taken, progress)
	// The router lets go of an interrupted request at once, so this is brief.
	err = p.await(ctx, func() bool {
		if r.lifecycle == LifecycleWanted {
			return true
		}
		if ctx.Err() != nil {
			return false
		}
		for _, l := range r.leases {
			taken[l] = true
		}
		p.interruptLocked(r, ErrDrainTimeout)
		for cancel := range r.generating {
			(*cancel)()
		}
		return len(r.leases)+len(r.generating) == 0
	})

	p.mu.Lock()
	defer p.unlock()
	report.Moved, report.Took = len(taken), unit.Seconds(p.now()-began)
	for _, l := range open {
		switch {
		case l.released == 0 || taken[l] || l.ending == Whole:
		case l.ending == ClientLeft:
			report.Left++
		default:
			report.Failed++
		}
	}
	if err == nil && r.lifecycle == LifecycleWanted {
		err = ErrResumed
	}
	if err != nil {
		return report, fmt.Errorf("draining %s: %w", r.Name, err)
	}
	r.lifecycle = LifecycleDrained
	if r.stalledAt == 0 {
		r.silence = silence{}
	}
	p.announceLocked()
	return report, nil
}

// awaitEmpty returns when r has no request or is resumed, at the deadline, or
// when ctx ends.
func (p *Pool) awaitEmpty(ctx context.Context, r *replica, deadline time.Duration, progress func(DrainProgress)) {
	shown, shownAt := -1, time.Duration(0)
	for ctx.Err() == nil && p.now() < deadline {
		inFlight := 0
		stepCtx, cancel := context.WithTimeout(ctx, min(deadline-p.now(), time.Second))
		empty := func() bool {
			inFlight = len(r.leases)
			return inFlight == 0 || r.lifecycle == LifecycleWanted
		}
		if shown < 0 {
			cancel() // report the first count at once
		}
		err := p.await(stepCtx, empty)
		cancel()
		if err == nil {
			return
		}
		if now := p.now(); inFlight != shown || now-shownAt >= drainReportInterval {
			shown, shownAt = inFlight, now
			if progress != nil {
				progress(DrainProgress{Replica: r.Name, InFlight: inFlight, Left: max(deadline-now, 0)})
			}
		}
	}
}

// Resume wants a draining or drained replica again. It serves at once if it is
// healthy, and otherwise when it has passed its warm-up.
func (p *Pool) Resume(name string) error {
	p.mu.Lock()
	defer p.unlock()
	r, err := p.findLocked(name)
	if err != nil {
		return err
	}
	r.lifecycle = LifecycleWanted
	p.changedLocked(p.now(), r)
	signal(r.recheck)
	return nil
}
