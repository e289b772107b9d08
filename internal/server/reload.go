package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"muster/internal/api"
	"muster/internal/config"
	"muster/internal/pool"
	"muster/internal/rollout"
	"muster/internal/store"
)

// ReloadReport is what a reload changed.
type ReloadReport struct {
	Summary string          `json:"summary"`
	Changes []config.Change `json:"changes"`
}

// Hangup reloads the file in the background, as SIGHUP asks.
func (s *Server) Hangup() { s.reloadAlone("it received SIGHUP") }

// reloadAlone concerns no other router.
func (s *Server) reloadAlone(why string) {
	run := func(ctx context.Context, by rollout.By, _ api.ChangeRequest) (api.Outcome, error) {
		by.Progress = s.opt.By.Progress
		report, err := s.reload(ctx, by)
		if err != nil {
			s.opt.Warn(err.Error())
		} else {
			by.Progress(report.Summary)
		}
		return outcome(report, err)
	}
	if _, err := s.changes.Begin(store.Muster, api.ChangeRequest{Action: api.Reload, Why: why}, run); err != nil {
		s.opt.Warn(err.Error())
	}
}

// reload takes up the file as it is now. Everything is checked before anything
// changes; then settings apply at once, and replicas follow by draining.
func (s *Server) reload(ctx context.Context, by rollout.By) (ReloadReport, error) {
	before := s.Config().Pools
	changes, steps, err := s.takeUp(ctx, by)
	if err != nil {
		return ReloadReport{}, fmt.Errorf("nothing was reloaded: %w", err)
	}
	errs := make([]error, len(steps))
	var working sync.WaitGroup
	for i, step := range steps {
		working.Go(func() { errs[i] = step() })
	}
	working.Wait()

	return ReloadReport{Summary: reloadSummary(changes, before, s.Config().Pools), Changes: changes}, errors.Join(errs...)
}

// reloadSummary names a pool that came or went, in place of all its keys.
func reloadSummary(changes []config.Change, before, after []config.Pool) string {
	if len(changes) == 0 {
		return "Reloaded; no setting has changed."
	}
	var changed []string
	for _, change := range changes {
		named := func(p config.Pool) bool { return p.Name == change.Pool }
		switch was, is := slices.ContainsFunc(before, named), slices.ContainsFunc(after, named); {
		case was == is:
			changed = append(changed, change.Key)
		case is:
			changed = append(changed, "pool "+change.Pool+" (added)")
		default:
			changed = append(changed, "pool "+change.Pool+" (removed)")
		}
	}
	slices.Sort(changed)
	return "Reloaded; changed: " + strings.Join(slices.Compact(changed), ", ") + "."
}

// takeUp puts the new settings in force, and returns the slow work that follows from them.
func (s *Server) takeUp(ctx context.Context, by rollout.By) (changes []config.Change, steps []func() error, err error) {
	s.settling.Lock()
	defer s.settling.Unlock()
	if len(s.allPools()) == 0 {
		return nil, nil, errors.New("the server is not serving yet")
	}
	next, err := s.opt.Reload()
	if err != nil {
		return nil, nil, err
	}
	pools, bases, err := s.prepare(ctx, next)
	if err != nil {
		return nil, nil, err
	}
	before, old := s.Config().InForce(), s.allPools()
	for i, p := range pools {
		p.basis.Store(bases[i])
		if !slices.Contains(old, p) {
			p.start()
			steps = append(steps, func() error { return p.awaitReady(ctx) })
			continue
		}
		apply := p.rollout.Reload(bases[i].flags())
		steps = append(steps, func() error {
			_, err := apply(ctx, by)
			return err
		})
	}
	s.given.Store(next)
	s.setPools(pools)
	s.recordSettings(ctx, by)
	for _, p := range old {
		if !slices.Contains(pools, p) {
			steps = append(steps, func() error { return p.retire(by) })
		}
	}
	return s.Config().InForce().Since(before).Changes, steps, nil
}

// prepare checks next against what runs, and builds its new pools.
func (s *Server) prepare(ctx context.Context, next *config.Config) (pools []*servedPool, bases []*basis, err error) {
	if err := errors.Join(next.CheckServable(), s.given.Load().CheckReload(next)); err != nil {
		return nil, nil, err
	}
	for _, given := range next.Pools {
		p := s.poolNamed(given.Name)
		var b *basis
		if p != nil {
			b, err = p.prepare(ctx, given)
		} else if p, err = s.newPool(ctx, given); err == nil {
			b = p.basis.Load()
		}
		if err != nil {
			return nil, nil, fmt.Errorf("pool %s: %w", given.Name, err)
		}
		pools, bases = append(pools, p), append(bases, b)
	}
	return pools, bases, nil
}

func (p *servedPool) prepare(ctx context.Context, given config.Pool) (*basis, error) {
	running, _ := p.pool.Identity()
	b, err := p.server.readBasis(ctx, given, running)
	if err != nil {
		return nil, err
	}
	return b, errors.Join(b.scaling().Check(), p.checkSharing(&given), p.rollout.CheckReload(b.flags()))
}

// retire drains and stops a pool that the file no longer names. An abort does
// not hurry it: its requests still finish.
func (p *servedPool) retire(by rollout.By) error {
	s := p.server
	by.Progress("draining pool " + p.name)
	ctx, cancel := context.WithTimeout(s.running, p.pool.DrainTimeout())
	defer cancel()
	// Requests in its queue go first; any still there afterwards are refused.
	_ = p.pool.Await(ctx, func(status pool.Status) bool { return status.Waiting == 0 })
	err := p.stop(s.running, false)
	if s.poolNamed(p.name) != nil {
		return err // A later reload has brought it back.
	}
	s.telemetry.RemovePool(p.name)
	s.record(s.running, rollout.RemovalEntry(by, p.name, "Drained and removed the pool, which the configuration no longer names."))
	return err
}
