package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
)

// relayedLines is how many of a change's last lines other routers can show.
const relayedLines = 100

// leadership runs one pool's changes for one term.
type leadership struct {
	*SharedChanges
	term *lead.Term
	// leading ends before the term does if the router is stopping.
	leading      context.Context
	run, inherit ChangeFunc
	started      map[string]bool
	relays       sync.WaitGroup
}

// Lead runs the changes that are filed for a term's pool until leading ends,
// and returns when they have. inherit takes up one that an earlier leader began.
func (c *SharedChanges) Lead(leading context.Context, term *lead.Term, run, inherit ChangeFunc) {
	l := &leadership{SharedChanges: c, term: term, leading: leading, run: run, inherit: inherit, started: map[string]bool{}}
	defer l.relays.Wait()
	for {
		l.look()
		wait := time.Second
		if routers := c.Routers(term.Pool); routers != nil && routers.InCompany() {
			wait = relayEvery
		}
		if !pause.OrWake(leading, wait, c.filedIn(term.Pool)) {
			return
		}
	}
}

// look leaves what the store fails to do to the next look.
func (l *leadership) look() {
	ctx, cancel := relayContext(l.leading)
	defer cancel()
	open, err := l.Store.OpenChanges(ctx, l.term.Pool, claimPatience)
	if err != nil {
		return
	}
	started := map[string]bool{}
	for _, row := range open {
		if started[row.ID] = l.started[row.ID]; !started[row.ID] {
			if started[row.ID], _ = l.Store.ClaimChange(ctx, l.term.Term, row.ID, claimPatience); started[row.ID] {
				l.start(row)
			}
		}
		if started[row.ID] && row.Abort != "" {
			_, _ = l.Changes.Abort(row.ID, row.Abort) // It may have ended just now.
		}
	}
	l.started = started
}

func (l *leadership) start(row store.Change) {
	view := viewOf(row)
	var filed filing
	err := json.Unmarshal(row.Request, &filed)
	secret.RegisterCommand(filed.Request.Deploy.Command)
	run := l.run
	switch inherited := row.Term != 0 && row.Term != l.term.Number; {
	case inherited:
		run = l.inherit
	case row.Abort != "":
		err = fmt.Errorf("nothing was changed: it was %w %s", ErrAborted, row.Abort)
	}
	l.setHandedOn(row.ID, false)
	if err == nil {
		_, err = l.adopt(view, filed.Actor, filed.Request, l.whileLeading(row.ID, run))
	}
	if errors.Is(err, ErrStopping) {
		return // It is the next leader's.
	}
	if err != nil {
		view.Done, view.Ended, view.Error = true, time.Now().UTC(), secret.MaskText(err.Error())
		l.relays.Go(func() { l.show(view) })
		return
	}
	l.relays.Go(func() { l.relay(row.ID) })
}

func (l *leadership) whileLeading(id string, run ChangeFunc) ChangeFunc {
	return func(ctx context.Context, by drain.By, req api.ChangeRequest) (api.Outcome, error) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(l.leading, func() { cancel(context.Cause(l.leading)) })()
		outcome, err := run(store.InTerm(ctx, l.term.Term), by, req)
		if err != nil && l.leading.Err() != nil {
			l.setHandedOn(id, true)
		} else if !invalid.Is(err) {
			l.term.Settle(l.leading)
		}
		return outcome, err
	}
}

func (c *SharedChanges) setHandedOn(id string, handedOn bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handedOn = slices.DeleteFunc(c.handedOn, func(other string) bool { return other == id })
	if handedOn {
		c.handedOn = append(c.handedOn[max(len(c.handedOn)-maxEndedChanges, 0):], id)
	}
}

func (c *SharedChanges) isHandedOn(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.handedOn, id)
}

// relay copies a change's progress to the store until it is done. One that the
// end of the term cut short stays open there, for the next leader.
func (l *leadership) relay(id string) {
	for next := 0; ; {
		_, _ = l.Changes.Follow(context.Background(), id, next) // Get fails too if this did.
		view, err := l.Changes.Get(id)
		if err != nil || view.Done && l.isHandedOn(id) {
			return
		}
		if l.show(view); view.Done {
			return
		}
		next = view.Next
		pause.For(l.leading, relayEvery)
	}
}

// show insists for as long as this router leads.
func (l *leadership) show(view api.Change) {
	view.Progress = view.Progress[max(len(view.Progress)-relayedLines, 0):]
	for {
		ctx, cancel := relayContext(l.term.Context())
		err := l.Store.ShowChange(ctx, l.term.Term, view.ID, storedView(view), view.Done)
		cancel()
		if err == nil || !pause.For(l.leading, relayEvery) {
			return
		}
	}
}
