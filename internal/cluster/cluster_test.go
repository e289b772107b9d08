package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/store"
	"muster/internal/testkit"
)

// stub is a router that leads until its term ends, and drains when it is let.
type stub struct {
	*Member
	stop func()
	// leaders counts the stubs of a store that are inside Lead.
	leaders *atomic.Int32
	t       *testing.T

	mu          sync.Mutex
	gives, told Orders
	obeys       bool
}

func (s *stub) Report(bool) (report Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.told.Drains {
		if s.obeys {
			report.Drained = append(report.Drained, Drained{ID: d.ID, InFlight: 3})
		}
	}
	return report
}

func (s *stub) Hear([]Peer)   {}
func (s *stub) MayLead() bool { return true }

func (s *stub) Follow(_ context.Context, orders Orders, _ int64) error {
	s.with(func() { s.told = orders })
	return nil
}

func (s *stub) Orders(bool) (orders Orders) {
	s.with(func() { orders = s.gives })
	return orders
}

func (s *stub) Lead(term *Term, _ Predecessor) {
	if s.leaders.Add(1) > 1 {
		s.t.Error("two routers lead at once")
	}
	<-term.Context().Done()
	s.leaders.Add(-1)
}

func (s *stub) with(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func open(t *testing.T, url string) *store.Store {
	t.Helper()
	shared, err := store.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { shared.Close() })
	return shared
}

func join(t *testing.T, shared *store.Store, name string, lease time.Duration, leaders *atomic.Int32) *stub {
	t.Helper()
	member, err := New(t.Context(), Options{Store: shared, Pool: "p", Name: name, Lease: lease})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	s := &stub{Member: member, leaders: leaders, t: t, stop: func() { cancel(); running.Wait() }}
	running.Go(func() { _ = member.Run(ctx, s) })
	t.Cleanup(s.stop)
	return s
}

func (s *stub) awaitTerm() (term *Term) {
	testkit.Eventually(s.t, s.Name()+" to lead", func() bool { term = s.Term(); return term != nil })
	return term
}

func TestOnPostgreSQL(t *testing.T) {
	postgres := testkit.StartPostgres(t)
	for name, test := range map[string]func(*testing.T, string){
		"a leader that is cut off stops before another begins": testCutOff,
		"the store refuses the writes of a term that is over":  testFence,
		"a drain waits for every router's own word":            testDrain,
		"a change is claimed only by the leader, and in time":  testClaims,
	} {
		url := postgres.NewStore(t)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, url)
		})
	}
}

func testCutOff(t *testing.T, url string) {
	var leaders atomic.Int32
	line := open(t, url)
	first := join(t, line, "first", 4*time.Second, &leaders)
	first.awaitTerm()
	second := join(t, open(t, url), "second", 4*time.Second, &leaders)
	term := first.awaitTerm()
	line.Close()
	second.awaitTerm()
	if err := term.PutState(t.Context(), "intent", json.RawMessage(`1`)); !errors.Is(err, ErrLostLead) || first.Err() == nil {
		t.Errorf("the old leader's write gives %v, and its trouble is %v", err, first.Err())
	}
}

func testFence(t *testing.T, url string) {
	ctx, shared := t.Context(), open(t, url)
	old, _, err := shared.TakeLead(ctx, "p", "first", time.Hour)
	if err := errors.Join(err, shared.PutStateIn(ctx, old, "intent", json.RawMessage(`1`))); err != nil {
		t.Fatal(err)
	}
	if _, taken, err := shared.TakeLead(ctx, "p", "second", time.Hour); taken || err != nil {
		t.Fatalf("a lease that has not run out was taken: %t, %v", taken, err)
	}
	if _, taken, err := shared.TakeLead(ctx, "p", "second", 0); !taken {
		t.Fatalf("a lease that has run out was not taken: %v", err)
	}
	for _, err := range []error{
		shared.PutStateIn(ctx, old, "intent", json.RawMessage(`2`)), shared.Renew(ctx, old, json.RawMessage(`{}`)), shared.Resign(ctx, old),
	} {
		if !errors.Is(err, store.ErrDeposed) {
			t.Errorf("a write of the old term gives %v", err)
		}
	}
	if state, err := shared.State(ctx, "p", "intent"); string(state) != "1" {
		t.Errorf("the state is %s (%v)", state, err)
	}
}

func testDrain(t *testing.T, url string) {
	var leaders atomic.Int32
	shared := open(t, url)
	leader := join(t, shared, "leader", time.Hour, &leaders)
	term := leader.awaitTerm()
	busy, leaving := join(t, shared, "busy", time.Hour, &leaders), join(t, shared, "leaving", time.Hour, &leaders)
	testkit.Eventually(t, "all three to be listed", func() bool { return len(leader.Peers()) == 2 })
	// A report that cannot be read counts as silence, however new it is.
	if err := shared.PutRouter(t.Context(), "p", "silent", json.RawMessage(`[]`)); err != nil {
		t.Fatal(err)
	}
	drain := func(patience time.Duration, say func(string)) Tally {
		order := term.NewDrain("r1", patience)
		leader.with(func() { leader.gives.Drains = []Drain{order} })
		tally, err := term.AwaitDrained(t.Context(), order, time.Now().Add(patience), say)
		if err != nil {
			t.Fatal(err)
		}
		return tally
	}

	began := time.Now()
	tally := drain(time.Second, func(string) {
		busy.with(func() { busy.obeys = true })
		leaving.stop()
	})
	if tally.InFlight != 3 || !slices.Equal(tally.Unknown, []string{"silent"}) || time.Since(began) < time.Second {
		t.Errorf("the first drain gives %+v after %v", tally, time.Since(began))
	}
	// The word on the first drain is no word on the second, and silence is not waited out twice.
	waited := false
	tally = drain(time.Hour, func(string) { waited = true })
	if !waited || tally.InFlight != 3 || !slices.Equal(tally.Unknown, []string{"silent"}) {
		t.Errorf("the second drain gives %+v; it waited: %t", tally, waited)
	}

	leader.stop()
	busy.awaitTerm() // The lease has an hour to run, so only a resignation allows this.
}

func testClaims(t *testing.T, url string) {
	ctx, shared := t.Context(), open(t, url)
	old, _, oldErr := shared.TakeLead(ctx, "p", "first", 0)
	term, _, err := shared.TakeLead(ctx, "p", "second", 0)
	secret := json.RawMessage(`"a command"`)
	if err := errors.Join(oldErr, err, shared.AddChange(ctx, store.Change{ID: "c", Pool: "p", Request: secret, View: json.RawMessage(`{}`)})); err != nil {
		t.Fatal(err)
	}
	for _, try := range []struct {
		term     store.Term
		patience time.Duration
		want     bool
	}{{old, time.Hour, false}, {term, 0, false}, {term, time.Hour, true}} {
		if claimed, err := shared.ClaimChange(ctx, try.term, "c", try.patience); claimed != try.want || err != nil {
			t.Errorf("%+v: claimed: %t, %v", try, claimed, err)
		}
	}
	if err := shared.ShowChange(ctx, term, "c", json.RawMessage(`1`), true); err != nil {
		t.Fatal(err)
	}
	left, openErr := shared.OpenChanges(ctx, "p", time.Hour)
	if change, err := shared.Change(ctx, "c"); len(left) > 0 || openErr != nil || err != nil || string(change.Request) != "{}" || string(change.View) != "1" {
		t.Errorf("once done, the change is %+v, and %d are open (%v, %v)", change, len(left), err, openErr)
	}
}

func TestANameOutlastsARestartButNotACopy(t *testing.T) {
	dir, copied := t.TempDir(), filepath.Join(t.TempDir(), "copy")
	name := Name(dir)
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	if Name(dir) != name || Name(copied) == name {
		t.Errorf("%s is now %s, and its copy %s", name, Name(dir), Name(copied))
	}
}
