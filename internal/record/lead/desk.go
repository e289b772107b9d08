package lead

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/record/change"
	"muster/internal/record/store"
)

// Desk takes a router's changes to whoever leads their pool, and lets anyone follow
// or abort them. Where that may be another router, they go through the store. The
// router that was asked has checked them, so routers need no credential for each
// other, and no way to reach each other.
type Desk struct {
	// Register has those that this router carries out.
	*change.Register
	seats func() []Seat
}

// NewDesk returns the desk of a router with these seats, in the order of its pools.
func NewDesk(seats func() []Seat) *Desk { return &Desk{change.NewRegister(), seats} }

// shared returns a pool's seat if another router may lead it. With no name it returns the first such seat.
func (d *Desk) shared(pool string) *member {
	for _, seat := range d.seats() {
		if s, isHoused := seat.(*housed); isHoused {
			seat = s.ownSeat()
		}
		if m, shared := seat.(*member); shared && (pool == "" || pool == m.opt.Pool) {
			return m
		}
	}
	return nil
}

// IsShared reports whether changes go through the store, where any leader finds them.
func (d *Desk) IsShared() bool { return d.shared("") != nil }

func storeAway(what string, err error) error {
	return change.Unavailable.Errorf("%s, because the store that the routers share does not answer; inference goes on meanwhile: %w", what, err)
}

// Begin takes a change that has been checked, and does not wait for it.
func (d *Desk) Begin(c *change.Change) (change.View, error) {
	m := d.shared(c.Pool)
	if m == nil || d.Closed() || c.ConcernsOneRouter() {
		return d.BeginHere(c)
	}
	ctx, cancel := relayContext(context.Background())
	defer cancel()
	view := c.View()
	if err := m.opt.Store.AddChange(ctx, store.Change{ID: view.ID, Pool: m.opt.Pool, Request: store.Encode(c), View: storedView(view)}); err != nil {
		return change.View{}, storeAway("nothing was changed", err)
	}
	wake(m.filed)
	return view, nil
}

// Take is Begin for an operator, who can always take a replica out of rotation:
// while the store is away, this router does so alone.
func (d *Desk) Take(c *change.Change) (change.View, error) {
	view, err := d.Begin(c)
	refusal, refused := errors.AsType[change.Refusal](err)
	if refused && refusal.Reason == change.Unavailable && (c.Action == change.Drain || c.Action == change.Resume) {
		view = c.View()
		return view, d.Add(context.WithValue(context.Background(), unfiledKey{}, true), c, view)
	}
	return view, err
}

type unfiledKey struct{}

// IsUnfiled reports whether ctx is that of a change which the store could not take to the leader.
func IsUnfiled(ctx context.Context) bool { return ctx.Value(unfiledKey{}) != nil }

// BeginHere is Begin for a change that concerns no other router.
func (d *Desk) BeginHere(c *change.Change) (change.View, error) {
	view := c.View()
	return view, d.Add(context.Background(), c, view)
}

// isElsewhere reports whether the store may know a change better than this router, whose copy c may be nil.
func (d *Desk) isElsewhere(c *change.Change) bool { return c == nil || c.HandedOn() && !d.Closed() }

// Get returns a change that any router was asked for. While the store is away, it
// falls back on what this router last knew.
func (d *Desk) Get(id string) (view change.View, err error) {
	c, err := d.Find(id)
	if err == nil {
		view = c.View()
	}
	m := d.shared("")
	if m == nil || !d.isElsewhere(c) {
		return view, err
	}
	ctx, cancel := relayContext(context.Background())
	defer cancel()
	switch row, storeErr := m.opt.Store.Change(ctx, id); {
	case storeErr == nil:
		return viewOf(row), nil
	case err == nil || errors.Is(storeErr, store.ErrNotFound):
		return view, err
	default:
		return view, storeAway("the change cannot be followed now", storeErr)
	}
}

// Follow returns a change's lines after those seen, once there are any or it is done.
// If ctx ends first, that is no error. It outlasts the leader: its successor goes on with the same change.
func (d *Desk) Follow(ctx context.Context, id string, seen int) (change.View, error) {
	for {
		c, err := d.Find(id)
		if err == nil {
			c.Await(ctx, seen)
		}
		view, err := d.Get(id)
		news := err == nil && (view.Done || view.Next > seen)
		if c != nil && c.Passed() { // The follower asks again, and reaches the process that has it.
			pause.For(ctx, relayEvery)
			news = true
		}
		refusal, refused := errors.AsType[change.Refusal](err)
		if news || refused && refusal.Reason == change.Unknown || d.Closed() || !pause.For(ctx, relayEvery) {
			return view.After(seen), err
		}
	}
}

// List returns the changes that are remembered, oldest first, without their progress
// and results. It has only this router's own while the store is away.
func (d *Desk) List() []change.View {
	list := []change.View{}
	for _, c := range d.All() {
		list = append(list, c.View())
	}
	if m := d.shared(""); m != nil && m.lastErr() == nil {
		ctx, cancel := relayContext(context.Background())
		defer cancel()
		rows, _ := m.opt.Store.Changes(ctx) // Status tells of a store in trouble.
		for _, row := range rows {
			if c, _ := d.Find(row.ID); d.isElsewhere(c) && d.shared(row.Pool) != nil {
				list = append(slices.DeleteFunc(list, func(here change.View) bool { return here.ID == row.ID }), viewOf(row))
			}
		}
	}
	for i := range list {
		list[i].Progress, list[i].Result = nil, nil
	}
	slices.SortStableFunc(list, func(a, b change.View) int { return a.Began.Compare(b.Began) })
	return list
}

// Abort asks for a change's end, of whichever router leads. reason follows the word "aborted".
func (d *Desk) Abort(id, reason string) (change.View, error) {
	if c, _ := d.Find(id); !d.isElsewhere(c) {
		return c.Abort(reason)
	}
	m := d.shared("")
	view, err := d.Get(id)
	if err == nil {
		view, err = view.Aborting()
	}
	if err != nil || m == nil {
		return view, err
	}
	ctx, cancel := relayContext(context.Background())
	defer cancel()
	if err := m.opt.Store.AbortChange(ctx, id, cmp.Or(secret.MaskText(reason), "by request")); err != nil {
		return change.View{}, storeAway("nothing was aborted", err)
	}
	return view, nil
}
