package pool

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
)

// TestAnyMixOfEventsKeepsThePromises throws seeded arrivals, cancels, kills,
// hangs, drains and failing probes at a pool.
func TestAnyMixOfEventsKeepsThePromises(t *testing.T) {
	policies := []schedule.Policy{schedule.Work, schedule.LeastInFlight, schedule.RoundRobin}
	for seed := range 12 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			limits := schedule.Config{Policy: policies[seed%3], Concurrency: 3, MaxQueue: 8, Target: slo.Target{TTFT: time.Second}}
			inRig(t, Settings{Schedule: limits, DrainTimeout: time.Second}, abc, func(g *rig) {
				(&storm{rig: g, random: rand.New(rand.NewPCG(uint64(seed), 1)), drainedAt: map[string]time.Duration{}}).run()
			})
		})
	}
}

type storm struct {
	*rig
	random                     *rand.Rand
	running                    sync.WaitGroup
	leases, releases, answered atomic.Int64

	drainedMu sync.Mutex
	drainedAt map[string]time.Duration // when each drain now in force began
}

func (s *storm) run() {
	defer s.Watch(func(Observation) { s.releases.Add(1) })()
	for range 400 {
		s.step(abc[s.random.IntN(len(abc))])
		s.pass(time.Duration(1+s.random.IntN(150)) * time.Millisecond)
	}
	s.running.Wait()

	status := s.Status()
	if status.InFlight != 0 || status.Waiting != 0 || s.leases.Load() != s.releases.Load() || s.answered.Load() == 0 {
		s.t.Errorf("%d in flight, %d waiting, %d leases, %d endings, %d answers",
			status.InFlight, status.Waiting, s.leases.Load(), s.releases.Load(), s.answered.Load())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.byID {
		if n := s.scheduler.InFlight(id) + s.scheduler.Waiting(); n != 0 {
			s.t.Errorf("the scheduler still counts %d requests", n)
		}
	}
}

func (s *storm) step(name string) {
	switch roll := s.random.IntN(100); {
	case roll < 80:
		own := rand.New(rand.NewPCG(s.random.Uint64(), 2))
		s.running.Go(func() { s.request(own) })
	case roll < 83:
		s.Gone(name, "killed")
		s.add(name, "", func(*behaviour) {})
	case roll < 86:
		s.noteDrain(name, s.now())
		s.running.Go(func() { _, _ = s.Drain(s.t.Context(), name, nil) }) // a resume may end it
		synctest.Wait()
	case roll < 88:
		s.engines[name].set(func(b *behaviour) { b.loading = true })
	case roll < 90:
		s.engines[name].set(freeze)
	default:
		s.engines[name].set(func(b *behaviour) { b.loading, b.frozen = false, false })
		s.noteDrain(name, 0)
		if err := s.Resume(name); err != nil {
			s.t.Error(err)
		}
	}
}

func (s *storm) noteDrain(name string, at time.Duration) {
	s.drainedMu.Lock()
	defer s.drainedMu.Unlock()
	s.drainedAt[name] = at
}

// request plays the router for one client, who may leave at any point.
func (s *storm) request(random *rand.Rand) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Duration(random.IntN(9000))*time.Millisecond)
	defer cancel()
	req := Request{Stream: random.IntN(4) > 0, Caller: fmt.Sprint(random.IntN(2)), Prompt: schedule.Prompt{Bytes: random.IntN(800)}}
	for {
		l, err := s.Acquire(ctx, req)
		if err != nil {
			return
		}
		s.leases.Add(1)
		s.drainedMu.Lock()
		if at := s.drainedAt[l.Name()]; at != 0 && l.started > at {
			s.t.Errorf("a request went to %s, %v into its drain", l.Name(), l.started-at)
		}
		s.drainedMu.Unlock()

		taken := make(chan struct{})
		l.OnInterrupt(func() { close(taken) })
		if req.Stream && random.IntN(2) == 0 {
			l.FirstToken()
			req.Resumed = true
		}
		ending := []Ending{Whole, Whole, Whole, Whole, Whole, Whole, Rejected, Busy, Failed, Cut, Unreachable}[random.IntN(11)]
		if !pause.OrWake(ctx, time.Duration(random.IntN(1500))*time.Millisecond, taken) {
			ending = ClientLeft
		} else if l.Interrupted() != nil {
			ending = Cut
		}
		req.Previous = end(l, ending)
		if ending == Whole {
			s.answered.Add(1)
		}
		if ending == Whole || ending == Rejected || ending == ClientLeft {
			return
		}
	}
}
