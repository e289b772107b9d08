package workload

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func TestCachedTokensAreSentAsTheStartOfTheirOwnSession(t *testing.T) {
	for name, line := range map[string]func(whole, cached int) string{
		"Anthropic": func(whole, cached int) string {
			return fmt.Sprintf(`{"usage":{"input_tokens":3,"cache_creation_input_tokens":%d,"cache_read_input_tokens":%d,"output_tokens":9}}`, whole-cached-3, cached)
		},
		"OpenAI": func(whole, cached int) string {
			return fmt.Sprintf(`{"usage":{"prompt_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d},"completion_tokens":9}}`, whole, cached)
		},
		"llama.cpp": func(whole, cached int) string {
			return fmt.Sprintf(`{"timings":{"cache_n":%d,"prompt_n":%d,"predicted_n":9}}`, cached+9*min(cached, 1), whole-cached-9*min(cached, 1))
		},
	} {
		t.Run(name, func(t *testing.T) {
			// Two sessions take turns.
			mix := TraceMix(traceOf(t, strings.Join([]string{line(5120, 0), line(10240, 0), line(6144, 5120), line(11264, 10240)}, "\n")))
			if want := (5120.0 + 10240) / 32768; mix.PrefixShare < want-0.001 || mix.PrefixShare > want+0.001 {
				t.Errorf("%v of it is shared, want %v", mix.PrefixShare, want)
			}
			prompts := NewPrompts(mix, "", 1)
			var words [4][]string
			for i := range words {
				words[i] = strings.Fields(gjson.GetBytes(prompts.Next().Body, "messages.0.content").Str)
			}
			agree := func(a, b, from, to int) bool { return slices.Equal(words[a][from:to], words[b][from:to]) }
			if !agree(0, 2, 0, 5000) || !agree(1, 3, 0, 10000) || agree(2, 3, 0, 20) || agree(2, 3, 5200, 5220) {
				t.Error("the prompts do not go on from their own sessions alone")
			}
		})
	}
	if trace := traceOf(t, "input_tokens,cached_tokens,output_tokens\n900,0,9\n900,,9"); trace.BlockTokens != 0 {
		t.Errorf("prompts that met no cache have blocks: %+v", trace)
	}
}
