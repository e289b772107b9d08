package vllm

import (
	"bufio"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"muster/internal/testkit"
)

const streamTokens = 600

// A textRoute is a protocol: its body, where its events have their text, and what its last event holds.
type textRoute struct{ path, body, text, last string }

var textRoutes = []textRoute{
	{"/v1/chat/completions", `{"model":"thinker","stream":true,"messages":[{"role":"user","content":"%d"}],"max_tokens":%d}`, "choices.0.delta.content", `"finish_reason":"length"`},
	{"/v1/responses", `{"model":"thinker","stream":true,"input":"%d","max_output_tokens":%d}`, `[@this].#(type=="response.output_text.delta").delta`, `"type":"response.completed"`},
	{"/v1/messages", `{"model":"thinker","stream":true,"messages":[{"role":"user","content":"%d"}],"max_tokens":%d}`, "delta.text", `"type":"message_stop"`},
}

// openOn starts a stream on that replica, and returns how to read its text and its last event.
func (g *rig) openOn(t *testing.T, replica string, route textRoute) (finish func() (text, last string)) {
	for try := range 50 {
		response, err := http.Post(g.server.URL+route.path, "application/json", strings.NewReader(fmt.Sprintf(route.body, try, streamTokens)))
		if err != nil {
			t.Fatal(err)
		}
		// One that went elsewhere stays open, and so sends the next one here.
		t.Cleanup(func() { response.Body.Close() })
		if response.Header.Get("X-Muster-Replica") != replica {
			continue
		}
		return func() (text, last string) {
			for lines := bufio.NewScanner(response.Body); lines.Scan(); {
				if data, isData := strings.CutPrefix(lines.Text(), "data: "); isData && data != "[DONE]" {
					text, last = text+gjson.Get(data, route.text).Str, data
				}
			}
			return text, last
		}
	}
	t.Fatalf("no request to %s went to %s", route.path, replica)
	return nil
}

var everyKind = testkit.SDKs{Script: "../clients/kinds.py", Kinds: testkit.EverySDKKind()}

// The thinker's text does not depend on batching, so each answer must be the uninterrupted one to the byte.
func (g *rig) killUnderEveryKind(t *testing.T) {
	g.awaitBoth(t)
	everyKind.Outlive(t, g.server.URL, len(everyKind.Kinds), func() {
		g.AwaitReplicas("the streams to flow", func(all []testkit.Replica) bool { return all[0].InFlight+all[1].InFlight >= len(everyKind.Kinds)/2 })
		g.kill(t)
	})
}

// kill ends a replica under streams of plain text.
func (g *rig) kill(t *testing.T) {
	continued := g.count(t, "continuations")
	traffic := testkit.KeepStreaming(t, 6, testkit.Chat{URL: g.server.URL, Model: "thinker", Tokens: streamTokens})
	victim := slices.MinFunc(g.Replicas(), func(a, b testkit.Replica) int { return a.InFlight - b.InFlight })
	if victim.PID <= 1 {
		t.Fatalf("%+v has no process", victim)
	}
	// The six may all be elsewhere, or between two answers. These are sure to be cut.
	var others []func() (string, string)
	for _, route := range textRoutes {
		others = append(others, g.openOn(t, victim.Name, route))
	}
	if err := syscall.Kill(-victim.PID, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	traffic.Last()
	// They are read first, since the router drops a client that does not read.
	texts := make([]string, len(others))
	for i, finish := range others {
		var last string
		if texts[i], last = finish(); !strings.Contains(last, textRoutes[i].last) {
			t.Errorf("%s ended with %s", textRoutes[i].path, last)
		}
	}
	exchanges := traffic.StopWhole()

	// The model's text does not depend on the prompt, and the chats' prompts are of one length.
	want := exchanges[0].Stream(t.Context())
	for _, e := range exchanges {
		if want.Err != nil || e.Text != want.Text || e.PromptTokens != want.PromptTokens {
			t.Errorf("got %d prompt tokens and %q,\nwant %d and %q (%v)", e.PromptTokens, e.Text, want.PromptTokens, want.Text, want.Err)
		}
	}
	for i, text := range texts {
		if text != want.Text {
			t.Errorf("%s gave %q", textRoutes[i].path, text)
		}
	}
	if got := g.count(t, "continuations") - continued; got < int64(len(others)) {
		t.Errorf("the kill cut only %d streams", got)
	}
}
