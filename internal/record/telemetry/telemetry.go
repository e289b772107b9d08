// Package telemetry turns the router's request records into metrics, an access
// log, spans and each pool's live figures. Observing a request takes one short
// lock and does no I/O; whatever is written anywhere is written by Run.
package telemetry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/slo"
	"muster/internal/record/store"
)

// Options configures a Telemetry. The zero Options keeps metrics and live figures only.
type Options struct {
	// Version is muster's, for muster_build_info and for spans.
	Version string
	// AccessLog is a path, "-" for standard error, or empty for no log.
	AccessLog string
	// OTLPEndpoint is a collector's URL, or empty for no spans. OTLPSample is
	// the share of requests traced, where the client has not decided.
	OTLPEndpoint string
	OTLPSample   float64
	// State reports every pool at each scrape. It may call Live.
	State func() []PoolState
	// SaveDemand stores finished steps of a pool's demand curve. Steps that it
	// fails to store are offered again.
	SaveDemand func(ctx context.Context, pool string, steps ...store.Bucket) error
	// History may be nil.
	History History
}

// Telemetry observes requests. It is safe for concurrent use.
type Telemetry struct {
	options Options
	log     *accessLog // nil if off
	spans   *spans     // nil if off
	// unrouted counts the requests that were refused before they had a pool.
	unrouted        *poolFigures
	demand, history trouble

	mu    sync.Mutex // orders the writers of pools
	pools atomic.Pointer[map[string]*poolFigures]
}

// poolFigures is all that is known of one pool's requests.
type poolFigures struct {
	mu     sync.Mutex
	target slo.Target
	counts counts
	window window
	use    keyUse
	// savedUntil is the Unix second before which the History has every minute.
	savedUntil int64
}

// New checks that the access log can be written. Call SetPool for each pool, and Run.
func New(options Options) (*Telemetry, error) {
	t := &Telemetry{options: options, unrouted: &poolFigures{}}
	t.pools.Store(&map[string]*poolFigures{})
	var err error
	if options.AccessLog != "" {
		if t.log, err = newAccessLog(options.AccessLog); err != nil {
			return nil, err
		}
	}
	if options.OTLPEndpoint != "" {
		if t.spans, err = newSpans(options); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// SetPool starts to watch a pool, or changes the target that judges its requests.
func (t *Telemetry) SetPool(name string, target slo.Target) {
	t.editPools(func(pools map[string]*poolFigures) {
		if pools[name] == nil {
			pools[name] = &poolFigures{window: newWindow(time.Now()), use: keyUse{}}
		}
		p := pools[name]
		p.mu.Lock()
		defer p.mu.Unlock()
		p.target = target
	})
}

// RemovePool forgets a pool and its series.
func (t *Telemetry) RemovePool(name string) {
	t.editPools(func(pools map[string]*poolFigures) { delete(pools, name) })
}

func (t *Telemetry) editPools(edit func(map[string]*poolFigures)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pools := maps.Clone(*t.pools.Load())
	edit(pools)
	t.pools.Store(&pools)
}

func (t *Telemetry) pool(name string) *poolFigures { return (*t.pools.Load())[name] }

// Arrived counts one request as demand, before it is admitted or refused. The
// caller leaves out muster's own traffic.
func (t *Telemetry) Arrived(pool string) {
	if p := t.pool(pool); p != nil {
		now := time.Now()
		p.mu.Lock()
		p.window.arrive(now)
		p.mu.Unlock()
	}
}

// Observe records a request that has ended. It never blocks on I/O, and keeps
// no reference to r. judged says that the request tells how the pool serves its
// clients, and met that it was inside the target.
func (t *Telemetry) Observe(r *Request) (judged, met bool) {
	p := t.pool(r.Pool)
	if p == nil {
		p = t.unrouted
	}
	p.mu.Lock()
	judged, met = r.judged(p.target), p.target.Met(r.Sample)
	p.counts.add(r, judged, met)
	if p != t.unrouted && !r.Synthetic && r.Caller != "" {
		p.use.add(r.use())
	}
	if p != t.unrouted && judged {
		p.window.finish(r, met, p.target.TPOT > 0 && r.Stream && r.Sample.OutputTokens == 0)
	}
	p.mu.Unlock()
	if t.log != nil {
		t.log.add(r)
	}
	if t.spans != nil {
		t.spans.add(r)
	}
	return judged, met
}

// judged leaves out what is the client's fault. A client that gave up on an
// answer which was already late is the pool's.
func (r *Request) judged(target slo.Target) bool {
	gaveUp := r.Sample.Outcome == slo.TimedOut && (target.Exceeds(r.Sample, slo.TTFT) || target.Exceeds(r.Sample, slo.E2E))
	return !r.Synthetic && (!r.ClientFault || gaveUp)
}

// outcome is the Sample's, unless the client was at fault.
func (r *Request) outcome() string {
	if r.ClientFault {
		return "client-fault"
	}
	return string(r.Sample.Outcome)
}

// Live sums up a pool's recent requests. It is zero for an unknown pool.
func (t *Telemetry) Live(pool string) Live {
	p := t.pool(pool)
	if p == nil {
		return Live{}
	}
	now := time.Now()
	p.mu.Lock()
	recent, percent := p.window.snapshot(now), p.target.Percent()
	p.mu.Unlock()
	return recent.live(now, percent)
}

// Recent is the evidence from a pool's requests that have ended. The caller adds the Late ones.
func (t *Telemetry) Recent(pool string) slo.Recent {
	p := t.pool(pool)
	if p == nil {
		return slo.Recent{}
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.window.recent(now)
}

// Demand is a pool's arrivals a second over the last span, of at most 15
// minutes. It is not known unless the whole span was observed.
func (t *Telemetry) Demand(pool string, span time.Duration) (perSecond float64, known bool) {
	p := t.pool(pool)
	if p == nil {
		return 0, false
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.window.advance(now)
	return p.window.rate(now, span)
}

// Troubles says what cannot be written at present, one sentence each.
func (t *Telemetry) Troubles() []string {
	troubles := []string{t.demand.describe("the demand curve is not being saved")}
	if troubles[0] == "" { // One store holds both.
		troubles[0] = t.history.describe("the dashboard's history is not being saved")
	}
	if t.log != nil {
		troubles = append(troubles, t.log.trouble.describe("the access log is losing lines"))
	}
	if t.spans != nil {
		troubles = append(troubles, t.spans.trouble.describe("spans are not reaching the collector"))
	}
	return slices.DeleteFunc(troubles, func(s string) bool { return s == "" })
}

// Run writes the log, the spans and the demand curve until ctx ends, and then
// what is left of them. End ctx after the router has stopped, and before the
// store closes.
func (t *Telemetry) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	if t.log != nil {
		wg.Go(func() { every(ctx, logFlushEvery, func(context.Context, bool) { t.log.flush() }) })
	}
	if t.spans != nil {
		wg.Go(func() { t.spans.run(ctx) })
	}
	wg.Go(func() { every(ctx, Step, t.saveDemand) })
	if t.options.History != nil {
		wg.Go(func() { every(ctx, Step, t.saveHistory) })
	}
	// Apart from saving, which may wait for the store: a window that is not
	// advanced for long takes that time as unobserved.
	every(ctx, Step, func(_ context.Context, last bool) {
		for name := range *t.pools.Load() {
			t.Demand(name, Step)
		}
		if !last {
			t.states()
		}
	})
}

// writeTimeout bounds each write to the store or the collector, the last ones included.
const writeTimeout = 3 * time.Second

// every calls work at each interval, and once more when ctx ends.
func every(ctx context.Context, interval time.Duration, work func(ctx context.Context, last bool)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			last = true
		}
		bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeTimeout)
		work(bounded, last)
		cancel()
	}
}

func (t *Telemetry) saveDemand(ctx context.Context, last bool) {
	var failure error
	for name, p := range *t.pools.Load() {
		p.mu.Lock()
		steps := p.window.takeDemand(time.Now(), last)
		p.mu.Unlock()
		if len(steps) == 0 || t.options.SaveDemand == nil {
			continue
		}
		if err := t.options.SaveDemand(ctx, name, steps...); err != nil {
			failure = err
			p.mu.Lock()
			p.window.returnDemand(steps)
			p.mu.Unlock()
		}
	}
	t.demand.set(failure)
}

// trouble is the result of the latest attempt to write somewhere.
type trouble struct{ err atomic.Pointer[error] }

func (t *trouble) set(err error) { t.err.Store(&err) }

func (t *trouble) describe(effect string) string {
	if err := t.err.Load(); err != nil && *err != nil {
		return fmt.Sprintf("%s: %v", effect, *err)
	}
	return ""
}
