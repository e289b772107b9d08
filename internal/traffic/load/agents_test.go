package load

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/slo"
	"muster/internal/traffic/workload"
)

func TestAgentsExtendTheirPromptsInAClosedLoop(t *testing.T) {
	session := workload.Session{BlockTokens: 64}
	for n := 4; n < 8; n++ {
		session.Turns = append(session.Turns, workload.Turn{Pause: time.Second, InputTokens: 64 * n, OutputTokens: 1, Blocks: []workload.BlockRun{{Count: n}}})
	}
	var mu sync.Mutex
	var prompts []string
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		switch prompts = append(prompts, gjson.GetBytes(body, "messages.0.content").Str); len(prompts) {
		case 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 3: // as a router refuses a stream that it has kept alive
			_, _ = io.WriteString(w, ": keep-alive\n\n"+`data: {"error":{"message":"no room","type":"server_error","code":"waited_too_long"}}`+"\n\n")
		default:
			_, _ = io.WriteString(w, `data: {"choices":[{"delta":{"content":"a"},"finish_reason":"length"}]}`+"\n\ndata: [DONE]\n\n")
		}
	}))
	defer server.Close()
	sender := New(Options{URL: server.URL})
	defer sender.Close()
	ctx, stop := context.WithCancel(t.Context())
	var turns []Turn
	sender.Play(ctx, Agents{Sessions: []workload.Session{session}, Count: 1, Speed: 100, SharedTokens: 64}, func(turn Turn) {
		if turns = append(turns, turn); len(turns) == 5 {
			stop()
		}
	})
	if len(turns) != 5 || len(prompts) != 7 {
		t.Fatalf("%d turns in %d requests", len(turns), len(prompts))
	}
	if refused := turns[1]; refused.Outcome != slo.Whole || refused.Refusals != 2 || refused.TTFT < 2*resendAfter/100 || prompts[1] != prompts[3] {
		t.Errorf("the turn that was refused ended as %+v", refused)
	}
	if gap := turns[3].Planned.Sub(turns[2].Ended()); gap < time.Second/100 {
		t.Errorf("a pause took %v", gap)
	}
	common := func(a, b string) (n int) {
		for x, y := strings.Fields(a), strings.Fields(b); n < min(len(x), len(y)) && x[n] == y[n]; {
			n++
		}
		return n
	}
	if next, other := common(prompts[4], prompts[5]), common(prompts[5], prompts[6]); next < 6*64-16 || other < 64 || other > 70 {
		t.Errorf("a turn shares %d words with the next, and %d with another session", next, other)
	}
}
