package drill

import (
	"context"
	"fmt"
	"time"

	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
)

// Restart is the scenario that replaces muster itself. It ends the process's hold on
// the pool, so it is played alone, only when named, and with a Restarter for its Hold.
const Restart = "restart"

// Restarter is the Hold of that scenario. Only Release is called of the rest.
type Restarter interface {
	// Restart returns once a new process serves, with that process's pid.
	Restart(ctx context.Context) (pid int, err error)
}

var _ = register(scenario{
	place: 1000,
	name:  Restart, does: "hand over to a new process of the running binary, with the same settings",
	only: func(fleet.Traits) bool { return false }, aside: "`muster drill restart` also replaces muster itself under load.",
	obstacle: func(d *drill) error {
		if _, able := d.Hold.(Restarter); !able {
			return skip("this router cannot hand over")
		}
		return nil
	},
	play: func(t *trial) error {
		if _, err := t.aim(false); err != nil {
			return err
		}
		_, stop := t.keepLong(t.longStreams(t.strength))
		defer stop()
		before := t.Pool.Status()
		t.planned, t.result.Replica, t.result.Hit = true, "", before.InFlight
		t.begin("handing over to a new process")
		pid, err := t.Hold.(Restarter).Restart(t.ctx)
		if err != nil {
			return fmt.Errorf("the restart failed: %w", err)
		}
		t.result.Recovery = unit.Since(t.fault)
		t.mark("restored")
		t.say("process %d serves, %s after the restart began", pid, t.result.Recovery)
		stop()
		t.endure()
		t.judgeUntouched(before, t.fault)
		return nil
	},
})

// judgeUntouched fails a restart that has cost a replica its process or its place.
func (t *trial) judgeUntouched(before pool.Status, since time.Time) {
	now := t.Pool.Status()
	for _, was := range before.Replicas {
		if r, found := now.Replica(was.Name); !found || r.PID != was.PID || r.State != pool.Serving || r.Since.After(since) {
			t.failf("%s did not serve throughout; see `muster logs %[1]s`", was.Name)
		}
	}
}
