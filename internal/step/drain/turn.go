package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
)

// turn is a change at work on one pool: the one that holds the pool's lock, or a drain or a resume beside it.
type turn struct {
	*term
	by    *change.Change
	what  string
	since time.Time
	// held is set under a Hold, whose changes are not the operator's.
	held bool
	// atStart is set for the work that Run does before the pool is ready.
	atStart bool
	// restoring is set for the change with which a term begins.
	restoring bool
	// beside is set if it holds no lock.
	beside bool
	// abort ends the context that begin returned, and end closes ended.
	abort context.CancelCauseFunc
	ended chan struct{}

	// The rest is guarded by Controller.mu, since drains add to it.
	task
	step string
	// departing counts the drains that the change has caused and that have not ended.
	departing int
	// causing is set once the change has asked for what may end replicas.
	causing bool
	// confined is the one replica that a Hold concerns, if it spares the others.
	confined string
	// shortHanded is set once an operator has drained a replica beside the change.
	shortHanded bool
	// vacancies are the drained replicas that have left during the change.
	vacancies []*vacancy
}

// task is what a change has gathered for its report. A Hold makes several.
type task struct {
	action   string
	began    time.Time
	drains   []DrainReport
	started  []StartReport
	warnings []string
	// stopErr is the failure to stop a drained replica, until it has been returned.
	stopErr error
}

// begin takes the pool's change lock. The context that it returns also ends
// when the controller stops leading. The caller must call end.
func (c *Controller) begin(ctx context.Context, by *change.Change, action, what string) (context.Context, *turn, error) {
	t, err := c.restoredTerm(ctx)
	if err != nil {
		return nil, nil, err
	}
	return t.take(ctx, by, action, what)
}

// restoredTerm returns the latest term, once the router has its place and that term has begun. It may be over.
func (c *Controller) restoredTerm(ctx context.Context) (*term, error) {
	select {
	case <-c.placed:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	t := c.latest.Load()
	select {
	case <-t.restored:
		return t, t.startErr
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (t *term) take(ctx context.Context, by *change.Change, action, what string) (context.Context, *turn, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx, ch, err := t.newChange(ctx, by, action, what)
	if err != nil {
		return nil, nil, err
	}
	if t.current != nil {
		ch.abort(nil)
		return nil, nil, t.current.busyLocked()
	}
	t.current = ch
	return ctx, ch, nil
}

func (t *term) newChange(ctx context.Context, by *change.Change, action, what string) (context.Context, *turn, error) {
	if err := t.refusal(ctx); err != nil {
		return nil, nil, err
	}
	ch := &turn{term: t, by: by, what: what, since: time.Now(), ended: make(chan struct{}), task: task{action: action, began: time.Now()}}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.leading, func() { cancel(context.Cause(t.leading)) })
	ch.abort = func(cause error) { stop(); cancel(cause) }
	return ctx, ch, nil
}

// refusal says why no change can begin, or is nil.
func (t *term) refusal(ctx context.Context) error {
	if stopping := t.interrupted.Load(); stopping != nil {
		return *stopping
	}
	return cmp.Or(context.Cause(t.leading), context.Cause(ctx))
}

func (t *term) whileLeading(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.leading, func() { cancel(context.Cause(t.leading)) })
	return ctx, func() { stop(); cancel(nil) }
}

func (ch *turn) end() {
	ch.abort(nil)
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.current == ch {
		ch.current = nil
		close(ch.ended)
	}
}

func (ch *turn) busyLocked() error { return &BusyError{Holder: ch.holderLocked(), ended: ch.ended} }

func (ch *turn) holderLocked() Holder {
	return Holder{What: ch.what, Actor: ch.by.Actor, Why: ch.by.Why, Since: ch.since, Step: ch.step}
}

// say reports a step, unless the change has ended: its drains can outlive it.
func (ch *turn) say(format string, a ...any) {
	line := fmt.Sprintf(format, a...)
	ch.mu.Lock()
	ch.step = line
	current := ch.current == ch || ch.beside
	ch.mu.Unlock()
	if current {
		ch.by.Say(line)
	}
}

func (ch *turn) warn(format string, a ...any) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.warnings = append(ch.warnings, fmt.Sprintf(format, a...))
}

// work describes the change for whoever may have to finish it.
func (ch *turn) work(victims ...string) work {
	return work{Action: ch.action, What: ch.what, Actor: ch.by.Actor, Why: ch.by.Why, Victims: victims}
}

// gathered returns what the change has to report.
func (ch *turn) gathered() task {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	t := ch.task
	t.drains, t.warnings = slices.Clone(t.drains), slices.Clone(t.warnings)
	return t
}

// stopping reports whether the change was cut short by a shutdown. It must
// then leave its work in the intent, and undo nothing.
func (ch *turn) stopping() bool { return ch.leading.Err() != nil }

// conclude fills in a report's outcome, and appends its entry.
func (ch *turn) conclude(kind store.Kind, report Report, summary string, err error) {
	t := ch.gathered()
	outcome := report.outcome()
	*outcome = Outcome{Summary: summary, Took: unit.Since(t.began), Warnings: t.warnings}
	if err != nil {
		outcome.Error = secret.MaskText(err.Error())
	}
	defer ch.noteConcluded(report)
	if ch.held {
		return // The holder's own entry tells of it.
	}
	entry := ch.entry(ch.by, kind, report)
	for _, drain := range t.drains {
		if drain.Entry != 0 {
			entry.RestsOn = append(entry.RestsOn, drain.Entry)
		}
	}
	ch.append(entry, outcome)
}

// finish ends a change that is not a deploy. done says what it did if it succeeded.
func (ch *turn) finish(from int, done string, err error) (ChangeReport, error) {
	if !ch.stopping() && !ch.beside {
		ch.note((*intent).end)
	}
	t := ch.gathered()
	report := ChangeReport{Action: t.action, From: from, To: ch.size(ch.wanted()), Started: t.started, Drains: t.drains}
	summary := fmt.Sprintf("%s in %s%s.", done, unit.Since(t.began), describeDrains(t.drains))
	if err != nil {
		err = ch.explain(err)
		summary = fmt.Sprintf("Could not %s: %s.", ch.what, headline(err))
	}
	ch.conclude(store.KindChange, &report, summary, err)
	return report, err
}

// errAborted stands for a context's bare "context canceled".
var errAborted = errors.New("it was aborted")

func (ch *turn) explain(err error) error {
	switch {
	case ch.deposed():
		return fmt.Errorf("%w; the next leader finishes the change, and `muster watch` follows it", context.Cause(ch.leading))
	case ch.stopping():
		return fmt.Errorf("%w; its next start finishes the change", ErrStopping)
	case errors.Is(err, context.Canceled):
		return errAborted
	default:
		return err
	}
}

// Report is any report: each embeds an Outcome.
type Report interface{ outcome() *Outcome }

func (o *Outcome) outcome() *Outcome { return o }

func (c *Controller) entry(by *change.Change, kind store.Kind, report Report) store.Entry {
	return store.Entry{
		Pool: c.pool.Name(), Kind: kind, Actor: by.Actor, Why: by.Why, RestsOn: slices.Clone(by.RestsOn),
		Summary: report.outcome().Summary, Data: store.Encode(report),
	}
}

// append writes an entry now if it can, and otherwise leaves it to the Recorder.
// A deposed leader writes none: its successor finishes the work, and tells of it.
func (t *term) append(entry store.Entry, outcome *Outcome) {
	ctx, cancel := context.WithTimeout(t.running, storeTimeout)
	defer cancel()
	if t.seat.Err() != nil {
		return
	}
	ctx, entry.Time = t.seat.Fence(ctx), time.Now()
	if !t.storeInTrouble() && t.opt.Recorder.Err() == nil {
		if stored, err := t.opt.Store.Append(ctx, entry); err == nil || errors.Is(err, store.ErrDeposed) {
			outcome.Entry = stored.ID
			return
		}
	}
	t.opt.Recorder.Record(entry)
	outcome.Warnings = append(outcome.Warnings, "the store cannot be written now, so the entry waits in memory")
}

// headline is an error without the log that may follow it.
func headline(err error) string { return firstLine(secret.MaskText(err.Error())) }

func firstLine(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return strings.TrimSuffix(line, "; its log ends:")
}

func versionOf(spec fleet.Spec) Version {
	return Version{ID: spec.Version(), Command: secret.MaskCommand(spec.Command), Image: spec.Image}
}

// list joins names as a sentence would, and cuts a long list short.
func list(items []string) string {
	const most = 8
	if len(items) > most {
		items = append(items[:most-1:most-1], fmt.Sprintf("%d more", len(items)-most+1))
	}
	if len(items) < 2 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:len(items)-1], ", ") + " and " + items[len(items)-1]
}
