package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/schedule"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/size/autoscale"
)

// arrivalsLife is how old a router's count of arrivals may be for the next to
// be compared with it. After a longer gap, the difference would look like a burst.
const arrivalsLife = 5 * time.Second

// colleague is a pool's side of what its routers tell each other.
type colleague struct {
	*servedPool
	// These counts are those of the Report.
	arrivals, broken, met, missed atomic.Int64
	witness                       drain.Witness
	news                          atomic.Pointer[news]
	// pod is this router's own, once Kubernetes has confirmed it.
	pod atomic.Pointer[string]
	// podAsked is set once Kubernetes has answered.
	podAsked bool

	// Only the seat's calls touch these.
	counted map[string]count
	led     bool
}

// count is a router's real requests at one moment.
type count struct {
	started, at                   time.Time
	arrivals, broken, met, missed int64
}

// news is what followers show, or do, on the leader's word.
type news struct {
	Change *drain.Holder `json:"change,omitempty"`
	// Desired is the autoscaler's count, if it has one.
	Desired  *int   `json:"desired,omitempty"`
	Reloaded string `json:"reloaded,omitempty"`
}

var _ lead.Router = (*colleague)(nil)

func hasChildren(settings *config.Pool) bool { return len(settings.Command) > 0 }

// recordIfLeading keeps the thread to one entry for what every router sees.
func (p *servedPool) recordIfLeading(entry store.Entry) {
	// While the store is away nobody leads, and a router on its own has nobody to repeat.
	if p.seat.Term().Err() == nil || p.server.kin.household.IsHead() && len(p.seat.Peers()) == 0 {
		p.server.recorder.Record(entry)
	}
}

func (s *Server) seats() (seats []lead.Seat) {
	for _, p := range s.allPools() {
		seats = append(seats, p.seat)
	}
	return seats
}

func (c *colleague) Report(inCompany bool) lead.Report {
	s, status := c.server, c.pool.Status()
	report := lead.Report{
		Version: s.opt.Version, Started: s.began.UTC(), Place: c.place(), Serving: status.Serving, InFlight: status.InFlight, Waiting: status.Waiting,
		Arrivals: c.arrivals.Load(), Broken: c.broken.Load(), Drained: c.rollout.Drained(),
		Met: c.met.Load(), Missed: c.missed.Load(), Canary: c.witness.Seen(), SessionsWaiting: status.Caches.Waiting,
	}
	if rate, known := s.telemetry.Demand(c.name, time.Minute); known {
		report.Demand = unit.Rate(rate)
	} else {
		report.Demand = unit.Rate(float64(report.Arrivals) / max(time.Since(s.began), time.Second).Seconds())
	}
	if inCompany { // A scheduler that makes no report keeps no record for one.
		report.Load, report.Recent = c.pool.Report(c.seat.Name()), c.recent()
	}
	return report
}

// Hear counts the others' arrivals as this router's own, for the autoscaler.
// Every router does, so that a new leader knows the demand at once. A drill
// under way is told how their requests fared.
func (c *colleague) Hear(peers []lead.Peer) {
	if len(peers) == 0 && len(c.counted) == 0 {
		return
	}
	var loads []schedule.Report
	counted := map[string]count{}
	for _, peer := range peers {
		now := count{started: peer.Started, at: time.Now().Add(-peer.Age), arrivals: peer.Arrivals, broken: peer.Broken, met: peer.Met, missed: peer.Missed}
		last := c.counted[peer.Name]
		if !last.started.Equal(now.started) {
			last = count{}
		} else if now.at.Sub(last.at) < arrivalsLife {
			for range now.arrivals - last.arrivals {
				c.scaler.Arrived()
			}
		}
		// However late it hears of them, since a drill had better stop than go on in doubt.
		if users := c.drilled.Load(); users != nil {
			users.Elsewhere(int(now.met-last.met), int(now.missed-last.missed), int(now.broken-last.broken))
		}
		if counted[peer.Name] = now; !peer.Silent && peer.Load.Serial != 0 {
			loads = append(loads, peer.Load)
		}
	}
	c.counted = counted
	c.pool.Hear(loads)
}

func (c *colleague) Orders(inCompany bool) lead.Orders {
	orders := c.rollout.Orders()
	var n news
	if reloaded := c.server.reloaded.Load(); reloaded != nil {
		n.Reloaded = *reloaded
	}
	if desired, on := c.scaler.Desired(); on {
		n.Desired = &desired
	}
	if inCompany {
		if n.Change = c.rollout.Status().Change; n.Change != nil {
			n.Change.What, n.Change.Why, n.Change.Step = secret.MaskText(n.Change.What), secret.MaskText(n.Change.Why), secret.MaskText(n.Change.Step)
		}
	}
	orders.News = store.Encode(n)
	return orders
}

func (c *colleague) Follow(ctx context.Context, orders lead.Orders, revision int64) error {
	n := &news{}
	_ = json.Unmarshal(orders.News, n) // With none, there is only less to show.
	if last := c.news.Swap(n); n.Reloaded != "" && (last == nil || n.Reloaded != last.Reloaded) {
		// The orders of each pool tell of it, and one reload serves them all.
		if heard := c.server.reloaded.Swap(&n.Reloaded); last != nil && (heard == nil || *heard != n.Reloaded) && c.server.kin.household.IsHead() {
			c.server.reloadAlone("another router was asked to reload")
		}
	}
	c.witness.Follow(c.pool, orders.Canary.Replica)
	return c.rollout.Follow(ctx, orders, revision)
}

func (c *colleague) MayLead() bool { return c.rollout.MayLead() }

func (c *colleague) Lead(term lead.Term, previous lead.Predecessor) {
	s := c.server
	c.news.Store(nil)
	c.witness.Follow(c.pool, "")
	c.announce(term.Context(), previous)
	err := c.rollout.Lead(term, func(leading context.Context) { term.Collect(leading, s.desk) })
	if err = errors.Join(err, term.Err()); err != nil && c.MayLead() && !s.kin.is(yielding) {
		s.opt.Warn(c.named(fmt.Sprintf("inference goes on, but %v", err)))
	}
}

// announce writes that the lead has passed to this router, and its settings if they differ.
func (c *colleague) announce(ctx context.Context, previous lead.Predecessor) {
	s := c.server
	by := s.askedBy()
	if c.led {
		by = change.Own("this router has taken the lead again")
	}
	c.led = true
	if previous.Name != "" && previous.Name != c.seat.Name() {
		why := "router " + previous.Name + " went silent"
		if previous.Resigned {
			why = "router " + previous.Name + " gave up the lead"
		}
		s.recorder.Record(c.entry(change.Own(why), store.KindNote, "Router "+c.seat.Name()+" leads the pool."))
		c.say("this router leads now: " + why)
	}
	s.settling.Lock()
	defer s.settling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	c.recordSettings(ctx, by)
}

// others returns the sums of what the other routers report now.
func (p *servedPool) others() (sum lead.Report) {
	for _, peer := range p.seat.Peers() {
		if !peer.Silent {
			sum.Waiting, sum.Demand = sum.Waiting+peer.Waiting, sum.Demand+peer.Demand
			sum.SessionsWaiting += peer.SessionsWaiting
			sum.InFlight, sum.Recent = sum.InFlight+peer.InFlight, sum.Recent.Plus(peer.Recent)
		}
	}
	return sum
}

// addRouters completes a pool's status with what only the other routers know.
func (p *servedPool) addRouters(facts *api.PoolFacts) {
	routers, warnings := p.seat.Routers()
	facts.Routers, facts.Warnings = routers, append(facts.Warnings, warnings...)
	facts.Live.Demand += facts.Others.Demand
	if n := p.colleague.news.Load(); n != nil {
		if facts.Rollout.Change = n.Change; n.Desired != nil {
			facts.Rollout.Desired = *n.Desired
		}
	}
}

// scaled is the pool as its autoscaler sees it: one queue, and held unless this router leads.
type scaled struct {
	autoscale.Pool
	served *servedPool
}

func (s scaled) State() autoscale.State {
	state := s.Pool.State()
	others := s.served.others()
	state.InFlight, state.Waiting = state.InFlight+others.InFlight, state.Waiting+others.Waiting
	recent := s.served.recent().Plus(others.Recent)
	state.Behind = recent.Behind() && recent.Late > 0 // Errors alone are not for want of replicas.
	state.Held = state.Held || !s.served.rollout.Leads()
	return state
}
