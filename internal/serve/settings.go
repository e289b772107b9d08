package serve

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/step/drain"
)

const (
	// artifactInterval is how soon a running server sees a new artifact, or a renewed certificate.
	artifactInterval = 2 * time.Second
	// storeTimeout keeps a locked store from holding anything up for long.
	storeTimeout = 5 * time.Second
	// mostChangesNamed bounds a configuration entry's summary; its data has them all.
	mostChangesNamed = 6
)

// Config is the configuration in force, with the artifacts laid under it.
func (s *Server) Config() *config.Config {
	cfg := *s.given.Load()
	cfg.Pools = nil
	for _, p := range s.allPools() {
		cfg.Pools = append(cfg.Pools, p.basis.Load().settings)
	}
	return &cfg
}

// followArtifacts follows what `measure` and `size` write while the server runs.
func (s *Server) followArtifacts() {
	ticker := time.NewTicker(artifactInterval)
	defer ticker.Stop()
	demand := time.NewTicker(store.DemandStep)
	defer demand.Stop()
	for {
		select {
		case <-demand.C:
			for _, p := range s.allPools() {
				p.compareDemand(s.running)
			}
		case <-s.running.Done():
			s.lastLook()
			return
		case now := <-ticker.C:
			s.refresh(s.running)
			for _, p := range s.allPools() {
				p.health.sumUp(now)
			}
		}
	}
}

// refresh reads the artifacts again. If the store cannot be read, the pools go
// on with those they have.
func (s *Server) refresh(ctx context.Context) {
	s.settling.Lock()
	defer s.settling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	before, swapped := s.Config().InForce(), false
	for _, p := range s.allPools() {
		restsOn := p.basis.Load().restsOn()
		p.refreshBasis(ctx)
		_ = p.syncLeaks(ctx) // What is known holds until the store is back.
		swapped = swapped || !slices.Equal(restsOn, p.basis.Load().restsOn())
		if s.kin.household.IsHead() {
			p.giveNewWarnings()
		}
	}
	if swapped || len(s.Config().InForce().Since(before).Changes) > 0 {
		s.recordSettings(ctx, change.Own("the measurement that applies has changed"))
	}
}

func (p *servedPool) refreshBasis(ctx context.Context) {
	if p.undecided {
		return
	}
	if b, err := p.basis.Load().reread(ctx, p.server.store, p.present(), serving); err == nil {
		p.setBasis(b)
		p.keepChoice(ctx)
	}
}

// lastLook keeps the next start from taking a look of the last seconds for a decision.
func (s *Server) lastLook() {
	s.settling.Lock()
	defer s.settling.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.running), time.Second)
	defer cancel()
	for _, p := range s.allPools() {
		p.refreshBasis(ctx)
	}
}

// keepChoice stores the choice of artifacts. If it cannot, the next refresh tries again.
func (p *servedPool) keepChoice(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if b := *p.basis.Load(); !p.undecided && !b.choice.equal(b.stored) && p.seat.Term().PutState(ctx, choiceKey, store.Encode(b.choice)) == nil {
		b.stored = b.choice
		p.basis.Store(&b)
	}
}

// settleStart judges the artifacts by the engine that has now served. A sizing that
// rests on the measurement of a URL can give the count only then.
func (p *servedPool) settleStart(ctx context.Context) error {
	s := p.server
	s.settling.Lock()
	var apply func(context.Context, *change.Change) (drain.ChangeReport, error)
	if p.undecided {
		p.undecided = false
		if b, err := s.startingBasis(ctx, p.basis.Load().given, p.present().engine); err == nil {
			p.setBasis(b)
			s.recordSettings(ctx, s.opt.By)
			apply = p.rollout.Reload(b.flags())
		}
	}
	s.settling.Unlock()
	if apply == nil {
		return nil
	}
	_, err := apply(ctx, s.opt.By)
	return err
}

func (p *servedPool) setBasis(b *basis) {
	p.basis.Store(b)
	p.pool.Configure(b.poolSettings())
	p.server.telemetry.SetPool(p.name, b.settings.Target)
}

func (s *Server) recordSettings(ctx context.Context, by *change.Change) {
	for _, p := range s.allPools() {
		p.recordSettings(ctx, by)
	}
}

// recordSettings has the leader write the route step's artifact, if the pool's settings,
// or the artifacts behind them, differ from its last configuration entry.
func (p *servedPool) recordSettings(ctx context.Context, by *change.Change) {
	s := p.server
	if p.seat.Term().Err() != nil {
		return
	}
	p.keepChoice(ctx)
	b, listing := p.basis.Load(), s.Config().InForce().ForPool(p.name)
	// With no earlier listing to be read, the entry has no diff.
	if last, err := s.store.Latest(ctx, p.name, store.KindConfiguration); err == nil {
		if earlier, err := store.Decode[config.InForce](last); err == nil {
			listing = listing.Since(earlier)
			removed, _ := drain.RemovedAfter(ctx, s.store.Thread, p.name, last.ID) // if in doubt, nothing is new
			if !removed && len(listing.Changes) == 0 && fmt.Sprint(last.RestsOn) == fmt.Sprint(b.restsOn()) {
				return
			}
		}
	}
	entry := p.entry(by, store.KindConfiguration, p.describeSettings(listing.Changes))
	entry.Data, entry.RestsOn = store.Encode(listing), b.restsOn()
	s.record(ctx, entry)
}

// record writes an entry now, or failing that when the store is back.
func (s *Server) record(ctx context.Context, entry store.Entry) {
	if _, err := s.store.Append(ctx, entry); err != nil {
		s.recorder.Record(entry)
	}
}

// recordRemovals notes the pools that left the configuration while no server ran.
func (s *Server) recordRemovals(ctx context.Context) {
	names, _ := lead.OwnPools(ctx, s.store) // what cannot be read now is noted at the next start
	for _, name := range names {
		served, err := s.store.Latest(ctx, name, store.KindConfiguration)
		if err != nil || s.poolNamed(name) != nil {
			continue
		}
		if removed, err := drain.RemovedAfter(ctx, s.store.Thread, name, served.ID); err == nil && !removed {
			s.record(ctx, drain.RemovalEntry(s.opt.By, name, "Started without the pool, which the configuration no longer names."))
		}
	}
}

func (p *servedPool) describeSettings(changes []config.Change) string {
	c := p.basis.Load().settings
	var text strings.Builder
	fmt.Fprintf(&text, "Routing by %s", c.Policy)
	if !c.Target.IsZero() {
		fmt.Fprintf(&text, " for %s", c.Target)
	}
	if c.Concurrency > 0 {
		fmt.Fprintf(&text, ", with %d in flight on a replica before requests wait", c.Concurrency)
	}
	fmt.Fprintf(&text, "; drains wait up to %v.", unit.Seconds(p.pool.DrainTimeout()))
	var named []string
	for _, change := range changes[:min(len(changes), mostChangesNamed)] {
		if change.Private {
			named = append(named, change.Key)
		} else {
			named = append(named, change.String())
		}
	}
	if more := len(changes) - len(named); more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	if len(named) > 0 {
		fmt.Fprintf(&text, " Changed: %s.", strings.Join(named, "; "))
	}
	return text.String()
}
