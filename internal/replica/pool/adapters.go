package pool

import (
	"context"
	"slices"
	"strings"
	"time"

	"muster/internal/base/pause"
	"muster/internal/replica/engine"
)

// listingWait bounds the wait for the replicas to list their adapters. A busy
// engine can take over a second, and a model that is not listed in time is refused.
const listingWait = 4 * time.Second

// follow keeps up with a serving replica: with its adapters at every probe, and
// with all that it is when due, or when its adapters have changed.
func (p *Pool) follow(ctx context.Context, r *replica) {
	began := p.now()
	p.mu.Lock()
	was, age := r.identity, began-r.identifiedAt
	due := age >= identifyInterval || r.doubted && age >= probeInterval
	p.unlock()
	if !due && was.Kind.Traits().LoadsAdapters {
		listCtx, cancel := context.WithTimeout(ctx, listingWait)
		adapters, err := r.engine.ListAdapters(listCtx)
		cancel()
		due = err == nil && !slices.Equal(adapters, was.NamedAdapters())
	}
	if due {
		p.reidentify(ctx, r)
	}
	p.mu.Lock()
	defer p.unlock()
	r.listedAt = began
	p.announceLocked()
}

// Relist asks the serving replicas for their adapters now, so that one which
// has just been loaded is known. Calls that come close together share a round.
func (p *Pool) Relist(ctx context.Context) {
	p.mu.Lock()
	asked := p.now()
	behind := func(r *replica) bool {
		return r.sound() && r.identity.Kind.Traits().LoadsAdapters && r.listedAt < asked
	}
	if !slices.ContainsFunc(p.replicas, behind) {
		p.unlock()
		return
	}
	if p.relistAt < asked {
		p.relistAt = max(asked, p.relistAt+retryInterval)
	}
	wait := p.relistAt - asked
	p.unlock()

	ctx, cancel := context.WithTimeout(ctx, listingWait)
	defer cancel()
	pause.For(ctx, wait)
	p.mu.Lock()
	for _, r := range p.replicas {
		if behind(r) {
			signal(r.recheck)
		}
	}
	p.unlock()
	// Those that are late are heard at their next probe.
	_ = p.await(ctx, func() bool { return !slices.ContainsFunc(p.replicas, behind) })
}

// indexAdaptersLocked must follow every change of the replicas' identities.
func (p *Pool) indexAdaptersLocked() {
	var adapters []string
	for _, r := range p.replicas {
		if r.drift == nil {
			adapters = append(adapters, r.identity.NamedAdapters()...)
		}
	}
	slices.Sort(adapters)
	p.adapters = slices.Compact(adapters)
}

// adapterLocked is the adapter that a request for the model needs, if any.
func (p *Pool) adapterLocked(model string) string {
	if len(p.adapters) == 0 {
		return ""
	}
	_, suffix, _ := strings.Cut(model, ":") // SGLang's BASE:ADAPTER
	for _, name := range []string{model, suffix} {
		if _, found := slices.BinarySearch(p.adapters, name); found {
			return name
		}
	}
	return ""
}

// withAdaptersLocked adds to a replica's listing the adapters that only others have.
func (p *Pool) withAdaptersLocked(identity engine.Identity) engine.Identity {
	if len(p.adapters) > len(identity.Adapters) {
		models := slices.DeleteFunc(slices.Clone(identity.Models), func(name string) bool { return slices.Contains(identity.Adapters, name) })
		identity.Models = append(models, p.adapters...)
	}
	return identity
}
