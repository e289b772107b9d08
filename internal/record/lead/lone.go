package lead

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
)

// lone is the seat of a router that nobody can join, and its one term. That term
// never lapses and takes no write to begin, so the router starts, drains and
// resumes on a store that is locked or full.
type lone struct {
	opt Options
	ctx context.Context
	end context.CancelFunc
}

func newLone(opt Options) *lone {
	l := &lone{opt: opt}
	l.ctx, l.end = context.WithCancel(context.Background())
	return l
}

func (l *lone) Run(ctx context.Context, router Router) error {
	defer l.end()
	defer context.AfterFunc(ctx, l.end)()
	for router.MayLead() {
		if router.Lead(l, Predecessor{}); !pause.For(ctx, aloneEvery) {
			break
		}
	}
	<-ctx.Done()
	return nil
}

func (l *lone) Term() Term                  { return l }
func (*lone) Hurry()                        {}
func (*lone) Name() string                  { return "" }
func (*lone) Peers() []Peer                 { return nil }
func (*lone) InCompany() bool               { return false }
func (*lone) Routers() ([]Status, []string) { return nil, nil }
func (*lone) Fits(bool) bool                { return true }

func (l *lone) Forget(context.Context, string) error {
	return invalid.Errorf("pool %s has no other routers, since its store is not PostgreSQL", l.opt.Pool)
}

func (l *lone) Context() context.Context                                         { return l.ctx }
func (*lone) Err() error                                                         { return nil }
func (*lone) Fence(ctx context.Context) context.Context                          { return ctx }
func (*lone) Succeed(context.Context, string, func(json.RawMessage) error) error { return nil }
func (*lone) NewDrain(replica string, _ time.Duration) Drain                     { return Drain{Replica: replica} }
func (*lone) Collect(context.Context, *Desk)                                     {}
func (*lone) Settle(context.Context)                                             {}

func (l *lone) PutState(ctx context.Context, key string, value json.RawMessage) error {
	return l.opt.Store.PutState(ctx, l.opt.Pool, key, value)
}

func (*lone) AwaitDrained(context.Context, Drain, time.Time, func(string)) (Tally, error) {
	return Tally{}, nil
}

// sole is the seat of a pool of children on PostgreSQL. It leads as a lone router
// does, and is on the list of routers only so that no other takes the pool.
type sole struct {
	leads *lone
	*member
}

func (s sole) Run(ctx context.Context, router Router) error {
	var leading sync.WaitGroup
	defer leading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	leading.Go(func() { _ = s.leads.Run(ctx, router) })
	return s.member.Run(ctx, router)
}

func (s sole) Term() Term    { return s.leads }
func (sole) InCompany() bool { return false }
