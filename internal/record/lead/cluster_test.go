package lead

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/testkit"
	"muster/internal/traffic/share"
)

// stub is a router that leads until its term ends, and drains when it is let.
type stub struct {
	*member
	stop func()
	// leaders counts the stubs of a store that are inside Lead.
	leaders *atomic.Int32
	t       *testing.T

	mu          sync.Mutex
	gives, told Orders
	obeys       bool
	load        share.Report
}

func (s *stub) Report(bool) (report Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	report.Load = s.load
	for _, d := range s.told.Drains {
		if s.obeys {
			report.Drained = append(report.Drained, Drained{ID: d.ID, InFlight: 3})
		}
	}
	return report
}

func (s *stub) KeepUp(context.Context) {}
func (s *stub) Hear([]Peer)            {}
func (s *stub) MayLead() bool          { return true }

func (s *stub) Follow(_ context.Context, orders Orders, _ int64) error {
	s.with(func() { s.told = orders })
	return nil
}

func (s *stub) Orders(bool) (orders Orders) {
	s.with(func() { orders = s.gives })
	return orders
}

func (s *stub) Lead(term Term, _ Predecessor) {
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
	member, err := newMember(t.Context(), Options{Store: shared, Pool: "p", Lease: lease}, name)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	s := &stub{member: member, leaders: leaders, t: t, stop: func() { cancel(); running.Wait() }}
	running.Go(func() { _ = member.Run(ctx, s) })
	t.Cleanup(s.stop)
	return s
}

func (s *stub) awaitTerm() (term *elected) {
	testkit.Eventually(s.t, s.Name()+" to lead", func() bool { term = s.term.Load(); return s.Term().Err() == nil && term != nil })
	return term
}

func TestOnPostgreSQL(t *testing.T) {
	postgres := testkit.StartPostgres(t)
	for name, test := range map[string]func(*testing.T, string){
		"a leader that is cut off stops before another begins":   testCutOff,
		"the store refuses the writes of a term that is over":    testFence,
		"a drain waits for every router's own word":              testDrain,
		"a change is claimed only by the leader, and in time":    testClaims,
		"a change's words go when it expires, or at a redaction": testWordsGo,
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
	if err := term.PutState(t.Context(), "intent", json.RawMessage(`1`)); !errors.Is(err, ErrLostLead) || first.lastErr() == nil {
		t.Errorf("the old leader's write gives %v, and its trouble is %v", err, first.lastErr())
	}
}

func testFence(t *testing.T, url string) {
	ctx, shared := t.Context(), open(t, url)
	old, _, err := shared.TakeLead(ctx, "p", "first", time.Hour)
	if err := errors.Join(err, shared.PutStateIn(ctx, old, "intent", json.RawMessage(`1`))); err != nil {
		t.Fatal(err)
	}
	write := func() error {
		_, err := shared.Append(store.InTerm(ctx, old), store.Entry{Kind: store.KindDrain, Actor: store.Muster})
		return err
	}
	if err := write(); err != nil {
		t.Fatal(err)
	}
	if _, taken, err := shared.TakeLead(ctx, "p", "second", time.Hour); taken || err != nil {
		t.Fatalf("a lease that has not run out was taken: %t, %v", taken, err)
	}
	if _, taken, err := shared.TakeLead(ctx, "p", "second", 0); !taken {
		t.Fatalf("a lease that has run out was not taken: %v", err)
	}
	for _, err := range []error{
		shared.PutStateIn(ctx, old, "intent", json.RawMessage(`2`)), shared.Renew(ctx, old, json.RawMessage(`{}`)), shared.Resign(ctx, old), write(),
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
		order.Overtime = unit.Seconds(2 * time.Hour)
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
	// The word on the first drain is no word on the second, which waits for the silent one again, until it is forgotten.
	var said []string
	tally = drain(time.Hour, func(line string) {
		if said = append(said, line); !strings.Contains(line, "router busy") {
			_, err := shared.DeleteRouter(t.Context(), "p", "silent", 0)
			if err != nil || !strings.Contains(line, "muster forget silent") {
				t.Errorf("the drain says %q (%v)", line, err)
			}
		}
	})
	if len(said) == 0 || tally.InFlight != 3 || len(tally.Unknown)+len(tally.Late) > 0 {
		t.Errorf("the second drain gives %+v, having said %q", tally, said)
	}
	for _, name := range []string{"leader", "busy", "silent"} {
		if err := leader.Forget(t.Context(), name); !invalid.Is(err) {
			t.Errorf("forgetting %s, which reports or is not listed, gives %v", name, err)
		}
	}
	// One that reports and misses the deadline is not called silent.
	busy.with(func() { busy.obeys = false })
	if tally = drain(-time.Hour, func(string) {}); len(tally.Unknown) > 0 || !slices.Equal(tally.Late, []string{"busy"}) {
		t.Errorf("the third drain gives %+v", tally)
	}
	// One that still has an answer there is waited for through the overtime.
	busy.with(func() { busy.load.Replicas = []share.ReplicaReport{{Name: "r1", InFlight: 1}} })
	testkit.Eventually(t, "its load to be heard", func() bool { return leader.Peers()[0].Load.InFlightOn("r1") == 1 })
	if tally = drain(-time.Hour, func(string) { busy.with(func() { busy.obeys = true }) }); tally.InFlight != 3 || len(tally.Late) > 0 {
		t.Errorf("the fourth drain gives %+v", tally)
	}

	leader.stop()
	busy.awaitTerm() // The lease has an hour to run, so only a resignation allows this.
}

func testClaims(t *testing.T, url string) {
	ctx, shared := t.Context(), open(t, url)
	old, _, oldErr := shared.TakeLead(ctx, "p", "first", 0)
	term, _, err := shared.TakeLead(ctx, "p", "second", 0)
	secret := json.RawMessage(`"a command"`)
	if err := errors.Join(oldErr, err, shared.AddChange(ctx, store.Change{ID: "c", Pool: "p", Request: secret, View: store.View{Full: json.RawMessage(`{}`)}})); err != nil {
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
	if err := shared.ShowChange(ctx, term, "c", store.View{Full: json.RawMessage(`1`)}, true); err != nil {
		t.Fatal(err)
	}
	left, openErr := shared.OpenChanges(ctx, "p", time.Hour)
	if change, err := shared.Change(ctx, "c"); len(left) > 0 || openErr != nil || err != nil || string(change.Request) != "{}" || string(change.View.Full) != "1" {
		t.Errorf("once done, the change is %+v, and %d are open (%v, %v)", change, len(left), err, openErr)
	}
}

func testWordsGo(t *testing.T, url string) {
	ctx, shared := t.Context(), open(t, url)
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	term, _, err := shared.TakeLead(ctx, "p", "first", 0)
	must(nil, err)
	secret := json.RawMessage(`"hunter2"`)
	view := store.View{Full: secret, Bare: json.RawMessage(`{}`)}
	for _, id := range []string{"unclaimed", "running", "done"} {
		must(nil, errors.Join(shared.AddChange(ctx, store.Change{ID: id, Pool: "p", Request: secret, View: view}), shared.AbortChange(ctx, id, string(secret))))
		if id != "unclaimed" {
			must(shared.ClaimChange(ctx, term, id, time.Hour))
			must(nil, shared.ShowChange(ctx, term, id, view, id == "done"))
		}
	}
	expectWordsIn := func(want ...string) {
		t.Helper()
		changes, err := shared.Changes(ctx)
		var got []string
		for _, c := range changes {
			if strings.Contains(string(c.Request)+string(c.View.Full)+c.Abort, "hunter2") {
				got = append(got, c.ID)
			}
		}
		if err != nil || len(changes) != 3 || !slices.Equal(got, want) {
			t.Errorf("of %d changes, %v hold the words, want %v (%v)", len(changes), got, want, err)
		}
	}
	must(nil, shared.ExpireChanges(ctx, time.Hour))
	expectWordsIn("unclaimed", "running", "done")
	must(nil, shared.ExpireChanges(ctx, 0))
	expectWordsIn("running", "done")
	entry, err := shared.Append(ctx, store.Entry{Kind: store.KindNote, Actor: store.Muster})
	must(nil, err)
	must(shared.Redact(ctx, store.Muster, "a password", entry.ID))
	expectWordsIn("running")
}

func TestOnlyAProcessOfThisMachineIsKnownToHaveExited(t *testing.T) {
	child := exec.Command("/bin/sh", "-c", ":")
	if err := child.Run(); err != nil {
		t.Fatal(err)
	}
	for place, want := range map[Place]bool{
		Here(): false, {Machine: Here().Machine, PID: child.Process.Pid}: true,
		{Machine: "another", PID: child.Process.Pid}: false, {PID: child.Process.Pid}: false,
	} {
		if place.HasExited() != want {
			t.Errorf("%+v has exited: %t", place, !want)
		}
	}
}

func TestANameOutlastsARestartButNotACopy(t *testing.T) {
	dir, copied := t.TempDir(), filepath.Join(t.TempDir(), "copy")
	name := nameOf(dir)
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	if nameOf(dir) != name || nameOf(copied) == name {
		t.Errorf("%s is now %s, and its copy %s", name, nameOf(dir), nameOf(copied))
	}
}
