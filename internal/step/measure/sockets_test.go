package measure

import (
	"errors"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

func frozenWith(t *testing.T, requests int) *sockets {
	t.Helper()
	replica := sim.Start(t, sim.Options{Faults: sim.Faults{Hang: true}})
	sender := load.New(load.Options{URL: replica.URL, Mix: workload.FixedMix(8, 2)})
	t.Cleanup(sender.Close)
	s := newSockets(t.Context(), sender)
	t.Cleanup(s.Abandon)
	for id := range requests {
		s.Send(id, s.Now(), nil)
	}
	return s
}

func TestLongSilenceMeansAHungEngine(t *testing.T) {
	s := frozenWith(t, hungRequests)
	s.lastSign -= hungAfter + time.Second
	s.longest = time.Hour
	if s.Next(0); s.Err() != nil {
		t.Errorf("an engine whose answers take an hour was given up: %v", s.Err())
	}
	s.longest = time.Second
	if s.Next(0); s.Err() == nil || len(s.spoiled) != hungRequests {
		t.Errorf("got error %v, with %d requests set aside", s.Err(), len(s.spoiled))
	}
}

func TestARestartShowsAsEveryOpenRequestBreaking(t *testing.T) {
	s := frozenWith(t, 6)
	end := func(id int, result load.Result) { s.take(outcome{id, true, result}) }
	broken := load.Result{Sample: slo.Sample{Outcome: slo.Cut}, Fault: load.Broken}
	end(0, broken)
	end(1, load.Result{Sample: slo.Sample{Outcome: slo.Whole}})
	for id := 2; id < 6; id++ {
		if s.Err() != nil {
			t.Fatalf("with requests still open: %v", s.Err())
		}
		end(id, broken)
	}
	if !errors.Is(s.Err(), errEngineLost) || len(s.spoiled) != 4 {
		t.Errorf("got error %v, with %v set aside", s.Err(), s.spoiled)
	}
}
