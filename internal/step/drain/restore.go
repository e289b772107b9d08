package drain

import (
	"log/slog"

	"muster/internal/record/change"
	"muster/internal/record/store"
)

// restore finishes whatever the fleet and the
// intent show to be unfinished.
func (t *term) restore() {
	ctx, ch, err := t.take(t.inherited.ctx, t.inherited.by, "start", "bring the pool in line with its settings")
	if err != nil {
		t.startErr = err
		close(t.restored)
		return
	}
	defer ch.end()
	ch.restoring = true
	var finish func() error
	if finish, t.startErr = t.roller.restore(ctx, ch); finish == nil {
		ch.end() // A plain start holds up no other change while its replicas load.
		close(t.restored)
		return
	}
	close(t.restored)
	if err := finish(); err != nil && !ch.stopping() {
		ch.say("%v", err)
		slog.Error("work left unfinished by the last muster failed", "pool", t.pool.Name(), "error", err)
	}
}

// takeUpLocked makes the change stand for the unfinished work, if there is any.
func (ch *turn) takeUpLocked(w work) {
	if w.Action != "" {
		ch.by, ch.what, ch.action = change.New(w.Actor, change.Request{Why: w.Why}).Tell(ch.by.Say), w.What, w.Action
	}
}

// resumed says whose work is being finished, and returns its deploy.
func (ch *turn) resumed(w work) *deployment {
	resumed := w.Action != "" && w.Actor != store.Muster
	if resumed {
		ch.say("finishing %q, which %s began before muster stopped", w.What, w.Actor)
	}
	return &deployment{target: w.Target, opt: w.Options, report: DeployReport{Resumed: resumed}}
}
