package schedule

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func randomText(seed uint64, n int) []byte {
	text := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(text)
	return text
}

func TestBlocksDoNotDependOnHowTextIsSplit(t *testing.T) {
	text := randomText(1, 5*BlockBytes+17)
	want := HashPrompt(nil, text)
	if want.Bytes != len(text) || len(want.Blocks) != 5 {
		t.Fatalf("%d bytes in %d blocks", want.Bytes, len(want.Blocks))
	}
	for _, n := range []int{1, 100, BlockBytes, BlockBytes + 1} {
		if got := HashPrompt(nil, slices.Collect(slices.Chunk(text, n))...); !slices.Equal(got.Blocks, want.Blocks) {
			t.Errorf("parts of %d bytes give other blocks", n)
		}
	}
}

func TestBlockStandsForAllBeforeIt(t *testing.T) {
	text := bytes.Repeat([]byte("x"), 4*BlockBytes)
	before := HashPrompt(nil, text).Blocks
	text[BlockBytes+3] = 'y'
	for i, after := range HashPrompt(nil, text).Blocks {
		if same := after == before[i]; same != (i == 0) {
			t.Errorf("block %d unchanged: %v", i, same)
		}
	}
}

func TestLongPromptMatchesClosely(t *testing.T) {
	text := randomText(2, 400_000)
	for _, shared := range []int{20_000, 133_333, 390_000} {
		r := newRig(t, Config{}, 2)
		r.submit(&Ticket{Prompt: HashPrompt(nil, text)})
		got := r.submit(&Ticket{Prompt: HashPrompt(nil, text[:shared], randomText(3, 9000))}).match.best()
		if got > float64(shared) || got < 0.93*float64(shared) {
			t.Errorf("%v bytes matched of %d shared", got, shared)
		}
	}
}

func TestIndexIsBoundedAndKeepsWhatIsInUse(t *testing.T) {
	r := newRig(t, Config{}, 2)
	kept := HashPrompt(nil, randomText(0, 8*BlockBytes))
	blocks := make([]uint64, 32)
	for i := range 4 * minEntries / len(blocks) {
		for j := range blocks {
			blocks[j] = uint64(i*len(blocks) + j)
		}
		r.answer(&Ticket{Prompt: Prompt{Bytes: len(blocks) * BlockBytes, Blocks: blocks}}, 0)
		again := &Ticket{Prompt: kept}
		if r.answer(again, 0); i > 0 && again.match.best() != float64(kept.Bytes) {
			t.Fatalf("a prefix in use was lost after %d other prompts", i)
		}
	}
	if len(r.index.entries) != minEntries {
		t.Errorf("the index grew to %d entries", len(r.index.entries))
	}
	for id := range ReplicaID(30) {
		r.Add(id)
	}
	r.answer(saying("grow"), 0)
	if again := r.submit(&Ticket{Prompt: kept}); len(r.index.entries) == minEntries || again.match.best() == 0 {
		t.Error("the index did not grow with the pool, or lost its entries")
	}
}
