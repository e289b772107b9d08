package lead

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/pause"
)

// housed is the seat of one process of a Household. While that is the head, it is
// the router's own seat, with the other processes added to the peers.
type housed struct {
	home *Household
	opt  Options
	// member is nil unless the store is shared.
	member *member
	hurry  chan struct{}
	// revision changes with the pool's stored state, and drains counts the orders made.
	revision, drains atomic.Int64

	mu sync.Mutex
	// seat is the router's own, for the tenure that it was made for.
	seat   Seat
	tenure *tenure
}

func newHoused(opt Options, m *member) *housed {
	s := &housed{home: opt.Household, opt: opt, member: m, hurry: make(chan struct{}, 1), seat: ownSeat(opt, m)}
	s.revision.Store(firstRevision())
	return s
}

// own returns the router's seat, and the tenure in which this process has it, or nil.
func (s *housed) own() (Seat, *tenure) {
	t := s.home.present()
	s.mu.Lock()
	defer s.mu.Unlock()
	if t != nil && t != s.tenure { // A lone seat has only one term in it.
		s.seat, s.tenure = ownSeat(s.opt, s.member), t
	}
	return s.seat, t
}

func (s *housed) ownSeat() Seat {
	seat, _ := s.own()
	return seat
}

func (s *housed) Run(ctx context.Context, router Router) error {
	r := &relay{Router: router, seat: s}
	var talking sync.WaitGroup
	defer talking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	talking.Go(func() { r.talk(ctx) })
	for t := s.home.sit(ctx); t != nil; t = s.home.sit(ctx) {
		if err := s.runAsHead(ctx, t, r); err != nil || ctx.Err() != nil {
			return err
		}
	}
	// The router has ceased to serve a pool that its next process does not have.
	if s.member != nil && !s.home.isAlone() && len(s.home.Peers(s.opt.Pool)) == 0 {
		s.member.leave(ctx)
	}
	return nil
}

func (s *housed) runAsHead(ctx context.Context, t *tenure, r *relay) error {
	defer t.seated.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(t.ctx, func() { cancel(errHandedOver) })()
	defer r.forgetOrders()
	return s.ownSeat().Run(ctx, r)
}

func (s *housed) Term() Term {
	seat, t := s.own()
	if t == nil {
		return housedTerm{endedTerm(), s, nil}
	}
	return housedTerm{seat.Term(), s, t}
}

func (s *housed) Hurry() {
	wake(s.hurry)
	s.ownSeat().Hurry()
}

func (s *housed) Name() string { return s.ownSeat().Name() }

func (s *housed) routers() []Peer {
	if seat, t := s.own(); t != nil {
		return seat.Peers()
	}
	return nil
}

func (s *housed) Peers() []Peer { return append(s.routers(), s.home.Peers(s.opt.Pool)...) }

func (s *housed) InCompany() bool {
	return s.ownSeat().InCompany() || len(s.home.Peers(s.opt.Pool)) > 0
}

func (s *housed) Routers() ([]Status, []string) { return s.ownSeat().Routers() }
func (s *housed) Fits(sole bool) bool           { return s.ownSeat().Fits(sole) }

func (s *housed) Forget(ctx context.Context, name string) error {
	return s.ownSeat().Forget(ctx, name)
}

// relay is a Router as the router's own seat sees it: one that includes the other processes.
type relay struct {
	Router
	seat    *housed
	leading atomic.Bool

	// calls keeps the seat's calls and talk's apart.
	calls sync.Mutex
	// followed is the last orders of another router, and revision came with them.
	followed *Orders
	revision int64
}

func (r *relay) Report(inCompany bool) Report {
	r.calls.Lock()
	defer r.calls.Unlock()
	report := r.Router.Report(inCompany)
	for _, mate := range r.seat.home.Peers(r.seat.opt.Pool) {
		report.InFlight, report.Waiting = report.InFlight+mate.InFlight, report.Waiting+mate.Waiting
		report.Drained = bothDrained(report.Drained, mate.Drained)
	}
	return report
}

// bothDrained returns the orders that are in both lists, with the sums of their counts.
func bothDrained(ours, theirs []Drained) (both []Drained) {
	for _, a := range ours {
		if i := slices.IndexFunc(theirs, func(b Drained) bool { return b.ID == a.ID }); i >= 0 {
			b := theirs[i]
			both = append(both, Drained{ID: a.ID, InFlight: a.InFlight + b.InFlight, Moved: a.Moved + b.Moved, Failed: a.Failed + b.Failed, Left: a.Left + b.Left})
		}
	}
	return both
}

func (r *relay) Hear(routers []Peer) {
	r.calls.Lock()
	defer r.calls.Unlock()
	r.Router.Hear(slices.Concat(routers, r.seat.home.Peers(r.seat.opt.Pool)))
}

func (r *relay) Follow(ctx context.Context, orders Orders, revision int64) error {
	r.calls.Lock()
	defer r.calls.Unlock()
	if r.followed == nil || revision != r.revision {
		r.seat.revision.Add(1)
	}
	r.followed, r.revision = &orders, revision
	return r.Router.Follow(ctx, orders, revision)
}

func (r *relay) Orders(inCompany bool) Orders {
	r.calls.Lock()
	defer r.calls.Unlock()
	return r.Router.Orders(inCompany)
}

func (r *relay) forgetOrders() {
	r.calls.Lock()
	defer r.calls.Unlock()
	r.followed = nil
}

func (r *relay) Lead(term Term, previous Predecessor) {
	r.forgetOrders()
	r.leading.Store(true)
	defer r.leading.Store(false)
	r.Router.Lead(housedTerm{term, r.seat, r.seat.home.present()}, previous)
}

// talk beats for as long as there is another process, and otherwise sleeps.
func (r *relay) talk(ctx context.Context) {
	home := r.seat.home
	for ctx.Err() == nil {
		if news := home.news(); home.isAlone() {
			pause.OrWake(ctx, time.Hour, news)
			continue
		}
		r.beat(ctx)
		pause.OrWake(ctx, housePace, r.seat.hurry)
	}
}

// housePace is quicker than a router's beat, since it costs the store nothing and a restart waits for it.
const housePace = beatEvery / 2

func (r *relay) beat(ctx context.Context) {
	s, pool := r.seat, r.seat.opt.Pool
	s.home.obeying.RLock()
	defer s.home.obeying.RUnlock()
	r.calls.Lock()
	defer r.calls.Unlock()
	word := Word{Pool: pool, Pools: s.home.pools(), Revision: s.revision.Load()}
	switch head := s.home.headsWord(pool); {
	case r.leading.Load():
		word.Orders = new(r.Router.Orders(true))
	case s.home.IsHead():
		word.Orders = r.followed
	case head.Orders != nil:
		ctx, cancel := context.WithTimeout(ctx, relayTimeout)
		defer cancel()
		_ = r.Router.Follow(ctx, *head.Orders, head.Revision) // The next beat tries again.
	}
	word.Report = r.Router.Report(true)
	s.home.send(word)
	r.Router.Hear(s.Peers())
}

// endedTerm is the Term of a router that does not lead.
func endedTerm() *elected {
	over := &elected{}
	over.ctx, over.end = context.WithCancelCause(context.Background())
	over.end(ErrFollowing)
	return over
}

func isHandedOver(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errHandedOver) }
