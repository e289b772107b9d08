package schedule

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestSimplePoliciesDifferWhenOneReplicaIsLoaded(t *testing.T) {
	for policy, want := range map[Policy][]int{LeastInFlight: {4, 4}, RoundRobin: {6, 2}} {
		r := newRig(t, Config{Policy: policy}, 2)
		for range 4 {
			r.submit(&Ticket{Allow: only(0)})
		}
		for range 4 {
			r.submit(&Ticket{})
		}
		if got := r.inFlight(); !slices.Equal(got, want) {
			t.Errorf("%s: %v in flight, want %v", policy, got, want)
		}
	}
}

func TestEqualIdleReplicasTakeTurns(t *testing.T) {
	for _, policy := range policies {
		r := newRig(t, Config{Policy: policy}, 3)
		served := make([]int, 3)
		for i := range 90 {
			noise := time.Duration(i*7%11) * ms
			served[r.answer(taking(time.Duration(50+i%4*50)*ms), time.Duration(50+i%4*50)*ms+noise)]++
		}
		if slices.Min(served) < 27 {
			t.Errorf("%s served %v", policy, served)
		}
	}
}

func TestSlowStartTakesItsShare(t *testing.T) {
	for _, policy := range policies {
		r := newRig(t, Config{Policy: policy}, 2)
		r.Set(1, true, 0.25)
		for range 100 {
			r.firstToken(r.submit(taking(0)))
		}
		if got := r.InFlight(1); got < 17 || got > 25 {
			t.Errorf("%s gave %d of 100 to a replica of a quarter the weight", policy, got)
		}
	}
}

func TestWaitingPrefillOutweighsTheCount(t *testing.T) {
	r := newRig(t, Config{PrefillPerS: oneSecond.PrefillPerS}, 2)
	long := r.submit(taking(5 * time.Second))
	for range 3 {
		if short := r.submit(taking(20 * ms)); short.Replica == long.Replica {
			t.Fatal("a short prompt was put behind a long prefill")
		}
	}
}

func TestOutsideLoadCountsUntilItIsStale(t *testing.T) {
	for _, policy := range []Policy{Work, LeastInFlight} {
		r := newRig(t, Config{Policy: policy}, 2)
		r.Outside(r.now, 0, 20, 0)
		for range 6 {
			r.firstToken(r.submit(taking(0)))
		}
		r.Outside(r.now, 1, 6, 0) // only ours
		if r.submit(taking(0)); !slices.Equal(r.inFlight(), []int{0, 7}) {
			t.Errorf("%s: %v in flight beside 20 from elsewhere on the first", policy, r.inFlight())
		}
		r.pass(outsideLife)
		if got := r.submit(taking(0)).Replica; got != 0 {
			t.Errorf("%s still believes a stale count", policy)
		}
	}
}

func TestConversationsReturnToTheirReplicas(t *testing.T) {
	r := newRig(t, oneSecond, 6)
	homes := map[string]ReplicaID{}
	for range 3 {
		for user := range 9 {
			words := []string{"system", fmt.Sprint("user", user), fmt.Sprint("more", user)}
			home, seen := homes[words[1]]
			prefill := 300 * ms
			if seen {
				words, prefill = append(words, "next"), 100*ms
			}
			if homes[words[1]] = r.answer(saying(words...), prefill); seen && homes[words[1]] != home {
				t.Fatalf("user %d moved from %d to %d", user, home, homes[words[1]])
			}
		}
	}
}

func TestCacheIsAHintAndIsForgottenAtRestart(t *testing.T) {
	r := newRig(t, oneSecond, 2)
	home := r.answer(saying("a", "b"), 200*ms)
	r.Set(home, false, 1)
	if other := r.submit(saying("a", "b")); other.on == nil || other.Replica == home {
		t.Fatal("a request waited for the replica that has its prefix")
	}

	for name, restart := range map[string]func(*rig, ReplicaID){
		"Forget": (*rig).Forget,
		"Remove": func(r *rig, id ReplicaID) { r.Remove(id); r.Add(id); r.Set(id, true, 1) },
	} {
		r := newRig(t, oneSecond, 2)
		restart(r, r.answer(saying("a", "b"), 200*ms))
		if again := r.submit(saying("a", "b")); again.match.best() > 0 {
			t.Errorf("after %s, %v bytes are still thought cached", name, again.match.best())
		}
	}
}

func TestHotPrefixSpreads(t *testing.T) {
	for _, replicas := range []int{2, 4, 16} {
		r := newRig(t, Config{PrefillPerS: oneSecond.PrefillPerS}, replicas)
		seen := map[ReplicaID]bool{}
		for i := range 12 * replicas {
			ticket := r.submit(saying(append(slices.Repeat([]string{"manual"}, 20), fmt.Sprint(i, "?"))...))
			if r.pass(100 * ms); !seen[ticket.Replica] {
				r.pass(2 * time.Second)
			}
			r.firstToken(ticket)
			seen[ticket.Replica] = true
		}
		if got := r.inFlight(); slices.Max(got) > 18 || slices.Min(got) < 6 {
			t.Errorf("one prefix left %v in flight", got)
		}
	}
}
