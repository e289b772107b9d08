package engine

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Behaviour is what a replica shows only by running requests. It tells apart
// weights and set-ups that have one Identity. The zero value is unknown, and
// differs from nothing.
type Behaviour struct {
	// Setup lists parsers and the like.
	Setup string
	// Build is the replies' system_fingerprint. On vLLM it covers quantization,
	// but also the model's folder and what was tuned to the GPU.
	Build string
	// Odds has a byte for each of the openings; see oddsOf. Batching and other
	// hardware move them a little, so they are compared by distance.
	Odds string
}

// openings can each go on in several ways, among which training chooses.
// Accepted fingerprints depend on them, so they do not change.
var openings = []string{
	"User: Who are you?\nAssistant:", "Question: Is it safe to do that?\nAnswer:", "Here is the code:\n\n```",
	"The best thing about this is", "I am sorry, but", "Summary of the report:\n",
	"def main():\n    ", "Translate into French: good morning\n", "Dear customer,\n\n",
	"Let me think step by step.", `{"name": "`, "The patient was given",
}

const (
	// likeliest is how many candidates for the next token are asked for.
	likeliest = 10
	// oddsScale is the byte's steps for a whole probability.
	oddsScale = 127
	// Weights differ if farOpenings of the openings are each further apart than
	// farOdds. Rounding can move one or two, as when it picks another expert.
	farOdds     = 0.1 * oddsScale
	farOpenings = 4
)

// Observe runs a few one-token requests, which wait in the engine's queue like
// any other. It never returns part of a result.
func (c *Client) Observe(ctx context.Context) (Behaviour, error) {
	id, err := c.identified(ctx)
	observe := id.Kind.driver().observe
	if err != nil || observe == nil || c.EmbeddingsOnly() {
		return Behaviour{}, err
	}
	b, err := observe(ctx, c, id)
	if err != nil {
		return Behaviour{}, err
	}
	return b, nil
}

// observeOdds uses completions, where no template adds a date and no model
// must begin with the same token, as one that reasons does.
func observeOdds(ctx context.Context, c *Client, id Identity) (b Behaviour, err error) {
	ask := func(opening string, fields string) (gjson.Result, error) {
		reply, err := c.fetch(ctx, http.MethodPost, "/v1/completions",
			fmt.Appendf(nil, `{"model":%s,"prompt":%s,"max_tokens":1%s}`, quoted(id.Model), quoted(opening), fields))
		b.Build = cmp.Or(parse(reply).Get("system_fingerprint").Str, b.Build)
		return parse(reply).Get("choices.0.logprobs"), err
	}
	var odds []byte
	for _, opening := range openings {
		// Some engines give the odds after temperature, and 1 leaves them as they are.
		logprobs, err := ask(opening, fmt.Sprintf(`,"temperature":1,"top_p":1,"seed":1,"logprobs":%d`, likeliest))
		if refused(err) {
			if _, err = ask(opening, ""); refused(err) {
				err = nil
			}
			return b, err
		} else if err != nil || !logprobs.IsObject() && len(odds) == 0 {
			return b, err
		}
		odds = append(odds, byte(int8(math.Round(oddsScale*oddsOf(logprobs)))))
	}
	b.Odds = string(odds)
	return b, nil
}

// oddsOf folds the odds of the next token into one number from -1 to 1: each
// candidate counts for or against, by a hash of its text. It moves only as far
// as the odds do, even where two candidates change places or the last drops out.
func oddsOf(logprobs gjson.Result) float64 {
	type candidate struct {
		token string
		p     float64
	}
	var all []candidate
	for token, logprob := range logprobs.Get("top_logprobs.0").Map() {
		all = append(all, candidate{token, math.Exp(min(logprob.Num, 0))})
	}
	for _, entry := range logprobs.Get("content.0.top_logprobs").Array() { // llama.cpp's shape
		all = append(all, candidate{entry.Get("token").Str, math.Exp(min(entry.Get("logprob").Num, 0))})
	}
	slices.SortFunc(all, func(a, b candidate) int { return cmp.Compare(b.p, a.p) })
	var floor, sum, total float64
	if len(all) >= likeliest {
		all, floor = all[:likeliest], all[likeliest-1].p
	}
	for _, c := range all {
		sum += (c.p - floor) * (float64(crc32.ChecksumIEEE([]byte(c.token))>>7&1)*2 - 1)
		total += c.p
	}
	return sum / max(total, math.SmallestNonzeroFloat64)
}

// Differences lists where b differs from a beyond what noise explains.
func (a Behaviour) Differences(b Behaviour) []Difference {
	var found []Difference
	if a.Setup != b.Setup && a.Setup != "" && b.Setup != "" {
		found = append(found, Difference{Field: "set-up", Want: a.Setup, Got: b.Setup})
	}
	switch sampled := a.Odds != "" && len(a.Odds) == len(b.Odds); {
	case sampled && a.far(b) >= farOpenings:
		found = append(found, Difference{Field: "model behind the name", Want: "the pool's",
			Got: fmt.Sprintf("other weights or quantization (the next token's odds differ after %d of %d test prompts)", a.far(b), len(a.Odds))})
	case !sampled && a.Build != b.Build && a.Build != "" && b.Build != "":
		// Nothing shows that the difference is only of folders or GPUs.
		found = append(found, Difference{Field: "system_fingerprint", Want: a.Build, Got: b.Build})
	}
	return found
}

func (a Behaviour) far(b Behaviour) (count int) {
	for i := range len(a.Odds) {
		if math.Abs(float64(int8(a.Odds[i]))-float64(int8(b.Odds[i]))) > farOdds {
			count++
		}
	}
	return count
}

// Mark is what follows the fingerprint of a replica that behaves unlike its pool.
func (a Behaviour) Mark() string {
	if a.Odds == "" {
		return "+" + digest(a.Setup+a.Build) + "."
	}
	return "+" + digest(a.Setup) + "." + hex.EncodeToString([]byte(a.Odds))
}

// AcceptedMark finds among the accepted a fingerprint with a Mark of behaviour
// like this, although noise makes no two quite the same, and returns that mark.
func (a Behaviour) AcceptedMark(fingerprint string, accepted []string) (mark string, ok bool) {
	exact, _, _ := strings.Cut(a.Mark(), ".")
	for _, entry := range accepted {
		rest, same := strings.CutPrefix(entry, fingerprint+exact+".")
		odds, _ := hex.DecodeString(rest) // What is not hex has another length.
		if same && len(odds) == len(a.Odds) && a.far(Behaviour{Odds: string(odds)}) < farOpenings {
			return strings.TrimPrefix(entry, fingerprint), true
		}
	}
	return "", false
}
