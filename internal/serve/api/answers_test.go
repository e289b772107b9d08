package api

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/slo"
	"muster/internal/config"
	"muster/internal/record/lead"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
)

func TestAGoodPastDoesNotHideABadPresent(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*PoolFacts)
		want   string
	}{
		"all is well":            {func(*PoolFacts) {}, "[true,0.875,true]"},
		"one slow request":       {func(f *PoolFacts) { f.Recent.Late, f.Pool.InFlight = 1, 1 }, "[true,0.875,true]"},
		"every replica hangs":    {func(f *PoolFacts) { f.Recent.Late = 90 }, "[false,0,false]"},
		"all are refused":        {func(f *PoolFacts) { f.Recent.JustMissed = 20 }, "[false,0,false]"},
		"it is saturated":        {func(f *PoolFacts) { f.Pool.InFlight, f.Pool.Waiting = 8, 8 }, "[true,-1,false]"},
		"the rest would be full": {func(f *PoolFacts) { f.Pool.InFlight = 7 }, "[true,0.125,false]"},
		"none serves":            {func(f *PoolFacts) { f.Pool, f.Rollout.Desired = pool.Status{}, 4 }, "[false,null,false]"},
		"tokens are not counted": {func(f *PoolFacts) { f.Recent.Untimed = f.Recent.Met }, "[null,0.875,true]"},
		"another router is stuck": {func(f *PoolFacts) {
			f.Others = lead.Report{InFlight: 8, Waiting: 8, Recent: slo.Recent{Late: 16}}
		}, "[false,-1,false]"},
	} {
		facts := PoolFacts{
			Settings: &config.Pool{PerReplica: 2, Concurrency: 2, Target: slo.Target{TTFT: time.Second}},
			Pool:     pool.Status{Serving: 4, Replicas: slices.Repeat([]pool.ReplicaStatus{{State: pool.Serving}}, 4)},
			Live:     telemetry.Live{Demand: 1}, Recent: slo.Recent{Ended: 100_000, Met: 100_000},
		}
		c.change(&facts)
		var status Status
		status.Add(facts)
		data, err := json.Marshal(status)
		if got := gjson.GetBytes(data, "pools.0.[inside_target,headroom,can_lose_one]").Raw; err != nil || got != c.want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, c.want)
		}
	}
}
