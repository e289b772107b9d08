package lead

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/record/store"
)

// member is the seat of a router that others may join.
type member struct {
	opt  Options
	name string
	// hurry wakes Run, and filed the leader's Collect.
	hurry, filed chan struct{}
	// begun counts the beats that have begun.
	begun   atomic.Int64
	view    atomic.Pointer[view]
	term    atomic.Pointer[elected]
	trouble atomic.Pointer[error]

	// The rest is Run's own.
	followed int64
	// restUntil lets another router go first after this one has given up the lead.
	restUntil time.Time
}

// view is what one beat read. It is never changed once published.
type view struct {
	beat  int64
	at    time.Time
	own   Report
	lead  store.Lead
	peers []Peer
	// stale is closed when the next view is published.
	stale chan struct{}
}

func newMember(ctx context.Context, opt Options, name string) (*member, error) {
	opt.Lease = cmp.Or(opt.Lease, DefaultLease)
	m := &member{opt: opt, name: name, hurry: make(chan struct{}, 1), filed: make(chan struct{}, 1)}
	v, err := m.read(ctx)
	if err != nil {
		return nil, err
	}
	m.view.Store(v)
	return m, m.clash(v.peers)
}

// tenure is how long a renewal lets the leader act. The rest of the lease is
// for what it has just begun, and for clocks that run at different speeds.
func (m *member) tenure() time.Duration { return m.opt.Lease * 4 / 5 }

// silence is the age from which a report says nothing about its router.
func (m *member) silence() time.Duration { return m.opt.Lease / 2 }

func (m *member) look() *view { return m.view.Load() }

func (m *member) clash(peers []Peer) error {
	i := slices.IndexFunc(peers, func(p Peer) bool { return !p.Silent && (p.Sole || m.opt.Sole) })
	if i < 0 {
		return nil
	}
	return invalid.Errorf("router %s serves pool %s from this store already, and replicas started from a command are child processes of one machine, "+
		"which two routers cannot share; give every router the same --replica URLs, --dns name or --deployment, or give this one another --pool or --store",
		peers[i].Name, m.opt.Pool)
}

func (m *member) Fits(sole bool) bool { return sole == m.opt.Sole }

// Run beats, and leaves the list at its end, so that nobody waits for this router.
func (m *member) Run(ctx context.Context, router Router) error {
	defer m.leave(ctx)
	var upkeep sync.WaitGroup
	defer upkeep.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	upkeep.Go(func() { m.keepUp(ctx, router) })
	for first := true; ; first = false {
		err := m.beat(ctx, router)
		if first && invalid.Is(err) {
			return err
		}
		m.trouble.Store(&err)
		wait := aloneEvery
		if m.InCompany() || err == nil && !m.opt.Sole && m.term.Load() == nil {
			wait = beatEvery
		}
		select {
		case <-time.After(min(wait, m.opt.Lease/10)):
		case <-m.hurry:
		case <-ctx.Done():
			return nil
		}
	}
}

// keepUp clears away what dead routers and absent leaders have left in the
// store. What fails is tried again at the next round.
func (m *member) keepUp(ctx context.Context, router Router) {
	for next := true; next; next = pause.For(ctx, time.Second) {
		round, cancel := context.WithTimeout(ctx, m.silence())
		router.KeepUp(round)
		_ = m.opt.Store.ExpireChanges(round, expiry) // A command that nobody ran may hold secrets.
		cancel()
	}
}

// Hurry asks for a beat now.
func (m *member) Hurry() { wake(m.hurry) }

func wake(sleeper chan<- struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

func (m *member) beat(running context.Context, router Router) error {
	ctx, cancel := context.WithTimeout(running, m.opt.Lease/3)
	defer cancel()
	beat, inCompany := m.begun.Add(1), m.InCompany()
	own := router.Report(inCompany)
	own.Sole, own.Followed = m.opt.Sole, m.followed
	err := m.keepTerm(ctx, router, inCompany)
	if err == nil {
		err = m.opt.Store.PutRouter(ctx, m.opt.Pool, m.name, store.Encode(own))
	}
	var v *view
	if err == nil {
		v, err = m.read(ctx)
	}
	if err != nil {
		return fmt.Errorf("the store does not answer, so routing goes on as it was, and changes are refused: %w", err)
	}
	v.beat, v.own = beat, own
	close(m.view.Swap(v).stale)
	if err := m.clash(v.peers); err != nil || m.opt.Sole {
		return err
	}
	router.Hear(v.peers)
	if m.term.Load() != nil {
		return nil
	}
	if m.isVacant(v.lead) && router.MayLead() && time.Now().After(m.restUntil) {
		if taken, err := m.takeLead(ctx, running, router, v.lead); taken || err != nil {
			return err
		}
	}
	return m.follow(ctx, router, v.lead)
}

// keepTerm renews the term, or gives it up once the router has ceased to act.
func (m *member) keepTerm(ctx context.Context, router Router, inCompany bool) (err error) {
	switch t := m.term.Load(); {
	case t == nil:
	case t.hasLeft():
		if err = m.opt.Store.Resign(ctx, t.Term); err == nil || errors.Is(err, store.ErrDeposed) {
			m.term.Store(nil)
			m.restUntil = time.Now().Add(m.opt.Lease / 10)
		}
	case t.Err() == nil:
		err = t.renew(ctx, router.Orders(inCompany))
	}
	if errors.Is(err, store.ErrDeposed) {
		return nil
	}
	return err
}

func (m *member) read(ctx context.Context) (*view, error) {
	lead, routers, err := m.opt.Store.Routers(ctx, m.opt.Pool, m.name)
	if err != nil {
		return nil, err
	}
	v := &view{at: time.Now(), lead: lead, stale: make(chan struct{})}
	for _, r := range routers {
		peer := Peer{Name: r.Name, Age: r.Age}
		// A router whose report cannot be read is as unknown as one that sends none.
		peer.Silent = json.Unmarshal(r.Report, &peer.Report) != nil || r.Age > m.silence()
		peer.Load.Age = r.Age
		v.peers = append(v.peers, peer)
	}
	return v, nil
}

func (m *member) isVacant(lead store.Lead) bool {
	return lead.Term == 0 || lead.Resigned || lead.Router == m.name || lead.Age > m.opt.Lease
}

func (m *member) takeLead(ctx, running context.Context, router Router, last store.Lead) (bool, error) {
	asked := time.Now()
	term, taken, err := m.opt.Store.TakeLead(ctx, m.opt.Pool, m.name, m.opt.Lease)
	if !taken {
		return false, err
	}
	t := newTerm(running, m, term, asked)
	m.term.Store(t)
	go func() { // leave awaits it.
		router.Lead(t, Predecessor{Name: last.Router, Resigned: last.Resigned})
		t.end(nil)
		t.expiry.Stop()
		close(t.left)
		if !router.MayLead() {
			m.Hurry()
		}
	}()
	return true, nil
}

func (m *member) follow(ctx context.Context, router Router, lead store.Lead) error {
	var orders Orders
	if lead.Term != 0 {
		if err := json.Unmarshal(lead.Orders, &orders); err != nil {
			return fmt.Errorf("the orders of router %s cannot be read; run the same version of muster on every router: %w", lead.Router, err)
		}
	}
	if err := router.Follow(ctx, orders, lead.Revision); err != nil {
		return fmt.Errorf("this router has not followed the leader: %w", err)
	}
	m.followed = lead.Renewals
	return nil
}

// leave does without the store if it must: the lease runs out, and the router counts as silent.
func (m *member) leave(ctx context.Context) {
	t := m.term.Load()
	if t != nil {
		<-t.left
	}
	if isHandedOver(ctx) { // The next process goes on under this name.
		m.term.Store(nil)
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), m.opt.Lease/5)
	defer cancel()
	_, _ = m.opt.Store.DeleteRouter(ctx, m.opt.Pool, m.name, 0)
	if t != nil {
		_ = m.opt.Store.Resign(ctx, t.Term)
	}
}
