package telemetry

import (
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/slo"
)

func TestAClientThatGivesUpOnALateAnswerIsAMiss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tel, err := New(Options{})
		if err != nil {
			t.Fatal(err)
		}
		tel.SetPool("chat", slo.Target{TTFT: time.Second, TPOT: time.Second})
		end := func(outcome slo.Outcome, took time.Duration) {
			tel.Observe(&Request{
				Pool: "chat", Stream: true, Arrived: time.Now().Add(-took), ClientFault: outcome == slo.TimedOut,
				Sample: slo.Sample{Outcome: outcome, TTFT: took, E2E: took},
			})
		}
		end(slo.Whole, time.Millisecond)
		time.Sleep(8 * time.Second)
		end(slo.TimedOut, time.Millisecond) // in time, so it says nothing
		end(slo.TimedOut, 2*time.Second)
		end(slo.Refused, 0)
		time.Sleep(3 * time.Second)
		if got, want := tel.Recent("chat"), (slo.Recent{Ended: 3, Met: 1, Untimed: 1, JustMissed: 2}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}
