package drain_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/replica/sim"
	"muster/internal/step/drain"
	"muster/internal/testkit"
)

func TestAShutdownLetsStreamsFinish(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 1, "--slow=5"))
	traffic := m.streams(4)
	traffic.Last()
	pids := m.pids()
	must(t, m.Shutdown(t.Context(), false))
	traffic.StopWhole()
	expectGone(t, pids)
	_, err := m.Scale(t.Context(), ada, 2)
	if !errors.Is(err, drain.ErrStopping) {
		t.Errorf("a change after the shutdown gave %v", err)
	}
}

func TestAKilledChildIsReplaced(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 1))
	before := m.pids()[0]
	must(t, syscall.Kill(before, syscall.SIGKILL))
	testkit.Eventually(t, "r1 to serve again", func() bool {
		status := m.pool.Status()
		return status.Serving == 1 && status.Replicas[0].PID != before
	})
	if r := m.Status().Replicas[0]; r.Name != "r1" || r.Restarts != 1 {
		t.Errorf("the replica is %+v", r)
	}
}

func TestAReplicaThatStaysHungIsDrainedAndReplaced(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 2))
	hung, _ := m.pool.Status().Replica("r1")
	must(t, syscall.Kill(hung.PID, syscall.SIGSTOP))
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() { testkit.Chat{URL: m.url, Prompt: "hello", Tokens: 6}.Stream(ctx) })
	}
	testkit.Eventually(t, "r1 to be replaced", func() bool {
		r1, _ := m.pool.Status().Replica("r1")
		return r1.PID != hung.PID && m.pool.Serving() == 2 && len(m.entries(store.KindDrain)) > 0
	})
	cancel()
	clients.Wait()
	expectGone(t, []int{hung.PID})
	if entry := m.entries(store.KindDrain)[0]; entry.Actor != store.Muster || !strings.Contains(entry.Why, "hung") {
		t.Errorf("the entry is %+v", entry)
	}
}

func TestAStartThatCannotWorkFailsWithItsCause(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		replicas            int
		flag, want          string
		doesNotFit, invalid bool
	}{
		"exits":        {1, "--no-such-flag", "exited with status 2 before it could serve; see `muster logs r1`; its log ends:\n", false, false},
		"too many":     {2, "--room=1", "1 of 2 replicas serve", true, false},
		"wants a key":  {1, "--require=something", "key", false, true},
		"none has RAM": {2, "--room=0", "CUDA error: out of memory", true, false},
	} {
		t.Run(name, func(t *testing.T) {
			m := begin(t, newSetup(t, c.replicas, c.flag))
			err := m.AwaitReady(t.Context())
			if expectError(t, err, c.want); errors.Is(err, fleet.ErrDoesNotFit) != c.doesNotFit || invalid.Is(err) != c.invalid {
				t.Errorf("%v is of the wrong kind", err)
			}
			pids := m.pids()
			must(t, m.stop(false))
			expectGone(t, pids)
		})
	}
	expectInvalid[*muster](t, "--gpus has room for 2")(open(newSetup(t, 3).withGPUs("0", "1")))
}

func TestAScaleUpThatDoesNotFitStopsAtWhatWorks(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 1, "--room=2"))
	report, err := m.Scale(t.Context(), ada, 3)
	if !errors.Is(err, fleet.ErrDoesNotFit) || report.To != 2 || m.Status().Count != 2 {
		t.Errorf("got %+v and %v", report, err)
	}
	m.expect("r1 serving", "r2 serving")
	expectInvalid[drain.ChangeReport](t, "0 or more")(m.Scale(t.Context(), ada, -1))
}

func TestReplicasGivenByURL(t *testing.T) {
	t.Parallel()
	a, b, odd := sim.Start(t, sim.Options{}), sim.Start(t, sim.Options{}), sim.Start(t, sim.Options{Weights: "other"})
	locked := sim.Start(t, sim.Options{APIKey: "another-key"})
	s := setup{dir: t.TempDir(), urls: []string{a.URL}}
	ctx, m := t.Context(), start(t, s)

	did(m.Add(ctx, ada, b.URL+"/v1/"))
	expectInvalid[drain.ChangeReport](t, "already in pool default as u2")(m.Add(ctx, ada, b.URL))
	expectInvalid[drain.ChangeReport](t, "key")(m.Add(ctx, ada, locked.URL))
	_, err := m.Add(ctx, ada, odd.URL)
	expectError(t, err, "differs from its pool")
	m.expect("u1 serving", "u2 serving", "u4 unhealthy")
	did(m.Remove(ctx, ada, "u4", change.DrainOptions{}))
	if removed := did(m.Remove(ctx, ada, a.URL, change.DrainOptions{})); len(removed.Drains) != 1 || removed.Drains[0].Stopped {
		t.Errorf("the removal gave %+v", removed)
	}
	expectInvalid[drain.DrainReport](t, "which has u2")(m.Drain(ctx, ada, "u1", change.DrainOptions{}))
	expectInvalid[drain.ChangeReport](t, "cannot be scaled")(m.Scale(ctx, ada, 2))
	expectInvalid[drain.DeployReport](t, "--start-command")(m.Deploy(ctx, ada, s.deploying()))
	must(t, m.stop(false))

	m = start(t, s)
	if m.expect("u2 serving"); len(m.Status().Differences) != 2 {
		t.Errorf("the differences are %q", m.Status().Differences)
	}
	s.urls = []string{a.URL, sim.Start(t, sim.Options{}).URL}
	did(m.Reload(s.flags())(ctx, ada))
	testkit.Eventually(t, "the flags to win", func() bool { return slices.Equal(m.states(), []string{"u5 serving", "u6 serving"}) })
}

func TestChangesSurviveARestartUntilTheirFlagChanges(t *testing.T) {
	t.Parallel()
	s := newSetup(t, 1)
	ctx, m := t.Context(), start(t, s)
	v2 := s.deploying("--weights=v2")
	v2.SkipCanary = true
	did(m.Deploy(ctx, ada, v2))
	did(m.Scale(ctx, ada, 2))
	did(m.Drain(ctx, ada, "r2", change.DrainOptions{}))
	must(t, m.stop(false))

	m = start(t, s)
	m.expect("r2 drained", "r3 serving")
	if differences := m.Status().Differences; len(differences) != 2 || differences[1] != "the count is 2; the settings say 1" {
		t.Errorf("the differences are %q", differences)
	}
	did(m.Resume(ctx, ada, "r2"))
	m.expectStrength(2, v2.Command)
	pids := m.pids()
	must(t, m.stop(true))

	s.replicas = 3
	m = start(t, s)
	if m.expectStrength(3, v2.Command); !slices.Contains(m.pids(), pids[0]) || !slices.Contains(m.pids(), pids[1]) {
		t.Errorf("the pids were %v, and are %v", pids, m.pids())
	}
	must(t, m.stop(true))

	s.command, s.replicas = engine(s.dir, "--room=0"), 2
	m = start(t, s)
	m.expectStrength(2, v2.Command)
	must(t, m.stop(true))

	s.command = engine(s.dir, "--weights=v3")
	m = start(t, s)
	m.expectStrength(2, s.command)
	if status := m.Status(); len(status.Differences) != 0 || !slices.Equal(status.Previous.Command, v2.Command) {
		t.Errorf("the status is %+v", status)
	}
	expectGone(t, pids)
}

func TestALockedStoreStopsNeitherInferenceNorADrain(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), start(t, newSetup(t, 2))
	db, err := sql.Open("sqlite", "file:"+filepath.Join(m.dir, store.FileName)+"?_txlock=immediate&_pragma=busy_timeout(60000)")
	must(t, err)
	defer db.Close()
	lock, err := db.BeginTx(ctx, nil)
	must(t, err)

	if drained := did(m.Drain(ctx, ada, "r1", change.DrainOptions{})); len(drained.Warnings) == 0 || len(m.Status().Troubles) == 0 {
		t.Errorf("the drain gave %+v, with the status %+v", drained, m.Status())
	}
	m.streams(2).StopWhole()
	_, err = m.Scale(ctx, ada, 1)
	expectError(t, err, "nothing was changed")
	m.expect("r1 drained", "r2 serving")

	must(t, lock.Rollback())
	testkit.Eventually(t, "the store to catch up", func() bool { return len(m.Status().Troubles) == 0 && len(m.entries(store.KindDrain)) == 1 })
	must(t, m.stop(true))
	start(t, m.setup).expect("r1 drained", "r2 serving")
}
