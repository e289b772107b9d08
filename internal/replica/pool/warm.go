package pool

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/replica/engine"
	"muster/internal/traffic/wire"
)

// errKeptOut ends a warm-up whose reason is already on the replica.
var errKeptOut = errors.New("kept out")

// warm makes one attempt to bring a new or failed replica into rotation. It
// must pass its probe, be the same as its pool, generate a token, and have been
// sent the warm-up requests.
func (p *Pool) warm(ctx context.Context, r *replica) {
	err := p.prove(ctx, r)
	if ctx.Err() != nil {
		return
	}
	p.mu.Lock()
	defer p.unlock()
	now := p.now()
	r.heard, r.problem = true, nil
	switch {
	case r.gone || errors.Is(err, errKeptOut) || errors.Is(err, context.Canceled):
	case err == nil:
		p.admitReplicaLocked(now, r)
	case errors.Is(err, engine.ErrKey) || errors.Is(err, engine.ErrModel):
		r.problem, r.reason = err, err.Error()
	case errors.Is(err, syscall.ECONNREFUSED):
		// Whatever it was suspected of, what listens here next is a new process.
		r.life.died, r.warmed, r.backOffUntil, r.silence = true, false, 0, silence{}
		if r.health == HealthWarming {
			r.reason = "not listening yet"
		}
	case r.health == HealthWarming:
		r.reason = err.Error()
	}
	p.announceLocked()
}

func (p *Pool) prove(ctx context.Context, r *replica) error {
	identity, err := identify(ctx, r.engine)
	p.mu.Lock()
	r.probeSilent = timedOut(err)
	p.unlock()
	if err != nil {
		return err
	}
	if err := p.compare(ctx, r, identity); err != nil {
		return err
	}
	vouched := p.vouch(r)
	if err := p.recallConduct(r); err != nil {
		return err
	} else if vouched {
		return p.proveContinuation(ctx, r)
	}
	p.mu.Lock()
	// A back-off is cut short when nothing else serves.
	waiting := p.anySoundLocked() && p.now() < r.backOffUntil || r.challenged && len(r.generating) > 0
	if r.health == HealthWarming {
		r.reason = "waiting for its first token"
		if r.lifecycle != LifecycleWanted {
			r.reason = "it warms once it is resumed"
		}
	}
	p.unlock()
	if waiting {
		return errKeptOut
	}
	if err := p.generateToken(ctx, r); err != nil {
		return fmt.Errorf("it does not generate: %w", err)
	}
	if err := p.warmUp(ctx, r); err != nil {
		return err
	}
	if err := p.observeConduct(ctx, r); err != nil {
		return err
	}
	return p.proveContinuation(ctx, r)
}

func identify(ctx context.Context, e Engine) (engine.Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
	defer cancel()
	identity, err := e.Identify(ctx)
	if err != nil {
		return identity, err
	}
	return identity, e.Probe(ctx)
}

// proveContinuation probes each lineage once. Its other replicas wait for that
// result, so that none serves before it is known; but not for ever, since the one
// that is being probed may hang.
func (p *Pool) proveContinuation(ctx context.Context, r *replica) error {
	var proof *proof
	mine := false
	waitCtx, cancel := context.WithTimeout(ctx, proofPatience)
	defer cancel()
	err := p.await(waitCtx, func() bool {
		if p.settings.NoContinuation {
			proof = nil
			return true
		}
		proof = p.proofLocked(r.lineage)
		if !proof.done && r.health == HealthWarming {
			r.reason = "testing whether a cut answer can be continued"
		}
		if mine = !proof.done && !proof.running; mine {
			proof.running = true
		}
		return mine || proof.done
	})
	if ctx.Err() != nil || proof == nil {
		return ctx.Err()
	}
	mine = mine || err != nil
	var result wire.Continuation
	if mine {
		result, err = p.probeContinuation(ctx, r, proof, kindsPatience)
	}
	p.mu.Lock()
	defer p.unlock()
	if mine {
		proof.finish(result, err)
		p.announceLocked()
	}
	if !proof.done {
		return fmt.Errorf("probing continuation: %w", err)
	}
	r.continuation = proof.result
	return nil
}

func (p *Pool) probeContinuation(ctx context.Context, r *replica, proof *proof, patience time.Duration) (result wire.Continuation, err error) {
	p.mu.Lock()
	known := proof.result
	p.unlock()
	err = p.generate(ctx, r, func(ctx context.Context) (err error) {
		result, err = r.engine.ProbeContinuation(ctx, known, patience)
		return err
	})
	return result, err
}

// retryProof repeats a continuation probe that could not be run, so that a full
// queue at the start does not turn continuation off for good. It also finishes
// one that a slow model left undone.
func (p *Pool) retryProof(ctx context.Context, r *replica) {
	for wait := probeTimeout; pause.For(ctx, wait); wait = min(2*wait, maxBackOff) {
		p.mu.Lock()
		lineage := r.lineage
		proof := p.lineages.proofs[lineage]
		due := r.routable && !p.settings.NoContinuation && proof != nil && proof.errors > 0 && !proof.running
		if due {
			proof.running = true
		}
		p.unlock()
		if !due {
			wait = probeTimeout / 2 // Only failures lengthen it.
			continue
		}
		result, err := p.probeContinuation(ctx, r, proof, 0)
		p.mu.Lock()
		proof.finish(result, err)
		for _, other := range p.replicas {
			if other.lineage == lineage {
				other.continuation = proof.result
			}
		}
		p.announceLocked()
		p.unlock()
	}
}

func (p *Pool) continuationLocked(r *replica) wire.Continuation {
	if p.settings.NoContinuation {
		return wire.Continuation{Reason: "turned off by the operator"}
	}
	return r.continuation
}

func (p *Pool) admitReplicaLocked(now time.Duration, r *replica) {
	if r.challenged {
		p.endSilenceLocked(now, r, now)
	}
	if r.startup == 0 {
		r.startup = max(now-r.addedAt, 1)
		if p.startup = r.startup; r.PID != 0 && !r.Adopted {
			p.lastStart = r.startup
		}
		p.emitLocked(r, EventWarmed, fmt.Sprintf("passed its probe and generated a token after %v", unit.Seconds(r.startup)))
	} else {
		p.counts.Returns++
		p.emitLocked(r, EventReturned, fmt.Sprintf("passed its probe and generated a token after %v out", unit.Seconds(now-r.changedAt)))
	}
	if r.life.died {
		p.scheduler.Forget(r.id)
	}
	p.tellLimitsLocked(r)
	fresh := record{suspicions: r.suspicions}
	if r.suspected {
		fresh.slowStart = now
	}
	r.record, r.life, r.quietFrom = fresh, &life{checkedAt: now}, now
	r.health, r.reason, r.changedAt = HealthPassing, "", now
	p.changedLocked(now, r)
}

// reidentify sends a serving replica back through warm-up if it has changed.
func (p *Pool) reidentify(ctx context.Context, r *replica) {
	identity, err := identify(ctx, r.engine)
	p.mu.Lock()
	now, inPlace := p.now(), false
	r.identifiedAt, r.doubted = now, false
	switch {
	case errors.Is(err, engine.ErrKey) || errors.Is(err, engine.ErrModel):
		p.suspectLocked(now, r, err.Error())
	case err != nil:
	case identity.Fingerprint() == r.fingerprint:
		r.identity = identity
		p.tellLimitsLocked(r)
		p.indexAdaptersLocked()
	case r.routable && !p.anotherServesLocked(r):
		// What has changed on every replica must not take the last one out too.
		inPlace, r.continuation = true, wire.Continuation{Reason: "the engine has changed, and is being tested again"}
	default:
		p.ejectDeadLocked(now, r, "it changed while serving: "+engine.Describe(r.identity.Differences(identity)))
		for _, other := range p.replicas {
			other.doubted = true
		}
	}
	p.unlock()
	if inPlace && p.compare(ctx, r, identity) == nil {
		_ = p.proveContinuation(ctx, r) // If it cannot be run, retryProof tries again.
	}
}
