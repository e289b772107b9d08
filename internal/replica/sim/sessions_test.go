package sim

import (
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/workload"
)

// growing is a session whose prompt starts at first tokens and gains 1,024 a turn.
func growing(first, turns int, pause time.Duration) workload.Session {
	s := workload.Session{BlockTokens: 64}
	for i := range turns {
		tokens := first + 1024*i
		s.Turns = append(s.Turns, workload.Turn{
			Pause: pause, InputTokens: tokens, OutputTokens: 100, Blocks: []workload.BlockRun{{First: 1, Count: tokens / 64}},
		})
	}
	return s
}

func TestATurnWaitsForTheLastAndForItsSubagents(t *testing.T) {
	model := Model{BaseMs: 10, StepTokens: 1 << 20, MaxSequences: 8, KVTokens: 1 << 20, BlockTokens: 512}
	session := growing(1024, 2, 4*time.Second)
	session.Turns[1].Subagents, session.Turns[1].SubagentTime = [][]workload.Turn{growing(512, 2, 0).Turns}, time.Second
	// An answer takes 1 s. Alone, a session takes 10 s; its subagent adds 2 s and takes 1 s off a pause.
	for subagents, want := range map[bool]int{false: 22, true: 40} {
		got := SessionReplay{Replicas: []Model{model}, Agents: 1, Duration: 110*time.Second + time.Millisecond, Subagents: subagents}.Run([]workload.Session{session})
		if len(got.Turns) != want || got.Turns[0].E2E != time.Second {
			t.Errorf("with subagents %v: %d turns, the first %+v", subagents, len(got.Turns), got.Turns[0])
		}
		if !subagents && (got.Turns[1].CachedTokens != 1024 || got.Turns[2].CachedTokens != 0) {
			t.Errorf("a second turn must hit, and a second playing must not: %+v", got.Turns[1:3])
		}
	}
}

func TestCoastingChangesNoTiming(t *testing.T) {
	play := func(coasts bool) []Played {
		replay := SessionReplay{Replicas: []Model{H100()}, Agents: 4, Warmup: 9 * time.Second, Duration: time.Minute}
		replay.Router = NewScheduler(schedule.Config{Policy: schedule.LeastInFlight}, 1)
		run := newSessionRun(replay, []workload.Session{growing(20_000, 9, time.Second)})
		run.engines.coasts = coasts
		return run.play().Turns
	}
	stepped, coasted := play(false), play(true)
	if len(stepped) < 50 || len(stepped) != len(coasted) {
		t.Fatalf("%d turns against %d", len(stepped), len(coasted))
	}
	for i := range stepped {
		if (stepped[i].E2E - coasted[i].E2E).Abs() > 100*time.Microsecond {
			t.Fatalf("turn %d took %v, and %v when coasting", i, stepped[i].E2E, coasted[i].E2E)
		}
	}
}

func TestATurnThatIsNeverServedCountsInTheWaits(t *testing.T) {
	got := SessionReplay{
		Replicas: []Model{H100()}, Agents: 1, Duration: 100 * time.Second, Outages: []Outage{{From: time.Second}},
		Config: schedule.Config{Target: slo.Target{TTFT: time.Second}},
	}.Run([]workload.Session{growing(80_000, 2, 0)})
	if s := got.Summary(got.Turns); s.LongestWait != 100*time.Second || s.MissShare != 1 || got.Turns[0].Refusals != 3 {
		t.Errorf("%+v of %+v", s, got.Turns)
	}
}

// As in vLLM, running sequences and idle cached blocks share one pool, and the
// oldest idle prompt loses its tail first.
func TestARunningSequenceTakesItsRoomFromTheOldestCachedTail(t *testing.T) {
	b := NewBatcher(Model{BaseMs: 1, StepTokens: 100, MaxSequences: 4, KVTokens: 100, BlockTokens: 10})
	run := func(output int, blocks ...uint64) int {
		s := &Sequence{InputTokens: 10 * len(blocks), OutputTokens: output, Blocks: blocks}
		for b.Add(s); !b.Idle(); {
			b.Step()
		}
		return s.CachedTokens
	}
	run(1, 1, 2, 3, 4)
	run(1, 11, 12, 13, 14)
	run(30, 21)
	if newer, older := run(1, 11, 12, 13, 14), run(1, 1, 2, 3, 4); newer != 39 || older != 20 {
		t.Errorf("the newer prompt kept %d tokens, and the older %d", newer, older)
	}
}
