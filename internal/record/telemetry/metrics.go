package telemetry

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
)

// PoolState is what a scrape needs to know that no request tells.
type PoolState struct {
	Name    string
	Waiting int
	Desired int
	// Late counts this router's open requests that have already missed the target.
	Late int64
	// InsideTarget, CanLoseOne and Headroom are the status's answers, or nil.
	InsideTarget, CanLoseOne *bool
	Headroom                 *float64
	// Capacity is the requests a second that the serving replicas were measured
	// to carry, or zero if there is no measurement.
	Capacity                     float64
	Warnings                     int
	Ejections, Returns, Restarts int64
	Replicas                     []ReplicaState
	Cache                        CacheState
	HitsEstimated                bool
	// SessionsWaiting wait for room in a cache. ShortOf is "memory", "compute" or empty.
	SessionsWaiting    int
	LongestSessionWait time.Duration
	ShortOf            string
}

// ReplicaState is one replica at a scrape.
type ReplicaState struct {
	Name, State string
	InFlight    int
	Cache       CacheState
}

var replicaStates = []string{"warming", "serving", "unhealthy", "draining", "drained"}

// Metrics serves every pool's metrics and the process's, in Prometheus's formats.
func (t *Telemetry) Metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{t}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8})
}

// states asks for the pools' state, and drops the series of replicas not in it.
func (t *Telemetry) states() []PoolState {
	if t.options.State == nil {
		return nil
	}
	states := t.options.State()
	for _, state := range states {
		if p := t.pool(state.Name); p != nil {
			p.mu.Lock()
			p.counts.keepOnly(state.Replicas)
			p.window.current().supply = Supply{unit.Rate(state.Capacity), state.Cache.HitShare, state.HitsEstimated}
			p.mu.Unlock()
		}
	}
	return states
}

type collector struct{ t *Telemetry }

// Describe sends nothing, which lets the set of series change between scrapes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	out := series{out: metrics, descriptions: map[string]*prometheus.Desc{}}
	late := map[string]int64{}
	for _, state := range c.t.states() {
		late[state.Name] = state.Late
		out.with("pool", state.Name).state(state)
	}
	for name, p := range *c.t.pools.Load() {
		out.with("pool", name).counts(p)
		out.with("pool", name).live(c.t.Live(name), late[name])
	}
	out.with("pool", "").counts(c.t.unrouted)
	out.with("version", c.t.options.Version).gauge("build_info", "Always 1; the label is muster's version.", 1)
	const droppedHelp = "Log lines and spans that could not be written."
	if c.t.log != nil {
		out.with("kind", "log").counter("telemetry_dropped_total", droppedHelp, c.t.log.dropped.Load())
	}
	if c.t.spans != nil {
		out.with("kind", "span").counter("telemetry_dropped_total", droppedHelp, c.t.spans.dropped.Load())
	}
}

func (s series) state(p PoolState) {
	s.gauge("queue_length", "Requests waiting in the router.", float64(p.Waiting))
	s.gauge("late_requests", "Requests still waiting or in flight that have already missed the target.", float64(p.Late))
	s.answer("inside_target", "1 if the pool is inside its target, 0 if not; absent if that is not known.", p.InsideTarget)
	s.answer("can_lose_replica", "1 if the pool could lose a replica now, 0 if not; absent if that is not known.", p.CanLoseOne)
	s.gauge("desired_replicas", "Replicas that the pool should have.", float64(p.Desired))
	s.gauge("warnings", "Warnings that muster status shows.", float64(p.Warnings))
	s.counter("ejections_total", "Times that a replica left the rotation as unhealthy.", uint64(p.Ejections))
	s.counter("returns_total", "Times that an ejected replica came back.", uint64(p.Returns))
	s.counter("restarts_total", "Times that a replica was started again.", uint64(p.Restarts))
	if p.Headroom != nil {
		s.gauge("headroom_ratio", "Share of the capacity that demand and open requests leave.", *p.Headroom)
	}
	if p.Capacity > 0 {
		s.gauge("capacity_requests_per_second", "Measured rate of one replica times the replicas serving.", p.Capacity)
	}
	s.caches(p)
	for _, r := range p.Replicas {
		s := s.with("replica", r.Name)
		for _, state := range replicaStates {
			is := 0.0
			if state == r.State {
				is = 1
			}
			s.with("state", state).gauge("replica_state", "1 for the state that the replica is in, 0 for the others.", is)
		}
		s.gauge("in_flight", "Requests open on the replica.", float64(r.InFlight))
	}
}

func (s series) answer(name, help string, yes *bool) {
	if yes != nil {
		s.gauge(name, help, map[bool]float64{true: 1}[*yes])
	}
}

func (s series) live(live Live, late int64) {
	s.gauge("demand_requests_per_second", "Arrivals over the last minute, refused ones included.", float64(live.Demand))
	s.gauge("target_ratio", "Share of requests that must meet the target.", live.Percentile/100)
	if share, known := (slo.Recent{Ended: live.Requests, Met: live.Met, Late: late}).Share(); known {
		s.gauge("attainment_ratio", "Share of the last five minutes' requests that met the target, late open ones included.", share)
	}
}

func (s series) counts(p *poolFigures) {
	p.mu.Lock()
	counts := p.counts.clone()
	p.mu.Unlock()
	s.counter("synthetic_requests_total", "Requests of drills, checks and canaries, which no other request metric counts.", counts.synthetic)
	for code, n := range counts.errors {
		s.with("error", code).counter("errors_total", "Requests that ended in an error, by muster's code for it.", n)
	}
	for name, r := range counts.replicas {
		s := s.with("replica", name)
		for e, n := range r.endings {
			s.with("route", e.route).with("outcome", e.outcome).with("code", strconv.Itoa(e.status)).
				counter("requests_total", "Requests that have ended.", n)
		}
		s.counter("target_met_total", "Whole answers inside the target.", r.met)
		s.counter("target_missed_total", "Requests that were late, refused or failed.", r.missed)
		s.counter("retries_total", "Attempts that started over on another replica.", r.retries)
		s.counter("continuations_total", "Cut streams that carried on at another replica.", r.continuations)
		s.counter("input_tokens_total", "Prompt tokens.", r.input)
		s.counter("cached_tokens_total", "Prompt tokens that the engine had cached.", r.cached)
		s.counter("output_tokens_total", "Generated tokens.", r.output)
		s.histogram("ttft_seconds", "Arrival to the first token, for whole answers.", &r.ttft)
		s.histogram("tpot_seconds", "Mean time per output token after the first, for whole answers.", &r.tpot)
		s.histogram("e2e_seconds", "Arrival to the end, for whole answers.", &r.e2e)
		s.histogram("queue_wait_seconds", "Time waited in the router.", &r.queueWaits)
	}
}

// series writes one scrape's metrics with the labels gathered so far.
type series struct {
	out            chan<- prometheus.Metric
	descriptions   map[string]*prometheus.Desc
	labels, values []string
}

func (s series) with(label, value string) series {
	n := len(s.labels)
	s.labels = append(s.labels[:n:n], label)
	s.values = append(s.values[:n:n], strings.ToValidUTF8(value, "?")) // else the Must calls would panic
	return s
}

func (s series) describe(name, help string) *prometheus.Desc {
	if s.descriptions[name] == nil {
		s.descriptions[name] = prometheus.NewDesc("muster_"+name, help, s.labels, nil)
	}
	return s.descriptions[name]
}

func (s series) gauge(name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.GaugeValue, value, s.values...)
}

func (s series) counter(name, help string, value uint64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.CounterValue, float64(value), s.values...)
}

func (s series) histogram(name, help string, h *histogram) {
	count, buckets := h.cumulative()
	s.out <- prometheus.MustNewConstHistogram(s.describe(name, help), count, h.seconds, buckets, s.values...)
}
