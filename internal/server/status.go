package server

import (
	"fmt"
	"slices"
	"time"

	"muster/internal/api"
	"muster/internal/measure"
	"muster/internal/rollout"
	"muster/internal/telemetry"
)

// demandWindow is how much traffic must have been seen before it is held against a sizing.
const demandWindow = time.Minute

// Status reports every pool.
func (s *Server) Status() api.Status {
	status := api.Status{ListenURL: s.ListenURL(), Version: s.opt.Version, Started: s.started.UTC(), Warnings: s.telemetry.Troubles()}
	if err := s.recorder.Err(); err != nil {
		status.Warnings = append(status.Warnings, fmt.Sprintf("the thread cannot be written, so its entries wait in memory: %v", err))
	}
	for _, p := range s.allPools() {
		facts := api.PoolFacts{Settings: &p.basis.Load().settings, Pool: p.pool.Status(), Rollout: p.rollout.Status(), Live: s.telemetry.Live(p.name)}
		for _, w := range p.warnings(facts.Rollout, facts.Live) {
			facts.Warnings = append(facts.Warnings, w.Message)
		}
		status.Add(facts)
	}
	return status
}

// warnings lists how the pool has moved away from its measurement and sizing.
func (p *servedPool) warnings(rolling rollout.Status, live telemetry.Live) (found []measure.Mismatch) {
	warn := func(topic, format string, a ...any) {
		found = append(found, measure.Mismatch{What: topic, Message: fmt.Sprintf(format, a...)})
	}
	b := p.basis.Load()
	now := measure.Live{Requests: int(live.Requests - live.Failed - live.Refused), InputTokens: live.MeanInputTokens, OutputTokens: live.MeanOutputTokens}
	now.Engine, _ = p.pool.Identity()
	if rolling.Version != nil {
		now.Version = rolling.Version.ID
	}
	switch {
	case b.measurement != nil:
		found = b.measurement.Mismatches(now)
	case b.latest != nil:
		warn("engine", "measurement #%d is of %s, which this pool does not run, so it is not used; run `muster measure` again", b.latest.Entry, b.latest.Engine)
	}
	if z := b.sizing; z != nil {
		if peak := z.PlannedPeak(); peak > 0 && live.Demand > peak && live.Window.Duration() >= demandWindow {
			warn("demand", "demand is %v, above the peak of %v that sizing #%d allows for; run `muster size` again", live.Demand, peak, z.Entry)
		}
		if rolling.Desired < z.Replicas && rolling.Change == nil && rolling.Desired > 0 && !b.settings.Autoscale.Enabled() {
			warn("count", "sizing #%d calls for %d replicas, and the pool has %d", z.Entry, z.Replicas, rolling.Desired)
		}
	}
	if p.trace != nil && p.trace.Err() != nil {
		warn("trace", "the trace is not being recorded: %v", p.trace.Err())
	}
	return found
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
