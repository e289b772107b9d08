package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

const (
	// A replica has failed to start once it has died twice, since the first
	// death may be a lost race for its port; or once, after a long load.
	crashesToFail = 2
	longLoad      = 30 * time.Second
	// addressPatience is how long the start waits for a replica given by URL
	// once another serves.
	addressPatience = 2 * time.Second
	// adoptedPatience bounds the wait for adopted replicas to pass their probes. A
	// roll must not take them for broken, nor wait long on ones that are.
	adoptedPatience = 30 * time.Second
	remindEvery     = 10 * time.Second
)

// failure says why r will not become serving without help, or is nil.
func (r replica) failure() error {
	switch {
	case r.serving():
		return nil
	case r.crashes >= crashesToFail || r.crashes > 0 && !r.served && r.lastRun.Duration() > longLoad:
		return r.deathError(fmt.Sprintf("%s %s before it could serve", r.Name, r.lastDeath.Evidence))
	case r.status.Problem != nil:
		return invalid.Errorf("%s cannot serve: %w", r.Name, r.status.Problem)
	case r.status.Drift != nil || r.status.Leak != "":
		return fmt.Errorf("%s cannot serve: %s", r.Name, r.status.Reason)
	case !r.listed:
		return fmt.Errorf("%s has the address of another replica", r.Name)
	default:
		return nil
	}
}

// deathError completes an account of r's last death with what it logged.
func (r replica) deathError(account string) error {
	log := r.lastDeath.Log
	if log == "" {
		return errors.New(fleet.WithLog(account, log))
	}
	return errors.New(fleet.WithLog(fmt.Sprintf("%s%s; see `muster logs %s`", account, fleet.CauseIn(log).Clause(), r.Name), log))
}

// settled reports whether r is as the intent wants it.
func (r replica) settled() bool { return r.serving() || r.drained && !r.down }

func (r replica) timeoutError(timeout time.Duration) error {
	hint := "check that an engine answers at " + r.URL
	if r.Owned {
		hint = fmt.Sprintf("see `muster logs %s`, check that it listens on 127.0.0.1:{port}, or allow more time", r.Name)
	}
	return fmt.Errorf("%s was not serving after %s (%s); %s", r.Name, unit.Seconds(timeout), r.status.Reason, hint)
}

// waiter words a wait for replicas: at each change of their number, and every so often.
type waiter struct {
	say   func(string, ...any)
	began time.Time
	shown int
	at    time.Time
}

func (w *waiter) waitingFor(pending []replica) {
	if len(pending) == 0 || len(pending) == w.shown && time.Since(w.at) < remindEvery {
		return
	}
	w.shown, w.at = len(pending), time.Now()
	line := "waiting for " + list(names(pending)) + " to serve"
	if waited := time.Since(w.began); waited >= remindEvery {
		line += fmt.Sprintf(" (%s so far: %s)", unit.Seconds(waited.Round(time.Second)), printable.Line(pending[0].status.Reason))
	}
	w.say("%s", line)
}

// awaitServing waits for the replicas that pick selects. If some fail it lets
// the others finish, since which of them did tells what went wrong.
func (ch *turn) awaitServing(ctx context.Context, timeout time.Duration, pick func(replica) bool) error {
	w := waiter{say: ch.say, began: time.Now()}
	return ch.await(ctx, func(replicas []replica) (bool, error) {
		picked := where(replicas, func(r replica) bool { return pick(r) && !r.leaving && !r.settled() })
		return w.judge(picked, replicas, timeout)
	})
}

// judge reports whether none of all is awaited any more, or why to give up.
func (w *waiter) judge(awaited, all []replica, timeout time.Duration) (bool, error) {
	pending := where(awaited, func(r replica) bool { return r.failure() == nil })
	failed := where(awaited, func(r replica) bool { return r.failure() != nil })
	switch late := time.Since(w.began) > timeout; {
	case len(failed) > 0 && (len(pending) == 0 || late):
		return false, diagnose(failed[0], all)
	case len(pending) > 0 && late:
		return false, pending[0].timeoutError(timeout)
	}
	w.waitingFor(pending)
	return len(awaited) == 0, nil
}

// diagnose tells a command that cannot work from a count that is too high.
func diagnose(failed replica, all []replica) error {
	err := failed.failure()
	cause := fleet.CauseIn(failed.lastDeath.Log)
	if failed.crashes == 0 || !failed.Owned || cause.Other {
		return err
	}
	siblings := where(all, func(r replica) bool { return r.Owned && r.version == failed.version })
	switch serving := len(where(siblings, replica.serving)); {
	case serving > 0:
		return fmt.Errorf("%w: %d of %d replicas serve, and the next does not start; ask for %d or fewer, or give each less memory: %w",
			fleet.ErrDoesNotFit, serving, len(siblings), serving, err)
	case len(all) > 1 && (cause.Memory || cause.Line == "" && strings.Contains(failed.lastDeath.Evidence, "SIGKILL")):
		return fmt.Errorf("%w: memory seems to have run out with %d replicas; ask for fewer, give each less memory, or hand out devices with --gpus: %w",
			fleet.ErrDoesNotFit, len(all), err)
	default:
		return err
	}
}

// AwaitReady returns once the pool is at strength after Run has begun: work
// left by an earlier muster is finished, and every replica that muster starts
// serves or is drained. Replicas given by URL get a moment, unless none serves.
//
// It fails rather than waiting on an engine that exits at start (with the end
// of its log), a count that does not fit (fleet.ErrDoesNotFit), a wrong key or
// model (invalid.Errorf), and the start timeout. The caller should then shut down.
func (c *Controller) AwaitReady(ctx context.Context) error {
	t, err := c.restoredTerm(ctx)
	if err == nil && t.leading.Err() == nil {
		leading, cancel := t.whileLeading(ctx)
		defer cancel()
		err = t.roller.awaitReady(leading)
	}
	if t == nil || t.leading.Err() == nil {
		return err
	} else if stopping := c.interrupted.Load(); stopping != nil {
		return *stopping
	}
	return c.awaitProbed(ctx) // It follows, so the replicas are the leader's to mend.
}

// awaitOne gives an engine that is loading all its time, but not an address
// where nothing listens.
func (ch *turn) awaitOne(ctx context.Context, name string) error {
	const patience = 15 * time.Second
	err := ch.awaitServing(ctx, min(patience, ch.opt.StartTimeout), named(name))
	if r, _ := ch.find(name); err != nil && ctx.Err() == nil && r.failure() == nil && (r.Owned || reachable(ctx, r.URL)) {
		return ch.awaitServing(ctx, ch.opt.StartTimeout, named(name))
	}
	return err
}

// reachable reports whether anything listens at a replica's address.
func reachable(ctx context.Context, address string) bool {
	u, err := url.Parse(address)
	if err != nil {
		return false
	}
	dialer := net.Dialer{Timeout: 5 * time.Second}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme)))
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// awaitProbed is AwaitReady where the replicas are someone else's to mend:
// the router must stay up while they are few or broken. It fails only for a
// wrong key or model.
func (c *Controller) awaitProbed(ctx context.Context) error {
	began := time.Now()
	return c.await(ctx, func(replicas []replica) (bool, error) {
		ready := where(replicas, func(r replica) bool { return r.Unready == "" && !r.leaving })
		if len(ready) > 0 && !slices.ContainsFunc(ready, func(r replica) bool { return r.status.Problem == nil }) {
			return false, ready[0].failure()
		}
		warming := slices.ContainsFunc(ready, func(r replica) bool { return r.status.State == pool.Warming && r.failure() == nil })
		return !warming || time.Since(began) > adoptedPatience, nil
	})
}

// awaitWarm waits until the replicas have had their chance to serve.
func (ch *turn) awaitWarm(ctx context.Context) error {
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
