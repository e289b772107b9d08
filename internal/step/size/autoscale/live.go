package autoscale

import (
	"context"
	"errors"

	"muster/internal/record/change"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
)

// Live is a running pool as a loop sees it.
func Live(p *pool.Pool, c *drain.Controller) Pool { return live{p, c} }

type live struct {
	pool       *pool.Pool
	controller *drain.Controller
}

func (l live) State() State {
	now, wanted := l.pool.Status(), l.controller.Status()
	state := State{
		Replicas: wanted.Desired, Serving: now.Serving, InFlight: now.InFlight, Waiting: now.Waiting,
		Held: wanted.Change != nil, StartUp: now.Startup.Duration(),
	}
	for _, r := range wanted.Replicas {
		if status, _ := now.Replica(r.Name); status.State == pool.Drained && !r.Leaving {
			state.Parked++
		}
	}
	return state
}

func (l live) Scale(ctx context.Context, replicas int, why string) error {
	// Replicas given by URL carry their share, but are not ours to start or stop.
	wanted := l.controller.Status()
	ours := max(replicas-(wanted.Desired-wanted.Count), 0)
	if ours == wanted.Count {
		return errors.New("the replicas that are left were given by URL; remove them by hand")
	}
	err := l.controller.Resize(ctx, change.Own("autoscaling: "+why), ours)
	if _, busy := errors.AsType[*drain.BusyError](err); busy {
		return ErrHeld
	}
	return err
}
