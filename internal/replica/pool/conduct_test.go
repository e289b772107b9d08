package pool

import (
	"context"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/pause"
	"muster/internal/replica/engine"
	"muster/internal/replica/schedule"
)

// tunedEngine is a fakeEngine whose weights can be observed.
type tunedEngine struct {
	*fakeEngine
	odds     string
	takes    time.Duration
	observed int
}

func (e *tunedEngine) Observe(ctx context.Context) (engine.Behaviour, error) {
	e.mu.Lock()
	odds, takes := e.odds, e.takes
	e.observed++
	e.mu.Unlock()
	if !pause.For(ctx, takes) {
		return engine.Behaviour{}, ctx.Err()
	}
	return engine.Behaviour{Odds: strings.Repeat(odds, 12)}, nil
}

// runTuned runs a pool until the test ends. add gives it the engine at a URL.
func runTuned(t *testing.T, settings Settings, engines map[string]*tunedEngine) (p *Pool, add func(name, url, version string)) {
	p = New(Options{Name: "test", Settings: settings, Notify: func(Event) {}, Connect: func(url string) Engine { return engines[url] }})
	var running sync.WaitGroup
	running.Go(func() { p.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return p, func(name, url, version string) {
		engines[url].fakeEngine = &fakeEngine{behaviour: behaviour{identity: engine.Identity{Kind: engine.VLLM, Model: "m"}}}
		if err := p.Add(Member{Name: name, URL: url, Version: version}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestABusyReplicaServesUntestedOnlyWhereNoneWasTested(t *testing.T) {
	for name, c := range map[string]struct {
		peerTakes, takes time.Duration
		serves, drifts   bool
	}{
		"slow, and other weights": {takes: 200 * time.Second, drifts: true},
		"it never answers":        {takes: time.Hour},
		"no replica ever answers": {peerTakes: time.Hour, takes: time.Hour, serves: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			p, add := runTuned(t, Settings{}, map[string]*tunedEngine{"peer": {odds: "A", takes: c.peerTakes}, "busy": {odds: "z", takes: c.takes}})
			add("peer", "peer", "")
			add("busy", "busy", "")
			time.Sleep(20 * time.Minute)
			peer, _ := p.Status().Replica("peer")
			if r, _ := p.Status().Replica("busy"); peer.State != Serving || (r.State == Serving) != c.serves || (len(r.Drift) > 0) != c.drifts {
				t.Errorf("%s: it is %s (%s), and its peer %s", name, r.State, r.Reason, peer.State)
			}
		})
	}
}

// Letters that are close stand for noise.
func TestOtherWeightsUnderOneNameAreKeptOutUntilAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		engines := map[string]*tunedEngine{
			"odd": {odds: "z"}, "r2": {odds: "A", takes: 5 * time.Second}, "r3": {odds: "C", takes: 8 * time.Second},
			"busy": {odds: "A", takes: 45 * time.Second}, "added": {odds: "0"}, "odd again": {odds: "x"},
		}
		settings := Settings{Schedule: schedule.Config{Policy: schedule.LeastInFlight}}
		p, add := runTuned(t, settings, engines)
		expect := func(want map[string]State) Status {
			t.Helper()
			time.Sleep(2 * time.Minute)
			for name, state := range want {
				if r, _ := p.Status().Replica(name); r.State != state || (len(r.Drift) > 0) != (state == Unhealthy) {
					t.Errorf("%s is %s (%s), want %s", name, r.State, r.Reason, state)
				}
			}
			return p.Status()
		}
		for _, name := range []string{"odd", "r2", "r3", "busy"} {
			add(name, name, "v1")
		}
		odd, _ := expect(map[string]State{"odd": Unhealthy, "r2": Serving, "r3": Serving, "busy": Serving}).Replica("odd")
		engines["odd"].set(func(*behaviour) {
			if n := engines["odd"].observed; n > 5 {
				t.Errorf("in two minutes it was observed %d times", n)
			}
		})

		settings.Accepted = []string{odd.Fingerprint}
		p.Configure(settings)
		add("added", "added", "")
		expect(map[string]State{"odd": Serving, "added": Unhealthy})
		if err := p.Remove("odd"); err != nil {
			t.Fatal(err)
		}
		add("odd", "odd again", "v1")
		expect(map[string]State{"odd": Serving})
		p.mu.Lock()
		defer p.unlock()
		lineages := map[string]string{}
		for _, r := range p.replicas {
			lineages[r.Name] = r.lineage
		}
		if lineages["odd"] == lineages["r2"] || lineages["r2"] != lineages["r3"] {
			t.Errorf("answers would move within %v", lineages)
		}
	})
}
