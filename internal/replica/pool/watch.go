package pool

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"muster/internal/base/pause"
	"muster/internal/replica/engine"
	"muster/internal/traffic/h1/upstream"
)

const (
	probeInterval = time.Second
	// retryInterval paces the probes of a replica that is starting or in doubt.
	retryInterval = 100 * time.Millisecond
	// probeTimeout leaves room for SGLang, whose healthy answer takes over 1 s.
	probeTimeout = 5 * time.Second
	// probeFailures in a row eject a replica; a refused connection needs only one.
	probeFailures = 2
	// identifyInterval catches an engine that was swapped between two probes.
	identifyInterval = 30 * time.Second
)

// watch is a replica's own goroutine: it probes it for as long as ctx lasts.
func (p *Pool) watch(ctx context.Context, r *replica) {
	defer r.engine.Close()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() { p.answerChallenges(ctx, r) })
	helpers.Go(func() { p.scrape(ctx, r) })
	helpers.Go(func() { p.retryProof(ctx, r) })
	if r.PID != 0 {
		helpers.Go(func() { p.watchCPU(ctx, r) })
	}

	failures, attempts := 0, 0
	for {
		wait := probeInterval
		if !p.passing(r) {
			p.warm(ctx, r)
			attempts++
			// Quick at first, since most restarts are; then no faster than probes.
			wait, failures = min(retryInterval*time.Duration(1+attempts/30), probeInterval), 0
		} else if attempts = 0; !p.probe(ctx, r, failures+1) {
			wait, failures = retryInterval, failures+1
		} else {
			failures = 0
			p.follow(ctx, r)
		}
		if !pause.OrWake(ctx, wait, r.recheck) {
			return
		}
	}
}

func (p *Pool) passing(r *replica) bool {
	p.mu.Lock()
	defer p.unlock()
	return r.health == HealthPassing
}

// probe asks the engine's health route, and acts on the answer, which would be
// the nth failure in a row. It reports whether the replica passed.
func (p *Pool) probe(ctx context.Context, r *replica, nth int) bool {
	began := p.now()
	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := r.engine.Probe(probeCtx)
	if ctx.Err() != nil {
		return false
	}
	p.mu.Lock()
	defer p.unlock()
	now := p.now()
	r.probeSilent = timedOut(err)
	switch {
	case err == nil:
		r.life.checkedAt = began
		p.judgeStrikesLocked(now, r)
		p.announceLocked()
	case errors.Is(err, syscall.ECONNREFUSED):
		p.ejectDeadLocked(now, r, "its probe was refused: "+err.Error())
	case nth < probeFailures, upstream.IsLocal(err): // The router's own lack of sockets says nothing of a replica.
	case !r.probeSilent && !p.anotherServesLocked(r) && r.tookAt != 0 && now-r.tookAt < probeTimeout:
		// An overload can fail every replica's probe. The last stays while it answers new requests.
	case !r.probeSilent:
		p.ejectDeadLocked(now, r, "its probe fails: "+err.Error())
	case len(r.leases) == 0 && r.lastOutput() < began:
		// A replica with work is judged by its progress instead: a burst can
		// starve the probe of an engine that is well.
		if !r.challenged {
			r.challenged, r.challengedAt, r.challengedFor, r.quietFrom = true, now, began, began
		}
	}
	return err == nil
}

func timedOut(err error) bool {
	var netErr net.Error
	return errors.As(err, &netErr) && netErr.Timeout()
}

// answerChallenges makes the one-token generations that silence asks for. One
// stays open for as long as it takes, since its answer ends the silence.
func (p *Pool) answerChallenges(ctx context.Context, r *replica) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.challenge:
		}
		p.mu.Lock()
		wanted := r.challenged && r.lastOutput() <= r.challengedFor
		p.unlock()
		if !wanted {
			continue
		}
		err := p.generateToken(ctx, r)
		p.mu.Lock()
		// An error is an answer too: the engine is turning, and what it makes of
		// requests is judged by their endings.
		if !timedOut(err) && !errors.Is(err, context.Canceled) {
			r.quietFrom = p.now()
		}
		p.unlock()
	}
}

// generateToken asks the engine for one token. The first request keeps its place
// in the engine's queue. But an engine that recovers from a hang may never answer
// what it was holding, so a second one is made afresh from time to time.
func (p *Pool) generateToken(ctx context.Context, r *replica) error {
	return p.generate(ctx, r, func(ctx context.Context) error {
		ctx, answered := context.WithCancel(ctx)
		var again sync.WaitGroup
		generated := false
		again.Go(func() {
			generated = askAgain(ctx, r.engine)
			answered()
		})
		err := r.engine.Generate(ctx)
		answered()
		if again.Wait(); generated {
			return nil
		}
		return err
	})
}

// askAgain reports whether a token came before ctx ended.
func askAgain(ctx context.Context, e Engine) bool {
	began := time.Now()
	for wait := probeTimeout; pause.For(ctx, wait); wait = probeInterval {
		attempt, cancel := context.WithTimeout(ctx, max(probeTimeout, time.Since(began)/4))
		err := e.Generate(attempt)
		cancel()
		if err == nil {
			return true
		}
	}
	return false
}

// generate runs work of the pool's own on the engine. A drained replica is sent
// none, and the end of a drain cancels what is running.
func (p *Pool) generate(ctx context.Context, r *replica, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, longestSilence)
	defer cancel()
	p.mu.Lock()
	if r.lifecycle == LifecycleDrained || r.lifecycle == LifecycleDraining && len(r.leases) == 0 {
		p.unlock()
		return context.Canceled
	}
	r.generating[&cancel] = struct{}{}
	p.unlock()
	err := work(ctx)
	p.mu.Lock()
	defer p.unlock()
	delete(r.generating, &cancel)
	p.announceLocked()
	return err
}

// scrape tells the scheduler of load that came by another way.
func (p *Pool) scrape(ctx context.Context, r *replica) {
	for wait := probeInterval; pause.For(ctx, wait); {
		p.mu.Lock()
		routable, kind, before := r.routable, r.identity.Kind, len(r.leases)+len(r.generating)
		p.unlock()
		if wait = kind.ScrapeInterval(); !routable || wait == 0 {
			wait = probeInterval
			continue
		}
		loadCtx, cancel := context.WithTimeout(ctx, probeTimeout)
		load, err := r.engine.Load(loadCtx)
		cancel()
		p.mu.Lock()
		r.outside = 0
		if now := p.now(); err == nil && !r.gone {
			r.hits.note(now, load)
			// Requests of ours that ended during the scrape are not someone else's.
			ours := max(before, len(r.leases)+len(r.generating))
			r.outside = max(load.Running+load.Waiting-ours, 0)
			p.scheduler.Outside(now, r.id, max(load.Running-(ours-len(r.leases)), 0), load.Waiting)
			p.dispatchLocked(now)
		}
		p.unlock()
		if errors.Is(err, engine.ErrNoMetrics) {
			wait = identifyInterval
		}
	}
}
