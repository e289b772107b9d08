package serve

import (
	"muster/internal/base/slo"
	"muster/internal/record/telemetry"
	"muster/internal/traffic/shape"
	"muster/internal/traffic/workload"
)

// arrived and observe are on every request's path, and must stay quick.
func (s *Server) arrived(pool string) {
	s.telemetry.Arrived(pool)
	if p := s.poolNamed(pool); p != nil {
		p.scaler.Arrived()
		p.colleague.arrivals.Add(1)
	}
}

func (s *Server) observe(r *telemetry.Request) {
	judged, met := s.telemetry.Observe(r)
	p := s.poolNamed(r.Pool)
	if p == nil || r.Synthetic {
		return
	}
	if judged {
		p.judge(r, met)
	}
	if r.Sample.Outcome == slo.Whole && r.PromptBytes > 0 {
		p.shape.Record(shape.Answer{
			Arrived: r.Arrived, Took: r.Sample.E2E, InputTokens: r.Sample.InputTokens, OutputTokens: r.Sample.OutputTokens,
			Stream: r.Stream, Bytes: r.PromptBytes, Blocks: r.Blocks,
		})
	}
	if p.trace != nil {
		arrival := workload.Arrival{Time: r.Arrived, Blocks: r.Blocks}
		if r.Sample.Outcome == slo.Whole {
			arrival.InputTokens, arrival.OutputTokens = r.Sample.InputTokens, r.Sample.OutputTokens
		}
		p.trace.Record(arrival)
	}
}

// judge tells a drill, and the other routers, how a real request fared.
func (p *servedPool) judge(r *telemetry.Request, met bool) {
	sample := r.Sample
	if r.ClientFault { // Its client gave up on it, so it was late, and not broken.
		sample.Outcome = slo.Whole
	}
	if users := p.drilled.Load(); users != nil {
		users.Observe(sample)
	}
	if c := &p.colleague; met {
		c.met.Add(1)
	} else if c.missed.Add(1); sample.Outcome != slo.Whole {
		c.broken.Add(1)
	}
}
