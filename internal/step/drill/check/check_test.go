package check

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"muster/internal/replica/pool"
)

// The checks of replicas are tested from outside, in e2e. These are the ones that
// a sound router never lets fail.
func TestARouterThatPassesEverythingOnFailsTheCheck(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`{"id":"1","choices":[{"message":{"content":"yes"}}],"store":true,"usage":{"prompt_tokens":9,"input_tokens":7}}`))
	}))
	defer proxy.Close()
	report, err := Run(t.Context(), Subject{
		RouterURL: proxy.URL, Progress: func(string) {},
		Replicas: []pool.ReplicaStatus{{Name: "a", URL: proxy.URL, State: pool.Serving}, {Name: "b", URL: proxy.URL, State: pool.Serving}},
	})
	if !errors.Is(err, ErrFailed) || report.Passed {
		t.Fatalf("got %+v, %v", report, err)
	}
	var all strings.Builder
	for _, f := range report.Findings {
		all.WriteString(string(f.Level) + " " + f.Replica + " " + f.Detail + "\n")
		if (f.Level == Failure || f.Level == Warning) && f.Fix == "" {
			t.Errorf("no fix for %+v", f)
		}
	}
	for _, want := range []string{
		"failed  POST /flush_cache is reachable", "with session_params", "failed b read 9 tokens", "warning a stores Responses",
		"failed b read 7 tokens of a Responses conversation",
	} {
		if !strings.Contains(all.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, all.String())
		}
	}
}

func TestAPassNamesWhatWasSkipped(t *testing.T) {
	embedder := httptest.NewServer(http.NotFoundHandler())
	defer embedder.Close()
	r := &run{Subject: Subject{RouterURL: embedder.URL}, router: embedder.Client(), serving: []pool.ReplicaStatus{{Name: "a"}}, current: "answers"}
	r.compareAnswers(t.Context())
	r.current = "state"
	r.lookForState(t.Context())
	if got := r.summary(); !strings.Contains(got, "It skipped these, since the engine does not chat") || !strings.HasSuffix(got, ": answers, state.") {
		t.Error(got)
	}
}
