package lead

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
)

const (
	// claimPatience is how long a change waits for a leader: long enough for an election.
	claimPatience = 3 * DefaultLease
	// relayEvery paces the reading and writing of a change that crosses routers.
	relayEvery = 100 * time.Millisecond
	// relayTimeout bounds one of those reads or writes.
	relayTimeout = 3 * time.Second
	// expiry ends a change that no leader took. The margin is for a claim that was on its way.
	expiry = claimPatience + relayTimeout
	// relayedLines is how many of a change's last lines other routers can show.
	relayedLines = 100
)

func relayContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, relayTimeout)
}

func storedView(view change.View) store.View {
	return store.View{Full: store.Encode(view), Bare: store.Encode(view.Bare())}
}

func viewOf(row store.Change) change.View {
	view := change.View{ID: row.ID, Pool: row.Pool}
	if err := json.Unmarshal(row.View.Full, &view); err != nil {
		view.Done, view.Error = true, fmt.Sprintf("this router cannot read the change: %v", err)
	}
	if row.Term == 0 && row.Age > expiry {
		view.Outcome, view.Ended = change.Outcome{}, view.Began.Add(expiry)
		view.Done, view.Error = true, fmt.Sprintf("nothing was changed, because no router led the pool for %s; see `muster status`", unit.Seconds(claimPatience))
	}
	return view
}

// mailbox is the leader's end of the changes that are filed for its pool.
type mailbox struct {
	*elected
	desk  *Desk
	store *store.Store
	// leading ends before the term does if the router is stopping.
	leading context.Context
	claimed map[string]bool
	relays  sync.WaitGroup
}

func (t *elected) Collect(leading context.Context, desk *Desk) {
	b := &mailbox{elected: t, desk: desk, store: t.member.opt.Store, leading: t.Fence(leading)}
	defer b.relays.Wait()
	for {
		b.look()
		wait := aloneEvery
		if t.member.InCompany() {
			wait = relayEvery
		}
		if !pause.OrWake(leading, wait, t.member.filed) {
			return
		}
	}
}

// look leaves what the store fails to do to the next look.
func (b *mailbox) look() {
	ctx, cancel := relayContext(b.leading)
	defer cancel()
	open, err := b.store.OpenChanges(ctx, b.Pool, claimPatience)
	if err != nil {
		return
	}
	claimed := map[string]bool{}
	for _, row := range open {
		if claimed[row.ID] = b.claimed[row.ID]; !claimed[row.ID] {
			if claimed[row.ID], _ = b.store.ClaimChange(ctx, b.Term, row.ID, claimPatience); claimed[row.ID] {
				b.open(row)
			}
		}
		if c, err := b.desk.Find(row.ID); err == nil && row.Abort != "" {
			_, _ = c.Abort(row.Abort) // It may have ended just now.
		}
	}
	b.claimed = claimed
}

func (b *mailbox) open(row store.Change) {
	c, view := &change.Change{Filed: true, Inherited: row.Term != 0 && row.Term != b.Number}, viewOf(row)
	err := json.Unmarshal(row.Request, c)
	secret.RegisterCommand(c.Deploy.Command)
	if c.Inherited {
		view.Progress, view.Next = append(view.Progress, "router "+b.member.name+" has taken the lead, and this change with it"), view.Next+1
	} else if row.Abort != "" {
		err = fmt.Errorf("nothing was changed: it was %w %s", change.ErrAborted, row.Abort)
	}
	if err == nil {
		err = b.desk.Add(b.leading, c, view)
	}
	switch {
	case err == nil:
		b.relays.Go(func() { b.relay(c) })
	case !errors.Is(err, change.ErrStopping): // Or else it is the next leader's.
		view.Done, view.Ended, view.Error = true, time.Now().UTC(), secret.MaskText(err.Error())
		b.relays.Go(func() { b.show(view) })
	}
}

// relay copies a change's progress to the store until it is done. One that the
// end of the term cut short stays open there, for the next leader.
func (b *mailbox) relay(c *change.Change) {
	for seen := 0; ; pause.For(b.leading, relayEvery) {
		c.Await(context.Background(), seen)
		view := c.View()
		if c.HandedOn() {
			return
		}
		if b.show(view); view.Done {
			return
		}
		seen = view.Next
	}
}

// show insists for as long as this router leads.
func (b *mailbox) show(view change.View) {
	view = view.After(view.Next - relayedLines)
	for {
		ctx, cancel := relayContext(b.ctx)
		err := b.store.ShowChange(ctx, b.Term, view.ID, storedView(view), view.Done)
		cancel()
		if err == nil || !pause.For(b.leading, relayEvery) {
			return
		}
	}
}
