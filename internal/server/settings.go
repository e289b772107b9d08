package server

import (
	"context"
	"fmt"
	"strings"
	"time"

	"muster/internal/config"
	"muster/internal/rollout"
	"muster/internal/store"
)

const (
	// artifactInterval is how soon a running server uses a new measurement.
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

// followArtifacts takes up what `measure` and `size` write while the server runs.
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
	before := s.Config().InForce()
	for _, p := range s.allPools() {
		running, _ := p.pool.Identity()
		if b, err := p.basis.Load().reread(ctx, s.store, running); err == nil {
			p.setBasis(b)
		}
		p.giveNewWarnings()
	}
	if len(s.Config().InForce().Since(before).Changes) > 0 {
		s.recordSettings(ctx, rollout.By{Actor: store.Muster, Why: "the measurement that applies has changed"})
	}
}

func (p *servedPool) setBasis(b *basis) {
	p.basis.Store(b)
	p.pool.Configure(b.poolSettings())
	p.server.telemetry.SetPool(p.name, b.settings.Target)
}

// recordSettings writes the route step's artifact for each pool whose settings,
// or the artifacts behind them, differ from its last configuration entry.
func (s *Server) recordSettings(ctx context.Context, by rollout.By) {
	all := s.Config().InForce()
	for _, p := range s.allPools() {
		if !p.leads() {
			continue
		}
		b, listing := p.basis.Load(), all.ForPool(p.name)
		// With no earlier listing to be read, the entry has no diff.
		if last, err := s.store.Latest(ctx, p.name, store.KindConfiguration); err == nil {
			if earlier, err := store.Decode[config.InForce](last); err == nil {
				listing = listing.Since(earlier)
				removed, _ := rollout.RemovedAfter(ctx, s.store.Thread, p.name, last.ID) // if in doubt, nothing is new
				if !removed && len(listing.Changes) == 0 && fmt.Sprint(last.RestsOn) == fmt.Sprint(b.restsOn()) {
					continue
				}
			}
		}
		entry := p.entry(by, store.KindConfiguration, p.describeSettings(listing.Changes))
		entry.Data, entry.RestsOn = store.Encode(listing), b.restsOn()
		s.record(ctx, entry)
	}
}

// record writes an entry now, or failing that when the store is back.
func (s *Server) record(ctx context.Context, entry store.Entry) {
	if _, err := s.store.Append(ctx, entry); err != nil {
		s.recorder.Record(entry)
	}
}

// recordRemovals notes the pools that left the configuration while no server ran.
// A pool of a shared store may be another router's.
func (s *Server) recordRemovals(ctx context.Context) {
	if s.store.IsShared() {
		return
	}
	names, _ := s.store.Pools(ctx) // what cannot be read now is noted at the next start
	for _, name := range names {
		served, err := s.store.Latest(ctx, name, store.KindConfiguration)
		if err != nil || s.poolNamed(name) != nil {
			continue
		}
		if removed, err := rollout.RemovedAfter(ctx, s.store.Thread, name, served.ID); err == nil && !removed {
			s.record(ctx, rollout.RemovalEntry(s.opt.By, name, "Started without the pool, which the configuration no longer names."))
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
	fmt.Fprintf(&text, "; drains wait up to %v.", config.Seconds(p.pool.DrainTimeout()))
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
