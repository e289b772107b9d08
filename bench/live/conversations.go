package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"muster/bench/rig"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	llamaReplicas = 3
	llamaModel    = "model"
	conversations = 12
	turns         = 6
	// A conversation opens with a document, and its later turns are short.
	openingWords = 300
	turnWords    = 30
	answerTokens = 16
	// A user thinks for up to this long before each turn.
	longestThought = 2 * time.Second
)

// llamaCommand gives each replica 4 slots of 4,096 tokens, and room in memory for
// the prompts that leave a slot.
func llamaCommand(model string) []string {
	return append([]string{"llama-server", "-m", model, "--alias", llamaModel},
		strings.Fields("--host 127.0.0.1 --port {port} --metrics -t 1 -np 4 -c 16384 --threads-http 32 --cache-ram 512")...)
}

func (s *settings) holdConversations(ctx context.Context, g *rig.Rig) error {
	model := s.model
	if model == "" {
		model = filepath.Join(g.Dir, "tiny.gguf")
		if err := testkit.WriteTinyModel(model, testkit.ModelOptions{}); err != nil {
			return err
		}
	}
	table := rig.Table{{"Router", "Whole answers", "Prompt tokens from the cache", "TTFT, median", "p90", "Worst"}}
	for _, e := range s.entrants() {
		log.Print("conversations: ", e.Label())
		e.err = e.play(ctx, g, llamaReplicas, llamaCommand(model), load.Options{KeepText: true}, func(sender *load.Sender) {
			var results [conversations][]load.Result
			var talking sync.WaitGroup
			for i := range results {
				talking.Go(func() { results[i] = converse(ctx, sender, uint64(i)) })
			}
			talking.Wait()
			e.results = slices.Concat(results[:]...)
		})
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if e.ran(&table) {
			table.Add(e.Label(), rig.Of(len(e.results)-e.count(broken), len(e.results)), e.cachedShare(), e.ttft(50), e.ttft(90), e.ttft(100))
		}
	}
	table.Print()
	return nil
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// converse sends the whole conversation at each turn. The seed fixes the user's
// words and pauses, so every router gets the same.
func converse(ctx context.Context, sender *load.Sender, seed uint64) (results []load.Result) {
	random, prompts := rand.New(rand.NewPCG(seed, 1)), workload.NewPrompts(workload.Mix{}, llamaModel, seed)
	var messages []message
	for words := openingWords; len(results) < turns; words = turnWords {
		if rig.Sleep(ctx, time.Duration(random.Int64N(int64(longestThought)))) != nil {
			break
		}
		messages = append(messages, message{"user", gjson.GetBytes(prompts.OfWords(words, answerTokens).Body, "messages.0.content").Str})
		history, _ := json.Marshal(messages) // strings always encode
		body := fmt.Appendf(nil, `{"model":%q,"messages":%s,"max_tokens":%d,"temperature":0,"ignore_eos":true,"stream":true,"stream_options":{"include_usage":true}}`,
			llamaModel, history, answerTokens)
		result := sender.Send(ctx, workload.Request{Path: workload.ChatPath, Body: body}, time.Now(), nil)
		results, messages = append(results, result), append(messages, message{"assistant", result.Text})
	}
	return results
}

// cachedShare is by the engines' own counts.
func (e *entrant) cachedShare() string {
	var cached, all int
	for _, r := range e.results {
		cached, all = cached+r.CachedTokens, all+r.InputTokens
	}
	return fmt.Sprintf("%.0f%% of %d", 100*float64(cached)/float64(max(all, 1)), all)
}
