package schedule

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
)

func newRouters(t *testing.T, config Config, routers, replicas int) []*rig {
	rigs := make([]*rig, routers)
	for i := range rigs {
		rigs[i] = newRig(t, config, replicas)
	}
	exchange(t, rigs)
	return rigs
}

// exchange lets every router hear every other, through JSON.
func exchange(t *testing.T, rigs []*rig) {
	var sent, heard []Report
	for i, r := range rigs {
		sent = append(sent, r.Report(r.now, fmt.Sprint("router-", i), func(id ReplicaID) string { return fmt.Sprint("r", id) }))
	}
	data, err := json.Marshal(sent)
	if err == nil {
		err = json.Unmarshal(data, &heard)
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range rigs {
		r.Hear(r.now, heard)
		r.dispatch()
	}
}

func TestRoutersDoNotHerdOntoTheIdlestReplica(t *testing.T) {
	for _, policy := range []Policy{Work, LeastInFlight} {
		rigs := newRouters(t, Config{Policy: policy}, 4, 4)
		for id := range ReplicaID(3) {
			for range 20 {
				rigs[id].submit(&Ticket{Allow: only(id)})
			}
		}
		exchange(t, rigs)
		total := make([]int, 4)
		for _, r := range rigs {
			for range 20 {
				r.submit(&Ticket{})
			}
			for id, n := range r.inFlight() {
				total[id] += n
			}
		}
		if slices.Max(total) > 44 || slices.Min(total) < 28 {
			t.Errorf("%s: 140 requests lie as %v", policy, total)
		}
	}
}

func TestRouterUsesAnothersHomeOnlyWhenItIsSpare(t *testing.T) {
	rigs := newRouters(t, oneSecond, 2, 2)
	a, b := rigs[0], rigs[1]
	a.pass(ms)
	b.pass(ms)
	a.submit(taking(500 * ms))
	if a.submit(taking(300 * ms)); !slices.Equal(a.inFlight(), []int{1, 0}) {
		t.Fatalf("on old news it has %v in flight", a.inFlight())
	}
	if exchange(t, rigs); !slices.Equal(a.inFlight(), []int{1, 1}) {
		t.Errorf("after hearing that the other is idle it has %v in flight", a.inFlight())
	}
}

func TestPinnedRequestMayGoToAnothersHome(t *testing.T) {
	a := newRouters(t, oneSecond, 2, 2)[0]
	a.pass(ms)
	if pinned := a.submit(&Ticket{Stream: true, Allow: only(1)}); pinned.on == nil {
		t.Error("it waits")
	}
}

func TestSilentRouterIsForgotten(t *testing.T) {
	rigs := newRouters(t, Config{Concurrency: 1}, 2, 1)
	rigs[1].submit(&Ticket{})
	exchange(t, rigs)
	if rigs[0].submit(&Ticket{}); rigs[0].Waiting() != 1 {
		t.Fatal("the cap did not count the other router's request")
	}
	if rigs[0].pass(outsideLife + 2*ms); len(rigs[0].bound) != 1 {
		t.Error("a stale report still fills the replica")
	}
}

func TestConversationFindsItsReplicaThroughAnotherRouter(t *testing.T) {
	rigs := newRouters(t, oneSecond, 2, 4)
	home := rigs[0].answer(saying("a", "b", "c"), 300*ms)
	rigs[1].pass(300 * ms)
	exchange(t, rigs)
	rigs[1].pass(ms)
	if got := rigs[1].submit(saying("a", "b", "c", "d")).Replica; got != home {
		t.Errorf("it began on %d and went on on %d", home, got)
	}
}
