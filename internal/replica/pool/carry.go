package pool

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"maps"
	"slices"
	"time"

	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/wire"
)

// This file carries what a pool knows to the process that takes over from this one.
// That may be of another version: gob passes over fields that only one side has.

// Inheritance is what the last process had proved of the replicas.
type Inheritance struct {
	// Proved comes from Pool.Proved. What cannot be read of it is proved again.
	Proved []byte
	// Reprove runs the continuation probe again while the replicas serve, since this version's may ask more.
	Reprove bool
}

type proved struct {
	References map[string]engine.Identity
	Lineages   map[string]provedLineage
	// Passing has the replicas that were sound, by name.
	Passing map[string]provedReplica
}

type provedLineage struct {
	Done         bool
	Errors       int
	Result       wire.Continuation
	FatalWarmUps []string
	Behaviour    engine.Behaviour
}

type provedReplica struct {
	URL            string
	PID            int
	Identity       engine.Identity
	Behaviour      engine.Behaviour
	WarmUpFailures []string
}

func encode[T any](value T) []byte {
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(value) // With nothing, the next process starts afresh.
	return encoded.Bytes()
}

// Proved returns the results of the pool's probes, for an Inheritance.
func (p *Pool) Proved() []byte {
	p.mu.Lock()
	defer p.unlock()
	all := proved{References: maps.Clone(p.lineages.references), Lineages: map[string]provedLineage{}, Passing: map[string]provedReplica{}}
	for lineage, f := range p.lineages.proofs {
		all.Lineages[lineage] = provedLineage{f.done, f.errors, f.result, f.fatalWarmUps, f.behaviour}
	}
	for _, r := range p.replicas {
		if r.health == HealthPassing && !r.gone {
			all.Passing[r.Name] = provedReplica{r.URL, r.PID, r.identity, r.conduct.Behaviour, r.warmUpFailures}
		}
	}
	return encode(all)
}

// Inherit must come before any other call.
func (p *Pool) Inherit(from Inheritance) {
	var all proved
	if gob.NewDecoder(bytes.NewReader(from.Proved)).Decode(&all) != nil {
		return
	}
	maps.Copy(p.lineages.references, all.References)
	for lineage, f := range all.Lineages {
		if from.Reprove && f.Done {
			f.Errors = max(f.Errors, 1) // retryProof takes it from there.
		}
		p.lineages.proofs[lineage] = &proof{done: f.Done, errors: f.Errors, result: f.Result, fatalWarmUps: f.FatalWarmUps, behaviour: f.Behaviour}
	}
	p.learned.vouched = all.Passing
}

// vouch reports whether the last process found this very replica sound, and if so takes
// its word, once. A busy engine would keep a first token waiting behind real requests.
func (p *Pool) vouch(r *replica) bool {
	p.mu.Lock()
	defer p.unlock()
	was, found := p.learned.vouched[r.Name]
	delete(p.learned.vouched, r.Name)
	if !found || was.URL != r.URL || was.PID != r.PID || was.Identity.Fingerprint() != r.fingerprint {
		return false
	}
	r.warmed, r.warmUpFailures = true, was.WarmUpFailures
	r.conduct = conduct{Behaviour: was.Behaviour, current: true, at: p.now()}
	return true
}

// lessons is what traffic has shown.
type lessons struct {
	Generation, Gap    time.Duration
	Prefill, Calls     []float64
	Width, Slots       int
	Startup, LastStart time.Duration
	Counts             Counts
	Served             map[string]int64
	ToldOfHits         bool
	Schedule           schedule.Learned
}

func (p *Pool) nameLocked(id schedule.ReplicaID) string { return p.byID[id].Name }

func (r *ring[T]) oldestFirst() []T {
	at := r.added % ringSize
	return slices.Concat(r.values[at:r.len()], r.values[:at])
}

// Learned returns what traffic has shown the pool, for Recall.
func (p *Pool) Learned() []byte {
	p.mu.Lock()
	now, l := p.now(), &p.learned
	all := lessons{
		Generation: l.generation.value(now, generationMemory), Gap: l.gap.value(now, gapMemory),
		Prefill: l.prefill.oldestFirst(), Calls: l.calls.oldestFirst(), Width: l.width, Slots: l.slots,
		Startup: p.startup, LastStart: p.lastStart, Counts: p.counts, Served: map[string]int64{},
		ToldOfHits: l.toldOfHits, Schedule: p.scheduler.Export(now, p.nameLocked),
	}
	for _, r := range p.replicas {
		all.Served[r.Name] = r.served
	}
	p.unlock()
	return encode(all)
}

// Recall takes up what another process has Learned. Call it once the replicas are
// added, and before the first request. With nothing it does nothing.
func (p *Pool) Recall(learned []byte) error {
	if len(learned) == 0 {
		return nil
	}
	var all lessons
	if err := gob.NewDecoder(bytes.NewReader(learned)).Decode(&all); err != nil {
		return fmt.Errorf("read it: %w", err)
	}
	p.mu.Lock()
	defer p.unlock()
	now, l := p.now(), &p.learned
	l.generation.add(now, generationMemory, all.Generation)
	l.gap.add(now, gapMemory, all.Gap)
	for _, value := range all.Prefill {
		l.prefill.add(value)
	}
	for _, value := range all.Calls {
		l.calls.add(value)
	}
	l.width, l.slots, p.startup, p.lastStart, p.counts = all.Width, all.Slots, all.Startup, all.LastStart, all.Counts
	l.toldOfHits = all.ToldOfHits
	p.scheduler.Import(now, all.Schedule, p.nameLocked)
	for _, r := range p.replicas {
		r.served = all.Served[r.Name]
	}
	return nil
}
