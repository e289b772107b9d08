package serve

import (
	"context"

	"muster/internal/step/drain"
	"muster/internal/step/size/autoscale"
)

func (b *basis) scaling(rollout *drain.Controller) autoscale.Settings {
	c := &b.settings
	settings := autoscale.Settings{Range: c.Autoscale, DryRun: c.AutoscaleDryRun, Hold: c.AutoscaleHold, PerReplica: c.PerReplica, Spare: c.Spare}
	settings.Fixed = !rollout.Scales(b.flags())
	if m := b.measurement; m != nil {
		settings.StartUp, settings.RestsOn = m.StartUp.Duration(), []int64{m.Entry}
	}
	return settings
}

// scalesToZero reports whether a request may have to wait for a replica to start.
func (b *basis) scalesToZero() bool {
	c := &b.settings
	return c.Autoscale.Enabled() && c.Autoscale.Min == 0 && !c.AutoscaleDryRun
}

func (p *servedPool) newScaler() (*autoscale.Loop, error) {
	return autoscale.New(autoscale.Options{
		Name: p.name, Pool: scaled{autoscale.Live(p.pool, p.rollout), p}, Record: p.recordIfLeading,
		Settings: func() autoscale.Settings {
			b := p.basis.Load()
			settings := b.scaling(p.rollout)
			if !b.settings.Given("per-replica") { // The operator's own rate is in the operator's own requests.
				settings.Weight = b.measurement.Weight(p.shape.Recent())
			}
			return settings
		},
	})
}

// runScaler follows demand from when the pool has had its chance to start.
func (p *servedPool) runScaler(ctx context.Context, ready <-chan struct{}) {
	select {
	case <-ready:
		p.scaler.Run(ctx)
	case <-ctx.Done():
	}
}
