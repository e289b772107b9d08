package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/serve/handover"
	"muster/internal/step/drill"
)

const (
	// demandSpan is how far back a drill looks for the real rate that it tops up.
	demandSpan = 10 * time.Second
	// earlierDrills bounds the search for each scenario's previous run.
	earlierDrills = 20
	// drillStoreTimeout bounds the write of a drill's entry, which an abort does not prevent.
	drillStoreTimeout = 10 * time.Second
)

// Drill drills a pool and appends the entry. If the drill ran and did not pass,
// it returns the report together with an error; if it was refused, no report.
func (s *Server) Drill(ctx context.Context, by *change.Change, pool string, o drill.Options) (*drill.Report, error) {
	p, err := s.findPool(pool)
	if err = cmp.Or(err, o.Check()); err != nil {
		return nil, err
	}
	s.refresh(ctx)
	b := p.basis.Load()
	job := p.drillJob(b, o)
	job.Progress = by.Say
	if job.Earlier, err = p.earlierDrills(ctx); err != nil {
		return nil, err
	}
	holding := ctx
	if slices.Contains(o.Scenarios, drill.Restart) {
		job.Hold, err = restarter{server: s, by: by}, s.checkUnchanged()
	} else if hold, holdErr := p.rollout.Hold(ctx, by, strings.TrimSpace("drill "+strings.Join(o.Scenarios, " "))); holdErr != nil {
		err = holdErr
	} else {
		job.Hold, holding = hold, hold.Context()
	}
	if err != nil {
		return nil, err
	}
	job.Fleet = p.rollout.Status()
	p.drilled.Store(job.Real)
	defer p.drilled.CompareAndSwap(job.Real, nil)
	report, err := drill.Run(holding, job)
	if err != nil {
		return nil, err
	}
	p.recordDrill(ctx, by, b, report)
	return report, report.Err()
}

// restarter is the drill's Hold for a restart. The handover holds the pool itself.
type restarter struct {
	drill.Hold
	server *Server
	by     *change.Change
}

func (r restarter) Release() error { return nil }

func (r restarter) Restart(ctx context.Context) (int, error) {
	if err := r.server.checkUnchanged(); err != nil {
		return 0, err
	}
	return r.server.handOver(ctx, r.by, handover.Running)
}

// checkUnchanged keeps a drill from putting a changed file in force, which takes an admin's token.
func (s *Server) checkUnchanged() error {
	next, err := s.opt.Settings()
	if err != nil {
		return fmt.Errorf("a new process could not start: %w", err)
	}
	now, then := s.given.Load().InForce(), next.InForce()
	if changes := then.Since(now).Changes; len(changes) > 0 {
		return invalid.Errorf("the file has changes that are not in force (%s), and a drill changes no setting; run `muster reload` first", changedKeys(changes, now, then))
	}
	return nil
}

func (s *Server) drillAsked(ctx context.Context, by *change.Change) (change.Outcome, error) {
	options, err := optionsOf[drill.Options](by.Request)
	if err != nil {
		return change.Outcome{}, err
	}
	return change.OutcomeOf(s.Drill(ctx, by, by.Pool, options))
}

func (p *servedPool) drillJob(b *basis, o drill.Options) drill.Job {
	o.Limits = o.Limits.Or(b.settings.Procedure.Drill)
	job := drill.Job{
		Options: o, Pool: p.pool, Traffic: p.traffic(), Real: &drill.RealTraffic{Rate: p.realRate},
		Target: b.settings.Target, StartTimeout: b.settings.StartTimeout,
		PerReplica: b.settings.PerReplica, Concurrency: b.settings.Concurrency,
	}
	if m := b.measurement; m != nil {
		job.LongestGeneration = m.LongestGeneration.Duration()
	}
	if z := b.sizing; z != nil && z.Peak > 0 {
		job.Peak, job.Base, job.PerReplica = z.Peak*unit.Rate(1+z.Growth), z.Base, cmp.Or(z.PerReplica, job.PerReplica)
	}
	return job
}

func (p *servedPool) realRate() float64 {
	rate, known := p.server.telemetry.Demand(p.name, demandSpan)
	if !known { // The server has only just started.
		rate, _ = p.server.telemetry.Demand(p.name, time.Second)
	}
	return rate + float64(p.others().Demand)
}

func (p *servedPool) earlierDrills(ctx context.Context) (reports []*drill.Report, err error) {
	entries, err := p.server.store.List(ctx, store.Query{Pool: p.name, Kinds: []store.Kind{store.KindDrill}, Unredacted: true, Limit: earlierDrills})
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, fmt.Errorf("read the earlier drills: %w", err)
	}
	for _, entry := range entries {
		// One that cannot be read is only not compared with.
		if report, err := store.Decode[drill.Report](entry); err == nil {
			report.Entry = entry.ID
			reports = append(reports, &report)
		}
	}
	return reports, nil
}

func (p *servedPool) recordDrill(ctx context.Context, by *change.Change, b *basis, report *drill.Report) {
	entry := p.entry(by, store.KindDrill, report.Summary)
	entry.Data = store.Encode(report)
	if b.sizing != nil {
		entry.RestsOn = append(entry.RestsOn, b.sizing.Entry)
	}
	if b.measurement != nil {
		entry.RestsOn = append(entry.RestsOn, b.measurement.Entry)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drillStoreTimeout)
	defer cancel()
	stored, err := p.server.store.Append(ctx, entry)
	if report.Entry = stored.ID; err != nil && !errors.Is(err, store.ErrDeposed) {
		p.recordIfLeading(entry)
		report.Warnings = append(report.Warnings, "the store cannot be written now, so the drill's entry waits in memory")
	}
}
