package pool

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/pause"
	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/wire"
)

// behaviour is what a fake engine does now.
type behaviour struct {
	// kindsTake is how long the probe of its last kind takes.
	kindsTake time.Duration

	identity              engine.Identity
	down, loading         bool
	frozen, probeSilent   bool
	identifyErr, proofErr error
	probeErr              error
	proofHangs            bool
	// forgetful never answers a generation that it took while frozen.
	forgetful                bool
	load                     *engine.Load // nil if it has no metrics
	loadErr                  error
	generations, proofsTaken int
	// onWarmUp may change the behaviour, and gives the request's time and result.
	onWarmUp func(b *behaviour, name string) (time.Duration, error)
	warmUps  []string
}

// fakeEngine answers the pool's probes in virtual time.
type fakeEngine struct {
	mu sync.Mutex
	behaviour
}

func (e *fakeEngine) set(change func(*behaviour)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change(&e.behaviour)
}

func (e *fakeEngine) get() behaviour {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.behaviour
}

func (e *fakeEngine) answer(ctx context.Context, silent func(behaviour) bool) error {
	for {
		switch b := e.get(); {
		case b.down:
			return fmt.Errorf("dial: %w", syscall.ECONNREFUSED)
		case b.loading:
			return errors.New("503 Loading model")
		case !silent(b):
			return nil
		}
		if !pause.For(ctx, 50*time.Millisecond) {
			return ctx.Err()
		}
	}
}

func (e *fakeEngine) Probe(ctx context.Context) error {
	return errors.Join(e.answer(ctx, func(b behaviour) bool { return b.probeSilent }), e.get().probeErr)
}

func (e *fakeEngine) Identify(ctx context.Context) (engine.Identity, error) {
	return e.get().identity, errors.Join(e.Probe(ctx), e.get().identifyErr)
}

func (e *fakeEngine) Generate(ctx context.Context) error {
	e.set(func(b *behaviour) { b.generations++ })
	lost := e.get().frozen && e.get().forgetful
	return e.answer(ctx, func(b behaviour) bool { return b.frozen || lost })
}

func (e *fakeEngine) ProbeContinuation(ctx context.Context, known wire.Continuation, patience time.Duration) (wire.Continuation, error) {
	e.set(func(b *behaviour) { b.proofsTaken++ })
	if e.get().proofHangs {
		<-ctx.Done()
		return wire.Continuation{}, ctx.Err()
	}
	if err := e.get().proofErr; err != nil {
		return wire.Continuation{}, err
	}
	if takes := e.get().kindsTake; patience > 0 && takes > patience {
		time.Sleep(patience)
		return wire.Continuation{Chat: true, ToolCalls: wire.Proof{Proved: true}}, engine.ErrProbeSlow
	} else if takes > 0 {
		time.Sleep(takes)
		known.Reasoning.Proved = true
	}
	known.Chat = true
	return known, nil
}

func (e *fakeEngine) WarmUp(ctx context.Context, request engine.WarmUp) (err error) {
	var takes time.Duration
	e.set(func(b *behaviour) {
		if b.warmUps = append(b.warmUps, request.Name); b.onWarmUp != nil {
			takes, err = b.onWarmUp(b, request.Name)
		}
	})
	pause.For(ctx, takes)
	return err
}

func (e *fakeEngine) ListAdapters(ctx context.Context) ([]string, error) {
	return e.get().identity.NamedAdapters(), e.Probe(ctx)
}

func (e *fakeEngine) Load(context.Context) (engine.Load, error) {
	if b := e.get(); b.load != nil {
		return *b.load, b.loadErr
	}
	return engine.Load{}, engine.ErrNoMetrics
}

func (e *fakeEngine) CountTokens(context.Context, string) (int, error) {
	return 0, engine.ErrNoTokenizer
}
func (e *fakeEngine) Close() {}

// rig is a running pool of fake engines, each named as its URL is.
type rig struct {
	*Pool
	t       *testing.T
	engines map[string]*fakeEngine

	eventsMu sync.Mutex
	heard    []Event
}

// inRig runs test in virtual time, on a pool whose named replicas are serving.
func inRig(t *testing.T, settings Settings, names []string, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g := &rig{t: t, engines: map[string]*fakeEngine{}}
		if settings.Schedule.Policy == "" {
			settings.Schedule.Policy = schedule.LeastInFlight
		}
		g.Pool = New(Options{
			Name: "test", Settings: settings,
			Connect: func(url string) Engine { return g.engines[url] },
			Notify: func(e Event) {
				g.eventsMu.Lock()
				defer g.eventsMu.Unlock()
				g.heard = append(g.heard, e)
			},
		})
		for _, name := range names {
			g.add(name, "", func(*behaviour) {})
		}
		ctx, cancel := context.WithCancel(t.Context())
		var running sync.WaitGroup
		running.Go(func() { g.Run(ctx) })
		defer running.Wait()
		defer cancel()
		g.pass(listingTime)
		test(g)
	})
}

var abc = []string{"a", "b", "c"}

func (g *rig) add(name, version string, prepare func(*behaviour)) *fakeEngine {
	return g.addMember(Member{Name: name, URL: name, Version: version}, prepare)
}

func (g *rig) addMember(m Member, prepare func(*behaviour)) *fakeEngine {
	g.t.Helper()
	e := &fakeEngine{behaviour: behaviour{identity: engine.Identity{Kind: engine.VLLM, Model: "m", ContextLength: 4096}}}
	prepare(&e.behaviour)
	g.engines[m.Name] = e
	if err := g.Add(m); err != nil {
		g.t.Fatal(err)
	}
	return e
}

func (g *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (g *rig) replica(name string) ReplicaStatus {
	r, _ := g.Status().Replica(name)
	return r
}

func (g *rig) expect(name string, want State) {
	g.t.Helper()
	if r := g.replica(name); r.State != want {
		g.t.Fatalf("%s is %s (%s), want %s", name, r.State, r.Reason, want)
	}
}

func (g *rig) eventsOf(kind EventKind) (events []Event) {
	synctest.Wait()
	g.eventsMu.Lock()
	defer g.eventsMu.Unlock()
	for _, e := range g.heard {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events
}

func (g *rig) acquire(req Request) *Lease {
	g.t.Helper()
	l, err := g.Acquire(g.t.Context(), req)
	if err != nil {
		g.t.Fatal(err)
	}
	return l
}

// streamOn opens a stream that has had its first token.
func (g *rig) streamOn(name string) *Lease {
	g.t.Helper()
	l := g.acquire(Request{Pin: name, Stream: true})
	l.FirstToken()
	return l
}

func (g *rig) refused(req Request, want Reason) {
	g.t.Helper()
	l, err := g.Acquire(g.t.Context(), req)
	if err == nil {
		g.t.Fatalf("it went to %s, want the refusal %s", l.Name(), want)
	}
	if refusal, ok := errors.AsType[*Refusal](err); !ok || refusal.Reason != want || refusal.RetryAfter <= 0 {
		g.t.Fatalf("got %#v, want the refusal %s with a time to retry after", err, want)
	}
}

func end(l *Lease, ending Ending) *Lease {
	l.Release(Result{Ending: ending, Evidence: string(ending)})
	return l
}
