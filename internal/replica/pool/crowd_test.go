package pool

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"muster/internal/replica/schedule"
)

// A crowd is agents with prompts of 400 KB, far more than three replicas of 430,000 tokens hold.
type crowd struct {
	*rig
	mu      sync.Mutex
	cached  map[string][]uint64
	free    map[string]time.Time
	refused map[Reason]int
	// longest is the longest wait of a stream, and of a call, that ended either way.
	longest map[bool]time.Duration
	turns   int
}

// answer is a replica that keeps the last four sessions, and reads one prompt at a time.
func (c *crowd) answer(l *Lease, agent uint64, tokens int) {
	c.mu.Lock()
	usage, prefill, cache := schedule.Usage{InputTokens: tokens, OutputTokens: 2}, 4*time.Second, c.cached[l.Name()]
	if i := slices.Index(cache, agent); i >= 0 {
		usage.CachedTokens, prefill, cache = tokens-128, 100*time.Millisecond, slices.Delete(cache, i, i+1)
	}
	c.cached[l.Name()] = append(cache[max(len(cache)-3, 0):], agent)
	wait := max(time.Until(c.free[l.Name()]), 0) + prefill
	c.free[l.Name()] = time.Now().Add(wait)
	c.mu.Unlock()
	time.Sleep(wait)
	l.FirstToken()
	l.Release(Result{Ending: Whole, Usage: usage})
}

func (c *crowd) work(ctx context.Context, agent uint64, stream bool) {
	var prompt schedule.Prompt
	for grow := 800; ctx.Err() == nil; grow = 1 {
		for range grow {
			prompt.Blocks = append(prompt.Blocks, (agent<<20+uint64(len(prompt.Blocks))+1)*0x9e3779b97f4a7c15)
		}
		prompt.Bytes = len(prompt.Blocks) * schedule.BlockBytes
		began := time.Now()
		l, err := c.Acquire(ctx, Request{Prompt: prompt, BodyBytes: prompt.Bytes, Stream: stream})
		c.mu.Lock()
		c.longest[stream] = max(c.longest[stream], time.Since(began))
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			c.refused[refusal.Reason]++
		} else {
			c.turns++
		}
		c.mu.Unlock()
		if err == nil {
			c.answer(l, agent, prompt.Bytes/4)
		}
		time.Sleep(5 * time.Second)
	}
}

func TestHundredsOfWaitingSessionsHarmNothingElse(t *testing.T) {
	t.Run("after the pool has seen sessions", func(t *testing.T) { rush(t, 430_000, 8, 11*time.Minute) })
	// Nothing tells the first turns from other long prompts, and the engines take nine minutes over them.
	t.Run("at a router that has just started", func(t *testing.T) { rush(t, 430_000, 0, 20*time.Minute) })
	t.Run("that is told no room", func(t *testing.T) { rush(t, 0, 0, 35*time.Minute) })
	t.Run("that is told far too much", func(t *testing.T) { rush(t, 43_000_000, 0, 35*time.Minute) })
}

// rush sends 400 agents at once, but for a few that come early.
func rush(t *testing.T, reportedRoom int, early uint64, length time.Duration) {
	inRig(t, Settings{Schedule: schedule.Config{Policy: schedule.Work}}, nil, func(g *rig) {
		for _, name := range abc {
			g.add(name, "", func(b *behaviour) { b.identity.KVTokens = reportedRoom })
		}
		g.pass(3 * time.Second)
		c := &crowd{rig: g, cached: map[string][]uint64{}, free: map[string]time.Time{}, refused: map[Reason]int{}, longest: map[bool]time.Duration{}}
		ctx, stop := context.WithCancel(g.t.Context())
		var agents sync.WaitGroup
		for i := range uint64(400) {
			agents.Go(func() { c.work(ctx, i, i%4 != 3) })
			if i < early {
				g.pass(10 * time.Second)
			}
		}
		g.pass(length)
		if s := g.Status(); s.Caches.Waiting < 300 || s.Caches.ShortOf != schedule.ShortOfMemory || s.Serving != 3 || s.Counts.Ejections > 0 {
			t.Errorf("the pool has %+v, with %d serving after %+v", s.Caches, s.Serving, s.Counts)
		}
		chat := end(g.acquire(Request{Prompt: schedule.Prompt{Bytes: 200}, BodyBytes: 300, Stream: true}), Whole)
		drained := time.Duration((<-g.startDrain("a", nil)).report.Took)
		stop()
		agents.Wait()
		if chat.Waited() > 5*time.Second || drained > 10*time.Second {
			t.Errorf("a chat waited %v, and a drain took %v", chat.Waited(), drained)
		}
		near := func(got, want time.Duration) bool { return (got - want).Abs() < time.Second }
		if len(c.refused) != 1 || c.refused[NoMemory] == 0 || !near(c.longest[true], schedule.MaxMemoryWait) || !near(c.longest[false], CallPatience) || c.turns < 800 {
			t.Errorf("%d turns, the refusals %v, and waits of up to %v, by whether they stream", c.turns, c.refused, c.longest)
		}
	})
}

func TestAnswersBesideColdPrefillsDoNotMakeAReplicaSlow(t *testing.T) {
	inRig(t, Settings{}, []string{"a", "b"}, func(g *rig) {
		cold := g.acquire(Request{Pin: "b", Stream: true, Prompt: schedule.Prompt{Bytes: 400 << 10}})
		g.pass(4 * time.Second)
		cold.FirstToken()
		end(cold, Whole)
		slowFor := func(d time.Duration) {
			for until := time.Now().Add(d); time.Now().Before(until) && len(g.eventsOf(EventEjected)) == 0; {
				for name, pace := range map[string]time.Duration{"a": 10 * time.Millisecond, "b": 125 * time.Millisecond} {
					if g.replica(name).State == Serving {
						l := g.streamOn(name)
						g.pass(4 * pace)
						l.Progress()
						l.Release(Result{Ending: Whole, Usage: schedule.Usage{OutputTokens: 5}})
					}
				}
			}
		}
		slowFor(20 * time.Second) // as while five sessions move in
		g.pass(20 * time.Second)
		if ejected := g.eventsOf(EventEjected); len(ejected) > 0 {
			t.Fatalf("ejected: %+v", ejected)
		}
		slowFor(5 * time.Second)
		if ejected := g.eventsOf(EventEjected); len(ejected) != 1 || ejected[0].Replica != "b" {
			t.Errorf("a replica that stays slow was not ejected: %+v", ejected)
		}
	})
}
