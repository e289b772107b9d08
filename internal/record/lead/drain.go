package lead

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/base/unit"
)

func (t *elected) NewDrain(replica string, timeout time.Duration) Drain {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drains++
	return Drain{ID: fmt.Sprintf("%d.%d", t.Number, t.drains), Replica: replica, Timeout: unit.Seconds(timeout)}
}

// Tally is what the other routers made of a drain.
type Tally struct {
	InFlight, Moved, Failed, Left int
	// Unknown names those that were silent at the deadline, and Late those that
	// reported but had not carried the order out. Both may still be using the replica.
	Unknown, Late []string
}

func (t *elected) AwaitDrained(ctx context.Context, order Drain, deadline time.Time, say func(string)) (tally Tally, err error) {
	var said string
	err = t.await(ctx, func(peers []Peer) bool {
		var awaited []string
		if tally, awaited = t.count(order, peers, time.Since(deadline)); len(awaited) == 0 {
			return true
		}
		if line := strings.Join(awaited, ", "); line != said {
			said = line
			left := time.Until(deadline)
			if left <= 0 {
				left += order.Overtime.Duration()
			}
			say(fmt.Sprintf("%s: waiting for %s, at most %s more", order.Replica, line, unit.Seconds(max(left, 0).Round(time.Second))))
		}
		return false
	})
	return tally, err
}

func (t *elected) count(order Drain, peers []Peer, overdue time.Duration) (tally Tally, awaited []string) {
	for _, peer := range peers {
		switch i := slices.IndexFunc(peer.Drained, func(d Drained) bool { return d.ID == order.ID }); {
		case i >= 0:
			tally.InFlight, tally.Moved = tally.InFlight+peer.Drained[i].InFlight, tally.Moved+peer.Drained[i].Moved
			tally.Failed, tally.Left = tally.Failed+peer.Drained[i].Failed, tally.Left+peer.Drained[i].Left
		case peer.Silent && overdue >= 0:
			tally.Unknown = append(tally.Unknown, peer.Name)
		case peer.Silent:
			awaited = append(awaited, fmt.Sprintf("router %s (silent; %s)", peer.Name, ForgetHint(peer.Name)))
		// A router that reports began its own timeout a little later than the leader.
		case overdue >= t.member.silence() && (peer.Load.InFlightOn(order.Replica) == 0 || overdue >= t.member.silence()+order.Overtime.Duration()):
			tally.Late = append(tally.Late, peer.Name)
		default:
			awaited = append(awaited, fmt.Sprintf("router %s (%d in flight)", peer.Name, peer.Load.InFlightOn(order.Replica)))
		}
	}
	return tally, awaited
}

func (t *elected) Settle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, t.member.silence())
	defer cancel()
	var renewal int64
	_ = t.await(ctx, func(peers []Peer) bool { // One that lags catches up by itself.
		if renewal == 0 {
			renewal = t.member.look().lead.Renewals
		}
		return !slices.ContainsFunc(peers, func(p Peer) bool { return !p.Silent && p.Followed < renewal })
	})
}

// await shows done the peers after each beat that began after the call. Such a
// beat stores the orders before it reads the routers, and a router that joins
// stores its report before it reads the orders: so neither can miss the other.
func (t *elected) await(ctx context.Context, done func([]Peer) bool) error {
	begun := t.member.begun.Load()
	t.member.Hurry()
	for {
		v := t.member.look()
		if err := t.Err(); err != nil {
			return err
		}
		if v.beat > begun && done(v.peers) {
			return nil
		}
		select {
		case <-v.stale:
		case <-t.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
