package serve

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/telemetry"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/measure"
)

// demandMemory is how long a peak that passed the sizing is warned of.
const demandMemory = 24 * time.Hour

// Status reports every pool.
func (s *Server) Status() api.Status {
	status := api.Status{ListenURL: s.ListenURL(), Version: s.opt.Version, Started: s.began.UTC(), Warnings: s.telemetry.Troubles()}
	status.PID, status.Earlier = os.Getpid(), s.earlier()
	if err := s.recorder.Err(); err != nil {
		status.Warnings = append(status.Warnings, fmt.Sprintf("the thread cannot be written, so its entries wait in memory: %v", err))
	}
	if warning := s.unrenewed.Load(); warning != nil {
		status.Warnings = append(status.Warnings, *warning)
	}
	for _, p := range s.allPools() {
		facts := api.PoolFacts{Settings: &p.basis.Load().settings, Pool: p.pool.Status(), Rollout: p.rollout.Status(), Live: s.telemetry.Live(p.name)}
		facts.Recent, facts.Others = p.recent(), p.others()
		for _, w := range p.warnings(facts.Rollout, facts.Live) {
			facts.Warnings = append(facts.Warnings, w.Message)
		}
		if desired, on := p.scaler.Desired(); on {
			facts.Rollout.Desired = desired
		}
		p.addRouters(&facts)
		p.addEarlier(&facts)
		status.Add(facts)
	}
	return status
}

// addEarlier counts the requests of this router's earlier processes as its own.
func (p *servedPool) addEarlier(facts *api.PoolFacts) {
	status, others := &facts.Pool, &facts.Others
	for _, earlier := range p.server.kin.household.Peers(p.name) {
		status.InFlight, status.Waiting = status.InFlight+earlier.InFlight, status.Waiting+earlier.Waiting
		others.InFlight, others.Waiting = max(others.InFlight-earlier.InFlight, 0), max(others.Waiting-earlier.Waiting, 0)
		for i, r := range status.Replicas {
			status.Replicas[i].InFlight += earlier.Load.InFlightOn(r.Name)
		}
	}
}

// earlier lists the processes that have handed over and are still finishing.
func (s *Server) earlier() (processes []api.Process) {
	reports := s.kin.household.Reports()
	for _, r := range s.kin.family.Relatives() {
		process := api.Process{PID: r.PID}
		for _, report := range reports[r.PID] {
			process.Version, process.InFlight = report.Version, process.InFlight+report.InFlight+report.Waiting
		}
		if r.Generation < s.kin.family.Generation() {
			processes = append(processes, process)
		}
	}
	return processes
}

// recent is this router's evidence on whether the pool is inside its target.
func (p *servedPool) recent() slo.Recent {
	recent := p.server.telemetry.Recent(p.name)
	recent.Late = p.pool.Late(p.basis.Load().settings.Target)
	return recent
}

// warnings lists how the pool has moved away from its measurement and sizing.
func (p *servedPool) warnings(rolling drain.Status, live telemetry.Live) (found []measure.Mismatch) {
	warn := func(topic, format string, a ...any) {
		found = append(found, measure.Mismatch{What: topic, Message: fmt.Sprintf(format, a...)})
	}
	b := p.basis.Load()
	now := measure.Live{Requests: int(live.Requests - live.Failed - live.Refused), InputTokens: live.MeanInputTokens, OutputTokens: live.MeanOutputTokens}
	now.Engine, _ = p.pool.Identity()
	if rolling.Version != nil {
		now.Version = rolling.Version.ID
	}
	if b.measurement != nil {
		found = b.measurement.Mismatches(now)
	}
	if rolling.Change != nil {
		rolling.Desired = 0 // The count is on its way.
	}
	found = append(found, b.unused(rolling.Desired)...)
	if z := b.sizing; z != nil {
		if peak := p.outgrown.Load(); peak != nil && !b.settings.Autoscale.Enabled() {
			warn("demand", "demand has reached %v, and sizing #%d carries %v without its spare; run `muster size --history 1d`", z.InItsTerms(*peak), z.Entry, z.InItsTerms(z.Capacity()))
		}
		if advice := z.AutoscaleWarning(); advice != "" && b.settings.Autoscale.Enabled() {
			warn("autoscale", "%s", advice)
		}
	}
	found = append(found, p.replicaWarnings()...)
	if p.trace != nil && p.trace.Err() != nil {
		warn("trace", "the trace is not being recorded: %v", p.trace.Err())
	}
	return found
}

// compareDemand holds the stored demand curve against the sizing.
func (p *servedPool) compareDemand(ctx context.Context) {
	var passed *unit.Rate
	if b := p.basis.Load(); b.sizing != nil {
		peak, outgrown, err := b.sizing.Outgrown(ctx, p.server.store, b.measurement, p.name, time.Now().Add(-demandMemory))
		if err != nil {
			return // what was known stands until the store can be read again
		}
		if outgrown {
			passed = &peak
		}
	}
	p.outgrown.Store(passed)
}

// giveNewWarnings tells the terminal of each warning once, until it clears.
func (p *servedPool) giveNewWarnings() {
	var topics []string
	for _, w := range p.warnings(p.rollout.Status(), p.server.telemetry.Live(p.name)) {
		if topics = append(topics, w.What); !slices.Contains(p.warned, w.What) {
			p.server.opt.Warn(p.named(w.Message))
		}
	}
	if err := p.server.recorder.Err(); err != nil {
		if topics = append(topics, "store"); !slices.Contains(p.warned, "store") {
			p.server.opt.Warn(fmt.Sprintf("inference goes on, but the thread cannot be written: %v", err))
		}
	}
	p.warned = topics
}
