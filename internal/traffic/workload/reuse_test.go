package workload

import (
	"bytes"
	"slices"
	"testing"
)

func TestShapesLoseWhatACacheOfThatSizeWould(t *testing.T) {
	prompt := func(blocks ...uint64) Request { return Request{InputTokens: 10 * len(blocks), Blocks: blocks} }
	mix := TraceMix(&Trace{BlockTokens: 10, Requests: []Request{prompt(1, 2, 3), prompt(1, 2, 3, 4), prompt(7, 8), prompt(1, 2, 3, 4, 5)}})
	for room, want := range map[int][]int{0: {0, 30, 0, 40}, 40: {0, 30, 0, 20}, 20: {0, 20, 0, 0}} {
		var got []int
		for _, shape := range mix.Shapes(room) {
			got = append(got, shape.Cached)
		}
		if !slices.Equal(got, want) {
			t.Errorf("with room for %d tokens, %v are cached, want %v", room, got, want)
		}
	}
}

func TestTextsShareAStartOnlyWithTheirOwnNumber(t *testing.T) {
	prompts := NewPrompts(Mix{}, "", 1)
	start := prompts.Text(1, Lengths{200, 1}).Body[:600]
	if !bytes.HasPrefix(prompts.Text(1, Lengths{400, 5}).Body, start) || bytes.HasPrefix(prompts.Text(2, Lengths{200, 1}).Body, start[:80]) {
		t.Error("want a longer prompt of the same text to begin alike, and another text not to")
	}
}
