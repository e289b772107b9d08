package api

import (
	"cmp"
	"fmt"
	"math"

	"muster/internal/base/unit"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
)

// Load is what a pool has been offered and has not yet answered.
type Load struct {
	InFlight int `json:"in_flight"`
	Waiting  int `json:"waiting"`
	// Slots is how many requests the serving replicas hold well, or zero if that is not known.
	Slots int `json:"slots"`
}

func (l Load) open() int { return l.InFlight + l.Waiting }

// answer takes the worst of what demand, the open requests and the ended ones say.
// The rate alone flatters a saturated pool, whose clients wait before they send more.
func (p *Pool) answer(f PoolFacts) {
	p.Late, p.Recent = f.Recent.Late, f.Recent.Plus(f.Others.Recent)
	p.Load = Load{InFlight: p.InFlight + f.Others.InFlight, Waiting: p.Waiting + f.Others.Waiting}
	if p.Cache = f.Pool.Caches; f.Others.SessionsWaiting > 0 {
		p.Cache.Waiting += f.Others.SessionsWaiting
		p.Cache.ShortOf = cmp.Or(p.Cache.ShortOf, schedule.ShortOfMemory)
	}
	for _, r := range f.Pool.Replicas {
		if r.State == pool.Serving {
			p.Load.Slots += cmp.Or(f.Settings.Concurrency, r.Identity.Slots)
		}
	}
	if inside, known := p.Recent.Inside(p.Target); known {
		// A pool that sleeps, or is waking from that, keeps its record.
		p.InsideTarget = new(inside && (p.Serving > 0 || p.Desired == 0 || p.Autoscale != nil && p.Autoscale.Min == 0))
	}
	if p.Capacity > 0 {
		room := float64(1 - p.Live.Demand/p.Capacity)
		if p.Load.Slots > 0 {
			room = min(room, 1-float64(p.Load.open())/float64(p.Load.Slots))
		}
		if p.Load.Waiting > 0 || p.Recent.Behind() {
			room = min(room, 0)
		}
		p.Headroom = &room
	}
	switch {
	case p.Serving < 2 || p.Strain() != "":
		p.CanLoseOne = new(false)
	case p.PerReplica > 0:
		p.CanLoseOne = new(p.Capacity-p.PerReplica >= p.Live.Demand)
	}
}

// Strain says why the pool could not lose a replica whatever its rate of demand,
// as a clause. It is empty if there is no such reason.
func (p *Pool) Strain() string {
	switch left := p.Load.Slots - p.Load.Slots/max(p.Serving, 1); {
	case p.Cache.ShortOf == schedule.ShortOfMemory:
		return "it is short of KV memory"
	case p.Load.Waiting > 0:
		return "the queue holds " + unit.Count(p.Load.Waiting, "request")
	case p.Recent.Behind():
		return "most requests are late, refused or failing now"
	case p.InsideTarget != nil && !*p.InsideTarget:
		return "it misses its target as it is"
	case left > 0 && p.Load.open() > left:
		return fmt.Sprintf("%d requests are in flight, and one replica fewer would hold %d", p.Load.open(), left)
	default:
		return ""
	}
}

// Attainment gives the figures behind InsideTarget, or says why it is not known, as a clause.
func (p *Pool) Attainment() string {
	r := p.Recent
	share, known := r.Share()
	if !known {
		return "no recent requests"
	}
	// Rounding down keeps 98.99% from reading as the 99% that it misses.
	text := fmt.Sprintf("%g%% of %s inside it in the last %s", math.Floor(share*1000+1e-9)/10, unit.Count(r.Judged(), "request"), p.Live.Window)
	if r.Late > 0 {
		text += fmt.Sprintf(", counting %d still open and already late", r.Late)
	}
	switch {
	case p.InsideTarget == nil:
		text += "; but the engine gives no token counts, so tpot is not known"
	case r.Behind():
		text += "; most miss it now"
	case p.Serving == 0 && !*p.InsideTarget:
		text += "; no replica is serving"
	}
	return text
}
