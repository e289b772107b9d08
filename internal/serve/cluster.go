package serve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/schedule"
	"muster/internal/serve/admin"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/size/autoscale"
)

// arrivalsLife is how old a router's count of arrivals may be for the next to
// be compared with it. After a longer gap, the difference would look like a burst.
const arrivalsLife = 5 * time.Second

// colleague is a pool's side of what its routers tell each other. A pool has
// one only on PostgreSQL.
type colleague struct {
	*servedPool
	member *lead.Member
	// sole is set for a pool of children, which is changed as on SQLite.
	sole bool
	// These counts are those of the Report.
	arrivals, broken, met, missed atomic.Int64
	witness                       drain.Witness
	// reloaded names the last reload that was asked of the leader.
	reloaded atomic.Pointer[string]
	news     atomic.Pointer[news]
	// pod is this router's own, once Kubernetes has confirmed it.
	pod atomic.Pointer[string]

	// Only the Member's calls touch these.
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

// join refuses a pool that cannot be shared with the routers that serve it already.
func (p *servedPool) join(ctx context.Context, settings *config.Pool) (err error) {
	s := p.server
	if !s.store.IsShared() {
		return nil
	}
	c := &colleague{servedPool: p, sole: hasChildren(settings)}
	c.member, err = lead.New(ctx, lead.Options{Store: s.store, Pool: p.name, Name: s.routerName(), Sole: c.sole})
	p.colleague = c
	return err
}

// routers is nil unless other routers may serve the pool.
func (p *servedPool) routers() *lead.Member {
	if p == nil || p.colleague == nil || p.colleague.sole {
		return nil
	}
	return p.colleague.member
}

// leads reports whether this router speaks for the pool in the thread.
func (p *servedPool) leads() bool { return p.routers() == nil || p.routers().Term() != nil }

// recordIfLeading keeps the thread to one entry for what every router sees.
func (p *servedPool) recordIfLeading(entry store.Entry) {
	// While the store is away nobody leads, and a router on its own has nobody to repeat.
	if routers := p.routers(); p.leads() || len(routers.Peers()) == 0 {
		p.server.recorder.Record(entry)
	}
}

// putState is fenced where there are several routers.
func (p *servedPool) putState(ctx context.Context, key string, value json.RawMessage) error {
	if p.routers() == nil {
		return p.server.store.PutState(ctx, p.name, key, value)
	}
	if term := p.routers().Term(); term != nil {
		return term.PutState(ctx, key, value)
	}
	return drain.ErrFollowing
}

// checkSharing refuses a reload that would change whether the pool can be shared.
func (p *servedPool) checkSharing(next *config.Pool) error {
	if p.colleague != nil && p.colleague.sole != hasChildren(next) {
		return invalid.Errorf("on PostgreSQL, a change between child processes and other replicas takes a restart")
	}
	return nil
}

// desk is where the admin port takes changes.
func (s *Server) desk() admin.Desk {
	if !s.store.IsShared() {
		return &s.changes
	}
	s.shared = &admin.SharedChanges{Changes: &s.changes, Store: s.store, Routers: func(name string) *lead.Member {
		for _, p := range s.allPools() {
			if p.routers() != nil && (name == "" || name == p.name) {
				return p.routers()
			}
		}
		return nil
	}}
	return s.shared
}

func (c *colleague) run(ctx context.Context) {
	if err := c.member.Run(ctx, c); err != nil {
		c.server.fail(err)
	}
}

func (c *colleague) Report(inCompany bool) lead.Report {
	s, status := c.server, c.pool.Status()
	report := lead.Report{
		Version: s.opt.Version, Started: s.started.UTC(), Place: c.place(), Serving: status.Serving, InFlight: status.InFlight, Waiting: status.Waiting,
		Arrivals: c.arrivals.Load(), Broken: c.broken.Load(), Drained: c.rollout.Drained(),
		Met: c.met.Load(), Missed: c.missed.Load(), Canary: c.witness.Seen(),
	}
	if rate, known := s.telemetry.Demand(c.name, time.Minute); known {
		report.Demand = unit.Rate(rate)
	} else {
		report.Demand = unit.Rate(float64(report.Arrivals) / max(time.Since(s.started), time.Second).Seconds())
	}
	if inCompany { // A scheduler that makes no report keeps no record for one.
		report.Load, report.Recent = c.pool.Report(c.member.Name()), c.recent()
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
	if reloaded := c.reloaded.Load(); reloaded != nil {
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
	if last := c.news.Swap(n); last != nil && n.Reloaded != "" && n.Reloaded != last.Reloaded {
		c.server.reloadAlone("another router was asked to reload")
	}
	c.reloaded.Store(&n.Reloaded)
	c.witness.Follow(c.pool, orders.Canary.Replica)
	return c.rollout.Follow(ctx, orders, revision)
}

func (c *colleague) MayLead() bool { return c.rollout.MayLead() }

func (c *colleague) Lead(term *lead.Term, previous lead.Predecessor) {
	s := c.server
	c.news.Store(nil)
	c.witness.Follow(c.pool, "")
	c.announce(term.Context(), previous)
	err := c.rollout.Lead(term, func(leading context.Context) { s.shared.Lead(leading, term, c.change, c.inherit) })
	if err = errors.Join(err, term.Err()); err != nil && c.MayLead() {
		s.opt.Warn(c.named(fmt.Sprintf("inference goes on, but %v", err)))
	}
}

// announce writes that the lead has passed to this router, and its settings if they differ.
func (c *colleague) announce(ctx context.Context, previous lead.Predecessor) {
	s := c.server
	by := s.opt.By
	if c.led {
		by = drain.By{Actor: store.Muster, Why: "this router has taken the lead again"}
	}
	c.led = true
	if previous.Name != "" && previous.Name != c.member.Name() {
		why := "router " + previous.Name + " went silent"
		if previous.Resigned {
			why = "router " + previous.Name + " gave up the lead"
		}
		s.recorder.Record(c.entry(drain.By{Actor: store.Muster, Why: why}, store.KindNote, "Router "+c.member.Name()+" leads the pool."))
		c.say("this router leads now: " + why)
	}
	s.settling.Lock()
	defer s.settling.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	s.recordSettings(ctx, by)
}

// change has every other router reload too, after a reload here.
func (c *colleague) change(ctx context.Context, by drain.By, req api.ChangeRequest) (api.Outcome, error) {
	result, err := c.server.Change(ctx, by, req)
	if req.Action == api.Reload && err == nil {
		c.reloaded.Store(new(time.Now().UTC().Format(time.RFC3339Nano)))
	}
	return result, err
}

// inherit finishes a change that an earlier leader began.
func (c *colleague) inherit(ctx context.Context, by drain.By, req api.ChangeRequest) (api.Outcome, error) {
	by.Progress("router " + c.member.Name() + " has taken the lead, and this change with it")
	if req.Action == api.Drain || req.Action == api.Resume { // They wait for no other change.
		return c.server.Change(ctx, by, req)
	}
	report, err := c.rollout.Inherit(ctx, by, string(req.Action))
	// The intent does not say how far these got, and doing them again does no harm.
	if again := []api.Action{api.Scale, api.Check, api.Forget, api.Reload}; slices.Contains(again, req.Action) && report == nil || c.stillLists(req) {
		return c.change(ctx, by, req)
	}
	if report == nil {
		return api.Outcome{}, err
	}
	return outcome(report, err)
}

// stillLists reports whether req is a removal that was still waiting its turn.
func (c *colleague) stillLists(req api.ChangeRequest) bool {
	_, listed := c.pool.Status().Replica(req.Replica)
	return req.Action == api.Remove && listed
}

// others returns the sums of what the other routers report now.
func (p *servedPool) others() (sum lead.Report) {
	if p.routers() != nil {
		for _, peer := range p.routers().Peers() {
			if !peer.Silent {
				sum.Waiting, sum.Demand = sum.Waiting+peer.Waiting, sum.Demand+peer.Demand
				sum.InFlight, sum.Recent = sum.InFlight+peer.InFlight, sum.Recent.Plus(peer.Recent)
			}
		}
	}
	return sum
}

// addRouters completes a pool's status with what only the other routers know.
func (p *servedPool) addRouters(facts *api.PoolFacts) {
	c := p.colleague
	if c == nil {
		return
	}
	facts.Routers = c.member.Routers()
	facts.Live.Demand += facts.Others.Demand
	if n := c.news.Load(); n != nil {
		if facts.Rollout.Change = n.Change; n.Desired != nil {
			facts.Rollout.Desired = *n.Desired
		}
	}
	if err := c.member.Err(); err != nil && (!c.sole || invalid.Is(err)) {
		facts.Warnings = append(facts.Warnings, err.Error())
		return
	}
	for _, r := range facts.Routers {
		if r.Role == lead.Silent && !c.sole {
			facts.Warnings = append(facts.Warnings, fmt.Sprintf("router %s has been silent for %s, and every drain waits for it until its timeout; %s",
				r.Name, unit.Seconds(r.Heard.Duration().Round(time.Second)), lead.ForgetHint(r.Name)))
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
	state.Held = state.Held || s.served.routers() != nil && !s.served.rollout.Leads()
	return state
}
