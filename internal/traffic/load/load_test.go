package load_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"muster/internal/base/slo"
	"muster/internal/replica/sim"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	role   = `data: {"choices":[{"delta":{"role":"assistant","content":""}}]}`
	word   = `data: {"choices":[{"delta":{"content":" word"}}]}`
	finish = `data: {"choices":[{"delta":{},"finish_reason":"length"}]}`
	done   = `data: [DONE]`
	// wait is no event, but a pause of that long.
	wait = "wait"
	gap  = 50 * time.Millisecond
)

func streaming(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range events {
			if event == wait {
				time.Sleep(gap)
				continue
			}
			fmt.Fprint(w, event, "\n\n")
			w.(http.Flusher).Flush()
		}
	}
}

func senderTo(t *testing.T, handler http.Handler, options load.Options) *load.Sender {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	options.URL, options.Mix = server.URL+"/v1/", workload.FixedMix(8, 4)
	sender := load.New(options)
	t.Cleanup(sender.Close)
	return sender
}

func sendOne(t *testing.T, handler http.Handler) load.Result {
	t.Helper()
	sender := senderTo(t, handler, load.Options{KeepText: true})
	return sender.Send(t.Context(), sender.Next(), time.Now(), nil)
}

func TestTheClockStartsAtThePlannedArrival(t *testing.T) {
	sender := senderTo(t, streaming(word, finish, done), load.Options{})
	r := sender.Send(t.Context(), sender.Next(), time.Now().Add(-3*time.Second), nil)
	if r.Outcome != slo.Whole || r.TTFT < 3*time.Second || r.Lag < 3*time.Second {
		t.Errorf("a request sent 3s late is %s with TTFT %v and lag %v", r.Outcome, r.TTFT, r.Lag)
	}
}

func TestNoRequestWaitsForAnotherOrForAConnection(t *testing.T) {
	const requests = 300
	var arrived atomic.Int64
	all := make(chan struct{})
	sender := senderTo(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if arrived.Add(1) == requests {
			close(all)
		}
		select {
		case <-all:
			streaming(word, finish, done)(w, r)
		case <-r.Context().Done():
		}
	}), load.Options{Timeout: time.Minute})
	whole := 0
	sender.Run(t.Context(), load.Plan{Rate: 2000, Requests: requests}, func(r load.Result) {
		if r.Outcome == slo.Whole {
			whole++
		}
	})
	if whole != requests || sender.InFlight() != 0 {
		t.Errorf("%d of %d were answered by a server that waits for all; %d in flight", whole, requests, sender.InFlight())
	}
}

func TestRoleChunksAndCommentsAreNotTheFirstToken(t *testing.T) {
	if r := sendOne(t, streaming(role, ": keep-alive", wait, word, finish, done)); r.TTFT < gap || r.OutputTokens != r.Asked.Output {
		t.Errorf("TTFT is %v with %d tokens, want at least %v with the limit that it ran to", r.TTFT, r.OutputTokens, gap)
	}
}

func TestReasoningAndToolCallsAreTokens(t *testing.T) {
	for _, delta := range []string{`"reasoning":"hm"`, `"reasoning_content":"hm"`, `"tool_calls":[{"index":0}]`} {
		first := make(chan struct{})
		sender := senderTo(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			streaming(`data: {"choices":[{"delta":{`+delta+`}}]}`)(w, r)
			select {
			case <-first:
				streaming(finish, done)(w, r)
			case <-r.Context().Done():
			}
		}), load.Options{Timeout: time.Minute})
		if r := sender.Send(t.Context(), sender.Next(), time.Now(), func(time.Duration) { close(first) }); r.Outcome != slo.Whole {
			t.Errorf("%s did not count as the first token: %+v", delta, r)
		}
	}
}

func TestTPOTDividesByTheServersTokenCount(t *testing.T) {
	r := sendOne(t, streaming(word, wait, word, finish, `data: {"choices":[],"usage":{"prompt_tokens":31,"completion_tokens":11}}`, done))
	if !r.Counted || r.InputTokens != 31 || r.OutputTokens != 11 || r.TPOT == 0 || r.TPOT != r.LongestGap/10 {
		t.Errorf("two chunks that hold 11 tokens gave %+v", r)
	}
}

func TestOnlyAFinishedAnswerIsWhole(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, `{"error":{"message":"no room"}}`, code) }
	}
	for name, c := range map[string]struct {
		handler http.HandlerFunc
		outcome slo.Outcome
		fault   load.Fault
		says    string
	}{
		"error inside a 200": {streaming(word, `data: {"error":{"message":"no room"}}`, done), slo.Failed, "", "no room"},
		"abort":              {streaming(word, strings.Replace(finish, "length", "abort", 1), done), slo.Failed, "", "abort"},
		"clean end":          {streaming(word, done), slo.Cut, "", "ended before"},
		"429":                {status(429), slo.Refused, "", "HTTP 429: no room"},
		"503":                {status(503), slo.Refused, "", "HTTP 503"},
		"500":                {status(500), slo.Failed, "", "HTTP 500"},
		"broken": {func(w http.ResponseWriter, r *http.Request) {
			streaming(word)(w, r)
			panic(http.ErrAbortHandler)
		}, slo.Cut, load.Broken, "EOF"},
	} {
		if r := sendOne(t, c.handler); r.Outcome != c.outcome || r.Fault != c.fault || !strings.Contains(r.Error, c.says) {
			t.Errorf("%s: got %s, fault %q, %q; want %s, fault %q, %q", name, r.Outcome, r.Fault, r.Error, c.outcome, c.fault, c.says)
		}
	}
}

func TestARoutersHeadersAndContinuationsAreReported(t *testing.T) {
	r := sendOne(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Muster-Replica", "r1")
		streaming(word, ": muster continued on r2", word, finish, done)(w, r)
	}))
	if r.Replica != "r1" || !slices.Equal(r.ContinuedOn, []string{"r2"}) || r.Text != " word word" {
		t.Errorf("got %+v", r)
	}
}

func TestASecondRunFindsNothingInTheCache(t *testing.T) {
	replica := sim.Start(t, sim.Options{Speed: 100})
	var last workload.Request
	for run := range 2 {
		sender := load.New(load.Options{URL: replica.URL, Mix: workload.FixedMix(400, 2)})
		defer sender.Close()
		last = sender.Next()
		if r := sender.Send(t.Context(), last, time.Now(), nil); r.Outcome != slo.Whole || r.CachedTokens > 16 {
			t.Errorf("run %d is %s with %d tokens cached", run, r.Outcome, r.CachedTokens)
		}
		if r := sender.Send(t.Context(), last, time.Now(), nil); r.CachedTokens < 300 {
			t.Fatalf("the same prompt again has only %d tokens cached, so this test cannot tell", r.CachedTokens)
		}
	}
}

func TestStreamsStayOpenUntilTheRunIsAbandoned(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var arrived atomic.Int64
	sender := senderTo(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n := arrived.Add(1)
		if streaming(word)(w, r); n <= 5 {
			streaming(finish, done)(w, r)
			return
		}
		if n == 8 {
			cancel()
		}
		<-r.Context().Done()
	}), load.Options{})
	reported := 0
	sender.Run(ctx, load.Plan{Streams: 3}, func(load.Result) { reported++ })
	if reported != 5 || arrived.Load() != 8 {
		t.Errorf("%d reported of %d sent; want the 5 that ended, and 3 more held", reported, arrived.Load())
	}
}

func TestASilentServerTimesOut(t *testing.T) {
	sender := senderTo(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		streaming(role)(w, r)
		<-r.Context().Done()
	}), load.Options{Timeout: gap})
	if r := sender.Send(t.Context(), sender.Next(), time.Now(), nil); r.Outcome != slo.TimedOut || r.Fault != "" {
		t.Errorf("got %+v", r)
	}
}

func TestReplayKeepsATracesTimesAndLengths(t *testing.T) {
	sender := senderTo(t, streaming(word, finish, done), load.Options{})
	planned := map[int]time.Time{}
	sender.Replay(t.Context(), &workload.Trace{Requests: []workload.Request{
		{InputTokens: 10, OutputTokens: 1}, {At: gap, InputTokens: 20, OutputTokens: 1},
	}}, func(r load.Result) { planned[r.Asked.Input] = r.Planned })
	if len(planned) != 2 || planned[20].Sub(planned[10]) != gap {
		t.Errorf("the arrivals were planned at %v", planned)
	}
}
