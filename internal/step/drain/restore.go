package drain

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

// adoptedPatience bounds the wait for adopted replicas to pass their probes. A
// roll must not take them for broken, nor wait long on ones that are.
const adoptedPatience = 30 * time.Second

// restore makes the first Apply, and finishes whatever the fleet and the
// intent show to be unfinished.
func (t *term) restore() {
	by := By{Actor: store.Muster, Why: "muster started", Progress: t.sayInherited}
	ctx, ch, err := t.take(t.inherited.ctx, by, "start", "bring the pool in line with its settings")
	if err != nil {
		t.startErr = err
		close(t.restored)
		return
	}
	defer ch.end()
	ch.restoring = true
	if t.orchestrator != nil {
		ch.restoreOrchestrated(ctx)
		return
	}
	adopted := where(t.snapshot(), func(r replica) bool { return r.Managed })
	want := ch.mergeAtStart(adopted)
	t.startErr = t.fleet.Apply(ctx, want)
	if kept := where(adopted, func(r replica) bool { return r.Adopted }); len(kept) > 0 {
		ch.say("adopted %s, still running from the last muster", list(names(kept)))
	}
	in := t.wanted()
	back := &deployment{target: in.Spec}
	if t.startErr != nil || in.Work.Action == "" && len(adopted) <= t.strength(in) && !slices.ContainsFunc(adopted, back.isOld) {
		ch.end() // A plain start holds up no other change while its replicas load.
		close(t.restored)
		return
	}
	close(t.restored)
	if err := ch.finishWork(ctx, want, len(adopted)); err != nil && !ch.stopping() {
		ch.say("%v", err)
		slog.Error("work left unfinished by the last muster failed", "pool", t.pool.Name(), "error", err)
	}
}

// mergeAtStart settles the intent, and returns what to ask of the fleet first:
// the replicas that run, topped up to strength.
func (ch *change) mergeAtStart(adopted []replica) fleet.Desired {
	ch.edit(func(in *intent) {
		if in.merge(ch.flags, len(adopted) > 0) {
			// Restarting with another command is being told to replace them.
			d := deployment{target: ch.flags.Spec, fromFlags: true, opt: DeployOptions{SkipCanary: true}}
			in.Work = d.work(ch)
			in.Work.Action, in.Work.What, in.Work.Why = "deploy", "deploy", "muster was started with another command"
		}
		if slots := ch.traits.Slots; slots > 0 {
			in.Count = min(in.Count, slots)
		}
		ch.atStart = true
		if w := in.Work; w.Action != "" {
			ch.by.Actor, ch.by.Why, ch.what, ch.action = w.Actor, w.Why, w.What, w.Action
		}
	})
	ch.workers.Go(func() { _ = ch.save() }) // A store in trouble must not keep replicas from starting.
	in := ch.wanted()
	spec, victims := in.Spec, in.Work.Victims
	if in.Work.Phase == phaseRolling {
		spec = in.Work.Target
	}
	if in.Work.Action != "remove" {
		victims = nil
	}
	// Any excess is left to the roll, which knows which replicas to keep.
	stay := where(ch.managed(), func(r replica) bool { return !slices.Contains(victims, r.Name) })
	total := max(ch.strength(in), len(stay))
	if ch.traits.Slots > 0 && slices.ContainsFunc(stay, func(r replica) bool { return r.Outdated }) {
		total = len(stay) // Which devices are free is the roll's to work out.
	}
	return ch.resized(spec, total, victims)
}

func (ch *change) finishWork(ctx context.Context, first fleet.Desired, adopted int) error {
	in := ch.wanted()
	w := in.Work
	resumed := w.Action != "" && w.Actor != store.Muster
	if resumed {
		ch.say("finishing %q, which %s began before muster stopped", w.What, w.Actor)
	}
	d := &deployment{target: w.Target, opt: w.Options, report: DeployReport{Resumed: resumed}}
	if w.Phase == phaseCanary || w.Phase == phaseUndoing {
		ch.beginTrial(d) // A replica that has not passed gets no more than its share.
	}
	err := ch.awaitShape(ctx, first)
	if err == nil {
		err = ch.awaitWarm(ctx)
	}
	if w.Phase != "" {
		_, deployErr := ch.carryOut(ctx, d)
		return errors.Join(err, deployErr)
	}
	if err == nil {
		err = ch.align(ctx)
	}
	done := "Brought the pool in line with its settings"
	if resumed {
		done = fmt.Sprintf("Finished %q after a restart", w.What)
	}
	_, err = ch.finish(ch.size(in)-ch.strength(in)+adopted, done, err)
	return err
}

// awaitWarm waits until the replicas have had their chance to serve.
func (ch *change) awaitWarm(ctx context.Context) error {
	began := time.Now()
	return ch.await(ctx, func(replicas []replica) (bool, error) {
		return !slices.ContainsFunc(replicas, func(r replica) bool {
			patience := ch.opt.StartTimeout
			if r.Adopted || !r.Owned {
				patience = min(patience, adoptedPatience)
			}
			return r.Managed && r.status.State == pool.Warming && r.failure() == nil && time.Since(began) < patience
		}), nil
	})
}

// align brings the pool to the intent's version and strength, with no canary.
func (ch *change) align(ctx context.Context) error {
	d := &deployment{target: ch.wanted().Spec, opt: DeployOptions{Timeout: unit.Seconds(ch.opt.StartTimeout)}}
	return ch.roll(ctx, d, false)
}
