package pages

import (
	"math"
	"testing"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/record/telemetry"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/drill"
	"muster/internal/step/measure"
	"muster/internal/step/route/keys"
	"muster/internal/step/size"
	"muster/internal/traffic/workload"
)

var (
	alice    = store.Actor{Credential: store.Owner, Declared: "Alice"}
	operator = Viewer{Visitor: keys.Owner("Alice")}
	morning  = time.Date(2026, 3, 2, 9, 0, 0, 0, time.UTC)
	target   = slo.Target{TTFT: 2 * time.Second, TPOT: 80 * time.Millisecond}
	v1       = drain.Version{ID: "v1", Command: []string{"llama-server", "-m", "/srv/models/a.gguf", "--port", "{port}"}}
	v2       = drain.Version{ID: "v2", Command: []string{"llama-server", "-m", "/srv/models/b.gguf", "--port", "{port}"}}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func seconds(s float64) unit.Seconds { return unit.Seconds(s * float64(time.Second)) }

// history builds a thread, a minute between entries.
type history struct {
	testing.TB
	Reader
	now time.Time
}

func newHistory(t testing.TB) *history {
	s := must(store.Open(t.Context(), t.TempDir()))
	t.Cleanup(func() { s.Close() })
	return &history{TB: t, Reader: Reader{Store: s}, now: morning}
}

func (h *history) add(kind store.Kind, summary string, data any, restsOn ...int64) int64 {
	h.now = h.now.Add(time.Minute)
	return must(h.Store.Append(h.Context(), store.Entry{Time: h.now, Kind: kind, Actor: alice, Summary: summary, Data: store.Encode(data), RestsOn: restsOn})).ID
}

func (h *history) notes(n int) {
	entries := make([]store.Entry, n)
	for i := range entries {
		entries[i] = store.Entry{Kind: store.KindNote, Actor: alice, Summary: "a note"}
	}
	if err := h.Store.AppendAll(h.Context(), entries); err != nil {
		h.Fatal(err)
	}
}

// fiveSteps adds entries 1 to 5.
func (h *history) fiveSteps() *history {
	m, s := measurement(), sizing()
	h.add(store.KindMeasurement, m.Summary(), m)
	h.add(store.KindSizing, s.Summary(), s, 1)
	h.add(store.KindConfiguration, "Serving 4 replicas on 127.0.0.1:8080.", listing(v1), 1, 2)
	h.add(store.KindDrain, "Drained r2 in 3.2s.", drain.DrainReport{Replica: "r2", Cause: "drain", Timeout: seconds(60), InFlight: 3, Drain: seconds(3.2)})
	h.add(store.KindDrill, "The drill passed.", drilled(true), 2)
	return h
}

func (h *history) deploy(from, to drain.Version, result drain.Result) {
	h.add(store.KindDeploy, "Deployed a new version on 4 replicas in 2m10s.", drain.DeployReport{Action: "deploy", Result: result, From: from, To: to, Replicas: 4})
}

func (h *history) html(q store.Query) string {
	q.Limit = PageSize
	return string(must(Render(must(h.Thread(h.Context(), q)), operator)))
}

func measurement() *measure.Measurement {
	m := &measure.Measurement{
		Date: morning, Rate: 40.0 / 60, Target: target, Confidence: measure.Estimated, Binding: "ttft", Concurrency: 6,
		Fitted: 46.0 / 60, FitError: 0.06, PrefillPerS: 2400, LongestGeneration: seconds(14), Mix: workload.FixedMix(512, 128),
		Engine: engine.Identity{Kind: engine.LlamaCpp, Version: "b9222", Model: "/srv/models/a.gguf"}, Command: v1.Command, Version: v1.ID,
		Budget: seconds(600), Took: seconds(571), Requests: 412,
	}
	for perMinute := 10.0; perMinute <= 60; perMinute += 10 {
		queue := math.Pow(perMinute/45, 4)
		m.Curve = append(m.Curve, measure.Point{
			Rate: unit.Rate(perMinute / 60), Requests: 60, Ramp: perMinute == 10,
			TTFT: measure.Spread{Median: seconds(0.25 + queue/2), Tail: seconds(0.4 + 1.7*queue)},
			TPOT: measure.Spread{Median: seconds(0.02 + perMinute/2000), Tail: seconds(0.03 + perMinute/1300)},
		})
	}
	return m
}

func sizing() *size.Sizing {
	demand := &size.Demand{
		Source: "monday.csv", Format: "csv", Rows: 91000, Start: morning.Add(-33 * time.Hour), Duration: seconds(86400), Mean: 1.1, Window: seconds(60),
		Peaks: []size.WindowPeak{{Window: seconds(10), TooCoarse: true}, {Window: seconds(60), Rate: 1.9, Base: 3}}, Curve: size.Plot{Step: seconds(180)},
	}
	for i := range 480 {
		rate := new(1.1 - 0.7*math.Cos(float64(i)/76) + 0.1*math.Sin(float64(i*i)))
		if i/20 == 3 {
			rate = nil
		}
		demand.Curve.Rates = append(demand.Curve.Rates, rate)
	}
	return &size.Sizing{
		Replicas: 4, Base: 3, Spare: 1, Peak: 1.9, PerReplica: 40.0 / 60, Sum: "114/min ÷ 40/min = 2.85, rounded up to 3, + 1 spare = 4 replicas",
		Measurement: &size.Basis{Entry: 1, Date: morning, Label: "estimate"}, Demand: demand,
	}
}

func listing(v drain.Version) config.InForce {
	return config.InForce{Settings: []config.Value{
		{Key: "listen", Value: "127.0.0.1:8080", Origin: config.Origin{Source: config.FromDefault}, Private: true},
		{Key: "command", Value: printable.Command(v.Command), Origin: config.Origin{Source: config.FromFlag}, Private: true},
		{Key: "policy", Value: "work", Origin: config.Origin{Source: config.FromDefault}},
		{Key: "concurrency", Value: "6", Origin: config.Origin{Source: config.FromArtifact, Where: "measurement #1", Entry: 1}},
	}}
}

func drilled(passed bool) drill.Report {
	timeline := drill.Timeline{Step: seconds(1), Marks: []drill.Mark{{At: seconds(1), Label: "fault"}}}
	timeline.Steps = []drill.Step{{Met: 9, Serving: 4}, {Met: 6, Late: 2, Serving: 3}, {Met: 8, Serving: 4}}
	kill := drill.Scenario{Name: "kill", Passed: passed, Status: drill.Passed, Figures: drill.Figures{Requests: 25}, Timeline: timeline}
	if !passed {
		kill.Status, kill.Reasons = drill.Failed, []string{"r1 was still in rotation after 30s"}
	}
	return drill.Report{Passed: passed, Scenarios: []drill.Scenario{kill, {Name: "deploy", Passed: true, Status: drill.Passed}}}
}

// dashboard has four replicas, of which serving are in rotation.
func dashboard(serving int, demand unit.Rate) Dashboard {
	live := telemetry.Live{Demand: demand, Window: seconds(300), Percentile: 99}
	for i := range 90 {
		load := float64(demand) * (0.6 + 0.4*float64(i)/90 + 0.08*math.Sin(float64(i*i)))
		slow := 0.4 + math.Pow(load/float64(serving)*1.5, 4)
		live.Figures = telemetry.Figures{
			Requests: 400, Met: int64(400 * min(1, 2/slow)), TTFT: telemetry.Latency{Median: seconds(slow / 2), Tail: seconds(slow)},
			TPOT: telemetry.Latency{Median: seconds(0.03), Tail: seconds(0.03 + load/100)},
		}
		live.History = append(live.History, telemetry.Point{Time: morning.Add(time.Duration(i-90) * 10 * time.Second), Demand: unit.Rate(load), Figures: live.Figures})
	}
	facts := api.PoolFacts{
		Settings: &config.Pool{Name: store.DefaultPool, Target: target, Policy: "work", PerReplica: 40.0 / 60},
		Pool:     pool.Status{Serving: serving, DrainTimeout: seconds(60)}, Rollout: drain.Status{Desired: 4, Version: &v1}, Live: live,
		Recent: slo.Recent{Ended: live.Requests, Met: live.Met},
	}
	for i, name := range []string{"r1", "r2", "r3", "r4"} {
		r := pool.ReplicaStatus{Name: name, Pool: store.DefaultPool, URL: "http://127.0.0.1:4100" + name[1:], State: pool.Serving, InFlight: 2 + i%3, Identity: engine.Identity{Model: "a.gguf"}}
		if i >= serving {
			r.State, r.InFlight, r.Reason = pool.Unhealthy, 0, "its 3 streams made no progress for 5s, though /health answers 200"
		}
		facts.Pool.InFlight += r.InFlight
		facts.Pool.Replicas = append(facts.Pool.Replicas, r)
	}
	d := Dashboard{Status: api.Status{ListenURL: "http://127.0.0.1:8080", Version: "0.1.0", Started: morning}, Now: morning, Live: true}
	d.Add(facts)
	return d
}
