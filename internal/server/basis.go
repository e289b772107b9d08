package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"muster/internal/config"
	"muster/internal/engine"
	"muster/internal/measure"
	"muster/internal/plan"
	"muster/internal/pool"
	"muster/internal/rollout"
	"muster/internal/schedule"
	"muster/internal/store"
)

// acceptedKey is the state that lists the fingerprints an operator has accepted.
const acceptedKey = "accepted"

// basis is what a pool runs on: its flags and keys, laid over the artifacts of
// the steps before. It is never changed once published.
type basis struct {
	given config.Pool
	// latest is the newest measurement, and measurement the same if it is of
	// this pool's engine. Any of the three artifacts may be nil.
	latest, measurement *measure.Measurement
	sizing              *plan.Sizing
	// counted is the sizing that gave the replica count. A newer one changes the
	// count only at a restart or a reload, since `size` is no change to the pool.
	counted  *plan.Sizing
	accepted []string

	settings config.Pool
}

// readBasis is the basis at a start or a reload, when the newest sizing gives the count.
func (s *Server) readBasis(ctx context.Context, given config.Pool, running engine.Identity) (*basis, error) {
	// The count is judged as at a start, with no engine known. Otherwise a reload
	// after the deploy of another model would shrink the pool to the default of one.
	b, err := basis{given: given}.reread(ctx, s.store, engine.Identity{})
	if err != nil {
		return nil, err
	}
	b.counted = b.sizing
	return b.reread(ctx, s.store, running)
}

// reread returns the basis with what the store holds now. running is the pool's
// engine, or zero before any replica has served.
func (b basis) reread(ctx context.Context, thread *store.Store, running engine.Identity) (*basis, error) {
	name := b.given.Name
	latest, measureErr := measure.Latest(ctx, thread, name)
	sizing, sizeErr := plan.Latest(ctx, thread, name)
	state, stateErr := thread.State(ctx, name, acceptedKey)
	if b.accepted = nil; stateErr == nil {
		stateErr = json.Unmarshal(state, &b.accepted)
	}
	for _, err := range []error{measureErr, sizeErr, stateErr} {
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return nil, fmt.Errorf("read the artifacts of pool %s: %w", name, err)
		}
	}
	b.latest, b.measurement, b.sizing = latest, latest, sizing
	if latest != nil && !b.describes(latest, running) {
		b.measurement = nil
	}
	switch m, err := sizedFrom(ctx, thread, sizing); {
	case err != nil:
		return nil, fmt.Errorf("read the measurement that pool %s was sized from: %w", name, err)
	case m != nil && !b.describes(m, running):
		b.sizing = nil
	}
	return b.settled(), nil
}

// sizedFrom is the measurement that a sizing rests on, which need not be the
// newest. It is nil if there is none, or if it was redacted or never recorded.
func sizedFrom(ctx context.Context, thread *store.Store, z *plan.Sizing) (*measure.Measurement, error) {
	if z == nil || z.Measurement == nil || z.Measurement.Entry == 0 {
		return nil, nil
	}
	entry, err := thread.Get(ctx, z.Measurement.Entry)
	if err != nil || entry.RedactedBy != 0 {
		return nil, err
	}
	return measure.FromEntry(entry)
}

// describes reports whether m is of this pool's engine and model. The figures of
// another version are stale but useful; those of another model, or of the demo,
// would do harm.
func (b *basis) describes(m *measure.Measurement, running engine.Identity) bool {
	if running.Kind != "" {
		return running.Kind == m.Engine.Kind && running.Lists(m.Engine.Model)
	}
	command := b.given.Command
	return !m.Simulated || len(command) == 0 || len(command) > 1 && command[1] == "sim" || slices.Equal(m.Command, config.MaskCommand(command))
}

func (b basis) settled() *basis {
	b.settings = b.given
	if m := b.measurement; m != nil {
		artifact := config.Artifact{Kind: string(store.KindMeasurement), Entry: m.Entry, Target: m.Target, PerReplica: m.Rate}
		// If nothing missed, the engine can hold more than was seen. And a looser
		// target than the measured one allows more too.
		if m.Binding != "" && (b.given.Target.IsZero() || b.given.Target.String() == m.Target.String()) {
			artifact.Concurrency = m.Concurrency
		}
		b.settings = b.settings.Underlay(artifact)
	}
	if z := b.counted; z != nil {
		artifact := config.Artifact{Kind: string(store.KindSizing), Entry: z.Entry, Spare: &z.Spare}
		if b.given.Kubernetes.Deployment == "" { // A Deployment is only warned of, never rescaled.
			artifact.Replicas = z.Replicas
		}
		b.settings = b.settings.Underlay(artifact)
	}
	return &b
}

func (b *basis) poolSettings() pool.Settings {
	c := &b.settings
	settings := pool.Settings{
		Schedule: schedule.Config{
			Policy: c.Policy, Target: c.Target, Concurrency: c.Concurrency, ConcurrencyMeasured: !c.Given("concurrency"),
			MaxQueue: c.MaxQueue, MaxQueueBytes: c.MaxQueueBytes, MaxWait: c.MaxWait,
		},
		DrainTimeout: c.DrainTimeout, StallTimeout: c.StallTimeout, NoContinuation: !c.Continuation, Accepted: b.accepted,
	}
	if m := b.measurement; m != nil {
		settings.Schedule.PrefillPerS = m.PrefillPerS
		settings.LongestGeneration, settings.LongestGap = m.LongestGeneration.Duration(), m.LongestGap.Duration()
	}
	if b.scalesToZero() {
		settings.NoReplicaWait = c.StartTimeout
		if !c.Given("max-wait") {
			settings.Schedule.MaxWait = c.StartTimeout
		}
	}
	return settings
}

func (b *basis) flags() rollout.Flags {
	if b.settings.Kubernetes.Deployment != "" {
		return rollout.Flags{} // The Deployment keeps its own count and version.
	}
	flags := rollout.FlagsOf(b.settings)
	// Even a pool that scales to zero starts one, which shows that it can.
	flags.Replicas = max(flags.Replicas, 1)
	if c := &b.settings; c.Autoscale.Enabled() && !c.AutoscaleDryRun {
		flags.Replicas = min(max(flags.Replicas, c.Autoscale.Min), c.Autoscale.Max)
	}
	return flags
}

// StartingCount is how many replicas Start would start for a pool, by its
// settings and the artifacts that the store holds now. It is zero if they are
// all given by URL.
func (s *Server) StartingCount(ctx context.Context, pool string) (int, error) {
	given, err := s.given.Load().Pool(pool)
	if err != nil || len(given.Command) == 0 {
		return 0, err
	}
	b, err := s.readBasis(ctx, *given, engine.Identity{})
	if err != nil {
		return 0, err
	}
	return b.flags().Replicas, nil
}

// base is the sized count without its headroom, or zero.
func (b *basis) base() int {
	if b.sizing == nil {
		return 0
	}
	return b.sizing.Base
}

// restsOn lists the entries of the artifacts in use.
func (b *basis) restsOn() (entries []int64) {
	if b.measurement != nil {
		entries = append(entries, b.measurement.Entry)
	}
	if b.counted != nil {
		entries = append(entries, b.counted.Entry)
	}
	return entries
}
