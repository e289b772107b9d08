package shape

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// memory keeps runs as a store does, through JSON.
type memory struct {
	Record
	failures int
}

func (m *memory) AddShape(_ context.Context, _ string, minutes []Minute, run Run) error {
	if m.failures--; m.failures >= 0 {
		return errors.New("the disk is full")
	}
	data, err := json.Marshal(run)
	m.Minutes, m.Runs = append(m.Minutes, minutes...), append(m.Runs, Run{})
	return errors.Join(err, json.Unmarshal(data, &m.Runs[len(m.Runs)-1]))
}

// record runs clients side by side in virtual time.
func record(t *testing.T, kept *memory, clients int, client func(i uint64, ask func(blocks []uint64))) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRecorder("default", kept, 512)
		ctx, stop := context.WithCancel(t.Context())
		var running, asking sync.WaitGroup
		running.Go(func() { r.Run(ctx) })
		for i := range clients {
			asking.Go(func() {
				time.Sleep(time.Duration(i) * 300 * time.Millisecond)
				client(uint64(i), func(blocks []uint64) {
					time.Sleep(2 * time.Second)
					r.Record(Answer{Arrived: time.Now().Add(-2 * time.Second), Took: 2 * time.Second, InputTokens: 128 * len(blocks), OutputTokens: 7, Bytes: 512 * len(blocks), Blocks: blocks})
				})
			})
		}
		asking.Wait()
		stop()
		running.Wait()
	})
}

// text is a system prompt of 64 blocks that all share, and then an owner's own.
func text(owner uint64, own int) (blocks []uint64) {
	for i := range uint64(64 + own) {
		blocks = append(blocks, i+(owner+1)<<32*min(i/64, 1))
	}
	return blocks
}

func TestSessionsComeBackWithTheirLengthsSharingAndPauses(t *testing.T) {
	kept := &memory{failures: 2}
	record(t, kept, 12, func(agent uint64, ask func([]uint64)) {
		for turn := range 60 {
			blocks := text(agent, 20+9*turn)
			blocks[len(blocks)-1] = math.MaxUint64 - agent<<8 - uint64(turn) // a tail that the next turn writes again
			ask(blocks)
			time.Sleep(8 * time.Second)
		}
	})
	sessions := kept.Sessions().Sessions
	if len(sessions) != 12 {
		t.Fatalf("%d sessions", len(sessions))
	}
	for i, s := range sessions {
		if len(s.Turns) != 60 || i > 0 && s.SystemTokens != 64*128 {
			t.Fatalf("session %d has %d turns, and a system prompt of %d", i, len(s.Turns), s.SystemTokens)
		}
		last, turn := &s.Turns[58], &s.Turns[59]
		before, now := s.AppendBlocks(nil, last, 128, 1, 0), s.AppendBlocks(nil, turn, 128, 1, 0)
		if n := len(before) - 1; turn.Pause != 8*time.Second || len(now) != 64+20+9*59 || !slices.Equal(before[:n], now[:n]) || before[n] == now[n] {
			t.Errorf("session %d ends with %+v", i, turn)
		}
	}
	if peak := kept.PeakSessions(5 * time.Minute); math.Abs(peak-12) > 0.5 {
		t.Errorf("%.1f sessions at once", peak)
	}
	requests := kept.Trace().Requests
	if a, b := requests[0], requests[1]; len(requests) != 720 || b.At != 300*time.Millisecond || !slices.Equal(a.Blocks[:32], b.Blocks[:32]) || a.Blocks[32] == b.Blocks[32] {
		t.Errorf("%d requests, of which the first are %+v and %+v", len(requests), a, b)
	}
}

func TestChatsWithOneSystemPromptAreNoSession(t *testing.T) {
	kept := &memory{}
	record(t, kept, 1, func(_ uint64, ask func([]uint64)) {
		for i := range 500 {
			ask(text(uint64(i), i*7%3))
		}
	})
	if n, peak := len(kept.Sessions().Sessions), kept.PeakSessions(5*time.Minute); n < 495 || peak > 0.1 {
		t.Errorf("500 chats make %d sessions, %.2f at once", n, peak)
	}
}

func TestABusyHourKeepsItsFirstTurnsAndAllItsTotals(t *testing.T) {
	kept := &memory{}
	record(t, kept, 10, func(client uint64, ask func([]uint64)) {
		for i := range uint64(1000) {
			ask([]uint64{client<<32 + i})
		}
	})
	var requests int64
	for _, m := range kept.Minutes {
		requests += m.Requests
	}
	if trace := kept.Trace(); requests != 10_000 || len(trace.Requests) != TurnsPerHour || len(trace.Notes) != 1 {
		t.Errorf("%d requests are counted, and %d kept: %v", requests, len(trace.Requests), trace.Notes)
	}
}
