package measure_test

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

// small is a replica whose limit is its queue and not any timing, so that these
// tests find the same on a machine of any speed.
var small = sim.Options{Slots: 2, MaxQueue: 2, ServiceTime: 10 * ms}

func jobFor(t *testing.T, url string) measure.Job {
	t.Helper()
	thread, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { thread.Close() })
	return measure.Job{
		URL: url, Store: thread, Dir: t.TempDir(), Actor: store.Actor{Credential: store.Owner},
		Options: measure.Options{Target: slo.Target{TPOT: time.Minute, Percentile: 90}, Mix: workload.FixedMix(40, 2), MaxRequests: 120},
	}
}

func run(t *testing.T, job measure.Job) *measure.Report {
	t.Helper()
	report, err := measure.Run(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func warns(report *measure.Report, text string) bool {
	return strings.Contains(strings.Join(report.Warnings, "\n"), text)
}

// atSearch calls do once, when the job has finished its ramp and a first block.
func atSearch(job *measure.Job, do func()) {
	once := sync.OnceFunc(do)
	job.MaxRequests = 1000
	job.Progress = func(line string) {
		if strings.Contains(line, " search ") {
			once()
		}
	}
}

func TestAMeasurementIsStoredWithItsMethod(t *testing.T) {
	t.Parallel()
	options := small
	options.APIKey, options.ContextLength = "sesame-0123456789", 400
	replica := sim.Start(t, options)
	job := jobFor(t, replica.URL)
	job.Engine.Key, job.Samples, job.Mix = options.APIKey, true, workload.Mix{OutputTokens: 2}
	report := run(t, job)

	if report.Rate <= 0 || report.Label() != "estimate, simulated" || report.PrefillPerS <= 0 || report.Idle.Requests != 5 || report.Engine.Model != "sim" {
		t.Errorf("got %+v", report.Measurement)
	}
	if input, _ := report.Lengths(); report.Mix.InputTokens > 200 || math.Abs(input-float64(report.Mix.InputTokens)) > 2 {
		t.Errorf("in a context of 400 it asked for %d tokens, and got %.0f", report.Mix.InputTokens, input)
	}
	if rows, err := csv.NewReader(strings.NewReader(report.Samples)).ReadAll(); err != nil || len(rows)+report.Probes != 1+job.MaxRequests {
		t.Errorf("the samples have %d rows, error %v", len(rows), err)
	}
	stored, err := measure.Latest(t.Context(), job.Store, store.DefaultPool)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(store.Encode(report.Measurement)), string(store.Encode(stored))); diff != "" {
		t.Errorf("the stored measurement differs:\n%s", diff)
	}

	job.Target = slo.Target{}
	if again := run(t, job); again.Target != report.Target {
		t.Errorf("with no target it used %q, want the latest measurement's", again.Target)
	}
}

func TestAFreshRunConfirmsTheAnswer(t *testing.T) {
	t.Parallel()
	job := jobFor(t, sim.Start(t, sim.Options{ServiceTime: 2 * ms}).URL)
	job.Confirm, job.MaxRequests = true, 50
	report := run(t, job)
	if runs := report.Confirmations; report.Confidence != measure.Confirmed || len(runs) != 1 || runs[0].Requests != 600 || runs[0].Rate != report.Rate {
		t.Errorf("%s at %s, after %+v", report.Confidence, report.Rate, runs)
	}
}

func TestAnInterruptedRunIsKeptAsPartialAndNotUsed(t *testing.T) {
	t.Parallel()
	replica := sim.Start(t, small)
	job := jobFor(t, replica.URL)
	ctx, cancel := context.WithCancel(t.Context())
	atSearch(&job, cancel)
	report, err := measure.Run(ctx, job)
	if !errors.Is(err, context.Canceled) || report == nil || report.Confidence != measure.Partial || report.Rate <= 0 || report.Entry == 0 || !warns(report, "interrupted") {
		t.Fatalf("got %+v and error %v", report, err)
	}
	if m, err := measure.Latest(t.Context(), job.Store, store.DefaultPool); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("Latest gave %+v and error %v", m, err)
	}
	testkit.Eventually(t, "the replica to empty", func() bool { return replica.Stats().Held == 0 })
}

func TestALostEngineEndsTheRun(t *testing.T) {
	t.Parallel()
	replica := sim.Start(t, small)
	job := jobFor(t, replica.URL)
	atSearch(&job, replica.Kill)
	report, err := measure.Run(t.Context(), job)
	if err == nil || report == nil || report.Confidence != measure.Partial || !warns(report, "stopped or restarted") {
		t.Errorf("got %+v and error %v", report, err)
	}
}

func TestOtherTrafficIsNoticed(t *testing.T) {
	t.Parallel()
	// The strangers' answers are endless, and the engine reports them at each reading.
	var mu sync.Mutex
	readings := 0
	replica := sim.Start(t, sim.Options{Speed: 0.5})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replica.ServeHTTP(w, r)
		if r.URL.Path == "/metrics" {
			mu.Lock()
			readings++
			mu.Unlock()
		}
	}))
	defer front.Close()
	strangers := load.New(load.Options{URL: replica.URL, Mix: workload.FixedMix(8, 30_000)})
	defer strangers.Close()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { strangers.Run(ctx, load.Plan{Streams: 8}, func(load.Result) {}) })
	testkit.Eventually(t, "the other traffic", func() bool { return replica.Stats().Held == 8 })

	job := jobFor(t, front.URL)
	job.MaxRequests = 50
	job.Progress = func(line string) {
		if strings.Contains(line, " idle ") {
			testkit.Eventually(t, "three readings", func() bool { mu.Lock(); defer mu.Unlock(); return readings >= 3 })
		}
	}
	if report := run(t, job); !warns(report, "other traffic") {
		t.Errorf("the warnings are %q", report.Warnings)
	}
}

// wordy is a strict server that counts three tokens a word and 17 more, and
// always answers with two tokens.
func wordy(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	switch {
	case r.URL.Path == "/v1/models":
		fmt.Fprint(w, `{"data":[{"id":"wordy"}]}`)
	case r.URL.Path != workload.ChatPath:
		http.NotFound(w, r)
	case gjson.GetBytes(body, "ignore_eos").Exists():
		http.Error(w, `{"error":{"message":"unknown field ignore_eos"}}`, http.StatusBadRequest)
	default:
		time.Sleep(5 * ms)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"choices":[{"message":{"content":"a b"},"finish_reason":"stop"}],"usage":{"prompt_tokens":%d,"completion_tokens":2}}`,
			17+3*len(strings.Fields(gjson.GetBytes(body, "messages.0.content").Str)))
	}
}

func TestPromptsAreCalibratedAndShortAnswersAreNoticed(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(wordy))
	defer server.Close()
	job := jobFor(t, server.URL)
	job.Mix = workload.FixedMix(600, 50)
	report := run(t, job)
	if input, _ := report.Lengths(); math.Abs(input-600) > 3 || warns(report, "prompts averaged") {
		t.Errorf("prompts built for 600 tokens came out at %.0f", input)
	}
	if !warns(report, "answers averaged 2 tokens, not 50") || !warns(report, "only lower bounds") || report.Simulated {
		t.Errorf("got %q, simulated %v", report.Warnings, report.Simulated)
	}
}

func TestEmbeddingsAreMeasuredEndToEnd(t *testing.T) {
	t.Parallel()
	job := jobFor(t, sim.Start(t, sim.Options{EmbeddingsOnly: true}).URL)
	job.Mix, job.MaxRequests = workload.Mix{}, 50
	if _, err := measure.Run(t.Context(), job); !invalid.Is(err) || !strings.Contains(err.Error(), "e2e=") {
		t.Errorf("with a tpot target: %v", err)
	}
	job.Target = slo.Target{E2E: 20 * time.Second}
	if report := run(t, job); !report.Mix.Embeddings() || report.Idle.E2E.Median == 0 || warns(report, "failed") || warns(report, "lengths") {
		t.Errorf("got %+v", report.Measurement)
	}
}

func TestRealBodiesAreSentButNotStored(t *testing.T) {
	t.Parallel()
	job := jobFor(t, sim.Start(t, small).URL)
	job.Mix = workload.TraceMix(&workload.Trace{Name: "batch.jsonl", Requests: []workload.Request{
		{InputTokens: 999, Path: workload.ChatPath, Body: []byte(`{"messages":[{"role":"user","content":"a private matter"}],"max_tokens":3}`)},
	}})
	report := run(t, job)
	if data := string(store.Encode(report)); strings.Contains(data, "private") || report.Mix.OutputTokens != 3 || report.Mix.InputTokens > 50 {
		t.Errorf("want the server's counts and no text, got %s", data)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	t.Parallel()
	options := small
	options.APIKey, options.ContextLength = "sesame-0123456789", 1000
	replica := sim.Start(t, options)
	for says, spoil := range map[string]func(*measure.Job){
		"needs a target":     func(j *measure.Job) { j.Target = slo.Target{} },
		"too short":          func(j *measure.Job) { j.Budget = unit.Seconds(ms) },
		"--engine-key":       func(j *measure.Job) { j.Engine.Key = "wrong-0123456789" },
		"nonesuch":           func(j *measure.Job) { j.Engine.Model = "nonesuch" },
		"context of 1000":    func(j *measure.Job) { j.Mix.InputTokens = 5000 },
		"already misses":     func(j *measure.Job) { j.Target = slo.Target{E2E: time.Microsecond} },
		"{port}":             func(j *measure.Job) { j.URL, j.Command = "", []string{"true"} },
		"cannot be measured": func(j *measure.Job) { j.Mix.Path = "/v1/rerank" },
	} {
		job := jobFor(t, replica.URL)
		job.Engine = engine.Options{Key: options.APIKey}
		spoil(&job)
		if report, err := measure.Run(t.Context(), job); report != nil || !invalid.Is(err) || !strings.Contains(err.Error(), says) {
			t.Errorf("want bad input that says %q, got %v", says, err)
		}
		if entries, _ := job.Store.List(t.Context(), store.Query{}); len(entries) > 0 {
			t.Errorf("%q left an entry", says)
		}
	}
}

func TestAnEngineThatExitsAtStartShowsItsLog(t *testing.T) {
	t.Parallel()
	job := jobFor(t, "")
	job.Command = []string{"sh", "-c", "echo cannot open $0.gguf; exit 3", "model", "{port}"}
	if _, err := measure.Run(t.Context(), job); err == nil || invalid.Is(err) || !strings.Contains(err.Error(), "cannot open model.gguf") {
		t.Errorf("got %v", err)
	}
}

func TestRealLlamaServerIsStartedMeasuredAndStopped(t *testing.T) {
	t.Parallel()
	job := jobFor(t, "")
	job.Command, job.Mix, job.MaxRequests = testkit.LlamaCommand(t), workload.FixedMix(120, 8), 60
	report := run(t, job)
	input, output := report.Lengths()
	if math.Abs(input-120) > 0.1*120 || output != 8 || report.Simulated || report.Engine.Kind != engine.LlamaCpp || report.Version == "" {
		t.Errorf("asked for 120 and 8 tokens, got %.0f and %.0f: %+v", input, output, report.Measurement)
	}
	if warns(report, "failed") || warns(report, "cache") || warns(report, "other traffic") {
		t.Errorf("the warnings are %q", report.Warnings)
	}
}

func TestAnEngineStartedForEmbeddingsIsMeasuredOnThemThoughItChats(t *testing.T) {
	t.Parallel()
	job := jobFor(t, sim.Start(t, small).URL)
	job.Command = []string{"llama-server", "--embeddings", "--port", "{port}"}
	job.Target, job.MaxRequests = slo.Target{E2E: time.Minute, Percentile: 90}, 50
	if report := run(t, job); report.Mix.Embeddings() {
		t.Error("answers of a given length were asked for, yet it measured embeddings")
	}
	job.Mix = workload.Mix{}
	if report := run(t, job); !report.Mix.Embeddings() {
		t.Errorf("it measured %s", report.Mix)
	}
}
