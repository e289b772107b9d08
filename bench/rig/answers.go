package rig

import (
	"context"
	"fmt"
	"sync"
	"time"

	"muster/internal/replica/sim"
	"muster/internal/testkit"
)

// Question is a chat for simulated replicas, with the answer that one gives
// when nothing disturbs it.
type Question struct {
	testkit.Chat
	want testkit.Answer
}

// Questions makes n questions that differ, each answered in that many tokens.
func Questions(ctx context.Context, n, tokens int) ([]Question, error) {
	return questions(ctx, sim.Options{}, n, func(i int) testkit.Chat {
		return testkit.Chat{Prompt: fmt.Sprint("tell of river number ", i), Tokens: tokens}
	})
}

// AgentQuestions makes n questions for simulators with the flags testkit.AgentSim,
// of the given kinds in turn.
func AgentQuestions(ctx context.Context, n int, kinds ...testkit.Kind) ([]Question, error) {
	return questions(ctx, sim.Options{ReasoningTokens: testkit.AgentReasoning, AnswerTokens: testkit.AgentAnswer}, n, func(i int) testkit.Chat {
		return testkit.AgentChat(testkit.ChatRoute, kinds[i%len(kinds)], i)
	})
}

func questions(ctx context.Context, options sim.Options, n int, ask func(i int) testkit.Chat) ([]Question, error) {
	options.Speed = 1000
	reference, err := sim.Listen(options)
	if err != nil {
		return nil, err
	}
	defer reference.Kill()
	questions := make([]Question, n)
	for i := range questions {
		q := &questions[i]
		q.Chat = ask(i)
		q.URL = reference.URL
		if q.want = q.Stream(ctx); q.want.Err != nil {
			return nil, fmt.Errorf("get an uninterrupted answer: %w", q.want.Err)
		}
	}
	return questions, nil
}

// Tally counts how requests ended. It is safe to add to from several goroutines.
type Tally struct {
	mu sync.Mutex
	// Sent is the sum of the other counts.
	Sent int
	// Whole answers equal the uninterrupted one. Wrong ones look whole and do not.
	Whole, Wrong int
	// Failed requests got an HTTP error or an error event. Cut ones got neither,
	// and no end.
	Failed, Cut int
	// LongestPause and Slowest cover whole answers: between two tokens, and from
	// the request to its first text.
	LongestPause, Slowest time.Duration
	// Example describes the first request that was not whole.
	Example string
}

// Count adds one answer to the question, whose first text came after wait.
func (t *Tally) Count(q Question, got testkit.Answer, wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.Sent++
	switch {
	case got.Equals(q.want):
		t.Whole++
		t.LongestPause, t.Slowest = max(t.LongestPause, got.LongestGap), max(t.Slowest, wait)
		return
	case got.Err == nil:
		t.Wrong++
	case got.Explicit():
		t.Failed++
	default:
		t.Cut++
	}
	if t.Example == "" {
		t.Example = fmt.Sprintf("%q got %+v", q.Prompt, got)
	}
}

// Stream asks a router the question, and counts its answer.
func (t *Tally) Stream(ctx context.Context, url string, q Question) {
	start, wait := time.Now(), time.Duration(0)
	q.URL, q.Started = url, func() { wait = time.Since(start) }
	got := q.Stream(ctx)
	t.Count(q, got, wait)
}

// Call is Stream for a call that does not stream.
func (t *Tally) Call(ctx context.Context, url string, q Question) {
	start := time.Now()
	q.URL = url
	got := q.Call(ctx)
	t.Count(q, got, time.Since(start))
}
