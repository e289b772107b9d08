package telemetry

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
)

// start runs a Telemetry with the pool "chat". stop returns once all is written.
func start(t testing.TB, options Options) (_ *Telemetry, stop func()) {
	t.Helper()
	tel, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	tel.SetPool("chat", slo.Target{TTFT: time.Second})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { defer close(done); tel.Run(ctx) }()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return tel, stop
}

// answered is a whole answer from r1 that has just ended.
func answered(ttft time.Duration) *Request {
	return &Request{
		ID: "req-1", Pool: "chat", Replica: "r1", Caller: "app", Route: "/v1/chat/completions", Stream: true, Status: 200,
		Arrived: time.Now().Add(-ttft - time.Second), Wait: 3 * time.Millisecond,
		Sample: slo.Sample{Outcome: slo.Whole, TTFT: ttft, TPOT: 20 * time.Millisecond, E2E: ttft + time.Second, InputTokens: 100, OutputTokens: 51},
	}
}

func refused() *Request {
	return &Request{Pool: "chat", Route: "/v1/chat/completions", Status: 429, Error: "queue_full", Arrived: time.Now(), Sample: slo.Sample{Outcome: slo.Refused}}
}

func near(got unit.Seconds, want time.Duration) bool {
	return math.Abs(float64(got)/float64(want)-1) <= 0.0101
}

func TestLiveFiguresJudgeOnlyClientsRecentRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tel, _ := start(t, Options{})
		tel.Observe(answered(time.Hour))
		time.Sleep(20 * time.Minute)
		for i := range 60 {
			tel.Arrived("chat")
			tel.Arrived("chat")
			tel.Observe(answered(time.Duration(i+1) * 20 * time.Millisecond))
			time.Sleep(time.Second)
		}
		drill, invalid := answered(time.Hour), refused()
		drill.Synthetic, invalid.ClientFault = true, true
		for _, r := range []*Request{drill, invalid, refused()} {
			tel.Observe(r)
		}

		live := tel.Live("chat")
		if live.Requests != 61 || live.Met != 50 || live.Refused != 1 || live.Failed != 0 || live.Demand != 2 || live.MeanOutputTokens != 51 {
			t.Errorf("got %+v at %v", live.Figures, live.Demand)
		}
		if !near(live.TTFT.Median, 600*time.Millisecond) || !near(live.TTFT.Tail, 1200*time.Millisecond) {
			t.Errorf("TTFT: %+v", live.TTFT)
		}
		if last := live.History[len(live.History)-1]; len(live.History) != historySteps || last.Demand != 2 || last.Requests != 10 {
			t.Errorf("%d points, ending with %+v", len(live.History), last)
		}
	})
}

func TestDemandIsUnknownUntilItWasObserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tel, _ := start(t, Options{})
		time.Sleep(29 * time.Second)
		for range 15 {
			tel.Arrived("chat")
		}
		if _, known := tel.Demand("chat", 30*time.Second); known {
			t.Error("30s of demand is known after 29s")
		}
		time.Sleep(time.Second)
		if rate, known := tel.Demand("chat", 30*time.Second); !known || rate != 0.5 {
			t.Errorf("got %v, %v; want 0.5", rate, known)
		}
	})
}

func TestSuspensionLeavesAGapNotZeros(t *testing.T) {
	began := time.Unix(1000, 0)
	w := newWindow(began)
	w.arrive(began)
	woke := began.Add(time.Hour)
	if got := w.takeDemand(woke, false); !cmp.Equal(got, []store.Bucket{{Start: began, Arrivals: 1}}) {
		t.Errorf("got %v", got)
	}
	if _, known := w.rate(woke, time.Minute); known {
		t.Error("demand during the suspension is known")
	}
}

func TestDemandCurveOutlastsAStoreThatIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var away atomic.Bool
		var saved []int64
		away.Store(true)
		tel, stop := start(t, Options{SaveDemand: func(_ context.Context, _ string, steps ...store.Bucket) error {
			if away.Load() {
				return errors.New("disk full")
			}
			for _, step := range steps {
				saved = append(saved, step.Arrivals)
			}
			return nil
		}})
		tel.Arrived("chat")
		time.Sleep(25 * time.Second)
		if got := tel.Troubles(); !cmp.Equal(got, []string{"the demand curve is not being saved: disk full"}) {
			t.Errorf("troubles: %q", got)
		}
		away.Store(false)
		tel.Arrived("chat")
		tel.Arrived("chat")
		stop()
		if !cmp.Equal(saved, []int64{1, 0, 2}) || len(tel.Troubles()) != 0 {
			t.Errorf("saved %v, with troubles %q", saved, tel.Troubles())
		}
	})
}

// BenchmarkObserve is all that telemetry adds to one request.
func BenchmarkObserve(b *testing.B) {
	for name, options := range map[string]Options{"metrics": {}, "with-access-log": {AccessLog: "/dev/null"}} {
		b.Run(name, func(b *testing.B) {
			tel, _ := start(b, options)
			r := answered(300 * time.Millisecond)
			b.ReportAllocs()
			for b.Loop() {
				tel.Arrived("chat")
				r.Traceparent = tel.Traceparent("")
				tel.Observe(r)
			}
		})
	}
}
