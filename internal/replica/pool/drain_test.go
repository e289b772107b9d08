package pool

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

type drained struct {
	report DrainReport
	err    error
}

func (g *rig) startDrain(name string, progress func(DrainProgress)) chan drained {
	done := make(chan drained, 1)
	go func() {
		report, err := g.Drain(g.t.Context(), name, progress)
		done <- drained{report, err}
	}()
	synctest.Wait()
	return done
}

func TestADrainEndsWithItsLastRequestAndNoProbeUndoesIt(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		l := g.streamOn("a")
		var shown []DrainProgress
		done := g.startDrain("a", func(p DrainProgress) { shown = append(shown, p) })
		g.expect("a", Draining)
		for range 5 {
			if name := g.acquire(Request{}).Name(); name != "b" {
				t.Fatalf("a request went to %s", name)
			}
		}
		g.pass(7 * time.Second)
		end(l, Whole)
		d := <-done
		if d.err != nil || d.report.InFlight != 1 || d.report.Moved != 0 || time.Duration(d.report.Took) != 7*time.Second {
			t.Errorf("%+v", d)
		}
		if len(shown) == 0 || shown[0].InFlight != 1 || shown[0].Left != MinDrainTimeout {
			t.Errorf("progress: %v", shown)
		}

		generations := g.engines["a"].get().generations
		g.engines["a"].set(func(b *behaviour) { b.down = true })
		g.pass(5 * time.Second)
		g.engines["a"].set(func(b *behaviour) { b.down = false })
		g.pass(time.Minute)
		g.expect("a", Drained)
		if more := g.engines["a"].get().generations - generations; more != 0 {
			t.Errorf("the drained engine was sent %d requests", more)
		}
		if err := g.Resume("a"); err != nil {
			t.Fatal(err)
		}
		g.pass(tickInterval)
		g.expect("a", Serving)
	})
}

func TestADrainThatTimesOutMovesItsRequests(t *testing.T) {
	inRig(t, Settings{DrainTimeout: 2 * time.Second}, []string{"a", "b"}, func(g *rig) {
		l := g.streamOn("a")
		taken := make(chan struct{})
		l.OnInterrupt(func() { close(taken) })
		done := g.startDrain("a", nil)
		<-taken
		if !errors.Is(l.Interrupted(), ErrDrainTimeout) {
			t.Fatalf("interrupted = %v", l.Interrupted())
		}
		next := g.acquire(Request{Previous: end(l, Cut), Resumed: true})
		if d := <-done; d.err != nil || d.report.Moved != 1 || next.Name() != "b" || g.replica("a").Health != HealthPassing {
			t.Errorf("%+v, continued on %s", d, next.Name())
		}
	})
}

func TestResumeEndsADrainWithoutTouchingItsRequests(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		l := g.streamOn("a")
		done := g.startDrain("a", nil)
		if err := g.Resume("a"); err != nil {
			t.Fatal(err)
		}
		if d := <-done; !errors.Is(d.err, ErrResumed) || l.Interrupted() != nil {
			t.Errorf("%+v, interrupted = %v", d, l.Interrupted())
		}
	})
}

func TestTheDrainTimeoutFollowsTheLongestGeneration(t *testing.T) {
	inRig(t, Settings{LongestGeneration: 45 * time.Second}, abc, func(g *rig) {
		if got := g.DrainTimeout(); got != 90*time.Second {
			t.Errorf("measured: %v", got)
		}
		l := g.acquire(Request{})
		g.pass(100 * time.Second)
		end(l, Whole)
		if got := g.DrainTimeout(); got != 200*time.Second {
			t.Errorf("seen live: %v", got)
		}
	})
}

func TestARestartKeepsADrainAndFreesAbandonedRequests(t *testing.T) {
	inRig(t, Settings{}, abc, func(g *rig) {
		l := g.streamOn("a")
		done := g.startDrain("a", nil)
		g.Gone("a", "exit status 1")
		g.add("a", "", func(*behaviour) {})
		g.pass(departureGrace + tickInterval)
		if !errors.Is(l.Interrupted(), ErrReplicaGone) {
			t.Errorf("interrupted = %v", l.Interrupted())
		}
		end(l, Cut)
		if d := <-done; d.err != nil {
			t.Error(d.err)
		}
		g.expect("a", Drained)
	})
}

// flow keeps l's answer coming for a time.
func (g *rig) flow(l *Lease, d time.Duration) {
	for range d / time.Second {
		l.Progress()
		g.pass(time.Second)
	}
}

func TestADrainWaitsPastItsDefaultTimeoutOnlyForWhatItWouldCut(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		anchored, free, silent := g.streamOn("a"), g.streamOn("a"), g.streamOn("a")
		anchored.Anchor(true)
		silent.Anchor(true)
		var last DrainProgress
		done := g.startDrain("a", func(p DrainProgress) { last = p })
		for range MinDrainTimeout/time.Second + 1 {
			free.Progress()
			g.flow(anchored, time.Second)
		}
		if anchored.Interrupted() != nil || free.Interrupted() == nil || silent.Interrupted() == nil || !last.Overtime || last.InFlight != 1 {
			t.Fatalf("anchored: %v; free: %v; silent: %v; progress: %v", anchored.Interrupted(), free.Interrupted(), silent.Interrupted(), last)
		}
		end(free, Cut)
		end(silent, Cut)
		g.flow(anchored, 10*time.Minute)
		end(anchored, Whole)
		if d := <-done; d.err != nil || d.report.Moved != 2 || d.report.Failed != 0 || anchored.Interrupted() != nil {
			t.Errorf("%+v", d)
		}
	})
}

func TestTheLastOldReplicaKeepsItsAnswerUpToABoundOrTheOperatorsTimeout(t *testing.T) {
	for set, limit := range map[time.Duration]time.Duration{0: MinDrainTimeout + MaxOvertime, 90 * time.Second: 90 * time.Second} {
		inRig(t, Settings{DrainTimeout: set}, []string{"old"}, func(g *rig) {
			g.add("new", "v2", func(*behaviour) {})
			g.pass(5 * time.Second)
			g.expect("new", Serving)
			l := g.streamOn("old")
			done := g.startDrain("old", nil)
			if g.flow(l, limit-time.Second); l.Interrupted() != nil {
				t.Fatalf("timeout %v: it was cut before %v", set, limit)
			}
			if g.flow(l, 2*time.Second); !errors.Is(l.Interrupted(), ErrDrainTimeout) {
				t.Fatalf("timeout %v: it was still kept after %v", set, limit)
			}
			end(l, Cut)
			if d := <-done; d.err != nil || d.report.Moved != 1 {
				t.Errorf("%+v", d)
			}
		})
	}
}
