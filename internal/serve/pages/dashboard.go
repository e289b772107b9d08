package pages

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
)

// Dashboard is every pool as it is now. Its JSON is the status.
type Dashboard struct {
	api.Status
	Records []Record  `json:"-"`
	Now     time.Time `json:"-"`
	// Only is the one pool that was asked for, if any. Recent asks for plots of the last minutes, not hours.
	Only   string `json:"-"`
	Recent bool   `json:"-"`
	// Live makes the page refresh itself.
	Live bool `json:"-"`
}

func (Dashboard) heading() (string, string) { return "dashboard", "Dashboard" }

// poolView is a pool ready to be shown.
type poolView struct {
	api.Pool
	Answers                []answer
	Replicas               []replicaView
	Counts                 []fact
	Failures               []Step
	Past                   past
	Use                    *table
	UnderWay               []underWay
	ScaleURL, OtherSpanURL string
	// Simulated says that the figures come from simulated replicas.
	Simulated bool
}

type replicaView struct {
	api.Replica
	Badge badge
	// Load is the replica's requests against its slots, or the busiest one's if those are more, as a width.
	Load string
	// Note is its reason, and whatever else sets it apart.
	Note              string
	Action, ActionURL string
	// DrainedBy says who drained it and why, as in DrainEntry if it has one yet.
	DrainedBy  string
	DrainEntry int64
}

type underWay struct{ What, By, Step, URL string }

// Views prepares the pools for the template.
func (d Dashboard) Views() []poolView {
	views, u := make([]poolView, len(d.Pools)), d.rateUnit()
	for i, p := range d.Pools {
		var record Record
		if at := slices.IndexFunc(d.Records, func(r Record) bool { return r.Pool == p.Name }); at >= 0 {
			record = d.Records[at]
		}
		now := runningIn(&d.Status, p.Name)
		v := poolView{
			Pool: p, Answers: now.answers(),
			Replicas: d.replicasOf(p, record), Counts: countsOf(p), UnderWay: d.underWay(p), Past: d.pastOf(p, record, u),
			ScaleURL: when(p.Version != nil, formURL(p.Name, change.Scale, "")), OtherSpanURL: d.link(d.Live, !d.Recent),
		}
		v.Simulated = slices.ContainsFunc(v.Replicas, func(r replicaView) bool { return r.Identity.Simulated })
		if len(record.TokenUse) > 0 {
			v.Use = useTable(record.TokenUse)
		}
		v.Failures = slices.Clone(record.Failures)
		v.reword(u, now, d.namesPool(p.Name))
		views[i] = v
	}
	return views
}

// reword gives the rates in the page's unit, and completes each command with a replica and, if named, the pool.
func (v *poolView) reword(u *rateUnit, now *running, named bool) {
	replica, _ := now.toMeasure(false)
	edit := func(s Step) Step {
		s.Reason = strings.ReplaceAll(s.Reason, "--replica NAME", "--replica "+replica)
		if named {
			s = s.inPool(v.Name)
		}
		return s.restated(u)
	}
	v.Warnings, v.Differences = slices.Clone(v.Warnings), slices.Clone(v.Differences)
	for _, texts := range [][]string{v.Warnings, v.Differences} {
		for i, text := range texts {
			texts[i] = edit(Step{Reason: text}).Reason
		}
	}
	for i, a := range v.Answers {
		edited := edit(Step{Detail: a.Detail, Command: a.Command, Then: a.Then})
		v.Answers[i].Detail, v.Answers[i].Command, v.Answers[i].Then = edited.Detail, edited.Command, edited.Then
	}
	for i, r := range v.Replicas {
		v.Replicas[i].Note = edit(Step{Reason: r.Note}).Reason
	}
	for i, change := range v.UnderWay {
		v.UnderWay[i].Step = u.restate(change.Step)
	}
	for i, failure := range v.Failures {
		v.Failures[i] = edit(failure)
	}
}

func (d Dashboard) namesPool(name string) bool { return name != store.DefaultPool || len(d.Pools) > 1 }

// rateUnit is that of the first rate of one replica, or with none measured, of the first demand.
func (d Dashboard) rateUnit() *rateUnit {
	var measured, demands []string
	for _, p := range d.Pools {
		measured, demands = append(measured, ifSet(p.PerReplica)), append(demands, ifSet(p.Live.Demand))
	}
	return unitOf(slices.Concat(measured, demands, []string{"1/min"})...)
}

// ToggleURL leads to the same page, paused if it is live and live if it is paused.
func (d Dashboard) ToggleURL() string { return d.link(!d.Live, d.Recent) }

func (d Dashboard) link(live, recent bool) string {
	query := joined("&", when(d.Only != "", "pool="+url.QueryEscape(d.Only)), when(!live, "live=off"), when(recent, "span=15m"))
	return joined("?", "/", query)
}

func formURL(pool string, action change.Action, replica string) string {
	values := url.Values{"pool": {pool}, "action": {string(action)}}
	if replica != "" {
		values.Set("replica", replica)
	}
	return "/changes/new?" + values.Encode()
}

var stateTones = map[pool.State]tone{pool.Serving: good, pool.Warming: warn, pool.Draining: warn, pool.Unhealthy: bad, pool.Drained: plain}

func (d Dashboard) replicasOf(p api.Pool, record Record) (views []replicaView) {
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
		view := &views[len(views)-1]
		view.DrainedBy, view.DrainEntry = d.drainedBy(r, record.Drains[r.Name])
		if r.Owned && r.State == pool.Unhealthy && len(printable.Offered(view.Note)) == 0 {
			view.Note = joined("; ", view.Note, fmt.Sprintf("see `muster logs %s`", r.Name))
		}
	}
	return views
}

// drainedBy looks among the changes under way first, since a drain has no entry until it ends.
func (d Dashboard) drainedBy(r api.Replica, entry store.Entry) (text string, id int64) {
	if r.State != pool.Draining && r.State != pool.Drained {
		return "", 0
	}
	for _, c := range d.Changes {
		if _, aim, _ := strings.Cut(c.What, " "); c.Pool == r.Pool && c.Action != change.Resume && (aim == r.Name || aim == r.URL) {
			return joined(": ", "Drained by "+c.Actor.String(), c.Why), 0
		}
	}
	return when(entry.ID != 0, joined(": ", fmt.Sprintf("Drained by %s on %s", entry.Actor, date(entry.Time)), entry.Why)), entry.ID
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
