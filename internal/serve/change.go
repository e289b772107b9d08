package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
	"muster/internal/step/measure"
)

// work carries out the changes that come due at the desk, until it is closed.
func (s *Server) work() {
	for c := range s.desk.Due() {
		s.background.Go(func() { s.carryOut(c) })
	}
}

func (s *Server) carryOut(c *change.Change) {
	if c.Action != change.Stop {
		if err := s.turnstile.enter(c.Context(), c); err != nil {
			c.End(change.Outcome{}, fmt.Errorf("nothing was changed: %w", err))
			return
		}
		defer s.turnstile.leave(c)
	}
	if s.kin.is(finishing, finished) {
		s.forward(c)
		return
	}
	outcome, err := s.Do(c.Context(), c)
	if errors.Is(err, errPassed) {
		return
	}
	for _, p := range s.allPools() {
		if (c.Pool == "" || c.Pool == p.name) && !invalid.Is(err) && p.rollout.Leads() {
			p.seat.Term().Settle(s.running)
		}
	}
	c.End(outcome, err)
}

// Do makes one change, and returns when it is complete.
func (s *Server) Do(ctx context.Context, c *change.Change) (change.Outcome, error) {
	switch e := s.inherited.Load(); {
	case e != nil && e.Asked.View.ID == c.View().ID:
		return s.finishAsked(ctx, c, e)
	case c.Action == change.Reload:
		return change.OutcomeOf(s.reloadAsked(ctx, c, nil))
	case c.Action == change.Restart:
		return change.Outcome{}, s.restart(ctx, c)
	case c.Action == change.Stop:
		return change.OutcomeOf(s.stopAsked(c), nil)
	}
	p, err := s.findPool(c.Pool)
	if err != nil {
		return change.Outcome{}, err
	}
	if report, err := p.rollout.Inherit(ctx, c); report != nil || err != nil {
		return change.OutcomeOf(report, err)
	}
	switch c.Action {
	case change.Accept:
		return change.OutcomeOf(p.accept(ctx, c, c.Replica))
	case change.Forget:
		return change.OutcomeOf(p.forget(ctx, c, c.Router))
	case change.Check:
		return change.OutcomeOf(s.Check(ctx, c, p.name))
	case change.Drill:
		return s.drillAsked(ctx, c)
	case change.Measure:
		return p.measureMember(ctx, c)
	default:
		return p.rollout.Do(ctx, c)
	}
}

// optionsOf reads the options that travel in an action's own type.
func optionsOf[Options any](req change.Request) (options Options, err error) {
	if len(req.Options) > 0 {
		if err := json.Unmarshal(req.Options, &options); err != nil {
			return options, invalid.Errorf("the options of %s: %w", req.Action, err)
		}
	}
	return options, nil
}

func (s *Server) findPool(name string) (*servedPool, error) {
	settings, err := s.Config().Pool(name)
	if err != nil {
		return nil, err
	}
	if p := s.poolNamed(settings.Name); p != nil {
		return p, nil
	}
	return nil, invalid.Errorf("pool %s has just been removed", settings.Name)
}

// Plan says what a deploy or a rollback would do.
func (s *Server) Plan(_ context.Context, req change.Request) (drain.Plan, error) {
	p, err := s.findPool(req.Pool)
	if err != nil {
		return drain.Plan{}, err
	}
	return p.rollout.Plan(req.Action, req.Deploy)
}

func (p *servedPool) findReplica(nameOrURL string) (pool.ReplicaStatus, error) {
	r, found := p.pool.Status().Replica(nameOrURL)
	if !found {
		return r, invalid.Errorf("pool %s has no replica %q; `muster status` lists them", p.name, secret.MaskURL(nameOrURL))
	}
	return r, nil
}

// accept lets every replica with this one's fingerprint serve from now on.
func (p *servedPool) accept(ctx context.Context, by *change.Change, nameOrURL string) (report drain.ChangeReport, err error) {
	r, err := p.findReplica(nameOrURL)
	if err != nil {
		return report, err
	}
	if r.Leak != "" {
		return p.acceptLeak(ctx, by, r)
	}
	if len(r.Drift) == 0 {
		return report, invalid.Errorf("%s neither differs from its pool nor leaks, so there is nothing to accept", r.Name)
	}
	count := len(p.pool.Status().Replicas)
	report = drain.ChangeReport{Action: string(change.Accept), From: count, To: count}
	report.Summary = fmt.Sprintf("Accepted %s's fingerprint %s, although %s.", r.Name, r.Fingerprint, r.Reason)
	entry := p.entry(by, store.KindChange, report.Summary)
	entry.Data = store.Encode(report)
	if report.Entry, err = p.storeAccepted(ctx, r.Fingerprint, entry); err != nil {
		return drain.ChangeReport{}, fmt.Errorf("nothing was accepted, because it could not be stored: %w", err)
	}
	by.Say("waiting for " + r.Name + " to serve")
	ctx, cancel := context.WithTimeout(ctx, p.basis.Load().settings.StartTimeout)
	defer cancel()
	return report, p.pool.Await(ctx, func(status pool.Status) bool {
		now, found := status.Replica(r.Name)
		return !found || now.State != pool.Unhealthy
	})
}

func (p *servedPool) storeAccepted(ctx context.Context, fingerprint string, entry store.Entry) (int64, error) {
	s := p.server
	s.settling.Lock()
	defer s.settling.Unlock()
	b := *p.basis.Load()
	b.accepted = append(slices.Clone(b.accepted), fingerprint)
	// The reason first: a difference must never be accepted without one.
	entry, err := s.store.Append(ctx, entry)
	if err == nil {
		err = p.seat.Term().PutState(ctx, acceptedKey, store.Encode(b.accepted))
	}
	if err == nil {
		p.setBasis(&b)
	}
	return entry.ID, err
}

// measureMember drains a replica, measures it, and returns it to the rotation
// however the measurement ends.
func (p *servedPool) measureMember(ctx context.Context, by *change.Change) (_ change.Outcome, err error) {
	options, err := optionsOf[measure.Options](by.Request)
	if err != nil {
		return change.Outcome{}, err
	}
	if options.Target.IsZero() {
		percentile := options.Target.Percentile
		if options.Target = p.basis.Load().settings.Target; percentile != 0 {
			options.Target.Percentile = percentile
		}
	}
	r, err := p.findReplica(by.Replica)
	if err = errors.Join(err, options.Check()); err != nil {
		return change.Outcome{}, err
	}
	if r.State == pool.Serving && p.pool.Serving() == 1 {
		return change.Outcome{}, invalid.Errorf("%s is the only replica serving, so measuring it would stop the pool; add another, or `muster drain %[1]s` first", r.Name)
	}
	hold, err := p.rollout.Hold(ctx, by, "measure "+r.Name)
	if err != nil {
		return change.Outcome{}, err
	}
	defer func() { err = errors.Join(err, hold.Release()) }()
	hold.Confine(r.Name)
	ctx = hold.Context()
	if _, err := hold.Drain(ctx, r.Name, by.Drain); err != nil {
		return change.Outcome{}, err
	}
	job := measure.Job{
		Options: options, URL: r.URL, Replica: r.Name, Version: r.Version, Engine: p.engine.Now(),
		Store: p.server.store, Pool: p.name, Actor: by.Actor, Why: by.Why, Progress: by.Say,
	}
	if r.Version != "" {
		job.Command = p.rollout.Spec().Command
	}
	report, err := measure.Run(ctx, job)
	if report == nil {
		return change.Outcome{}, err
	}
	p.server.refresh(p.server.running)
	return change.Outcome{Summary: report.Summary(), Result: store.Encode(report)}, err
}
