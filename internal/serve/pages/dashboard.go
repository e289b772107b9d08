package pages

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
)

// Dashboard is every pool as it is now. Its JSON is the status.
type Dashboard struct {
	api.Status
	Now time.Time `json:"-"`
	// Live makes the page refresh itself.
	Live bool `json:"-"`
}

func (Dashboard) heading() (string, string) { return "dashboard", "Dashboard" }

// poolView is a pool ready to be shown.
type poolView struct {
	api.Pool
	Answers  []answer
	Replicas []replicaView
	Counts   []fact
	Plots    []plot
	UnderWay []underWay
	ScaleURL string
	// Simulated says that the figures come from simulated replicas.
	Simulated bool
}

// answer is one of the operator's three questions.
type answer struct {
	Question, Figure, Detail string
	Tone                     tone
}

type replicaView struct {
	api.Replica
	Badge badge
	// Load is the replica's requests against its slots, or the busiest one's if those are more, as a width.
	Load string
	// Note is its reason, and whatever else sets it apart.
	Note              string
	Action, ActionURL string
}

type underWay struct{ What, By, Step, URL string }

// Views prepares the pools for the template.
func (d Dashboard) Views() []poolView {
	views := make([]poolView, len(d.Pools))
	for i, p := range d.Pools {
		views[i] = poolView{
			Pool: p, Answers: []answer{targetAnswer(p), headroomAnswer(p), lossAnswer(p)},
			Replicas: d.replicasOf(p), Counts: countsOf(p), Plots: livePlots(p), UnderWay: d.underWay(p),
			ScaleURL: when(p.Version != nil, formURL(p.Name, change.Scale, "")),
		}
		views[i].Simulated = slices.ContainsFunc(views[i].Replicas, func(r replicaView) bool { return r.Identity.Simulated })
	}
	return views
}

func formURL(pool string, action change.Action, replica string) string {
	values := url.Values{"pool": {pool}, "action": {string(action)}}
	if replica != "" {
		values.Set("replica", replica)
	}
	return "/changes/new?" + values.Encode()
}

func yesOrNo(a answer, yes bool) answer {
	if a.Figure, a.Tone = "No", bad; yes {
		a.Figure, a.Tone = "Yes", good
	}
	return a
}

func targetAnswer(p api.Pool) answer {
	a := answer{Question: "Inside its target?", Figure: "Unknown", Tone: plain}
	limits := p.Target
	limits.Percentile = 0
	if p.Target.IsZero() {
		a.Detail = "The pool has no target. Give one with --target, or measure it."
		return a
	}
	a.Detail = fmt.Sprintf("The target is %s at p%g, with %s.", limits, p.Target.Percent(), p.Attainment())
	if p.InsideTarget == nil {
		return a
	}
	return yesOrNo(a, *p.InsideTarget)
}

func headroomAnswer(p api.Pool) answer {
	a := answer{Question: "How much headroom?", Figure: "Unknown", Tone: plain}
	switch {
	case p.Serving == 0:
		a.Figure, a.Tone, a.Detail = "None", bad, "No replica is serving."
	case p.Headroom == nil:
		a.Detail = fmt.Sprintf("Demand is %s, and no replica has been measured.", p.Live.Demand)
	default:
		a.Detail = fmt.Sprintf("Demand is %s, against a capacity of %d × %s = %s.", p.Live.Demand.InUnitOf(p.PerReplica), p.Serving, p.PerReplica, p.Capacity.InUnitOf(p.PerReplica))
		a.Figure, a.Tone = fmt.Sprintf("%.0f%%", *p.Headroom*100), good
		if p.Load.Slots > 0 {
			a.Detail += fmt.Sprintf(" %d of %d slots are taken.", p.Load.InFlight, p.Load.Slots)
		}
		switch strain := p.Strain(); {
		case *p.Headroom <= 0 && p.Live.Demand <= p.Capacity:
			a.Figure, a.Tone, a.Detail = "None", bad, a.Detail+when(strain != "", " "+capital(strain)+".")
		case *p.Headroom < 0:
			a.Figure, a.Tone = fmt.Sprintf("%.0f%% over", -*p.Headroom*100), bad
		case *p.Headroom < 0.1 || p.InsideTarget != nil && !*p.InsideTarget:
			a.Tone = warn
		}
	}
	return a
}

func lossAnswer(p api.Pool) answer {
	a := answer{Question: "Could it lose a replica now?", Figure: "Unknown", Tone: plain}
	switch {
	case p.CanLoseOne == nil:
		a.Detail = fmt.Sprintf("%s would be left, and what one carries has not been measured.", unit.Count(p.Serving-1, "replica"))
		return a
	case p.Serving < 2:
		a.Detail = "No replica would be left serving."
	case p.Strain() != "":
		a.Detail = capital(p.Strain()) + "."
	default:
		a.Detail = fmt.Sprintf("%s would be left to carry %s, for a demand of %s.", unit.Count(p.Serving-1, "replica"),
			(p.Capacity - p.PerReplica).InUnitOf(p.PerReplica), p.Live.Demand.InUnitOf(p.PerReplica))
	}
	return yesOrNo(a, *p.CanLoseOne)
}

var stateTones = map[pool.State]tone{pool.Serving: good, pool.Warming: warn, pool.Draining: warn, pool.Unhealthy: bad, pool.Drained: plain}

func (d Dashboard) replicasOf(p api.Pool) (views []replicaView) {
	replicas := slices.DeleteFunc(slices.Clone(d.Replicas), func(r api.Replica) bool { return r.Pool != p.Name })
	busiest := 1
	for _, r := range replicas {
		busiest = max(busiest, r.InFlight, r.Identity.Slots)
	}
	for _, r := range replicas {
		action := change.Drain
		if r.State == pool.Draining || r.State == pool.Drained {
			action = change.Resume
		}
		views = append(views, replicaView{
			Replica: r, Badge: badge{string(r.State), stateTones[r.State]}, Load: fmt.Sprintf("%d%%", 100*r.InFlight/busiest),
			Note: joined("; ", r.Reason, when(r.Canary, "the canary of a deploy"), when(r.Restarts > 0, unit.Count(r.Restarts, "restart")),
				when(r.Outside > 0, unit.Count(r.Outside, "request")+" from elsewhere"), when(len(r.GPUs) > 0, "GPU "+strings.Join(r.GPUs, ","))),
			Action: capital(string(action)), ActionURL: formURL(p.Name, action, r.Name),
		})
	}
	return views
}

func countsOf(p api.Pool) []fact {
	latency := func(name string, l telemetry.Latency) fact {
		return fact{fmt.Sprintf("%s median / p%g", name, p.Live.Percentile), when(l.Tail > 0, fmt.Sprintf("%s / %s", l.Median, l.Tail))}
	}
	return facts("",
		fact{"Serving", fmt.Sprintf("%d of %d", p.Serving, p.Desired)},
		fact{"In flight", strconv.Itoa(p.InFlight)},
		fact{"In the queue", strconv.Itoa(p.Waiting)},
		fact{"Open and already late", ifSet(p.Late)},
		latency("TTFT", p.Live.TTFT), latency("TPOT", p.Live.TPOT), latency("E2E", p.Live.E2E),
		fact{"Refused lately", ifSet(p.Live.Refused)},
		fact{"Failed lately", ifSet(p.Live.Failed)},
		fact{"Drain timeout", ifSet(p.DrainTimeout)}).Facts
}

func (d Dashboard) underWay(p api.Pool) (all []underWay) {
	describe := func(who fmt.Stringer, why string, since time.Time) string {
		return joined(": ", fmt.Sprintf("begun %s ago by %s", unit.Seconds(max(d.Now.Sub(since), 0).Round(time.Second)), who), why)
	}
	for _, c := range d.Changes {
		if c.Pool == p.Name || c.Pool == "" {
			all = append(all, underWay{What: c.What, By: describe(c.Actor, c.Why, c.Began), URL: "/changes/" + url.PathEscape(c.ID)})
		}
	}
	// The pool's own holder is one of those, unless muster began it by itself.
	if h := p.Change; h != nil && len(all) == 0 {
		return []underWay{{What: h.What, By: describe(h.Actor, h.Why, h.Since), Step: h.Step}}
	} else if h != nil {
		all[0].Step = h.Step
	}
	return all
}

func livePlots(p api.Pool) []plot {
	if !slices.ContainsFunc(p.Live.History, func(at telemetry.Point) bool { return at.Demand > 0 || at.Requests > 0 }) {
		return nil
	}
	plots := []plot{liveDemandPlot(p)}
	for _, limit := range slo.Limits {
		if p.Target.Of(limit) > 0 || p.Target.IsZero() && limit == slo.TTFT {
			plots = append(plots, liveLatencyPlot(p, limit))
		}
	}
	return plots
}

func liveDemandPlot(p api.Pool) plot {
	demand, most := series{Name: "demand", Mark: area}, float64(p.Capacity)
	for _, at := range p.Live.History {
		demand.Points = append(demand.Points, point{float64(at.Time.Unix()), float64(at.Demand)})
		most = max(most, float64(at.Demand))
	}
	drawn := plot{
		Title: "Demand against capacity", X: clockAxis, Y: rateAxis(cmp.Or(float64(p.PerReplica), most)), Series: []series{demand},
		Description: fmt.Sprintf("Recent demand. It is now %s, and the capacity is %s.", p.Live.Demand, cmp.Or(ifSet(p.Capacity), "not known")),
	}
	if p.Capacity > 0 {
		drawn.Rules = append(drawn.Rules, rule{Name: "capacity now", At: float64(p.Capacity), Tone: bad})
	}
	if p.Capacity > p.PerReplica {
		drawn.Rules = append(drawn.Rules, rule{Name: "with one lost", At: float64(p.Capacity - p.PerReplica), Tone: warn})
	}
	return drawn
}

func liveLatencyPlot(p api.Pool, limit slo.Limit) plot {
	of := func(f telemetry.Figures) telemetry.Latency {
		return map[slo.Limit]telemetry.Latency{slo.TTFT: f.TTFT, slo.TPOT: f.TPOT, slo.E2E: f.E2E}[limit]
	}
	target := unit.Seconds(p.Target.Of(limit))
	tail, median := series{Name: fmt.Sprintf("p%g", p.Live.Percentile), Mark: bareLine}, series{Name: "median", Mark: faintLine}
	most := target
	for _, at := range p.Live.History {
		l, x := of(at.Figures), float64(at.Time.Unix())
		high, middle := l.Tail.Duration().Seconds(), l.Median.Duration().Seconds()
		if l.Tail == 0 {
			high, middle = math.NaN(), math.NaN()
		}
		tail.Points, median.Points = append(tail.Points, point{x, high}), append(median.Points, point{x, middle})
		most = max(most, l.Tail)
	}
	drawn := plot{
		Title: limitNames[limit], X: clockAxis, Y: secondsAxis(most.Duration().Seconds()), Series: []series{median, tail},
		Description: fmt.Sprintf("%s of recent requests. The median is %s, and %s is %s.", limitNames[limit], of(p.Live.Figures).Median, tail.Name, of(p.Live.Figures).Tail),
	}
	if target > 0 {
		drawn.Rules = []rule{{Name: "target " + target.String(), At: target.Duration().Seconds(), Tone: bad}}
	}
	return drawn
}
