package sim

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// pacer decides when each job's tokens appear in real time.
type pacer interface {
	// submit queues j. leave frees its place, and must be called exactly once.
	submit(j *job) (leave func())
	// run does the pacer's own work until ctx ends.
	run(ctx context.Context)
	load() (running, waiting int, kv float64)
}

// job is one request's place in a pacer. Only counts cross between the two,
// so a client that reads slowly holds up nobody else.
type job struct {
	sequence       Sequence
	tokens, cached atomic.Int64
	done           atomic.Bool
	wake           chan struct{}
	counted        bool // in the server's totals; guarded by the pacer
}

func newJob(p prompt, outputTokens int) *job {
	return &job{
		sequence: Sequence{InputTokens: p.tokens, OutputTokens: outputTokens, Blocks: p.blocks},
		wake:     make(chan struct{}, 1),
	}
}

func (j *job) report(tokens int, done bool) {
	j.tokens.Store(int64(tokens))
	j.done.Store(done)
	signal(j.wake)
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// clock sleeps through simulated durations, heeding speed and faults. It
// keeps to a schedule, so that late timers do not add up.
type clock struct {
	server *Server
	due    time.Time
}

// maxLag is the most that a clock catches up. Beyond it, as after a hang or
// SIGSTOP, time is lost, as it would be on a real engine.
const maxLag = 100 * time.Millisecond

// sleep reports false if ctx ended first.
func (c *clock) sleep(ctx context.Context, d time.Duration) bool {
	faults, _ := c.server.currentFaults()
	d = time.Duration(float64(d) * max(faults.Slowdown, 1) / c.server.options.Speed)
	now := time.Now()
	if now.Sub(c.due) > maxLag {
		c.due = now
	}
	if c.due = c.due.Add(d); c.due.After(now) {
		select {
		case <-time.After(c.due.Sub(now)):
		case <-ctx.Done():
		}
	}
	return c.server.awaitUnhung(ctx)
}

// stepPacer runs a Batcher against the wall clock.
type stepPacer struct {
	server  *Server
	arrived chan struct{}

	mu      sync.Mutex
	batcher *Batcher
	jobs    map[*Sequence]*job
}

func newStepPacer(s *Server) *stepPacer {
	return &stepPacer{
		server: s, arrived: make(chan struct{}, 1),
		batcher: NewBatcher(s.options.Costs), jobs: map[*Sequence]*job{},
	}
}

func (p *stepPacer) submit(j *job) func() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.jobs[&j.sequence] = j
	p.batcher.Add(&j.sequence)
	signal(p.arrived)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.jobs, &j.sequence)
		p.batcher.Remove(&j.sequence)
	}
}

func (p *stepPacer) run(ctx context.Context) {
	for {
		select {
		case <-p.arrived:
		case <-ctx.Done():
			return
		}
		c := clock{server: p.server}
		for {
			p.mu.Lock()
			idle := p.batcher.Idle()
			d, events := p.batcher.Step()
			p.mu.Unlock()
			if idle || !c.sleep(ctx, d) {
				break
			}
			p.publish(events)
		}
	}
}

func (p *stepPacer) publish(events []Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range events {
		if j := p.jobs[e.Sequence]; j != nil {
			p.count(j)
			if e.Done {
				j.report(e.Sequence.output(), true)
				delete(p.jobs, e.Sequence)
			}
		}
	}
	for _, s := range p.batcher.decoding {
		p.jobs[s].report(p.batcher.Generated(s), false)
	}
}

// count notes, once, how much of a job's prompt was cached.
func (p *stepPacer) count(j *job) {
	if j.counted {
		return
	}
	j.counted = true
	p.server.promptTokens.Add(int64(j.sequence.InputTokens))
	p.server.cachedTokens.Add(int64(j.sequence.CachedTokens))
	if !p.server.options.NoCachedTokens {
		j.cached.Store(int64(j.sequence.CachedTokens))
	}
}

func (p *stepPacer) load() (running, waiting int, kv float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The batcher is a step ahead: it has dropped the jobs that this step ends.
	return len(p.jobs) - p.batcher.Waiting(), p.batcher.Waiting(), p.batcher.KV()
}

// slotPacer is the textbook queue: a number of slots, a fixed service time,
// first come first served.
type slotPacer struct {
	server  *Server
	slots   chan struct{}
	waiting atomic.Int64
}

func (p *slotPacer) submit(j *job) func() {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	p.waiting.Add(1)
	wg.Go(func() {
		select {
		case p.slots <- struct{}{}:
			p.waiting.Add(-1)
			p.serve(ctx, j)
			<-p.slots
		case <-ctx.Done():
			p.waiting.Add(-1)
		}
	})
	return func() {
		cancel()
		wg.Wait()
	}
}

func (p *slotPacer) serve(ctx context.Context, j *job) {
	c := clock{server: p.server}
	total := j.sequence.output()
	gaps := max(total-1, 1)
	if !c.sleep(ctx, 0) {
		return
	}
	for n := 1; n <= gaps; n++ {
		j.report(n, false)
		if !c.sleep(ctx, p.server.options.ServiceTime/time.Duration(gaps)) {
			return
		}
	}
	j.report(total, true)
}

func (p *slotPacer) run(ctx context.Context) { <-ctx.Done() }

func (p *slotPacer) load() (running, waiting int, kv float64) {
	return len(p.slots), int(p.waiting.Load()), float64(len(p.slots)) / float64(cap(p.slots))
}
