package serve

import (
	"context"
	"errors"
	"fmt"

	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/step/drain"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

// acceptedKey is the state that lists the fingerprints an operator has accepted.
const acceptedKey = "accepted"

// basis is what a pool runs on: its flags and keys, laid over the artifacts of
// the steps before. It is never changed once published.
type basis struct {
	given config.Pool
	artifacts
	// sizing is the one that the pool is held against: by a deploy, a drill and the warnings.
	sizing   *size.Sizing
	accepted []string
	// stored is the choice as the store last had it, and read names what the artifacts were chosen from.
	stored choice
	read   string

	settings config.Pool
}

// startingBasis is the basis of a pool that is about to start. running is zero
// until one of its replicas has served.
func (s *Server) startingBasis(ctx context.Context, given config.Pool, running engine.Identity) (*basis, error) {
	b := basis{given: given}
	b.choice = recordedChoice(ctx, s.store, &given)
	return b.reread(ctx, s.store, present{engine: running}, starting)
}

// present is what is known of a pool's replicas. Any part may be zero.
type present struct {
	engine  engine.Identity
	command []string
	count   int
}

func (p *servedPool) present() present {
	identity, _ := p.pool.Identity()
	return present{engine: identity, command: p.rollout.Spec().Command, count: p.rollout.Status().Desired}
}

// reread returns the basis with what the store holds now.
func (b basis) reread(ctx context.Context, thread *store.Store, now present, when occasion) (_ *basis, err error) {
	name, stored := b.given.Name, b.stored
	defer func() {
		if err != nil {
			err = fmt.Errorf("read the artifacts of pool %s: %w", name, err)
		}
	}()
	b.accepted, stored.Runs = nil, measure.Running{Version: stored.Runs.Version}
	kinds := []store.Kind{store.KindMeasurement, store.KindSizing, store.KindRedaction, store.KindStore}
	newest, err := thread.List(ctx, store.Query{Kinds: kinds, Limit: 1})
	var looked int64
	if when == starting {
		err = errors.Join(err, readState(ctx, thread, name, lookKey, &looked))
	}
	if err = errors.Join(err, readState(ctx, thread, name, acceptedKey, &b.accepted), readState(ctx, thread, name, choiceKey, &stored)); err != nil {
		return nil, err
	}
	before := b.choice
	if !stored.equal(b.stored) { // The last server, or the leader, has chosen.
		before, b.stored = stored, stored
	}
	before.Seen = max(before.Seen, looked)
	runs := subjectOf(b.given.Command)
	if hasChildren(&b.given) && len(now.command) > 0 {
		runs = subjectOf(now.command)
	} else if runs.Version == before.Command {
		runs = before.Runs
	}
	if runs.Engine = now.engine; now.engine.Kind == "" && runs.Version == b.choice.Runs.Version {
		runs.Engine = b.choice.Runs.Engine // A pool with no replica serving is still what it was.
	}
	read := fmt.Sprint(runs.Version, runs.Engine)
	for _, entry := range newest {
		read += fmt.Sprint(entry.ID)
	}
	if when != serving || read != b.read || !before.equal(b.choice) {
		if b.artifacts, err = choose(ctx, thread, &b.given, runs, before, when); err != nil {
			return nil, err
		}
		b.read = read
	}
	// A sizing that is held back will do if there is no other, or if `scale` has given the pool its count.
	if b.sizing = b.offeredSizing; b.counted != nil && !b.outlived && (b.sizing == nil || b.sizing.Replicas != now.count) {
		b.sizing = b.counted
	}
	return b.settled(), nil
}

func (b basis) settled() *basis {
	b.settings = b.given
	if m := b.measurement; m != nil {
		artifact := config.Artifact{Kind: string(store.KindMeasurement), Entry: m.Entry, Target: m.Target, PerReplica: m.Rate}
		// If nothing missed, the engine can hold more than was seen. And a looser
		// target than the measured one allows more too, as other flags may.
		if m.Binding != "" && b.match != measure.OtherFlags && (b.given.Target.IsZero() || b.given.Target.String() == m.Target.String()) {
			artifact.Concurrency = m.Concurrency
		}
		b.settings = b.settings.Underlay(artifact)
	}
	if z := b.counted; z != nil {
		b.settings = b.settings.Underlay(config.Artifact{Kind: string(store.KindSizing), Entry: z.Entry, Spare: &z.Spare, Replicas: z.Replicas})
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
		settings.Startup = m.StartUp.Duration()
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

func (b *basis) flags() drain.Flags {
	flags := drain.Flags{Spec: fleet.Spec{Command: b.settings.Command}, Replicas: b.settings.Replicas, URLs: b.settings.Replica}
	if len(b.settings.StartCommand) > 0 {
		flags.Spec.Command = b.settings.StartCommand
	}
	// Even a pool that scales to zero starts one, which shows that it can.
	flags.Replicas = max(flags.Replicas, 1)
	flags.Unsized = b.counted == nil && b.latestSizing != nil && !b.given.Given("replicas")
	if c := &b.settings; c.Autoscale.Enabled() && !c.AutoscaleDryRun {
		flags.Replicas = min(max(flags.Replicas, c.Autoscale.Min), c.Autoscale.Max)
	}
	return flags
}

// StartingCount is how many replicas Start would start for a pool, once z is its
// sizing. It is zero if they are all given by URL.
func (s *Server) StartingCount(pool string, z *size.Sizing) (int, error) {
	given, err := s.given.Load().Pool(pool)
	if err != nil || len(given.Command) == 0 {
		return 0, err
	}
	return basis{given: *given, artifacts: artifacts{counted: z}}.settled().flags().Replicas, nil
}

// unused says which newer artifacts the pool does not use, and why.
func (b *basis) unused(desired int) (found []measure.Mismatch) {
	warn := func(topic, format string, a ...any) {
		found = append(found, measure.Mismatch{What: topic, Message: fmt.Sprintf(format, a...)})
	}
	switch m := b.latest; {
	case b.offered != nil && b.offered != b.measurement:
		warn("held measurement", "measurement #%d was made beside the serving pool, so it is not used until `muster reload`", b.offered.Entry)
	case m == nil || b.measurement != nil:
	case m.Match(b.choice.Runs) == measure.OtherEngine:
		warn("engine", "measurement #%d is of %s, which this pool does not run, so it is not used; run `muster measure --replica NAME`", m.Entry, m.Engine)
	default:
		warn("engine", "measurement #%d is of other flags than this pool runs, so it is not used; run `muster measure --replica NAME`", m.Entry)
	}
	switch z := b.offeredSizing; {
	case desired == 0 || b.settings.Autoscale.Enabled() || b.undecided:
	case z == nil && b.counted == nil && b.flags().Unsized:
		warn("count", "sizing #%d was made on another command or model, so it does not give the count; measure and size this one, or give --replicas", b.latestSizing.Entry)
	case z == nil:
	case z != b.counted && z.Replicas != desired && hasChildren(&b.given) && !b.given.Given("replicas") && (b.counted == nil || b.counted.Replicas != z.Replicas):
		warn("held sizing", "sizing #%d calls for %s, and the pool has %d; `muster reload` applies it", z.Entry, unit.Count(z.Replicas, "replica"), desired)
	case z.Replicas > desired && hasChildren(&b.given) && len(b.given.Replica) == 0:
		warn("count", "sizing #%d calls for %s, and the pool has %d; `muster scale %d` gives it those", z.Entry, unit.Count(z.Replicas, "replica"), desired, z.Replicas)
	case z.Replicas > desired:
		warn("count", "sizing #%d calls for %s, and the pool has %d", z.Entry, unit.Count(z.Replicas, "replica"), desired)
	}
	return found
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
