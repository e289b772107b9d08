package pool

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"muster/internal/base/pause"
	"muster/internal/replica/engine"
	"muster/internal/traffic/wire"
)

const (
	// electionTime bounds the wait for replicas that start together to say what
	// they are, so that an odd one cannot define the pool by being first.
	electionTime = time.Second
	// listingTime is how soon after another a replica counts as starting with it.
	// A fleet lists them one by one, and the first may answer before the next is listed.
	listingTime = 100 * time.Millisecond
	// maxLineages bounds what is remembered of versions no longer running.
	maxLineages = 32
	// maxProofErrors in a row leave continuation unproved, so that a probe which
	// an engine cannot answer does not keep it from serving. It is tried again later.
	maxProofErrors = 3
	// proofPatience is how long a replica waits for another's probe before it runs its own.
	proofPatience = 30 * time.Second
	// kindsPatience is how long the probe of kinds beside text keeps a replica from serving.
	kindsPatience = 10 * time.Second
)

// lineages is what the pool knows of each kind of replica it has held. A lineage
// is a version with a fingerprint. Guarded by Pool.mu.
type lineages struct {
	// references holds, by version, what a replica must be to serve.
	references map[string]engine.Identity
	proofs     map[string]*proof
}

func newLineages() lineages {
	return lineages{references: map[string]engine.Identity{}, proofs: map[string]*proof{}}
}

// proof is what trying has shown of one lineage: above all its continuation probe.
type proof struct {
	running, done bool
	// errors counts the probes that could not be run; zero once one has.
	errors int
	result wire.Continuation
	// fatalWarmUps names the warm-up requests that a replica did not survive.
	fatalWarmUps []string
	// behaviour is what its replicas must show; zero until one has been observed.
	behaviour engine.Behaviour
}

func (f *proof) finish(result wire.Continuation, err error) {
	if f.running = false; f.done && f.errors == 0 {
		return // another replica got there first
	}
	if err == nil {
		f.done, f.errors, f.result = true, 0, result
		return
	}
	// The kinds that are decided stand, and the others are tried while the pool serves.
	f.errors++
	f.done, f.result = f.done || f.errors >= maxProofErrors || errors.Is(err, engine.ErrProbeSlow), cmp.Or(result, f.result)
	if f.done && f.result == (wire.Continuation{}) {
		f.result.Reason = "the probe failed: " + err.Error()
	}
}

func (p *Pool) proofLocked(lineage string) *proof {
	proofs := p.lineages.proofs
	if proofs[lineage] == nil {
		if len(proofs) >= maxLineages {
			maps.DeleteFunc(proofs, func(old string, _ *proof) bool {
				return !slices.ContainsFunc(p.replicas, func(r *replica) bool { return r.lineage == old })
			})
		}
		proofs[lineage] = &proof{}
	}
	return proofs[lineage]
}

// compare records what a replica is, and keeps it out if its pool is otherwise.
func (p *Pool) compare(ctx context.Context, r *replica, identity engine.Identity) error {
	p.mu.Lock()
	fingerprint := identity.Fingerprint()
	changed := r.fingerprint != fingerprint
	r.identity, r.fingerprint, r.lineage, r.heard = identity, fingerprint, r.Version+"/"+fingerprint, true
	if changed {
		r.conduct = conduct{}
	}
	r.identifiedAt, r.doubted = p.now(), false
	reference, known := p.referenceLocked(r)
	// A reference lapses when the last replica that had it comes back as
	// something else. It does not lapse by deaths, or an odd replica would take
	// over when the others fail.
	elect := !known || changed && !p.heldLocked(reference.Fingerprint())
	p.announceLocked()
	p.unlock()

	if elect {
		waitCtx, cancel := context.WithTimeout(ctx, electionTime)
		defer cancel()
		pause.For(waitCtx, r.addedAt+listingTime-p.now())
		// Those not heard in time are held against the choice of the others.
		_ = p.await(waitCtx, func() bool {
			return !slices.ContainsFunc(p.replicas, func(o *replica) bool { return o.Version == r.Version && !o.heard && !o.gone })
		})
	}
	p.mu.Lock()
	defer p.unlock()
	if reference, known = p.referenceLocked(r); elect && (!known || !p.heldLocked(reference.Fingerprint())) {
		reference = p.electLocked(r)
	}
	defer p.indexAdaptersLocked()
	return p.judgeDriftLocked(r, reference)
}

// referenceLocked finds what r must be. A replica of unknown version, added by
// URL, is held against the replicas that muster runs.
func (p *Pool) referenceLocked(r *replica) (engine.Identity, bool) {
	if r.Version == "" {
		var versioned []engine.Identity
		for _, other := range p.replicas {
			if reference, ok := p.lineages.references[other.Version]; ok && other.Version != "" {
				versioned = append(versioned, reference)
			}
		}
		if len(versioned) > 0 {
			same := slices.IndexFunc(versioned, func(i engine.Identity) bool { return i.Fingerprint() == r.fingerprint })
			return versioned[max(same, 0)], true
		}
	}
	reference, ok := p.lineages.references[r.Version]
	return reference, ok
}

func (p *Pool) heldLocked(fingerprint string) bool {
	return slices.ContainsFunc(p.replicas, func(r *replica) bool { return r.fingerprint == fingerprint })
}

// electLocked makes the commonest fingerprint of r's version its reference; a
// tie goes to the replica listed first.
func (p *Pool) electLocked(r *replica) engine.Identity {
	votes := map[string]int{}
	var voters []*replica
	for _, other := range p.replicas {
		if other.Version == r.Version && other.fingerprint != "" {
			votes[other.fingerprint]++
			voters = append(voters, other)
		}
	}
	winner := slices.MaxFunc(append(voters, r), func(a, b *replica) int { return votes[a.fingerprint] - votes[b.fingerprint] })
	maps.DeleteFunc(p.lineages.references, func(version string, _ engine.Identity) bool {
		return !slices.ContainsFunc(p.replicas, func(o *replica) bool { return o.Version == version })
	})
	p.lineages.references[r.Version] = winner.identity
	return winner.identity
}

func (p *Pool) judgeDriftLocked(r *replica, reference engine.Identity) error {
	if r.fingerprint == reference.Fingerprint() || r.identity.Accepted(reference, p.settings.Accepted) {
		r.drift = nil
		return nil
	}
	r.drift = reference.Differences(r.identity)
	return p.keepOutLocked(r, r.drift)
}

func (p *Pool) keepOutLocked(r *replica, drift []engine.Difference) error {
	reason := "it differs from its pool: " + engine.Describe(drift)
	if reason != r.reason && !r.gone {
		r.health, r.reason, r.changedAt = HealthFailing, reason, p.now()
		p.emitLocked(r, EventDrifted, reason)
		p.changedLocked(p.now(), r)
	}
	return errKeptOut
}
