package measure

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

func TestOnePairOfPromptsCalibratesWordsOfUnequalLength(t *testing.T) {
	// As in a small vocabulary, a word takes from 2 to 7 tokens.
	count := func(body []byte) int { return 17 + len(gjson.GetBytes(body, "messages.0.content").Str) }
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}],"usage":{"prompt_tokens":%d,"completion_tokens":1}}`, count(body))
	}))
	defer server.Close()
	sender := load.New(load.Options{URL: server.URL})
	defer sender.Close()
	for range 50 {
		c := calibrator{sender: sender, mix: workload.FixedMix(120, 1)}
		if _, err := c.measure(t.Context(), 0, time.Time{}); err != nil {
			t.Fatal(err)
		}
		prompts, mean := workload.NewPrompts(c.mix, "", 1), 0.0
		for range 100 {
			mean += float64(count(prompts.Next().Body)) / 100
		}
		if math.Abs(mean-120) > 6 {
			t.Fatalf("prompts built for 120 tokens have %.1f, with %+v", mean, c.mix.Dialect)
		}
	}
}
