package route

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"muster/internal/base/slo"
	"muster/internal/replica/pool"
	"muster/internal/replica/sim"
	"muster/internal/testkit"
)

const streamed = `"stream":true,"stream_options":{"include_usage":true},"max_tokens":12`

// varying matches what differs between two replies of one engine.
var varying = regexp.MustCompile(`"(id|created|cached_tokens|cache_n|prompt_n|\w+_ms|\w+_per_second)":("[^"]*"|[-+.e\d]+|null)`)

// wantEnginesOwnReplies compares each route's reply with the engine's.
func wantEnginesOwnReplies(t *testing.T, g *rig, engineURL, model string) {
	t.Helper()
	for _, fields := range []string{`"max_tokens":4`, `"stream":true,"max_tokens":4`, streamed} {
		for path, body := range map[string]string{chatPath: chatBody(fields), "/v1/completions": `{"model":"sim","temperature":0,"prompt":"the river",` + fields + `}`} {
			body = strings.Replace(body, `"sim"`, `"`+model+`"`, 1)
			own, got := g.post(engineURL+path, body), g.post(path, body)
			if !own.Whole() || varying.ReplaceAllString(got.body, "$1") != varying.ReplaceAllString(own.body, "$1") {
				t.Errorf("%s\nthrough muster:\n%s\nthe engine's own:\n%s", body, got.body, own.body)
			}
			if sample := g.record().Sample; sample.Outcome != slo.Whole || sample.InputTokens == 0 && path == chatPath {
				t.Errorf("%s: recorded %+v", body, sample)
			}
		}
	}
}

func TestAReplyEqualsTheEnginesOwn(t *testing.T) {
	replica := sim.Start(t, fast)
	g := newRig(t, replica.URL)
	wantEnginesOwnReplies(t, g, replica.URL, "sim")
	if own, got := g.post(replica.URL+"/v1/embeddings", `{"input":"a"}`), g.post("/v1/embeddings", `{"input":"a"}`); got.status != 200 || got.body != own.body {
		t.Errorf("embeddings: %d %s", got.status, got.body)
	}
}

func TestEventsAreRelayedAsTheyComeHoweverTheyAreSplit(t *testing.T) {
	stage, seen := newStage(t, 1, fast), make(chan struct{})
	rest := ": ping\r\n\r\n" + textEvent("東京") + finishEvent + "data: [DONE]\n\n"
	stage.always(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "text/event-stream")
		send(w, textEvent("first"))
		<-seen
		for i := range len(rest) {
			send(w, rest[i:i+1])
		}
	})
	g := newRig(t, stage.urls...)
	response := g.open(http.MethodPost, chatPath, chatBody(streamed))
	defer response.Body.Close()
	begun := readUntil(t, response, "first")
	close(seen)
	if got := readReply(response, begun); got.body != textEvent("first")+rest {
		t.Errorf("got\n%s", got.body)
	}
	g.wantEndings(pool.Whole)
}

func TestAStreamCutAnywhereGoesOnAsIfItWereNot(t *testing.T) {
	for name, c := range map[string]struct {
		options    sim.Options
		path, body string
	}{
		"chat":                {fast, chatPath, chatBody(streamed)},
		"no usage asked":      {fast, chatPath, chatBody(`"stream":true,"max_tokens":12`)},
		"completions":         {fast, "/v1/completions", `{"prompt":"the river",` + streamed + `}`},
		"three tokens chunk":  {sim.Options{Speed: 100, TokensPerChunk: 3, EarlyRole: true}, chatPath, chatBody(streamed)},
		"a natural end":       {sim.Options{Speed: 1000, AnswerTokens: 9}, chatPath, chatBody(streamed)},
		"stops, no tokenizer": {sim.Options{Speed: 1000, NoTokenizer: true}, chatPath, chatBody(streamed + `,"stop":["\n\nnever"]`)},
		"tools on offer":      {fast, chatPath, chatBody(streamed + `,"tools":[{"type":"function","function":{"name":"f"}}]`)},
		"a prefill":           {fast, chatPath, `{"messages":[{"role":"user","content":"q"},{"role":"assistant","content":"The"}],` + streamed + `}`},
	} {
		t.Run(name, func(t *testing.T) {
			cutEverywhere(t, newStage(t, 2, c.options), pool.Options{}, c.path, c.body, 1)
		})
	}
}

// cutEverywhere cuts an answer at every step-th event, and inside the next.
func cutEverywhere(t *testing.T, stage *stage, options pool.Options, path, body string, step int) {
	t.Helper()
	stage.next()
	g := startRouter(t, startPool(t, options, stage.urls...), Options{})
	want, continued := g.post(path, body), 0
	if !want.Whole() {
		t.Fatalf("uninterrupted: %s", want.body)
	}
	for events := 0; events <= want.Outputs+1; events += step {
		stage.next(cutAfter(events, events%2*40))
		got := g.post(path, body)
		if events > want.Outputs && !strings.Contains(got.body, `"usage"`) {
			got.Usage = want.Usage // cut between its finish and its usage, with no running count
		}
		got.wantSameAnswer(t, want)
		continued += strings.Count(got.body, ": muster continued on r")
		g.pool.forgive(t)
	}
	if continued < want.Outputs/step/2 {
		t.Errorf("only %d cuts were continued", continued)
	}
}

// forgive replaces each replica by its twin, so that a test's many cuts eject none.
func (p *testPool) forgive(t *testing.T) {
	t.Helper()
	for _, replica := range p.Status().Replicas {
		p.Gone(replica.Name, "replaced by the test")
		if err := p.Add(pool.Member{Name: replica.Name, URL: replica.URL}); err != nil {
			t.Fatal(err)
		}
		if err := p.Await(t.Context(), func(s pool.Status) bool { return s.Serving == len(s.Replicas) }); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAContinuationSurvivesASecondFailure(t *testing.T) {
	stage := newStage(t, 3, fast)
	g := newRig(t, stage.urls...)
	want := g.post(chatPath, chatBody(streamed))
	g.record()
	stage.next(cutAfter(2, 0), cutAfter(2, 9))
	g.post(chatPath, chatBody(streamed)).wantSameAnswer(t, want)
	if r := g.record(); r.Continuations != 2 || r.Sample.Outcome != slo.Whole || r.Sample.OutputTokens != 12 || r.Sample.InputTokens != want.Usage.InputTokens {
		t.Errorf("recorded %+v", r)
	}
}

// slow is a replica whose answers last long enough to be interrupted.
var slow = sim.Options{Speed: 2}

const long = `"stream":true,"stream_options":{"include_usage":true},"max_tokens":60`

func TestKillingOneOfThreeReplicasBreaksNoStream(t *testing.T) {
	replicas := []*sim.Replica{sim.Start(t, slow), sim.Start(t, slow), sim.Start(t, slow)}
	g := newRig(t, replicas[0].URL, replicas[1].URL, replicas[2].URL)
	want := g.post(chatPath, chatBody(long))
	var begun, done sync.WaitGroup
	var kill sync.Once
	begun.Add(30)
	for range 30 {
		done.Go(func() {
			response := g.open(http.MethodPost, chatPath, chatBody(long))
			defer response.Body.Close()
			text := readUntil(t, response, `"content":" `)
			if begun.Done(); response.Header.Get(ReplicaHeader) == "r0" {
				kill.Do(replicas[0].Kill)
			}
			readReply(response, text).wantSameAnswer(t, want)
		})
	}
	done.Wait()
	if counts := g.pool.Status().Counts; counts.Continuations == 0 {
		t.Errorf("the kill hit no stream: %+v", counts)
	}
}

func TestADeadStreamGetsAnErrorAndNoDone(t *testing.T) {
	for name, c := range map[string]struct {
		options sim.Options
		off     bool
		cut     script
		saying  string
	}{
		"a template that starts a new turn": {options: sim.Options{NoContinue: true}, saying: "starts a new turn"},
		"turned off":                        {off: true, saying: "turned off by the operator"},
		"DONE with no finish":               {off: true, cut: answerWith(200, textEvent("a")+"data: [DONE]\n\n"), saying: "before the answer was finished"},
		"a clean end":                       {off: true, cut: answerWith(200, textEvent("a")), saying: "before the answer was finished"},
		"an abort":                          {off: true, cut: answerWith(200, textEvent("a")+strings.Replace(finishEvent, "stop", "abort", 1)+"data: [DONE]\n\n"), saying: "abort"},
		"the engine's own event":            {off: true, cut: answerWith(200, textEvent("a")+"data: {\"error\":{\"message\":\"no room\"}}\n\ndata: [DONE]\n\n"), saying: "no room"},
		"an event that SDKs miss":           {off: true, cut: answerWith(200, textEvent("a")+"event: error\ndata: {\"message\":\"no room\"}\n\n"), saying: "no room"},
	} {
		t.Run(name, func(t *testing.T) {
			c.options.Speed = 30
			stage := newStage(t, 2, c.options)
			g := startRouter(t, startPool(t, pool.Options{Settings: pool.Settings{NoContinuation: c.off}}, stage.urls...), Options{})
			if c.cut == nil {
				c.cut = cutAfter(2, 0)
			}
			stage.next(c.cut)
			g.post(chatPath, chatBody(streamed)).wantErrorEvent(t, c.saying)
			if r := g.record(); stage.calls.Load() != 1 || r.Sample.Outcome != slo.Failed || r.ClientFault {
				t.Errorf("%d calls, recorded %+v", stage.calls.Load(), r)
			}
		})
	}
}

func TestTheOfficialSDKGetsAWholeAnswerOrRaises(t *testing.T) {
	for _, off := range []bool{false, true} {
		stage := newStage(t, 2, fast)
		g := startRouter(t, startPool(t, pool.Options{Settings: pool.Settings{NoContinuation: off}}, stage.urls...), Options{})
		want := g.post(chatPath, chatBody(streamed)).Text()
		stage.next(cutAfter(2, 20))
		client := openai.NewClient(option.WithBaseURL(g.url+"/v1"), option.WithAPIKey("any"), option.WithHTTPClient(g.client))
		stream := client.Chat.Completions.NewStreaming(t.Context(), openai.ChatCompletionNewParams{
			Model: "sim", MaxTokens: openai.Int(12), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("tell me about the river")},
		})
		var all openai.ChatCompletionAccumulator
		for stream.Next() {
			all.AddChunk(stream.Current())
		}
		if (stream.Err() != nil) != off || (!off && all.Choices[0].Message.Content != want) {
			t.Errorf("continuation off %v: error %v, answer %+v", off, stream.Err(), all.Choices)
		}
		stream.Close()
	}
}

func TestAFinishedAnswerIsNeverRetried(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := newRig(t, stage.urls...)
	stage.next(answerWith(200, textEvent("a")+finishEvent), func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		answerWith(200, textEvent("a")+finishEvent)(w, r, engine)
		panic(http.ErrAbortHandler)
	})
	for _, end := range []string{"", "data: [DONE]\n\n"} {
		if got := g.post(chatPath, chatBody(streamed)); got.body != textEvent("a")+finishEvent+end || got.readErr != nil {
			t.Errorf("got (%v)\n%s", got.readErr, got.body)
		}
	}
	g.wantEndings(pool.Whole, pool.Whole)
}

func TestAClientThatLeavesStopsTheEngineAndIsCountedOut(t *testing.T) {
	replica := sim.Start(t, sim.Options{})
	g := newRig(t, replica.URL)
	for i, stream := range []bool{true, false} {
		body := chatBody(fmt.Sprintf(`"stream":%t,"max_tokens":100000`, stream))
		conn := g.dial(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", chatPath, len(body), body))
		testkit.Eventually(t, "the engine has the request", func() bool { return replica.Stats().Held == 1 })
		conn.Close()
		testkit.Eventually(t, "the engine stops", func() bool { return replica.Stats().Abandoned == i+1 && replica.Stats().Held == 0 })
		g.wantEndings(pool.ClientLeft)
		if r := g.record(); !r.ClientFault || r.Error != "client_left" {
			t.Errorf("recorded %+v", r)
		}
	}
}

func TestADrainThatTimesOutMovesItsStream(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := startRouter(t, startPool(t, pool.Options{Settings: pool.Settings{DrainTimeout: 10 * time.Millisecond}}, stage.urls...), Options{})
	want := g.post(chatPath, chatBody(streamed))
	g.wantEndings(pool.Whole)
	stage.next(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		_, body := recordReply(r, engine)
		w.Header().Set("Content-Type", "text/event-stream")
		send(w, strings.Join(strings.SplitAfter(string(body), "\n\n")[:2], ""))
		<-r.Context().Done()
	})
	response := g.open(http.MethodPost, chatPath, chatBody(streamed))
	defer response.Body.Close()
	g.drain(response.Header.Get(ReplicaHeader))
	readReply(response, "").wantSameAnswer(t, want)
	g.wantEndings(pool.MovedOff, pool.Whole)
}

func (g *rig) drain(name string) {
	g.t.Helper()
	if _, err := g.pool.Drain(g.t.Context(), name, nil); err != nil {
		g.t.Fatal(err)
	}
}

// flood writes until its reader leaves, and closes blocked once a write has
// waited a while.
func flood(blocked chan<- struct{}) script {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "text/event-stream")
		timer := time.AfterFunc(time.Hour, sync.OnceFunc(func() { close(blocked) }))
		defer timer.Stop()
		for event := textEvent(strings.Repeat("a", 32<<10)); send(w, event); {
			timer.Reset(200 * time.Millisecond)
		}
	}
}

func TestAStuckClientHoldsNeitherAReplicaNorADrain(t *testing.T) {
	for name, timeout := range map[string]time.Duration{"its own timeout": 500 * time.Millisecond, "a drain": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			stage, blocked := newStage(t, 1, fast), make(chan struct{})
			stage.always(flood(blocked))
			p := startPool(t, pool.Options{Settings: pool.Settings{DrainTimeout: 10 * time.Millisecond}}, stage.urls...)
			g := startRouter(t, p, Options{Limits: Limits{ClientTimeout: timeout}})
			response := g.open(http.MethodPost, chatPath, chatBody(streamed))
			defer response.Body.Close()
			if timeout == time.Hour {
				<-blocked
				g.drain("r0")
			}
			g.record()
			if body, err := io.ReadAll(response.Body); err == nil && !strings.Contains(string(body), `data: {"error"`) {
				t.Error("the cut stream looks complete")
			}
		})
	}
}
