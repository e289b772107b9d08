package serve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/serve/handover"
	"muster/internal/step/drain"
)

// ReloadReport is what a reload changed.
type ReloadReport struct {
	Summary string          `json:"summary"`
	Changes []config.Change `json:"changes"`
	// Effects says, in sentences, which artifacts and renewed files were taken up.
	Effects []string `json:"effects,omitempty"`
}

// reloadAlone concerns no other router, and applies no artifact that is held back.
func (s *Server) reloadAlone(why string) {
	c := change.New(store.Muster, change.Request{Action: change.Reload, Why: why}).Tell(s.opt.By.Say)
	if s.kin.is(finishing, finished) {
		s.forward(c)
	} else if _, err := s.desk.BeginHere(c); err != nil {
		s.opt.Warn(err.Error())
	}
}

// reloadAsked has the other routers follow an operator's reload, and tells the terminal how any other ended.
// from is set if the last process began it.
func (s *Server) reloadAsked(ctx context.Context, c *change.Change, from *estate) (report ReloadReport, err error) {
	if c.Actor != store.Muster {
		if report, err = s.reload(ctx, c, applying, from); err == nil {
			s.reloaded.Store(new(time.Now().UTC().Format(time.RFC3339Nano)))
		}
	} else if report, err = s.reload(ctx, c, serving, from); err == nil {
		c.Say(report.Summary)
	} else if !errors.Is(err, errPassed) {
		s.opt.Warn(err.Error())
	}
	return report, err
}

// reload takes up the file as it is now. Everything is checked before anything
// changes; then settings apply at once, and replicas follow by draining.
func (s *Server) reload(ctx context.Context, by *change.Change, when occasion, from *estate) (ReloadReport, error) {
	select {
	case <-s.serves: // `up` may still be measuring.
	case <-ctx.Done():
		return ReloadReport{}, fmt.Errorf("nothing was reloaded: %w", context.Cause(ctx))
	}
	before := s.Config().InForce()
	report, steps, err := s.takeUp(ctx, by, when)
	if fixed, handsOver := errors.AsType[fixedSettings](err); handsOver {
		by.Sayf("%v, so a new process of the same binary takes over", fixed)
		if _, err = s.handOver(ctx, by, handover.Running); err == nil {
			err = errPassed
		}
		return ReloadReport{}, err
	} else if err != nil {
		return ReloadReport{}, fmt.Errorf("nothing was reloaded: %w", err)
	}
	errs := make([]error, len(steps))
	var working sync.WaitGroup
	for i, step := range steps {
		working.Go(func() { errs[i] = step() })
	}
	working.Wait()

	after := s.Config().InForce()
	if from != nil {
		before = from.Settings
		report.Changes, report.Effects = after.Since(before).Changes, append([]string{s.tookOver.Load().Summary}, report.Effects...)
	}
	report.Summary = strings.Join(append([]string{reloadSummary(report.Changes, before, after)}, report.Effects...), " ")
	return report, errors.Join(errs...)
}

// fixedSettings is the error of a file that only a new process can take up. It names them.
type fixedSettings []string

func (f fixedSettings) Error() string { return strings.Join(f, ", ") + " cannot change in place" }

func reloadSummary(changes []config.Change, before, after config.InForce) string {
	if len(changes) == 0 {
		return "Reloaded; no setting has changed."
	}
	return "Reloaded; changed: " + changedKeys(changes, before, after) + "."
}

// changedKeys names a pool that came or went, in place of all its keys.
func changedKeys(changes []config.Change, before, after config.InForce) string {
	var changed []string
	for _, change := range changes {
		named := func(v config.Value) bool { return v.Pool == change.Pool }
		switch was, is := slices.ContainsFunc(before.Settings, named), slices.ContainsFunc(after.Settings, named); {
		case was == is:
			changed = append(changed, change.Key)
		case is:
			changed = append(changed, "pool "+change.Pool+" (added)")
		default:
			changed = append(changed, "pool "+change.Pool+" (removed)")
		}
	}
	slices.Sort(changed)
	return strings.Join(slices.Compact(changed), ", ")
}

// takeUp puts the new settings in force, and returns the slow work that follows from them.
func (s *Server) takeUp(ctx context.Context, by *change.Change, when occasion) (report ReloadReport, steps []func() error, err error) {
	s.settling.Lock()
	defer s.settling.Unlock()
	next, err := s.opt.Settings()
	if err != nil {
		return report, nil, err
	}
	pools, bases, err := s.prepare(ctx, next, when)
	if err != nil {
		return report, nil, err
	}
	renewed, err := s.renewals(pools, func(*servedPool, string) bool { return when == applying })
	if err != nil {
		return report, nil, err
	}
	var loaded []string
	for _, r := range renewed {
		r.apply()
		loaded = append(loaded, "Loaded "+r.what+".")
	}
	before, old := s.Config().InForce(), s.allPools()
	for i, p := range pools {
		report.Effects = append(report.Effects, p.effects(bases[i])...)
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
	for _, effect := range report.Effects {
		by.Say(effect)
	}
	report.Changes, report.Effects = s.Config().InForce().Since(before).Changes, append(report.Effects, loaded...)
	return report, steps, nil
}

// effects says what the artifacts that are new in next will do to the pool.
func (p *servedPool) effects(next *basis) (lines []string) {
	now := p.basis.Load()
	if m := next.measurement; m != nil && (now.measurement == nil || now.measurement.Entry != m.Entry) {
		lines = append(lines, p.named(fmt.Sprintf("Measurement #%d now applies: %s", m.Entry, m.Summary())))
	}
	if z := next.counted; z != nil && (now.counted == nil || now.counted.Entry != z.Entry) {
		from, to := p.rollout.Status().Count, next.flags().Replicas
		count := fmt.Sprintf("the count goes from %d to %d", from, to)
		if from == to || now.flags().Replicas == to {
			count = "the count stays as it is"
		}
		lines = append(lines, p.named(fmt.Sprintf("Sizing #%d now applies, and %s.", z.Entry, count)))
	}
	return lines
}

// prepare checks next against what runs, and builds its new pools.
func (s *Server) prepare(ctx context.Context, next *config.Config, when occasion) (pools []*servedPool, bases []*basis, err error) {
	if err := next.CheckServable(); err != nil {
		return nil, nil, err
	}
	fixed := s.given.Load().FixedChanges(next)
	for _, given := range next.Pools {
		if p := s.poolNamed(given.Name); p != nil && !p.seat.Fits(hasChildren(&given)) {
			fixed = append(fixed, "command of pool "+given.Name)
		}
	}
	if len(fixed) > 0 {
		return nil, nil, fixedSettings(fixed)
	}
	for _, given := range next.Pools {
		p := s.poolNamed(given.Name)
		var b *basis
		if p != nil {
			b, err = p.prepare(ctx, given, when)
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

func (p *servedPool) prepare(ctx context.Context, given config.Pool, when occasion) (*basis, error) {
	next := *p.basis.Load()
	next.given, next.read = given, ""
	b, err := next.reread(ctx, p.server.store, p.present(), when)
	if err != nil {
		return nil, err
	}
	return b, errors.Join(b.scaling(p.rollout).Check(), p.rollout.CheckReload(b.flags()))
}

// retire drains and stops a pool that the file no longer names. An abort does
// not hurry it: its requests still finish.
func (p *servedPool) retire(by *change.Change) error {
	s := p.server
	by.Say("draining pool " + p.name)
	ctx, cancel := context.WithTimeout(s.running, p.pool.DrainTimeout())
	defer cancel()
	// Requests in its queue go first; any still there afterwards are refused.
	_ = p.pool.Await(ctx, func(status pool.Status) bool { return status.Waiting == 0 })
	s.awaitKinIdle(ctx, p.name)
	err := p.stop(s.running, false)
	if s.poolNamed(p.name) != nil {
		return err // A later reload has brought it back.
	}
	s.telemetry.RemovePool(p.name)
	s.record(s.running, drain.RemovalEntry(by, p.name, "Drained and removed the pool, which the configuration no longer names."))
	return err
}
