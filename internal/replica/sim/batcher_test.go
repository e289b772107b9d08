package sim

import (
	"encoding/csv"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"
)

func TestModelFitsTheMeasuredSteps(t *testing.T) {
	file, err := os.Open("testdata/h100-8b-step-times.csv")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	model := H100()
	var errs []float64
	for _, row := range rows[1:] {
		var v [4]float64
		for i := range v {
			if v[i], err = strconv.ParseFloat(row[i+1], 64); err != nil {
				t.Fatal(err)
			}
		}
		w := Decoding(int(v[0]), int(v[0]*v[2]))
		if row[0] == "prefill" {
			w = Work{}
			w.AddChunk(int(v[1]), int(v[2]))
		}
		errs = append(errs, math.Abs(model.cost(w).Seconds()*1000/v[3]-1))
	}
	slices.Sort(errs)
	if median, worst := errs[len(errs)/2], errs[len(errs)-1]; median > 0.02 || worst > 0.49 {
		t.Errorf("median error %.3f and worst %.3f, want at most 0.02 and 0.49", median, worst)
	}
}

// finish runs b until it is idle and returns the step of each sequence's
// first and last token.
func finish(b *Batcher) (first, last map[*Sequence]int) {
	first, last = map[*Sequence]int{}, map[*Sequence]int{}
	for step := 1; !b.Idle(); step++ {
		_, events := b.Step()
		for _, e := range events {
			if e.First {
				first[e.Sequence] = step
			}
			if e.Done {
				last[e.Sequence] = step
			}
		}
	}
	return first, last
}

func TestStepsCostWhatTheFormulaSays(t *testing.T) {
	b := NewBatcher(H100().Scale(2))
	b.Add(&Sequence{InputTokens: 3000, OutputTokens: 3})
	for i, ms := range []float64{
		0.0255*2048 + 0.4e-6*2048*2048,
		0.0255*952 + 4.15e-5*2048 + 1.85e-6*952*2048 + 0.4e-6*952*952,
		6.61 + 4.15e-5*3000,
		6.61 + 4.15e-5*3001,
		0,
	} {
		got, _ := b.Step()
		if want := time.Duration(2 * ms * 1e6); (got - want).Abs() > 2 {
			t.Errorf("step %d took %v, want %v", i+1, got, want)
		}
	}
}

func TestWhenASecondSequenceStarts(t *testing.T) {
	for name, c := range map[string]struct {
		change    func(*Model)
		wantFirst int
	}{
		"room for both":          {func(*Model) {}, 1},
		"one slot":               {func(m *Model) { m.MaxSequences = 1 }, 11},
		"KV room for one":        {func(m *Model) { m.KVTokens = 219 }, 11},
		"KV room for neither":    {func(m *Model) { m.KVTokens = 50 }, 11},
		"decoding takes a token": {func(m *Model) { m.StepTokens = 100 }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			model := H100()
			c.change(&model)
			b := NewBatcher(model)
			second := &Sequence{InputTokens: 100, OutputTokens: 10}
			b.Add(&Sequence{InputTokens: 100, OutputTokens: 10})
			b.Add(second)
			first, last := finish(b)
			if first[second] != c.wantFirst || last[second] != c.wantFirst+9 {
				t.Errorf("ran from step %d to %d, want 10 steps from %d", first[second], last[second], c.wantFirst)
			}
		})
	}
}

func TestPrefixCacheEvictsTheOldestTailFirst(t *testing.T) {
	model := H100()
	model.BlockTokens, model.KVTokens = 10, 61
	b := NewBatcher(model)
	for i, c := range []struct {
		blocks []uint64
		want   int
	}{
		{[]uint64{1, 2, 3}, 0},
		{[]uint64{1, 2, 3}, 29},
		{[]uint64{1, 2, 4}, 20},
		{[]uint64{5, 6, 7, 8}, 0}, // evicts 3, then 4
		{[]uint64{1, 2, 4}, 20},   // evicts 8
		{[]uint64{5, 6, 7, 8}, 30},
	} {
		s := &Sequence{InputTokens: 10 * len(c.blocks), OutputTokens: 1, Blocks: c.blocks}
		b.Add(s)
		finish(b)
		if s.CachedTokens != c.want {
			t.Errorf("request %d found %d tokens cached, want %d", i, s.CachedTokens, c.want)
		}
	}
}

func randomSequence(rng *rand.Rand, blockTokens int) *Sequence {
	s := &Sequence{InputTokens: 1 + rng.IntN(8*blockTokens), OutputTokens: 1 + rng.IntN(40)}
	conversation := rng.Uint64N(12)
	for i := range uint64(s.InputTokens / blockTokens) {
		s.Blocks = append(s.Blocks, conversation<<8|i)
	}
	return s
}

func TestArrivalsAndRemovalsLeakNothing(t *testing.T) {
	model := H100()
	model.BlockTokens, model.KVTokens, model.StepTokens, model.MaxSequences = 16, 600, 64, 6
	rng := rand.New(rand.NewPCG(1, 2))
	b := NewBatcher(model)
	var open []*Sequence
	for i := 0; i < 20_000 || !b.Idle(); i++ {
		if i < 20_000 && rng.IntN(3) == 0 {
			open = append(open, randomSequence(rng, 16))
			b.Add(open[len(open)-1])
		}
		if len(open) > 0 && rng.IntN(8) == 0 {
			n := rng.IntN(len(open))
			b.Remove(open[n])
			open = slices.Delete(open, n, n+1)
		}
		_, events := b.Step()
		for _, e := range events {
			if n := slices.Index(open, e.Sequence); n < 0 {
				t.Fatal("event for a sequence that had left")
			} else if e.Done {
				open = slices.Delete(open, n, n+1)
			}
		}
		held := b.reserved + b.cache.pinnedTokens + b.cache.idleTokens
		if held > model.KVTokens || b.Running() > model.MaxSequences || b.Running()+b.Waiting() != len(open) {
			t.Fatalf("step %d: %d tokens held, %d running, %d waiting, %d open", i, held, b.Running(), b.Waiting(), len(open))
		}
	}
	if b.context != 0 || b.KV() != 0 {
		t.Errorf("idle with %d context tokens and KV use %v", b.context, b.KV())
	}
}

func BenchmarkBatcherStep(bench *testing.B) {
	b := NewBatcher(H100())
	rng := rand.New(rand.NewPCG(1, 2))
	for range 64 {
		s := randomSequence(rng, 512)
		s.OutputTokens *= 10
		b.Add(s)
	}
	bench.ReportAllocs()
	for bench.Loop() {
		_, events := b.Step()
		for _, e := range events {
			if e.Done {
				b.Add(e.Sequence)
			}
		}
	}
}
