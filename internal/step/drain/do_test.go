package drain_test

import (
	"context"
	"encoding/json"

	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/step/drain"
)

// router is a controller as its seat sees it.
type router struct{ *drain.Controller }

func (r router) Report(bool) lead.Report { return lead.Report{Drained: r.Drained()} }
func (r router) Orders(bool) lead.Orders { return r.Controller.Orders() }
func (router) Hear([]lead.Peer)          {}
func (router) KeepUp(context.Context)    {}

func (r router) Lead(term lead.Term, _ lead.Predecessor) {
	_ = r.Controller.Lead(term, func(context.Context) {}) // The seat tries again.
}

// do makes a change in by's name, and returns the report that its caller would read.
func do[Report any](ctx context.Context, m *muster, by *change.Change, req change.Request) (report Report, _ error) {
	req.Why = by.Why
	outcome, err := m.Do(ctx, change.New(by.Actor, req).Tell(by.Say))
	if outcome.Result != nil {
		did(0, json.Unmarshal(outcome.Result, &report))
	}
	return report, err
}

func (m *muster) Add(ctx context.Context, by *change.Change, url string) (drain.ChangeReport, error) {
	return do[drain.ChangeReport](ctx, m, by, change.Request{Action: change.Add, Replica: url})
}

func (m *muster) Drain(ctx context.Context, by *change.Change, name string, opt change.DrainOptions) (drain.DrainReport, error) {
	return do[drain.DrainReport](ctx, m, by, change.Request{Action: change.Drain, Replica: name, Drain: opt})
}

func (m *muster) Resume(ctx context.Context, by *change.Change, name string) (drain.ChangeReport, error) {
	return do[drain.ChangeReport](ctx, m, by, change.Request{Action: change.Resume, Replica: name})
}

func (m *muster) Remove(ctx context.Context, by *change.Change, name string, opt change.DrainOptions) (drain.ChangeReport, error) {
	return do[drain.ChangeReport](ctx, m, by, change.Request{Action: change.Remove, Replica: name, Drain: opt})
}

func (m *muster) Scale(ctx context.Context, by *change.Change, count int) (drain.ChangeReport, error) {
	return do[drain.ChangeReport](ctx, m, by, change.Request{Action: change.Scale, Count: &count})
}

func (m *muster) Deploy(ctx context.Context, by *change.Change, opt change.DeployOptions) (drain.DeployReport, error) {
	return do[drain.DeployReport](ctx, m, by, change.Request{Action: change.Deploy, Deploy: opt})
}

func (m *muster) Rollback(ctx context.Context, by *change.Change, opt change.DeployOptions) (drain.DeployReport, error) {
	return do[drain.DeployReport](ctx, m, by, change.Request{Action: change.Rollback, Deploy: opt})
}
