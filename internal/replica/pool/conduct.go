package pool

import (
	"context"
	"fmt"
	"slices"
	"time"

	"muster/internal/replica/engine"
)

const (
	// observeTime bounds the first attempt to see how a replica behaves, and
	// doubles with each of the observeAttempts, since the replica may be busy.
	observeTime     = 30 * time.Second
	observeAttempts = 4
	// voteTime bounds the wait for replicas that warm together to be observed.
	voteTime = 15 * time.Second
	// observation is its name among the fatal warm-ups.
	observation = "the test of its weights"
)

// observer is an Engine that can tell apart replicas of one fingerprint.
type observer interface {
	Observe(ctx context.Context) (engine.Behaviour, error)
}

// conduct is how a replica's process behaves, beside others of its fingerprint.
type conduct struct {
	engine.Behaviour
	// current is set while that holds for the present process.
	current  bool
	at       time.Duration
	failures int
	// mark is set if it behaves unlike its pool, and drift if that is not accepted.
	mark  string
	drift []engine.Difference
}

// recallConduct judges r by what was observed, or notes that this is out of date.
func (p *Pool) recallConduct(r *replica) error {
	p.mu.Lock()
	defer p.unlock()
	c := &r.conduct
	if !r.warmed || !c.current || c.drift == nil && r.life.died || c.drift != nil && p.now()-c.at > identifyInterval {
		c.current = false
		return nil
	}
	return p.judgeConductLocked(r)
}

// observeConduct keeps out a replica whose weights or parsers are not its pool's.
func (p *Pool) observeConduct(ctx context.Context, r *replica) error {
	e, able := r.engine.(observer)
	p.mu.Lock()
	known, fatal := r.conduct.current, p.proofLocked(r.lineage).fatalWarmUps
	p.unlock()
	if !able || known {
		return nil
	}
	var seen engine.Behaviour
	if !slices.Contains(fatal, observation) && !slices.Contains(fatal, "logprobs") {
		var err error
		if seen, err = p.observe(ctx, r, e); err != nil {
			return err
		}
	}

	p.mu.Lock()
	c := &r.conduct
	changed := c.Behaviour == engine.Behaviour{} || c.Differences(seen) != nil
	c.Behaviour, c.current, c.at, c.failures = seen, true, p.now(), 0
	// As with fingerprints, the pool's behaviour lapses when the last replica
	// that had it comes back as something else, and not by deaths.
	elect := changed && seen != engine.Behaviour{} && !p.conductHeldLocked(r)
	p.announceLocked()
	p.unlock()
	if elect {
		waitCtx, cancel := context.WithTimeout(ctx, voteTime)
		defer cancel()
		// Those not observed in time are held against the choice of the others.
		_ = p.await(waitCtx, func() bool {
			return !slices.ContainsFunc(p.kinLocked(r), func(o *replica) bool {
				return !o.conduct.current && o.health == HealthWarming && o.lifecycle == LifecycleWanted && !o.gone
			})
		})
	}
	p.mu.Lock()
	defer p.unlock()
	if elect && !p.conductHeldLocked(r) {
		p.electConductLocked(r)
	}
	return p.judgeConductLocked(r)
}

// observe returns nothing, and no error, once it has failed too often, so that
// a test which an engine cannot take does not keep a whole pool from serving.
// Beside a replica that took the test and serves, it must be taken.
func (p *Pool) observe(ctx context.Context, r *replica, e observer) (seen engine.Behaviour, err error) {
	p.mu.Lock()
	fatal, limit := false, observeTime<<min(r.conduct.failures, observeAttempts-1)
	p.unlock()
	err = p.generate(ctx, r, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		seen, err = e.Observe(ctx)
		fatal = err != nil && !engine.Refused(err) && r.engine.Generate(ctx) != nil && ctx.Err() == nil
		return err
	})
	p.mu.Lock()
	defer p.unlock()
	if err == nil || r.lifecycle != LifecycleWanted {
		return seen, err
	}
	if proof := p.proofLocked(r.lineage); fatal && !slices.Contains(proof.fatalWarmUps, observation) {
		proof.fatalWarmUps = append(proof.fatalWarmUps, observation)
	}
	tested := func(o *replica) bool { return o.sound() && o.conduct.Behaviour != engine.Behaviour{} }
	if r.conduct.failures++; fatal || r.conduct.failures < observeAttempts || r.conduct.drift != nil || slices.ContainsFunc(p.kinLocked(r), tested) {
		return seen, fmt.Errorf("%s: %w", observation, err)
	}
	r.warmUpFailures = append(slices.Clip(r.warmUpFailures), fmt.Sprintf("%s failed: %v", observation, err))
	return seen, nil
}

// kinLocked lists the replicas that should behave as r does, and r. One of
// unknown version, added by URL, is kin to any with its fingerprint.
func (p *Pool) kinLocked(r *replica) []*replica {
	return slices.DeleteFunc(slices.Clone(p.replicas), func(o *replica) bool {
		return o.fingerprint != r.fingerprint || o.Version != r.Version && r.Version != ""
	})
}

// standardLocked is where the behaviour that r must have is kept. A replica of
// unknown version is held against those that muster runs.
func (p *Pool) standardLocked(r *replica) *engine.Behaviour {
	var found *engine.Behaviour
	for _, o := range p.kinLocked(r) {
		standard := &p.proofLocked(o.Version + "/" + o.fingerprint).behaviour
		if o.Version != "" && *standard != (engine.Behaviour{}) && (found == nil || standard.Differences(r.conduct.Behaviour) == nil) {
			found = standard
		}
	}
	if found == nil {
		found = &p.proofLocked(r.Version + "/" + r.fingerprint).behaviour
	}
	return found
}

// conductHeldLocked reports whether r has a standard, and some replica keeps to it.
func (p *Pool) conductHeldLocked(r *replica) bool { return p.votesLocked(r, *p.standardLocked(r)) > 0 }

func (p *Pool) votesLocked(r *replica, b engine.Behaviour) (votes int) {
	for _, o := range p.kinLocked(r) {
		if b != (engine.Behaviour{}) && o.conduct.Behaviour != (engine.Behaviour{}) && b.Differences(o.conduct.Behaviour) == nil {
			votes++
		}
	}
	return votes
}

// electConductLocked makes the commonest behaviour the standard; a tie goes to
// the replica listed first.
func (p *Pool) electConductLocked(r *replica) {
	winner := slices.MaxFunc(append(p.kinLocked(r), r), func(a, b *replica) int {
		return p.votesLocked(r, a.conduct.Behaviour) - p.votesLocked(r, b.conduct.Behaviour)
	})
	*p.standardLocked(r) = winner.conduct.Behaviour
}

// judgeConductLocked gives an odd replica a lineage of its own, so that even
// once it is accepted no answer moves between it and the others.
func (p *Pool) judgeConductLocked(r *replica) error {
	c := &r.conduct
	c.mark, c.drift = "", p.standardLocked(r).Differences(c.Behaviour)
	if c.drift == nil {
		return nil
	}
	if mark, accepted := c.AcceptedMark(r.fingerprint, p.settings.Accepted); accepted {
		c.mark, c.drift, r.lineage = mark, nil, r.Version+"/"+r.fingerprint+mark
		return nil
	}
	c.mark = c.Mark()
	return p.keepOutLocked(r, c.drift)
}
