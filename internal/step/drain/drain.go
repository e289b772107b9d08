package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

// doDrain takes a replica out of rotation and waits for its requests. The
// replica stays up, and drained, until Resume, also across restarts. It works
// beside any other change, and while the store cannot be written.
func (c *Controller) doDrain(ctx context.Context, by *change.Change, nameOrURL string, opt change.DrainOptions) (DrainReport, error) {
	ctx, ch, err := c.beside(ctx, by, "drain", "drain "+secret.MaskURL(nameOrURL))
	if err != nil {
		return DrainReport{}, err
	}
	defer ch.end()
	return ch.drainOnly(ctx, nameOrURL, opt)
}

func (ch *turn) drainOnly(ctx context.Context, nameOrURL string, opt change.DrainOptions) (DrainReport, error) {
	r, err := ch.find(nameOrURL)
	if in := ch.wanted(); err != nil && in.lists(nameOrURL) { // A deploy has stopped it, and will start it again.
		r.Name, err = nameOrURL, nil
	}
	if err == nil {
		err = ch.setDrained(r, true)
	}
	if err != nil {
		return DrainReport{}, err
	}
	var saved sync.WaitGroup
	saved.Go(ch.trySave) // The drain does not wait for the store.
	report, err := ch.drain(ctx, r.Name, cmp.Or(opt.Cause, "drain"), opt.Timeout.Duration(), ch.say)
	saved.Wait()
	switch {
	case errors.Is(err, pool.ErrUnknownReplica): // It has left, so it holds nothing.
		report.Error, err = "", nil
	case errors.Is(err, pool.ErrResumed):
	case err != nil:
		err = fmt.Errorf("%w; %s gets no new requests until it is resumed", ch.explain(err), r.Name)
		report.Error = err.Error()
	default:
		ch.resumeUnlessKeptOut(r.Name) // A resume may have come before the pool heard of the drain.
	}
	if report.TimedOut && report.Cause != CauseDrill {
		report.Warnings = append(report.Warnings, fmt.Sprintf("the drain timed out; next time give it longer, as with `muster drain %s --timeout %s`, or raise the setting drain-timeout",
			printable.Command([]string{r.Name}), report.LongerTimeout()))
	}
	if r.serving() && ch.pool.Serving() == 0 {
		report.Warnings = append(report.Warnings, "no replica is serving now; `muster resume "+r.Name+"` brings this one back")
	}
	ch.append(ch.drainEntry(ch.by, &report), &report.Outcome)
	return report, err
}

// doResume returns a drained replica to the rotation, and waits for it to serve.
// It works beside any other change.
func (c *Controller) doResume(ctx context.Context, by *change.Change, nameOrURL string) (ChangeReport, error) {
	ctx, ch, err := c.beside(ctx, by, "resume", "resume "+secret.MaskURL(nameOrURL))
	if err != nil {
		return ChangeReport{}, err
	}
	defer ch.end()
	return ch.resume(ctx, nameOrURL)
}

func (ch *turn) resume(ctx context.Context, nameOrURL string) (ChangeReport, error) {
	r, err := ch.find(nameOrURL)
	if err != nil {
		return ChangeReport{}, err
	}
	if r.leaving {
		return ChangeReport{}, invalid.Errorf("%s is being removed, and cannot be resumed", r.Name)
	}
	if err := ch.setDrained(r, false); err != nil {
		return ChangeReport{}, err
	}
	ch.trySave()
	if !r.drained {
		ch.warn("%s was not drained", r.Name)
	}
	if err = ch.awaitOne(ctx, r.Name); err != nil {
		ch.warn("%s is no longer drained, and will serve once it passes its probes", r.Name)
	}
	return ch.finish(ch.size(ch.wanted()), "Resumed "+r.Name, err)
}

func named(name string) func(replica) bool {
	return func(r replica) bool { return r.Name == name }
}

// drain is the first half of every removal.
func (c *Controller) drain(ctx context.Context, name, cause string, timeout time.Duration, say func(string, ...any)) (DrainReport, error) {
	awaitOthers := c.orderDrain(name, timeout)
	report, err := c.drainHere(ctx, name, cause, timeout, say)
	if err = awaitOthers(ctx, &report, err, say); err != nil {
		report.Error = err.Error()
	}
	return report, err
}

// drainHere is this router's part of a drain.
func (c *Controller) drainHere(ctx context.Context, name, cause string, timeout time.Duration, say func(string, ...any)) (DrainReport, error) {
	drained, err := c.pool.DrainWithin(ctx, name, timeout, func(p pool.DrainProgress) { say("draining %s", p) })
	return DrainReport{
		Replica: name, Cause: cause, Timeout: drained.Timeout, Drain: drained.Took,
		InFlight: drained.InFlight, Interrupted: drained.Moved, TimedOut: drained.Moved > 0, Failed: drained.Failed, Left: drained.Left,
	}, err
}

// leavingLocked starts the one path of every removal: drain, then terminate.
func (c *Controller) leavingLocked(reported fleet.Replica) {
	m, _ := c.memberLocked(reported)
	if m.leaving {
		return
	}
	m.leaving = true
	// A replica that the change has not asked to lose left by its fleet's own doing.
	ch := c.current
	if ch != nil && (!ch.causing || !m.Managed && !slices.Contains(c.intent.Work.Victims, m.Name)) {
		ch = nil
	}
	by, cause := change.Own("its fleet no longer lists it"), "fleet"
	say := by.Sayf
	if ch != nil {
		by, cause, say = ch.by, ch.action, ch.say
		ch.departing++
	}
	leaver, t := *m, c.latest.Load()
	c.workers.Go(func() {
		report, err := t.depart(leaver, cause, say)
		if c.running.Err() == nil && !t.deposed() {
			t.append(c.drainEntry(by, &report), &report.Outcome)
		}
		if ch != nil {
			ch.departed(report, err)
		}
	})
}

func (t *term) depart(m member, cause string, say func(string, ...any)) (DrainReport, error) {
	report := DrainReport{Replica: m.Name, Cause: cause}
	var err error
	if m.listed {
		report, err = t.drain(t.running, m.Name, cause, 0, say)
	}
	// The drain fails, harmlessly, if the replica went without waiting for it.
	// And what a deposed leader was about to stop is for the next to decide.
	if t.running.Err() != nil || t.deposed() && t.traits.InPlace {
		return report, err
	}
	began := time.Now()
	if err = t.fleet.Terminate(t.running, m.Name); err == nil {
		err = t.await(t.running, func(replicas []replica) (bool, error) {
			return !slices.ContainsFunc(replicas, func(r replica) bool { return r.serial == m.serial }), nil
		})
	}
	if report.Error = ""; err != nil {
		report.Error = secret.MaskText(err.Error())
	} else if m.Owned || m.Managed && cause != "remove" {
		report.Stopped, report.Stop = true, unit.Since(began)
	}
	return report, err
}

// cause marks the change as the reason why replicas leave from now on.
func (ch *turn) cause() {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.causing = true
}

func (ch *turn) departed(report DrainReport, err error) {
	ch.say("%s", report.Summary)
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.drains = append(ch.drains, report)
	warnings := report.routerWarnings()
	if report.TimedOut {
		warnings = append(warnings, fmt.Sprintf("a drain timed out; raise the setting drain-timeout to %s or more; `muster config` shows where it is set", report.LongerTimeout()))
	}
	for _, warning := range warnings {
		if !slices.Contains(ch.warnings, warning) {
			ch.warnings = append(ch.warnings, warning)
		}
	}
	if ch.departing--; err != nil {
		ch.stopErr = err
	}
}

// drainEntry fills in the report's summary, and returns its entry.
func (c *Controller) drainEntry(by *change.Change, report *DrainReport) store.Entry {
	report.Took = report.Drain + report.Stop
	requests := "nothing was in flight"
	switch {
	case report.Failed+report.Left > 0:
		requests = report.endings()
	case report.TimedOut:
		requests = fmt.Sprintf("%d of %s outlasted the timeout and had to be taken off", report.Interrupted, unit.Count(report.InFlight, "request"))
	case report.InFlight > 0:
		requests = unit.Count(report.InFlight, "request") + " finished"
	}
	if report.Drain > report.Timeout+unit.Seconds(time.Second) && len(report.Unknown)+len(report.Late) == 0 {
		requests += "; it waited past the timeout for answers that could not move"
	}
	if len(report.Unknown) > 0 {
		requests += ", but for router " + list(report.Unknown) + ", which stayed silent"
	}
	if len(report.Late) > 0 {
		requests += ", but for router " + list(report.Late) + ", which did not finish in time"
	}
	report.Summary = fmt.Sprintf("Drained %s in %s (timeout %s): %s", report.Replica, report.Drain, report.Timeout, requests)
	switch {
	case report.Error != "":
		report.Summary = fmt.Sprintf("The drain of %s did not end well: %s.", report.Replica, firstLine(report.Error))
	case report.Stopped:
		report.Summary += fmt.Sprintf("; it then stopped in %s.", report.Stop)
	default:
		report.Summary += "."
	}
	return c.entry(by, store.KindDrain, report)
}

// LongerTimeout is the one to try after a drain that timed out.
func (r DrainReport) LongerTimeout() unit.Seconds {
	return max(2*r.Timeout, unit.Seconds(pool.MinDrainTimeout))
}

// endings says what became of the requests, where some ended early.
func (r DrainReport) endings() string {
	text := fmt.Sprintf("%d of %s finished", max(r.InFlight-r.Failed-r.Left-r.Interrupted, 0), unit.Count(r.InFlight, "request"))
	for i, count := range []int{r.Failed, r.Left, r.Interrupted} {
		if count > 0 {
			text += fmt.Sprintf(", %d %s", count, []string{"failed there", "lost the client", "outlasted the timeout"}[i])
		}
	}
	return text
}

// describeDrains is the part of a change's summary that tells of its drains.
func describeDrains(drains []DrainReport) string {
	inFlight, interrupted, failed, left := 0, 0, 0, 0
	for _, d := range drains {
		inFlight, interrupted = inFlight+d.InFlight, interrupted+d.Interrupted
		failed, left = failed+d.Failed, left+d.Left
	}
	switch {
	case failed+left > 0:
		return "; in the drains, " + DrainReport{InFlight: inFlight, Interrupted: interrupted, Failed: failed, Left: left}.endings()
	case interrupted > 0:
		return fmt.Sprintf("; %d of %s in flight outlasted the drain timeout", interrupted, unit.Count(inFlight, "request"))
	case inFlight > 0:
		return fmt.Sprintf("; %s in flight finished first", unit.Count(inFlight, "request"))
	default:
		return ""
	}
}
