package lead

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"muster/internal/record/store"
)

// ErrLostLead is wrapped by the cause of a term that its router did not end itself.
var ErrLostLead = errors.New("this router has lost the lead")

var errUnrenewed = fmt.Errorf("%w, because it cannot reach the store", ErrLostLead)

// elected is a member's Term.
type elected struct {
	store.Term
	member *member
	ctx    context.Context
	end    context.CancelCauseFunc
	// left is closed when Router.Lead has returned.
	left chan struct{}

	mu     sync.Mutex
	until  time.Time
	expiry *time.Timer
	drains int
}

// newTerm counts from before the store was asked, which is no later than the store does.
func newTerm(ctx context.Context, m *member, taken store.Term, asked time.Time) *elected {
	t := &elected{Term: taken, member: m, left: make(chan struct{})}
	t.ctx, t.end = context.WithCancelCause(ctx)
	t.until = asked.Add(m.tenure())
	t.expiry = time.AfterFunc(time.Until(t.until), func() { t.end(errUnrenewed) })
	return t
}

func (t *elected) Context() context.Context { return t.ctx }

// Err reads the clock, so it is right even in a process that has just been thawed
// and whose timers have yet to fire.
func (t *elected) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Now().After(t.until) {
		t.end(errUnrenewed)
	}
	return context.Cause(t.ctx)
}

// Fence has the store judge its own writes, and the clock all others.
func (t *elected) Fence(ctx context.Context) context.Context {
	return WithFence(store.InTerm(ctx, t.Term), t.Err)
}

func (t *elected) Succeed(ctx context.Context, key string, take func(json.RawMessage) error) error {
	state, err := t.member.opt.Store.State(ctx, t.Pool, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return take(state)
}

func (t *elected) PutState(ctx context.Context, key string, value json.RawMessage) error {
	if err := t.Err(); err != nil {
		return err
	}
	err := t.judge(t.member.opt.Store.PutStateIn(ctx, t.Term, key, value))
	t.member.Hurry()
	return err
}

func (t *elected) renew(ctx context.Context, orders Orders) error {
	asked := time.Now()
	if err := t.judge(t.member.opt.Store.Renew(ctx, t.Term, store.Encode(orders))); err != nil {
		return err
	}
	if t.Err() == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.until = asked.Add(t.member.tenure())
		t.expiry.Reset(time.Until(t.until))
	}
	return nil
}

// judge ends the term if the store has said that it is over.
func (t *elected) judge(err error) error {
	if errors.Is(err, store.ErrDeposed) {
		t.end(fmt.Errorf("%w to another", ErrLostLead))
	}
	return err
}

func (t *elected) hasLeft() bool {
	select {
	case <-t.left:
		return true
	default:
		return false
	}
}
