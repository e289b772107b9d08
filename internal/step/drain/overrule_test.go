package drain_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/step/drain"
	"muster/internal/testkit"
)

var bob = change.New(ada.Actor, change.Request{Why: "its GPU is failing"})

// once is adaAt for the first such line only. The change waits while do runs.
func once(text string, do func()) *change.Change { return adaAt(text, sync.OnceFunc(do)) }

func TestADeployPutsNothingInRotationOnDrainedGPUs(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), start(t, newSetup(t, 3).withGPUs("0", "1", "2"))
	opt := m.deploying("--weights=new")
	opt.SkipCanary = true
	var failing []string
	did(m.Deploy(ctx, once("deploying", func() {
		replicas := m.Status().Replicas
		failing = replicas[slices.IndexFunc(replicas, func(r drain.ReplicaStatus) bool { return r.Name == "r2" })].GPUs
		did(m.Drain(ctx, bob, "r2", change.DrainOptions{}))
	}), opt))
	for _, r := range m.Status().Replicas {
		if drained := slices.Contains(m.states(), r.Name+" drained"); drained != slices.Equal(r.GPUs, failing) || r.Version != m.Spec().Version() {
			t.Errorf("GPU %v was drained; now %+v is among %q", failing, r, m.states())
		}
	}
}

func TestADeployDoesNotStopWhatADrainHasLeftServing(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), start(t, newSetup(t, 2).withGPUs("0", "1"))
	opt := m.deploying("--weights=new")
	_, err := m.Deploy(ctx, once("deploying", func() { did(m.Drain(ctx, bob, "r2", change.DrainOptions{})) }), opt)
	expectError(t, err, "rolled back", "r1 is the only one")
	m.expect("r1 serving", "r2 drained")
}

func TestAHoldGivesWayAndUndoesNoDrain(t *testing.T) {
	t.Parallel()
	s := newSetup(t, 3)
	ctx, m := t.Context(), start(t, s)
	measuring := did(m.Hold(ctx, ada, "measure r1"))
	measuring.Confine("r1")
	did(measuring.Drain(ctx, "r1", change.DrainOptions{}))
	did(m.Drain(ctx, bob, "r2", change.DrainOptions{}))
	must(t, measuring.Context().Err())
	did(m.Drain(ctx, bob, "r3", change.DrainOptions{}))
	expectError(t, context.Cause(measuring.Context()), "asked to drain r3")
	must(t, measuring.Release())
	m.expect("r1 serving", "r2 drained", "r3 drained")
	did(m.Resume(ctx, bob, "r2"))

	drilling := did(m.Hold(ctx, ada, "drill"))
	did(drilling.Drain(ctx, "r1", change.DrainOptions{}))
	did(m.Drain(ctx, bob, "r1", change.DrainOptions{}))
	expectError(t, context.Cause(drilling.Context()), "asked to drain r1")
	_, err := drilling.Resume(ctx, "r1")
	expectError(t, err, "an operator has drained r1")
	must(t, drilling.Release())
	m.expect("r1 drained", "r2 serving", "r3 drained")

	must(t, m.stop(true))
	start(t, s).expect("r1 drained", "r2 serving", "r3 drained")
}

func TestARemovalDrainsAtOnceAndWaitsItsTurn(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), start(t, newSetup(t, 2))
	hold := did(m.Hold(ctx, ada, "drill"))
	did(m.Remove(ctx, once("waiting for \"drill\"", func() {
		m.expect("r1 drained", "r2 serving")
		must(t, hold.Release())
	}), "r1", change.DrainOptions{}))
	if m.expect("r2 serving"); m.Status().Count != 1 {
		t.Errorf("the count is %d", m.Status().Count)
	}
}

func TestOfTheReloadsThatWaitTheLastWins(t *testing.T) {
	t.Parallel()
	s := newSetup(t, 1)
	ctx, m := t.Context(), start(t, s)
	hold := did(m.Hold(ctx, ada, "drill"))
	var waiting, reloads sync.WaitGroup
	errs := make([]error, 2)
	for i, count := range []int{3, 2} {
		s.replicas = count
		apply := m.Reload(s.flags())
		waiting.Add(1)
		reloads.Go(func() { _, errs[i] = apply(ctx, once("waiting for \"drill\"", waiting.Done)) })
	}
	waiting.Wait()
	must(t, hold.Release())
	reloads.Wait()
	must(t, errors.Join(errs...))
	m.expect("r1 serving", "r2 serving")
}

func TestOneReloadWaitsForAllSignals(t *testing.T) {
	t.Parallel()
	s := newSetup(t, 1)
	ctx, m := t.Context(), start(t, s)
	hold := did(m.Hold(ctx, ada, "drill"))
	s.replicas = 3
	first := once("waiting for \"drill\"", func() {
		s.replicas = 2
		did(m.Reload(s.flags())(ctx, change.Own("")))
		must(t, hold.Release())
	})
	first.Actor = store.Muster
	did(m.Reload(s.flags())(ctx, first))
	m.expect("r1 serving", "r2 serving")
}

func TestAResumeEndsADrainThatStillWaits(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), start(t, newSetup(t, 1))
	streaming, stop := context.WithCancel(ctx)
	var client sync.WaitGroup
	defer client.Wait()
	defer stop()
	for range 2 {
		client.Go(func() {
			for streaming.Err() == nil {
				testkit.Chat{URL: m.url, Prompt: "hello", Tokens: 6}.Stream(streaming)
			}
		})
	}
	testkit.Eventually(t, "a drain to meet a request", func() bool {
		_, err := m.Drain(ctx, once("in flight", func() { did(m.Resume(ctx, bob, "r1")) }), "r1", change.DrainOptions{})
		if err == nil {
			did(m.Resume(ctx, bob, "r1"))
		} else if !strings.Contains(err.Error(), "was resumed") {
			t.Fatal(err)
		}
		return err != nil
	})
	m.expect("r1 serving")
}

func TestADrainedGPUStaysOutThoughMusterDiesBetweenItsReplicas(t *testing.T) {
	t.Parallel()
	s := doomedSetup(t.TempDir())
	m := start(t, s)
	did(m.Drain(t.Context(), bob, "r1", change.DrainOptions{}))
	must(t, m.stop(true))
	m = s.crash(t, "Drained r1")
	for _, r := range m.Status().Replicas {
		if slices.Contains(m.states(), r.Name+" drained") != (r.GPUs[0] == "0") || r.Version != m.Spec().Version() {
			t.Errorf("GPU 0 was drained; now %+v is among %q", r, m.states())
		}
	}
}
