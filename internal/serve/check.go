package serve

import (
	"context"
	"errors"

	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/step/drill/check"
)

// Check proves that a pool's replicas are identical and stateless, and appends
// the entry. A check that fails returns its report together with the error.
func (s *Server) Check(ctx context.Context, by *change.Change, pool string) (*check.Report, error) {
	p, err := s.findPool(pool)
	if err != nil {
		return nil, err
	}
	traffic, replicas := p.traffic(), p.pool.Status().Replicas
	report, err := check.Run(ctx, check.Subject{
		Replicas: replicas, Served: p.pool.Status().Counts.Kinds, Accepted: p.basis.Load().accepted, Engine: p.engine.Now(),
		RouterURL: traffic.URL, Key: traffic.Key, Model: traffic.Model, RouterTLS: traffic.TLS, Progress: by.Say,
	})
	if report == nil {
		return nil, err
	}
	err = errors.Join(err, p.withhold(ctx, replicas, report))
	entry := p.entry(by, store.KindCheck, report.Summary)
	entry.Data = store.Encode(report)
	entry, appendErr := s.store.Append(ctx, entry)
	report.Entry = entry.ID
	return report, errors.Join(err, appendErr)
}
