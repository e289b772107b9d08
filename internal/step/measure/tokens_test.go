package measure_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/step/measure"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// uncounted serves every answer in two chunks, with no usage.
func uncounted(t *testing.T, finish string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); {
		case r.URL.Path == "/v1/models":
			fmt.Fprint(w, `{"data":[{"id":"m"}]}`)
		case r.URL.Path != workload.ChatPath:
			http.NotFound(w, r)
		case !strings.Contains(string(body), `"stream":true`):
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"choices":[{"message":{"content":"a"},"finish_reason":"length"}]}`)
		default:
			w.Header().Set("Content-Type", "text/event-stream")
			const chunk = `data: {"choices":[{"index":0,"delta":{"content":"a b c d "},"finish_reason":%s}]}` + "\n\n"
			fmt.Fprintf(w, chunk+chunk+"data: [DONE]\n\n", "null", `"`+finish+`"`)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestChunksAreNotCountedAsTokens(t *testing.T) {
	for finish, want := range map[string]int{"length": 8, "stop": 0} {
		sender := load.New(load.Options{URL: uncounted(t, finish), Mix: workload.FixedMix(4, 8)})
		if r := sender.Send(t.Context(), sender.Next(), time.Now(), nil); r.Error != "" || r.OutputTokens != want || want == 0 && r.TPOT != 0 {
			t.Errorf("two chunks that end with %s gave %+v", finish, r)
		}
		sender.Close()
	}
	job := jobFor(t, uncounted(t, "stop"))
	job.Target.TPOT = time.Second
	if report, err := measure.Run(t.Context(), job); report != nil || !invalid.Is(err) || !strings.Contains(err.Error(), "tpot cannot be measured") {
		t.Errorf("got %+v, %v", report, err)
	}
}
