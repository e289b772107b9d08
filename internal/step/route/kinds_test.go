package route

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/traffic/wire"
)

type provedEngine struct {
	*engine.Client
	proof wire.Continuation
}

func (e provedEngine) ProbeContinuation(context.Context, wire.Continuation, time.Duration) (wire.Continuation, error) {
	return e.proof, nil
}

// provedRig is a router whose pool takes a proof on trust.
func provedRig(t *testing.T, proof wire.Continuation, limits Limits, urls ...string) *rig {
	t.Helper()
	connect := func(url string) pool.Engine { return provedEngine{engine.NewClient(url, engine.Options{}), proof} }
	return startRouter(t, startPool(t, pool.Options{Connect: connect}, urls...), Options{Limits: limits})
}

func sampled(body string) string {
	return strings.Replace(body, `"temperature":0`, `"temperature":1`, 1)
}

func TestAKindThatIsNotProvedTurnsOffOnlyItself(t *testing.T) {
	kinds := map[wire.Kinds]asking{
		wire.Reasoning:  {prompt: "sim:reasoning=9", limit: 20},
		wire.ToolCalls:  {prompt: "sim:calls=1", limit: 200, tools: true},
		wire.Structured: {prompt: "an object", limit: 200, schema: objectSchema},
		wire.Choices:    {prompt: "two", limit: 9, chat: `,"n":2`},
	}
	stage := newStage(t, 2, fast)
	for off := range wire.AllKinds.Each() {
		proof := provedWith(wire.ByIDs)
		*proof.Proof(off) = wire.Proof{Reason: "the probe said no"}
		g := provedRig(t, proof, Limits{}, stage.urls...)
		for kind, asked := range kinds {
			stage.next(cutAfter(9, 7))
			if got := g.post(chatPath, sampled(asked.body(chatPath))); kind == off {
				got.wantErrorEvent(t, "the probe said no")
			} else if !got.Whole() || !got.Done {
				t.Errorf("without %v, an answer with %v broke:\n%s", off, kind, got.body)
			}
			g.pool.forgive(t)
		}
	}
}

func TestWhatDoesNotFitIsAnErrorAndNoFaultOfTheReplica(t *testing.T) {
	replayed := provedWith("")
	replayed.Reasoning = wire.Proof{}
	rewritten := func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		_, body := recordReply(r, engine)
		answerWith(http.StatusOK, strings.ReplaceAll(string(body), `"reasoning_content":" `, `"reasoning_content":" other`))(w, r, engine)
	}
	for name, c := range map[string]struct {
		proof  wire.Continuation
		body   string
		later  []script
		saying string
	}{
		"an invalid object": {
			proof: provedWith(wire.ByIDs), saying: "not valid against the request's schema",
			body: sampled(asking{prompt: "x", limit: 200, schema: `{"type":"object","properties":{"a":{"type":"string"},"b":{"type":"integer"}},"required":["a","b"]}`}.body(chatPath)),
		},
		"another answer at a replay": {
			proof: replayed, body: asking{prompt: "sim:reasoning=9", limit: 20}.body(chatPath), later: []script{rewritten}, saying: "wrote another answer",
		},
		"ids that are ignored": {
			proof: provedWith(wire.ByIDs), body: sampled(asking{prompt: "sim:reasoning=9", limit: 20}.body(chatPath)), saying: "ignored the token ids",
			later: []script{
				func(w http.ResponseWriter, r *http.Request, engine http.Handler) { engine.ServeHTTP(w, r) }, // which detokenizes
				answerWith(http.StatusOK, `data: {"choices":[{"delta":{"content":"again"}}],"prompt_token_ids":[1,2]}`+"\n\n"),
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			stage := newStage(t, 2, fast)
			g := provedRig(t, c.proof, Limits{}, stage.urls...)
			stage.next(append([]script{cutAfter(5, 0)}, c.later...)...)
			got := g.post(chatPath, c.body)
			got.wantErrorEvent(t, c.saying)
			if _, after, _ := strings.Cut(got.body, wire.ContinuedComment); strings.Contains(after, "delta") {
				t.Errorf("the client got some of it:\n%s", after)
			}
			g.wantEndings(pool.Cut, pool.Rejected)
		})
	}
}

// slowly sends the engine's events a millisecond apart.
func slowly(w http.ResponseWriter, r *http.Request, engine http.Handler) {
	header, body := recordReply(r, engine)
	w.Header().Set("Content-Type", header.Get("Content-Type"))
	for event := range strings.SplitAfterSeq(string(body), "\n\n") {
		send(w, event)
		time.Sleep(time.Millisecond)
	}
}

func TestAHeldCallIsKeptAliveInEachProtocol(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := provedRig(t, provedWith(wire.ByIDs), Limits{KeepAlive: 10 * time.Millisecond}, stage.urls...)
	stage.always(slowly)
	for path, beat := range map[string]string{chatPath: ": keep-alive", messagesRoute: "event: ping", responsesPath: "event: response.in_progress"} {
		got := g.post(path, asking{prompt: "sim:preamble=1 sim:calls=1 sim:string=300", limit: 999, tools: true}.body(path))
		_, held, _ := strings.Cut(got.body, `delta"`)
		if held, _, _ = strings.Cut(held, "get_weather\",\"a"); strings.Count(held, beat) < 2 || !strings.Contains(got.body, "get_weather") {
			t.Errorf("%s: the client heard nothing:\n%s", path, got.body)
		}
		if path == responsesPath {
			got.response(t)
		}
	}
}

func TestWithNoMemoryToHoldItACallFlowsOn(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := provedRig(t, provedWith(wire.ByIDs), Limits{Memory: 8 << 10}, stage.urls...)
	body := asking{prompt: "sim:calls=1 sim:string=2000", limit: 9999, tools: true}.body(chatPath)
	want := hear(t, chatPath, g.post(stage.urls[0]+chatPath, body).body)
	if diff := cmp.Diff(want, hear(t, chatPath, g.post(chatPath, body).body)); diff != "" {
		t.Error(diff)
	}
	stage.next(cutAfter(1900, 0))
	g.post(chatPath, body).wantErrorEvent(t, "no room")
}
