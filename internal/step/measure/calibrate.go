package measure

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// The lengths of a request when the operator gives none and the context has room.
const (
	defaultInputTokens     = 512
	defaultOutputTokens    = 128
	defaultEmbeddingTokens = 128
)

// fitMix fills in the lengths that were not given, and makes the mix fit a
// context of that many tokens, or of any size if it is zero.
func fitMix(mix workload.Mix, context int) (_ workload.Mix, warnings []string, _ error) {
	context = cmp.Or(context, math.MaxInt32)
	room := roomIn(context)
	if mix.Trace != "" {
		for _, note := range mix.Notes {
			warnings = append(warnings, "in the trace, "+note)
		}
		mix.Notes = nil
		mix, share := mix.Within(room)
		if share > 0 {
			warnings = append(warnings, fmt.Sprintf("%.3g%% of the trace's requests do not fit the engine's context of %d tokens and were shortened; "+
				"real traffic like them would be refused", 100*share, context))
		}
		return mix, warnings, nil
	}
	if mix.Embeddings() {
		mix.InputTokens, mix.OutputTokens = cmp.Or(mix.InputTokens, min(defaultEmbeddingTokens, room/2)), 0
	} else {
		mix.OutputTokens = cmp.Or(mix.OutputTokens, max(min(defaultOutputTokens, room/4, room-mix.InputTokens), 1))
		mix.InputTokens = cmp.Or(mix.InputTokens, max(min(defaultInputTokens, room/2, room-mix.OutputTokens), 1))
	}
	if mix.InputTokens+mix.OutputTokens > context {
		return mix, nil, invalid.Errorf("%s do not fit the engine's context of %d tokens; lower --input-tokens or --output-tokens, or give the engine a longer context",
			mix, context)
	}
	return mix, nil, nil
}

// roomIn is the most tokens to ask of a context, or of any if it is zero. A prompt can
// come out a little longer than it was built to be, and a short one relatively more.
func roomIn(context int) int {
	context = cmp.Or(context, math.MaxInt32)
	return context - max(context/25, min(int(2*math.Sqrt(float64(context))), context/8))
}

// calibrator learns how a server counts tokens and how fast it reads them, from
// prompts of two lengths that ask for one token.
type calibrator struct {
	sender *load.Sender
	model  string
	mix    workload.Mix
}

// prompt returns a fresh request with that many drawn words.
func (c *calibrator) prompt(drawn int) workload.Request {
	mix := workload.Mix{Path: c.mix.Path, Dialect: c.mix.Dialect}
	return workload.NewPrompts(mix, c.model, rand.Uint64()).Even(drawn)
}

// negotiate finds a form of request that the server takes, and warms it up.
// Some servers refuse unknown fields, and a base model has no chat route.
func (c *calibrator) negotiate(ctx context.Context) error {
	paths := []string{c.mix.Path}
	if c.mix.Path == "" {
		paths = append(paths, workload.CompletionsPath)
	}
	var first load.Result
	for _, path := range paths {
		for _, strict := range []bool{false, true} {
			c.mix.Path, c.mix.Dialect.Strict = path, strict
			result := c.sender.Send(ctx, c.prompt(1), time.Now(), nil)
			if result.Outcome == slo.Whole {
				return nil
			}
			if first.Outcome == "" {
				first = result
			}
			if !rejected(result.Status) {
				return fmt.Errorf("the engine failed a first small request: %s", result.Error)
			}
		}
	}
	return invalid.Errorf("the engine does not serve %s: %s; check what it was started for, and --embeddings", cmp.Or(paths[0], workload.ChatPath), first.Error)
}

// rejected tells a request that the server does not take from a failure of the server.
func rejected(status int) bool {
	return status == http.StatusNotImplemented || status >= 400 && status < 500 && status != http.StatusTooManyRequests
}

// measure sets the mix's dialect and returns the prefill speed. It sends up to
// three pairs of prompts, but starts none after until.
//
// Words differ in their tokens where a vocabulary is small. So the short prompt
// is nearly all template, and the long one has every word if the context allows.
func (c *calibrator) measure(ctx context.Context, context int, until time.Time) (prefillPerS float64, err error) {
	const pairs = 3
	drawn := [2]int{1, min(max(c.mix.InputTokens/2, workload.Vocabulary()), 2048, max(cmp.Or(context, math.MaxInt32)/4-16, 5))}
	var words [2]int
	var tokens [2]float64
	fastest := [2]time.Duration{forever, forever}
	sent, counted := 0, true
	for ; sent == 0 || sent < pairs && time.Now().Before(until); sent++ {
		for i := range drawn {
			request := c.prompt(drawn[i])
			words[i] = request.InputTokens
			result := c.sender.Send(ctx, request, time.Now(), nil)
			if result.Outcome != slo.Whole {
				return 0, idleFailure(fmt.Sprintf("a prompt of %d words", words[i]), result.Status, result.Error)
			}
			tokens[i] += float64(result.InputTokens)
			fastest[i], counted = min(fastest[i], result.TTFT), counted && result.Counted
		}
	}
	short, extra := tokens[0]/float64(sent), (tokens[1]-tokens[0])/float64(sent)
	if counted && extra > 0 {
		perWord := extra / float64(words[1]-words[0])
		c.mix.Dialect.TokensPerWord = significant(perWord, 4)
		c.mix.Dialect.TemplateTokens = int(math.Round(short - perWord*float64(words[0])))
	}
	// The difference takes out what every request costs, unless noise swamps it.
	if took := fastest[1] - fastest[0]; took > fastest[1]/10 && extra > 0 {
		return significant(extra/took.Seconds(), 3), nil
	}
	return significant((short+extra)/fastest[1].Seconds(), 3), nil
}

// idleFailure reports a request that failed with the replica to itself.
func idleFailure(what string, status int, message string) error {
	if rejected(status) {
		return invalid.Errorf("the engine refused %s: %s; measure requests that it takes, with --input-tokens, --output-tokens or --trace", what, message)
	}
	return fmt.Errorf("the engine failed %s with no other load on it: %s; see its log", what, message)
}
