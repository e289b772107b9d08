package server

import (
	"context"

	"muster/internal/store"
	"muster/internal/telemetry"
	"muster/internal/workload"
)

// observe is on every request's path, and must stay quick.
func (s *Server) observe(r *telemetry.Request) {
	s.telemetry.Observe(r)
	if p := s.poolNamed(r.Pool); p != nil && p.trace != nil && !r.Synthetic {
		p.trace.Record(workload.Arrival{Time: r.Arrived, InputTokens: r.Sample.InputTokens, OutputTokens: r.Sample.OutputTokens, Blocks: r.Blocks})
	}
}

func (s *Server) saveDemand(ctx context.Context, pool string, steps []telemetry.Bucket) error {
	buckets := make([]store.Bucket, len(steps))
	for i, step := range steps {
		buckets[i] = store.Bucket(step)
	}
	return s.store.AddDemand(ctx, pool, buckets...)
}
