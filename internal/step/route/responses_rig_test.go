package route

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/traffic/wire"
)

const responsesPath = wire.ResponsesPath

func openStore(t *testing.T) *store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

// storingRig is a router that keeps Responses.
func storingRig(t *testing.T, options pool.Options, urls ...string) *rig {
	t.Helper()
	p := startPool(t, options, urls...)
	limits := store.ResponseLimits{Retention: time.Hour, Bytes: 200_000}
	return startRouter(t, p, Options{Store: openStore(t), Backends: []Backend{{Pool: p.Pool, Responses: limits}}})
}

func turnBody(model, fields string) string {
	return `{"model":"` + model + `","temperature":0,"max_output_tokens":12,` + fields + `}`
}

func after(previous gjson.Result) string { return `"previous_response_id":` + previous.Get("id").Raw }

func pathOf(response gjson.Result) string { return responsesPath + "/" + response.Get("id").Str }

func outputText(response gjson.Result) string {
	return response.Get(`output.#(type=="message").content.0.text`).Str
}

func (r *reply) events() (events []gjson.Result) {
	for event := range wire.Events(strings.NewReader(r.body), wire.SSE) {
		if len(event.Data) > 0 {
			events = append(events, gjson.Parse(string(event.Data)))
		}
	}
	return events
}

// response returns the finished response. It puts a stream together as the SDKs'
// helpers do, and checks that the parts add up.
func (r *reply) response(t *testing.T) gjson.Result {
	t.Helper()
	events := r.events()
	if r.status != http.StatusOK {
		t.Fatalf("%d %s", r.status, r.body)
	} else if len(events) == 0 {
		return gjson.Parse(r.body)
	}
	final := events[len(events)-1].Get("response")
	var texts []string
	var parts []int64
	for n, event := range events {
		kind, at := event.Get("type").Str, event.Get("output_index")
		sound := event.Get("sequence_number").Raw == fmt.Sprint(n) && (kind == "response.created") == (n == 0)
		if kind == "response.output_item.added" {
			texts, parts = append(texts, ""), append(parts, 0)
		}
		if response := event.Get("response"); response.Exists() {
			sound = sound && response.Get("id").Str == final.Get("id").Str && response.Get("output").IsArray()
		} else if sound = sound && at.Exists() && int(at.Int()) < len(texts); sound {
			if kind == "response.content_part.added" {
				parts[at.Int()]++
			}
			texts[at.Int()] += event.Get("delta").Str
			sound = event.Get("item_id").Str+event.Get("item.id").Str == final.Get("output."+at.Raw+".id").Str &&
				(!strings.Contains(kind, "put_text") && !strings.Contains(kind, "reasoning_text") || event.Get("content_index").Raw == fmt.Sprint(parts[at.Int()]-1))
		}
		if !sound {
			t.Fatalf("event %d is out of place:\n%s", n, r.body)
		}
	}
	for i, item := range final.Get("output").Array() {
		if item.Get("content.0.text").Str+item.Get("arguments").Str != texts[i] {
			t.Fatalf("the deltas of item %d do not add up:\n%s", i, r.body)
		}
	}
	if done := strings.Count(r.body, "event: response.output_item.done"); done != len(texts) || !final.Get("usage").IsObject() {
		t.Fatalf("the stream does not end whole:\n%s", r.body)
	}
	return final
}

// overhear lets the engine answer the next request, whose body the function returns.
func (s *stage) overhear() func() gjson.Result {
	heard := make(chan []byte, 1)
	s.next(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		body, _ := io.ReadAll(r.Body)
		heard <- body
		r.Body = io.NopCloser(bytes.NewReader(body))
		engine.ServeHTTP(w, r)
	})
	return func() gjson.Result { return gjson.ParseBytes(<-heard) }
}

func wantJSON(t *testing.T, got gjson.Result, path, want string) {
	t.Helper()
	if value := got.Get(path).Raw; value != want {
		t.Errorf("%s is %s, want %s\nin %s", path, value, want, got.Raw)
	}
}

// cutResponseEverywhere cuts a conversation's second turn after each event.
func cutResponseEverywhere(t *testing.T, stage *stage, options pool.Options, model string) {
	t.Helper()
	stage.next()
	g := storingRig(t, options, stage.urls...)
	first := g.post(responsesPath, turnBody(model, `"input":"tell me about the river"`)).response(t)
	body := turnBody(model, `"instructions":"be brief","input":"and the sea","stream":true,`+after(first))
	whole, continued := g.post(responsesPath, body), 0
	want := whole.response(t)
	const compared = `[status,model,incomplete_details,instructions,previous_response_id,usage.input_tokens,usage.output_tokens,output.#.content.0.text]`
	for events := range len(whole.events()) {
		stage.next(cutAfter(events, events%2*40))
		reply := g.post(responsesPath, body)
		if last := reply.events(); events > 12 && last[len(last)-1].Get("response.usage").Raw == "null" {
			continue // a chat stream, cut between its finish and its usage
		}
		got := reply.response(t)
		wantJSON(t, got, compared, want.Get(compared).Raw)
		wantJSON(t, g.do(http.MethodGet, pathOf(got), "").response(t), "@this", got.Raw)
		continued += strings.Count(reply.body, ": muster continued on r")
		g.pool.forgive(t)
	}
	if continued < 10 {
		t.Errorf("only %d cuts were continued", continued)
	}
}
