package drill

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"muster/internal/replica/fleet"
	"muster/internal/replica/sim"
	"muster/internal/step/drain"
	"muster/internal/step/route"
	"muster/internal/testkit"
)

// gated is a rig whose gates hear of an eviction before the router does.
type gated struct {
	*rig
	evicted    atomic.Pointer[sim.Replica]
	turnedAway atomic.Int32
}

func (g *gated) gate(replica *sim.Replica) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.evicted.Load() != replica || r.UserAgent() == sim.ProbeAgent {
			replica.ServeHTTP(w, r)
			return
		}
		w.Header().Set(route.DrainingHeader, "1")
		w.WriteHeader(http.StatusServiceUnavailable)
		g.turnedAway.Add(1)
	}))
	g.t.Cleanup(server.Close)
	return server.URL
}

func (g *gated) Evict(ctx context.Context, name string) ([]drain.DrainReport, error) {
	before, _ := g.pool.Status().Replica(name)
	earlier := g.turnedAway.Load()
	g.add("", g.engine)
	g.evicted.Store(g.injure("evict", name))
	testkit.Eventually(g.t, "the gate to turn a request away", func() bool { return g.turnedAway.Load() > earlier })
	report := g.retire(ctx, name)
	report.InFlight = before.InFlight
	return []drain.DrainReport{report}, nil
}

func TestAGateThatTurnsRequestsAwayPassesAnEviction(t *testing.T) {
	t.Parallel()
	g := &gated{rig: newRig(t, "evict")}
	g.front = g.gate
	g.start()
	g.job.Hold, g.job.Fleet.Traits.Evicts = g, true
	g.want(Passed)
}

func (*rig) Evict(context.Context, string) ([]drain.DrainReport, error) {
	return nil, fleet.ErrUnsupported
}

func TestOnlyAFleetThatEvictsHasAnEvictionInItsFullDrill(t *testing.T) {
	evicts := fleet.Traits{Evicts: true}
	if got, want := namesOf(Options{}.chosen(evicts)), slices.Insert(Names(), 1, "evict"); !slices.Equal(got, want) {
		t.Errorf("the full drill is %v, want %v", got, want)
	}
	if got := namesOf(Options{Brief: true}.chosen(evicts)); !slices.Equal(got, []string{"kill", "deploy"}) {
		t.Errorf("the brief drill is %v", got)
	}
}
