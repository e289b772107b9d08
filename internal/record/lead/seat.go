package lead

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"muster/internal/record/store"
)

// Seat is one router's place among the routers of one pool. A router on its own
// has one like any other: it is a cluster of one.
type Seat interface {
	// Run has the router lead or follow until ctx ends, when it must have no request
	// left. It fails only if a router that it cannot share the pool with started at the same moment.
	Run(ctx context.Context, router Router) error
	// Term is the router's present term. While it does not lead, that one is over.
	Term() Term
	// Hurry says that there is news for the others.
	Hurry()

	// Name is what the others call this router.
	Name() string
	// Peers returns the other routers, with their ages as of now.
	Peers() []Peer
	// InCompany reports whether another router is reporting.
	InCompany() bool
	// Routers lists those that have a name in the store, in order, and what is amiss among them.
	Routers() (routers []Status, warnings []string)
	// Forget takes a silent router off the list, so that no drain waits for it.
	Forget(ctx context.Context, name string) error
	// Fits reports whether settings can do with this seat; sole is as in Options.
	Fits(sole bool) bool
}

// Term is a router's time as the leader.
type Term interface {
	// Context ends with the term.
	Context() context.Context
	// Err says why the term is over, or is nil.
	Err() error
	// Fence returns a context under which nothing is written, to the thread or to
	// a cluster, once the term is over.
	Fence(ctx context.Context) context.Context
	// PutState stores a piece of the pool's state, for as long as the term lasts.
	PutState(ctx context.Context, key string, value json.RawMessage) error
	// Succeed gives take the state that leaders hand on to each other under key, or
	// nil if there is none yet. Where no other router can ever lead, it does nothing.
	Succeed(ctx context.Context, key string, take func(json.RawMessage) error) error

	// NewDrain makes an order, which the Router must have among its Orders before it awaits it.
	NewDrain(replica string, timeout time.Duration) Drain
	// AwaitDrained returns once every other router has carried the order out, has
	// left the list, or has missed the deadline. It fails if the term ends.
	AwaitDrained(ctx context.Context, order Drain, deadline time.Time, say func(string)) (Tally, error)
	// Settle waits, briefly, until every router that reports has followed what the
	// leader has done so far, so that whichever is asked next shows it.
	Settle(ctx context.Context)
	// Collect brings to the desk the changes that wait for a leader, and shows the
	// others their progress. It returns once leading, and they, have ended.
	Collect(leading context.Context, desk *Desk)
}

// ErrFollowing refuses what only the leader may do.
var ErrFollowing = errors.New("this router does not lead the pool")

// Options say which seat a router asks for.
type Options struct {
	Store *store.Store
	Pool  string
	// Dir is the router's state folder, whose lock the caller holds. It gives the router its name.
	Dir string
	// Sole is set if the pool's replicas are this router's children, which allows no other router.
	Sole bool
	// Lease must be the same on every router; zero means DefaultLease.
	Lease time.Duration
	// Household is the router's processes, if it can have several.
	Household *Household
}

// Join refuses a router that cannot share its pool with those that serve it now.
// It writes nothing to the store.
func Join(ctx context.Context, opt Options) (Seat, error) {
	var m *member
	if opt.Store.IsShared() {
		var err error
		if m, err = newMember(ctx, opt, nameOf(opt.Dir)); err != nil {
			return nil, err
		}
	}
	if opt.Household != nil {
		return newHoused(opt, m), nil
	}
	return ownSeat(opt, m), nil
}

// ownSeat returns a router's seat, given its member if the store is shared.
func ownSeat(opt Options, m *member) Seat {
	switch {
	case m == nil:
		return newLone(opt)
	case opt.Sole:
		return sole{newLone(opt), m}
	default:
		return m
	}
}

// OwnPools names the store's pools that no other router can be serving.
func OwnPools(ctx context.Context, s *store.Store) ([]string, error) {
	if s.IsShared() {
		return nil, nil
	}
	return s.Pools(ctx)
}
