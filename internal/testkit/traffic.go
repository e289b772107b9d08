package testkit

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
)

// Traffic is a number of streams kept open against a server.
type Traffic struct {
	t        testing.TB
	clients  sync.WaitGroup
	stopping atomic.Bool

	mu      sync.Mutex
	answers []Exchange
}

// Exchange is a request with its answer.
type Exchange struct {
	Chat
	Answer
}

// KeepStreaming runs that many clients, each repeating chat with a prompt of its
// own until Stop. It returns once every client has had some text.
func KeepStreaming(t testing.TB, clients int, chat Chat) *Traffic {
	t.Helper()
	traffic := &Traffic{t: t}
	ctx, cancel := context.WithTimeout(t.Context(), 5*Patience)
	t.Cleanup(func() {
		cancel()
		traffic.clients.Wait()
	})
	var started atomic.Int64
	for i := range clients {
		own := chat
		own.Prompt = fmt.Sprintf("%s tell of the river %d", chat.Prompt, i)
		own.Started = sync.OnceFunc(func() { started.Add(1) })
		traffic.clients.Go(func() { traffic.repeat(ctx, own) })
	}
	Eventually(t, "every stream to start", func() bool { return started.Load() == int64(clients) })
	return traffic
}

// maxFailures stops a client whose server is gone from spinning.
const maxFailures = 20

func (tr *Traffic) repeat(ctx context.Context, chat Chat) {
	defer chat.Started()
	for failures := 0; failures < maxFailures && ctx.Err() == nil && !tr.stopping.Load(); {
		answer := chat.Stream(ctx)
		if answer.Err != nil {
			failures++
		}
		tr.mu.Lock()
		tr.answers = append(tr.answers, Exchange{chat, answer})
		tr.mu.Unlock()
	}
}

// Last lets the open streams finish, and starts no more.
func (tr *Traffic) Last() { tr.stopping.Store(true) }

// Stop waits for the open streams to finish, and returns every exchange.
func (tr *Traffic) Stop() []Exchange {
	tr.Last()
	tr.clients.Wait()
	return tr.answers
}

// StopWhole is Stop, and fails the test unless every answer was whole: one id,
// one role, and all the tokens asked for.
func (tr *Traffic) StopWhole() []Exchange {
	tr.t.Helper()
	exchanges := tr.Stop()
	for _, e := range exchanges {
		if e.Err != nil || e.IDs != 1 || e.Roles != 1 || e.CompletionTokens != e.Tokens {
			tr.t.Errorf("%q on %s: %d ids, %d roles, %d of %d tokens, error: %v", e.Prompt, e.Replica, e.IDs, e.Roles, e.CompletionTokens, e.Tokens, e.Err)
		}
	}
	return exchanges
}
