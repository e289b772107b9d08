package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/measure"
)

// Change makes one change, and returns when it is complete.
func (s *Server) Change(ctx context.Context, by drain.By, req api.ChangeRequest) (api.Outcome, error) {
	if req.Action == api.Reload {
		return outcome(s.reload(ctx, by, applying))
	}
	p, err := s.findPool(req.Pool)
	if err != nil {
		return api.Outcome{}, err
	}
	switch req.Action {
	case api.Add:
		return outcome(p.rollout.Add(ctx, by, req.Replica))
	case api.Drain:
		return outcome(p.rollout.Drain(ctx, by, req.Replica, req.Drain))
	case api.Resume:
		return outcome(p.rollout.Resume(ctx, by, req.Replica))
	case api.Remove:
		return outcome(p.rollout.Remove(ctx, by, req.Replica, req.Drain))
	case api.Scale:
		return outcome(p.rollout.Scale(ctx, by, *req.Count))
	case api.Deploy:
		return outcome(p.rollout.Deploy(ctx, by, req.Deploy))
	case api.Rollback:
		return outcome(p.rollout.Rollback(ctx, by, req.Deploy))
	case api.Accept:
		return outcome(p.accept(ctx, by, req.Replica))
	case api.Forget:
		return outcome(p.forget(ctx, by, req.Router))
	case api.Check:
		return outcome(s.Check(ctx, by, p.name))
	case api.Drill:
		return s.drillAsked(ctx, by, req)
	case api.Measure:
		return p.measureMember(ctx, by, req)
	default:
		return api.Outcome{}, invalid.Errorf("this server cannot %s", req.Action)
	}
}

func outcome[Report any](report Report, err error) (api.Outcome, error) {
	return api.OutcomeOf(report), err
}

// optionsOf reads the options that travel in an action's own type.
func optionsOf[Options any](req api.ChangeRequest) (options Options, err error) {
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
func (s *Server) Plan(_ context.Context, req api.ChangeRequest) (drain.Plan, error) {
	p, err := s.findPool(req.Pool)
	if err != nil {
		return drain.Plan{}, err
	}
	if req.Action == api.Rollback {
		return p.rollout.PlanRollback(req.Deploy)
	}
	return p.rollout.Plan(req.Deploy)
}

func (p *servedPool) findReplica(nameOrURL string) (pool.ReplicaStatus, error) {
	r, found := p.pool.Status().Replica(nameOrURL)
	if !found {
		return r, invalid.Errorf("pool %s has no replica %q; `muster status` lists them", p.name, secret.MaskURL(nameOrURL))
	}
	return r, nil
}

// accept lets every replica with this one's fingerprint serve from now on.
func (p *servedPool) accept(ctx context.Context, by drain.By, nameOrURL string) (report drain.ChangeReport, err error) {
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
	report = drain.ChangeReport{Action: string(api.Accept), From: count, To: count}
	report.Summary = fmt.Sprintf("Accepted %s's fingerprint %s, although %s.", r.Name, r.Fingerprint, r.Reason)
	entry := p.entry(by, store.KindChange, report.Summary)
	entry.Data = store.Encode(report)
	if report.Entry, err = p.storeAccepted(ctx, r.Fingerprint, entry); err != nil {
		return drain.ChangeReport{}, fmt.Errorf("nothing was accepted, because it could not be stored: %w", err)
	}
	by.Progress("waiting for " + r.Name + " to serve")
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
		err = p.putState(ctx, acceptedKey, store.Encode(b.accepted))
	}
	if err == nil {
		p.setBasis(&b)
	}
	return entry.ID, err
}

// measureMember drains a replica, measures it, and returns it to the rotation
// however the measurement ends.
func (p *servedPool) measureMember(ctx context.Context, by drain.By, req api.ChangeRequest) (_ api.Outcome, err error) {
	options, err := optionsOf[measure.Options](req)
	if err != nil {
		return api.Outcome{}, err
	}
	if options.Target.IsZero() {
		percentile := options.Target.Percentile
		if options.Target = p.basis.Load().settings.Target; percentile != 0 {
			options.Target.Percentile = percentile
		}
	}
	r, err := p.findReplica(req.Replica)
	if err = errors.Join(err, options.Check()); err != nil {
		return api.Outcome{}, err
	}
	if r.State == pool.Serving && p.pool.Serving() == 1 {
		return api.Outcome{}, invalid.Errorf("%s is the only replica serving, so measuring it would stop the pool; add another, or `muster drain %[1]s` first", r.Name)
	}
	hold, err := p.rollout.Hold(ctx, by, "measure "+r.Name)
	if err != nil {
		return api.Outcome{}, err
	}
	defer func() { err = errors.Join(err, hold.Release()) }()
	hold.Confine(r.Name)
	ctx = hold.Context()
	if _, err := hold.Drain(ctx, r.Name, req.Drain); err != nil {
		return api.Outcome{}, err
	}
	job := measure.Job{
		Options: options, URL: r.URL, Replica: r.Name, Version: r.Version, Engine: p.engine.Now(),
		Store: p.server.store, Pool: p.name, Actor: by.Actor, Why: by.Why, Progress: by.Progress,
	}
	if r.Version != "" {
		job.Command = p.rollout.Spec().Command
	}
	report, err := measure.Run(ctx, job)
	if report == nil {
		return api.Outcome{}, err
	}
	p.server.refresh(p.server.running)
	return api.Outcome{Summary: report.Summary(), Result: store.Encode(report)}, err
}
