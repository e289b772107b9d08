package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/slo"
	"muster/internal/record/store"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// longSession has prompts of about 8,000 tokens.
func longSession() workload.Session {
	session := workload.Session{BlockTokens: 16}
	for blocks := 480; blocks < 560; blocks++ {
		session.Turns = append(session.Turns, workload.Turn{Pause: 20 * time.Millisecond, InputTokens: 16 * blocks, OutputTokens: 2, Blocks: []workload.BlockRun{{Count: blocks}}})
	}
	return session
}

// Twice the agents that the caches hold work through two replicas, each sending its
// next turn at once. Taken in order of arrival, every turn would find its session evicted.
func TestCrowdedSessionsKeepTheirCachesAndAllGetTurns(t *testing.T) {
	const agents, kvTokens, warmUp, counted = 16, 36_000, 60, 200
	session := longSession()
	o := testkit.NewOperator(t)
	server := o.Serve(slices.Concat([]string{"--replicas", "2", "--"}, testkit.SimCommand(t, "--kv-tokens", fmt.Sprint(kvTokens), "--speed", "2"))...)
	o.AwaitServing(2)

	sender := load.New(load.Options{URL: server.URL, Model: "sim"})
	defer sender.Close()
	ctx, stop := context.WithTimeout(t.Context(), 3*time.Minute)
	var playing sync.WaitGroup
	defer playing.Wait()
	defer stop()
	enough, hadEnough := context.WithCancel(ctx)
	defer hadEnough()
	var turns, prompt, cached int
	served := map[int]bool{}
	playing.Go(func() {
		sender.Play(ctx, load.Agents{Sessions: []workload.Session{session}, Count: agents}, func(turn load.Turn) {
			switch {
			case turn.Fault == load.Abandoned:
				return
			case turn.Outcome != slo.Whole || turn.Refusals > 0:
				t.Errorf("a turn ended as %s after %d refusals: %s", turn.Outcome, turn.Refusals, turn.Error)
			case turns >= warmUp:
				served[turn.Agent], prompt, cached = true, prompt+turn.InputTokens, cached+turn.CachedTokens
			}
			if turns++; turns >= warmUp+counted && len(served) == agents {
				hadEnough()
			}
		})
	})
	<-enough.Done()
	testkit.Eventually(t, "status to say that KV memory is short", func() bool {
		status := o.Run("--json", "status")
		cache := gjson.Get(status, "pools.0.cache")
		return cache.Get("sessions_resident").Int() > 0 && cache.Get("sessions_waiting").Int() > 0 && cache.Get("hit_share").Num > 0.4 &&
			gjson.Get(status, "replicas.0.identity.kv_tokens").Int() == kvTokens && strings.Contains(o.Run("status"), "KV memory, not compute")
	})
	stop()
	playing.Wait()
	if len(served) != agents || cached < prompt*6/10 {
		t.Errorf("%d of %d agents had a turn, and %d of %d prompt tokens were cached", len(served), agents, cached, prompt)
	}

	server.Stop()
	kept, err := store.Open(t.Context(), o.Dir)
	if err != nil {
		t.Fatal(err)
	}
	defer kept.Close()
	record, err := kept.Shape(t.Context(), store.DefaultPool, time.Time{}, time.Now().Add(time.Minute))
	if sessions := record.Sessions().Sessions; err != nil || len(sessions) < agents || len(sessions) > agents+turns/len(session.Turns)+2 || len(record.Trace().Requests) < turns {
		t.Errorf("%d turns of %d agents are recorded as %d requests in %d sessions (%v)", turns, agents, len(record.Trace().Requests), len(sessions), err)
	}
}

func routersShareTheirSessions(t *testing.T, store string) {
	routers := serveRouters(t, store, 2, startSims(t, 2, "--kv-tokens", "36000", "--speed", "2"))
	sender := load.New(load.Options{URL: routers[0].server.URL, Model: "sim"})
	defer sender.Close()
	ctx, stop := context.WithCancel(t.Context())
	var playing sync.WaitGroup
	defer playing.Wait()
	defer stop()
	playing.Go(func() {
		sender.Play(ctx, load.Agents{Sessions: []workload.Session{longSession()}, Count: 16}, func(load.Turn) {})
	})
	testkit.Eventually(t, "the router that has no client to know the other's sessions", func() bool {
		cache := gjson.Get(routers[1].Run("--json", "status"), "pools.0.cache")
		return cache.Get("sessions_resident").Int() >= 4 && cache.Get("sessions_waiting").Int() > 0 && cache.Get("short_of").Str == "memory"
	})
}
