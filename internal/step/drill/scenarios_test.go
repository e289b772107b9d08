package drill

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/traffic/wire"
)

// together runs subtests at once whatever -parallel says: they mostly wait.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

// fragile makes each engine answer 500 when it holds more than four requests.
func fragile(g *rig) {
	g.front = func(replica *sim.Replica) string {
		var held atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.UserAgent() != sim.ProbeAgent {
				defer held.Add(-1)
				if held.Add(1) > 4 {
					http.Error(w, "out of memory", http.StatusInternalServerError)
					return
				}
			}
			replica.ServeHTTP(w, r)
		}))
		g.t.Cleanup(server.Close)
		return server.URL
	}
}

func TestEachScenarioFailsWithoutTheProtectionThatItTests(t *testing.T) {
	// Two scenarios compare speeds, so they run before any other pool of this
	// package shares the cores.
	paced, others := map[string]func(*testing.T){}, map[string]func(*testing.T){}
	cases := []struct {
		scenario string
		setUp    func(*rig)
		remove   func(*rig)
		reason   string
	}{
		{"kill", nil, func(g *rig) { g.noRestart, g.job.StartTimeout = true, time.Second }, "not back at full strength"},
		{"hang", nil, func(g *rig) {
			g.settings.StallTimeout, g.job.Limits.MaxDetection = time.Hour, unit.Seconds(8*time.Second)
		}, "still in rotation after 8s"},
		{"slow", func(g *rig) {
			g.engine.Speed, g.engine.ContextLength, g.job.Phase = 1, 128, unit.Seconds(time.Second)
		},
			func(g *rig) { g.settings.Schedule.Policy, g.noSpeedCheck = schedule.RoundRobin, true }, "stayed in rotation, and was sent"},
		{"drain", nil, func(g *rig) { g.noDrain = true }, "when its drain returned"},
		{"drain-timeout", nil, func(g *rig) { g.noDrainTimeout = true }, "ignored its timeout"},
		{"deploy", nil, func(g *rig) { g.noDrain = true }, "had to move to another replica"},
		{"bad-deploy", nil, func(g *rig) { g.noRollback = true }, "was not rolled back"},
		{"burst", func(g *rig) { fragile(g); g.settings.Schedule.Concurrency, g.job.Peak = 2, 1 },
			func(g *rig) { g.settings.Schedule.Concurrency = 0 }, "failed or refused"},
		{"cold", nil, func(g *rig) { g.noWarmUp = true }, "that it could not answer"},
	}
	var covered []string
	for _, c := range cases {
		covered = append(covered, c.scenario)
		prepare := func(t *testing.T) *rig {
			g := newRig(t, c.scenario)
			if c.setUp != nil {
				c.setUp(g)
			}
			return g
		}
		tests := others
		if c.scenario == "slow" || c.scenario == "burst" {
			tests = paced
		}
		tests[c.scenario+" with"] = func(t *testing.T) {
			if s := prepare(t).want(Passed); s.Hit == 0 || s.Broken() > 0 {
				t.Errorf("the fault hit %d requests, and %d were not whole", s.Hit, s.Broken())
			}
		}
		tests[c.scenario+" without"] = func(t *testing.T) {
			g := prepare(t)
			c.remove(g)
			g.want(Failed, c.reason)
		}
	}
	if !slices.Equal(covered, Names()) {
		t.Errorf("the cases cover %v, and the scenarios are %v", covered, Names())
	}
	together(t, paced)
	t.Parallel()
	together(t, others)
}

func TestAPoolThatIsTooSmallFails(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"one replica, which is left alone": func(t *testing.T) {
			g := newRig(t, "kill")
			g.count = 1
			if g.want(Failed, "too small", "no spare"); len(g.faults) > 0 {
				t.Errorf("the only replica met %v", g.faults)
			}
		},
		"no spare above the sized base": func(t *testing.T) {
			g := newRig(t, "kill")
			g.job.Peak, g.job.Base = 2, 2
			g.want(Failed, "too small", "leaves 1")
		},
		// One replica carries 30/s, whatever the sizing says, and restarts at once. With
		// this many slots, no run of arrivals overloads two replicas or spares one.
		"a sizing that flatters it": func(t *testing.T) {
			g := newRig(t, "kill")
			g.engine = sim.Options{Slots: 12, ServiceTime: 400 * time.Millisecond}
			g.job.Peak, g.job.Base, g.job.Target, g.job.Phase = 50, 1, slo.Target{TTFT: 700 * time.Millisecond}, unit.Seconds(3*time.Second)
			if s := g.run(t.Context()).Scenarios[0]; s.Status != Failed || !slices.ContainsFunc(s.Reasons, containing("clearly under the limit of 90%")) {
				t.Errorf("%s: %v %v %v", s.Status, s.Reasons, s.Notes, s.Row())
			}
		},
	})
}

func TestAPoolThatDoesNotDrainFails(t *testing.T) {
	t.Parallel()
	g := newRig(t, "deploy")
	g.settings.DrainTimeout = time.Nanosecond
	g.want(Failed, "did not drain")
}

func TestStreamsThatCannotBeContinued(t *testing.T) {
	t.Parallel()
	together(t, map[string]func(*testing.T){
		"may end with an error, which is shown": func(t *testing.T) {
			g := newRig(t, "kill")
			g.engine.NoContinue = true
			s := g.want(Passed, "ended with an error event")
			if s.Ended == 0 || s.Failed > 0 || len(s.Problems) != s.Ended || s.Problems[0].Replica != s.Replica || s.Row()[3] == "0" || s.Before.Met != s.Before.Requests {
				t.Errorf("%+v, with %v", s.Figures, s.Problems)
			}
		},
		"fail if the operator says so": func(t *testing.T) {
			g := newRig(t, "kill")
			g.engine.NoContinue, g.job.Limits.RequireContinuation = true, true
			g.want(Failed, "failed or refused")
		},
		"may never end silently": func(t *testing.T) {
			g := newRig(t, "kill")
			g.engine.NoContinue, g.job.Limits.MaxFailed = true, 1000
			g.start()
			g.job.Traffic.URL = dropErrorEvents(t, g.job.Traffic.URL)
			g.want(Failed, "cut with no error")
		},
	})
}

func TestLosingAKindThatPassedItsProbeFails(t *testing.T) {
	t.Parallel()
	g := newRig(t, "kill")
	g.engine.ReasoningTokens = 200
	// The replicas that serve take no token ids, unlike the one that is probed.
	probed := sim.Start(t, g.engine).URL
	g.engine.NoTokenIDs = true
	g.front = func(replica *sim.Replica) string {
		g.probeAt[replica.URL] = probed
		return replica.URL
	}
	if s := g.want(Failed, "of a kind that passed its probe: reasoning"); s.Ended > 0 || s.Problems[0].Kinds != "reasoning" {
		t.Errorf("%+v, with %v", s.Figures, s.Problems)
	}
}

func TestTheVerdictNamesKindsThatWouldBeLost(t *testing.T) {
	failed := wire.Proof{Reason: "it misfits", Fix: "mend it"}
	for want, proof := range map[string]wire.Continuation{
		"": {Chat: true, Reasoning: wire.Proof{Reason: "the model does not reason"}, Structured: wire.Proof{Proved: true}},
		"streams with reasoning or structured output on a failed replica would be lost, since this pool cannot continue them": {Chat: true, Reasoning: failed, Structured: failed},
		"streams on a failed replica would be lost, since this pool cannot continue them":                                     {},
	} {
		proof.ToolCalls.Proved, proof.Choices.Proved = true, true
		if got := (&Report{Kinds: pool.KindTable(proof, pool.KindCounts{})}).Loss(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// dropErrorEvents returns the address of a proxy that ends a stream where the
// router would have sent its error, as a plain balancer does.
func dropErrorEvents(t *testing.T, router string) string {
	target, _ := url.Parse(router)
	proxy, transport := httputil.NewSingleHostReverseProxy(target), &http.Transport{}
	proxy.Transport = transport
	proxy.ModifyResponse = func(r *http.Response) error {
		r.Body = untilError{r.Body}
		return nil
	}
	server := httptest.NewServer(proxy)
	t.Cleanup(func() { server.Close(); transport.CloseIdleConnections() })
	return server.URL
}

type untilError struct{ io.ReadCloser }

func (u untilError) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if containing(`"error"`)(string(p[:n])) {
		return 0, io.EOF
	}
	return n, err
}
