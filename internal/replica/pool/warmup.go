package pool

import (
	"context"
	"fmt"
	"slices"

	"muster/internal/replica/engine"
)

// warmUp sends a new process, once, the requests that are slow on first use. One
// that fails does not keep the replica out. One that the engine does not survive
// is never sent to its like again, or no replica would ever serve.
func (p *Pool) warmUp(ctx context.Context, r *replica) error {
	p.mu.Lock()
	requests, warmed := p.warmUps, r.warmed
	if !p.noBuiltInWarmUp {
		requests = slices.Concat(engine.BuiltInWarmUps(r.identity.Kind), requests)
	}
	p.unlock()
	if warmed {
		return nil
	}
	var failures []string
	err := p.generate(ctx, r, func(ctx context.Context) error {
		for _, request := range requests {
			p.mu.Lock()
			proof := p.proofLocked(r.lineage)
			fatal := slices.Contains(proof.fatalWarmUps, request.Name)
			if r.health == HealthWarming {
				r.reason = "warming up: " + request.Name
			}
			p.unlock()
			if fatal {
				failures = append(failures, request.Name+" is left out, since a replica did not survive it")
				continue
			}
			err := r.engine.WarmUp(ctx, request)
			if err == nil {
				continue
			}
			if !engine.Refused(err) && r.engine.Generate(ctx) != nil {
				p.mu.Lock()
				if r.lifecycle == LifecycleWanted && !slices.Contains(proof.fatalWarmUps, request.Name) {
					proof.fatalWarmUps = append(proof.fatalWarmUps, request.Name)
				}
				p.unlock()
				return fmt.Errorf("warming up: %s: %w", request.Name, err)
			}
			if !request.BuiltIn { // Many engines lack what those ask for.
				failures = append(failures, fmt.Sprintf("%s failed: %v", request.Name, err))
			}
		}
		return nil
	})
	p.mu.Lock()
	defer p.unlock()
	r.warmed, r.warmUpFailures = err == nil, failures
	return err
}
