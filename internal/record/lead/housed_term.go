package lead

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
)

// lateness is how long past a drain's deadline another process has to say that it is done.
const lateness = DefaultLease / 2

// housedTerm is a term of the head. It is over, at the latest, when another process is the head.
type housedTerm struct {
	Term
	seat   *housed
	tenure *tenure
}

func (t housedTerm) Err() error {
	if t.tenure != nil && t.tenure != t.seat.home.present() {
		return errHandedOver
	}
	return t.Term.Err()
}

func (t housedTerm) PutState(ctx context.Context, key string, value json.RawMessage) error {
	if err := t.Err(); err != nil {
		return err
	}
	defer wake(t.seat.hurry)
	defer t.seat.revision.Add(1)
	return t.Term.PutState(ctx, key, value)
}

func (t housedTerm) NewDrain(replica string, timeout time.Duration) Drain {
	order := t.Term.NewDrain(replica, timeout)
	if order.ID == "" {
		order.ID, order.Timeout = fmt.Sprintf("%d-%d", os.Getpid(), t.seat.drains.Add(1)), unit.Seconds(timeout)
	}
	return order
}

func (t housedTerm) AwaitDrained(ctx context.Context, order Drain, deadline time.Time, say func(string)) (Tally, error) {
	routers, err := t.Term.AwaitDrained(ctx, order, deadline, say)
	// A process that has finished and gone still counts, with what it last had there.
	last, said := map[string]Drained{}, ""
	for err == nil {
		news := t.seat.home.news()
		tally, awaited := routers, []string(nil)
		for _, mate := range t.seat.home.Peers(t.seat.opt.Pool) {
			if i := slices.IndexFunc(mate.Drained, func(d Drained) bool { return d.ID == order.ID }); i >= 0 {
				done := mate.Drained[i]
				done.InFlight = max(done.InFlight, last[mate.Name].InFlight)
				last[mate.Name] = done
				continue
			}
			open := mate.Load.InFlightOn(order.Replica)
			last[mate.Name] = Drained{InFlight: max(last[mate.Name].InFlight, open)}
			if time.Since(deadline) >= lateness {
				tally.Late = append(slices.Clip(tally.Late), mate.Name)
			} else {
				awaited = append(awaited, fmt.Sprintf("muster's earlier %s (%d in flight)", mate.Name, open))
			}
		}
		if len(awaited) == 0 {
			for _, d := range last {
				tally.InFlight, tally.Moved, tally.Failed, tally.Left = tally.InFlight+d.InFlight, tally.Moved+d.Moved, tally.Failed+d.Failed, tally.Left+d.Left
			}
			return tally, nil
		}
		if line := strings.Join(awaited, ", "); line != said {
			said = line
			say(fmt.Sprintf("%s: waiting for %s, at most %s more", order.Replica, line, unit.Seconds(max(time.Until(deadline), 0).Round(time.Second))))
		}
		if err = t.Err(); !pause.OrWake(ctx, beatEvery, news) {
			err = context.Cause(ctx)
		}
	}
	return routers, err
}
