package server

import (
	"context"

	"muster/internal/slo"
	"muster/internal/store"
	"muster/internal/telemetry"
	"muster/internal/workload"
)

// arrived and observe are on every request's path, and must stay quick.
func (s *Server) arrived(pool string) {
	s.telemetry.Arrived(pool)
	if p := s.poolNamed(pool); p != nil {
		p.scaler.Arrived()
		if p.colleague != nil {
			p.colleague.arrivals.Add(1)
		}
	}
}

func (s *Server) observe(r *telemetry.Request) {
	s.telemetry.Observe(r)
	p := s.poolNamed(r.Pool)
	if p == nil || r.Synthetic {
		return
	}
	if users := p.drilled.Load(); users != nil && !r.ClientFault {
		users.Observe(r.Sample)
	}
	if p.colleague != nil && r.Sample.Outcome != slo.Whole && !r.ClientFault {
		p.colleague.broken.Add(1)
	}
	if p.trace != nil {
		arrival := workload.Arrival{Time: r.Arrived, Blocks: r.Blocks}
		if r.Sample.Outcome == slo.Whole {
			arrival.InputTokens, arrival.OutputTokens = r.Sample.InputTokens, r.Sample.OutputTokens
		}
		p.trace.Record(arrival)
	}
}

func (s *Server) saveDemand(ctx context.Context, pool string, steps []telemetry.Bucket) error {
	buckets := make([]store.Bucket, len(steps))
	for i, step := range steps {
		buckets[i] = store.Bucket(step)
	}
	return s.store.AddDemand(ctx, pool, buckets...)
}
