package route

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"muster/internal/replica/sim"
	"muster/internal/traffic/wire"
)

// A cutter plays the router's part between a transcript and an engine, with no
// sockets, and breaks the engine's replies where it is told.
type cutter struct {
	engine  http.Handler
	proof   wire.Continuation
	routes  wire.Routes
	path    string
	replies map[string][]byte // by request, since the engine is deterministic
	call    wire.Call
}

func (c *cutter) Post(path string, body wire.Body) ([]byte, error) {
	key := path + string(body.Bytes())
	if _, known := c.replies[key]; !known {
		recorder := httptest.NewRecorder()
		c.engine.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, path, bytes.NewReader(body.Bytes())))
		if recorder.Code != http.StatusOK {
			return nil, fmt.Errorf("%s answered %s", key, recorder.Body)
		}
		c.replies[key] = recorder.Body.Bytes()
	}
	return c.replies[key], nil
}

func (c *cutter) Call(body wire.Body) ([]byte, error) {
	if call, ok := c.call.(wire.Translatable); ok && call.OverChat() {
		return c.Post(chatPath, body)
	}
	return c.Post(c.path, body)
}

func (c *cutter) CountTokens(text string) (int, error) { return sim.CountTokens(text), nil }

// play returns what the client gets if each replica in turn dies after some bytes,
// and all that the replica after those sent.
func (c *cutter) play(request string, cuts ...int) (out, uncut []byte, err error) {
	c.call, _ = wire.Endpoints[c.path].Read("", []byte(request))
	if call, ok := c.call.(*wire.ResponsesCall); ok {
		_ = call.SetContext(nil, nil, 1<<20)
	}
	engine, s := wire.Engine{Continuation: c.proof, Replays: true}, c.call.Stream()
	for began, sent := false, 0; ; began = true {
		var body wire.Body
		if began && s.Delivered() {
			if body, err = s.Continue(engine, c); err != nil {
				return out, uncut, err
			} else if body == nil {
				return s.AppendEnd(out, false), uncut, nil
			}
		} else {
			if call, ok := c.call.(wire.Translatable); ok {
				_ = call.Choose(c.routes, c.proof)
			}
			body = c.call.Body(engine)
		}
		reply, err := c.Call(body)
		if err != nil {
			return out, uncut, err
		}
		dies := len(cuts) > 0 && cuts[0]-sent < len(reply)
		if dies {
			reply, cuts, sent = reply[:cuts[0]-sent], cuts[1:], 0
		} else if sent += len(reply); len(cuts) == 0 {
			uncut = append(uncut, reply...)
		}
		splitter, step := wire.Splitter{Framing: s.Framing()}, wire.Step{}
		splitter.Feed(reply)
		for event, ok := splitter.Next(); ok && !step.Last; event, ok = splitter.Next() {
			out, step = s.Relay(out, event)
		}
		switch err := s.Err(); {
		case err == nil:
			return s.AppendEnd(out, !dies), uncut, nil
		case !errors.Is(err, wire.ErrNextLeg) && (!dies || !errors.Is(err, wire.ErrUnfinished)):
			return out, uncut, err
		}
	}
}

// distinctCuts cuts a stream at every byte. Cuts that leave the same complete events
// are one to a transcript, so it returns one of each such run, at random.
func distinctCuts(random *rand.Rand, stream []byte, framing wire.Framing) (cuts []int) {
	splitter, from := wire.Splitter{Framing: framing}, 0
	for at := range stream {
		splitter.Feed(stream[at : at+1])
		if _, complete := splitter.Next(); complete {
			cuts, from = append(cuts, from+random.IntN(at+1-from)), at+1
			splitter.Next()
		}
	}
	return cuts
}

func provedWith(way wire.Way) wire.Continuation {
	yes := wire.Proof{Proved: true}
	return wire.Continuation{
		Chat: true, Messages: true, OllamaChat: true, Usage: wire.RunningUsage, Count: wire.ByPrompt, HidesReasoning: true,
		Reasoning: yes, ToolCalls: yes, Structured: yes, Choices: yes, Way: way, Markers: wire.Markers{Open: "<think>", Close: "</think>"},
	}
}

var askings = map[string]asking{
	"reasoning":               {prompt: "sim:reasoning=3", limit: 8},
	"a limit in reasoning":    {prompt: "sim:reasoning=9", limit: 4},
	"hidden reasoning":        {prompt: "sim:reasoning=3", limit: 8, chat: `,"include_reasoning":false`},
	"a budget for reasoning":  {prompt: "sim:reasoning=9", limit: 8, chat: `,"thinking_token_budget":3`},
	"two calls":               {prompt: "sim:reasoning=2 sim:preamble=2 sim:calls=2 sim:string=1", limit: 200, tools: true},
	"a call and nothing else": {prompt: "sim:calls=1 sim:string=1", limit: 200, tools: true},
	"a forced call":           {prompt: "sim:reasoning=2 sim:string=1", limit: 200, tools: true, forced: true},
	"an object":               {prompt: "sim:reasoning=2 sim:string=2", limit: 200, schema: objectSchema},
	"an object that needs its grammar": {prompt: "sim:string=1", limit: 200,
		schema: `{"type":"object","properties":{"a":{"type":"integer"},"b":{"type":"boolean"}},"required":["a","b"]}`},
	"an object that cannot be checked": {prompt: "sim:reasoning=2 sim:string=1", limit: 200,
		schema: `{"type":"object","properties":{"answer":{"type":"string","pattern":"(?=.)"}},"required":["answer"]}`},
	"three choices":        {prompt: "sim:reasoning=1", limit: 5, chat: `,"n":3,"seed":7`},
	"two choices of calls": {prompt: "sim:preamble=1 sim:calls=1 sim:string=1", limit: 200, tools: true, chat: `,"n":2,"seed":7`},
}

var secondCuts = flag.Int("second-cuts", 3, "how many second cuts follow each first one; 1000 tries every pair")

func TestEveryKindOfAnswerIsTheSameWhereverItIsCut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 15))
	replayed := provedWith("")
	replayed.Reasoning = wire.Proof{}
	for _, e := range []struct {
		name    string
		options sim.Options
		proof   wire.Continuation
		paths   []string
	}{
		{"ids", sim.Options{}, provedWith(wire.ByIDs), []string{chatPath, messagesRoute, responsesPath}},
		{"ids, three a chunk", sim.Options{TokensPerChunk: 3}, provedWith(wire.ByIDs), []string{chatPath}},
		{"fields", sim.Options{NoTokenIDs: true, OpenReasoning: true}, provedWith(wire.ByFields), []string{chatPath, messagesRoute, ollamaRoute}},
		{"markers", sim.Options{NoTokenIDs: true}, provedWith(wire.ByMarkers), []string{chatPath}},
		{"replay", sim.Options{NoTokenIDs: true}, replayed, []string{chatPath, ollamaRoute}},
	} {
		e.options.Speed = 1e6
		engine, replies := withOllamaChat(sim.Start(t, e.options).Server), map[string][]byte{}
		for _, path := range e.paths {
			for _, kind := range slices.Sorted(maps.Keys(askings)) {
				if request := askings[kind].body(path); request != "" {
					t.Run(e.name+path+"/"+kind, func(t *testing.T) {
						c := &cutter{engine: engine, proof: e.proof, routes: wire.Routes{Messages: true}, path: path, replies: replies}
						c.cutOnceAndTwice(t, random, request)
					})
				}
			}
		}
	}
}

func (c *cutter) cutOnceAndTwice(t *testing.T, random *rand.Rand, request string) {
	whole, first, err := c.play(request)
	if err != nil {
		t.Fatal(err)
	}
	want, framing := hear(t, c.path, string(whole)), c.call.Stream().Framing()
	if c.path == chatPath { // muster changes nothing of an answer that is not cut
		own, _ := c.Post(chatPath, wire.Body{[]byte(request)})
		if diff := cmp.Diff(hear(t, chatPath, string(own)), want); diff != "" {
			t.Fatalf("-engine +muster:\n%s", diff)
		}
	}
	check := func(cuts ...int) (next []byte) {
		out, next, err := c.play(request, cuts...)
		if err != nil {
			t.Fatalf("cut at %v: %v, after\n%s", cuts, err, out)
		}
		if got := hear(t, c.path, string(out)); !reflect.DeepEqual(got, want) {
			t.Fatalf("cut at %v (-whole +cut):\n%s\n%s", cuts, cmp.Diff(want, got), out)
		}
		return next
	}
	for _, once := range distinctCuts(random, first, framing) {
		again := distinctCuts(random, check(once), framing)
		random.Shuffle(len(again), func(i, j int) { again[i], again[j] = again[j], again[i] })
		for _, twice := range again[:min(len(again), *secondCuts)] {
			check(once, twice)
		}
	}
}
