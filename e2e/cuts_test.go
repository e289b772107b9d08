package e2e

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"muster/internal/testkit"
)

// A format is how one route streams, and what can be put into its stream.
type format struct {
	// preamble is how many events come before the first word.
	preamble                       int
	separator                      string
	end, abort, failure, tool, why string
}

const (
	openAIEnd     = "data: [DONE]\n\n"
	openAIFailure = `data: {"error":{"message":"no room"}}` + "\n\n"
)

var formats = map[string]format{
	"/v1/chat/completions": {
		preamble: 1, separator: "\n\n", end: openAIEnd, failure: openAIFailure + openAIEnd,
		abort: `data: {"choices":[{"index":0,"delta":{},"finish_reason":"abort"}]}` + "\n\n" + openAIEnd,
		tool:  `data: {"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"id":"c","type":"function","function":{"name":"f","arguments":"{"}}]}}]}` + "\n\n",
		why:   `data: {"choices":[{"index":0,"delta":{"reasoning_content":"hm"}}]}` + "\n\n",
	},
	"/v1/messages": {
		preamble: 2, separator: "\n\n", end: "event: message_stop\n" + `data: {"type":"message_stop"}` + "\n\n", failure: openAIFailure,
		abort: "event: message_delta\n" + `data: {"type":"message_delta","delta":{"stop_reason":"abort"},"usage":{"output_tokens":2}}` + "\n\n",
		tool:  "event: content_block_start\n" + `data: {"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"c","name":"f","input":{}}}` + "\n\n",
		why:   "event: content_block_start\n" + `data: {"type":"content_block_start","index":1,"content_block":{"type":"thinking","thinking":"","signature":""}}` + "\n\n",
	},
	"/v1/responses": {preamble: 4, separator: "\n\n", failure: openAIFailure},
	"/api/chat": {
		separator: "\n", failure: `{"error":"no room"}` + "\n",
		abort: `{"message":{"role":"assistant","content":""},"done":true,"done_reason":"abort"}` + "\n",
		tool:  `{"message":{"role":"assistant","content":"","tool_calls":[{"function":{"name":"f","arguments":{}}}]},"done":false}` + "\n",
		why:   `{"message":{"role":"assistant","content":"","thinking":"hm"},"done":false}` + "\n",
	},
	"/api/generate": {separator: "\n"},
}

// A cut is one way for an engine to fail a request.
type cut struct {
	// send is given the first two words of the answer, and all its events.
	send func(f format, begun string, events []string) string
	// clean ends the response properly, where the others break the connection.
	clean bool
	// raises is what the client's error says, if the answer cannot be made whole.
	raises string
}

const midAnswer, inACall = "between events", "in a tool call"

var cuts = map[string]cut{
	"before any event": {send: func(format, string, []string) string { return "" }},
	"before any word":  {send: func(f format, _ string, events []string) string { return strings.Join(events[:f.preamble], "") }},
	midAnswer:          {send: func(_ format, begun string, _ []string) string { return begun }},
	"inside an event":  {send: func(f format, begun string, events []string) string { return begun + events[f.preamble+2][:50] }},
	"before the end":   {send: func(_ format, _ string, events []string) string { return strings.Join(events[:len(events)-1], "") }},
	"a clean end":      {send: func(_ format, begun string, _ []string) string { return begun }, clean: true},
	"an early end":     {send: func(f format, begun string, _ []string) string { return begun + f.end }, clean: true},
	"an abort":         {send: func(f format, begun string, _ []string) string { return begun + f.abort }, clean: true},
	"an error event":   {send: func(f format, begun string, _ []string) string { return begun + f.failure }, clean: true},
	inACall:            {send: func(f format, begun string, _ []string) string { return begun + f.tool }, raises: "a tool call"},
	"in reasoning":     {send: func(f format, begun string, _ []string) string { return begun + f.why }, raises: "reasoning"},
}

// A cutter stands before a real engine, and cuts the first attempt at each
// request in the way that its X-Cut header names.
type cutter struct {
	engine string
	client *http.Client
	mu     sync.Mutex
	made   []string // request ids
}

func newCutter(engine *testkit.Process) *cutter {
	return &cutter{engine: engine.URL, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
}

// replicas returns the URLs of n fronts. Enough of them share the blame for a
// test's many cuts, so that some always serve.
func (c *cutter) replicas(t *testing.T, n int) (urls []string) {
	for range n {
		server := httptest.NewServer(c)
		t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
		urls = append(urls, server.URL)
	}
	return urls
}

func (c *cutter) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.made)
}

func (c *cutter) firstAttempt(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.made, id) {
		return false
	}
	c.made = append(c.made, id)
	return true
}

func (c *cutter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	response, reply, err := c.forward(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	w.Header().Set("Content-Type", response.Header.Get("Content-Type"))
	w.WriteHeader(response.StatusCode)
	how, cutting := cuts[r.Header.Get("X-Cut")]
	if cutting = cutting && c.firstAttempt(r.Header.Get("X-Request-Id")); cutting {
		f := formats[r.URL.Path]
		if events := strings.SplitAfter(reply, f.separator); len(events) > f.preamble+3 {
			reply = how.send(f, strings.Join(events[:f.preamble+2], ""), events[:len(events)-1])
		} else { // it does not stream
			reply = reply[:len(reply)/2]
		}
	}
	_, _ = io.WriteString(w, reply)
	if cutting && !how.clean {
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
}

func (c *cutter) forward(r *http.Request) (http.Response, string, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return http.Response{}, "", err
	}
	request, err := http.NewRequestWithContext(r.Context(), r.Method, c.engine+r.RequestURI, bytes.NewReader(body))
	if err != nil {
		return http.Response{}, "", err
	}
	response, err := c.client.Do(request)
	if err != nil {
		return http.Response{}, "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	return *response, string(reply), err
}
