package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"muster/internal/replica/sim"
)

const (
	// A stream is chunksPerStream events, each in a write of its own.
	chunksPerStream = 200
	chunkInterval   = 5 * time.Millisecond

	// The benchmark's requests start with one of these, which every router keeps.
	markCall   = "cost-call"
	markStream = "cost-stream"
	markHold   = "cost-hold"

	envelope = `{"id":"chatcmpl-3vwdnxXgs1BPgRQ3WWYNqRwMlO6PIMos","object":"chat.completion%s","created":1798177179,"model":"sim","choices":[%s]%s}`
	usage    = `,"usage":{"prompt_tokens":500,"completion_tokens":200,"total_tokens":700}`
)

var wholeReply = fmt.Sprintf(envelope, "", `{"index":0,"message":{"role":"assistant","content":"a short answer"},"finish_reason":"stop"}`, usage)

// An engine answers the benchmark's requests from canned text, so that it leaves
// the CPU to the router. All else, such as probes, goes to a simulated replica.
type engine struct {
	address   string
	server    *http.Server
	simulated *sim.Replica
	// withIDs counts the streams for which a router asked for token ids.
	withIDs atomic.Int64
}

func startEngine() (*engine, error) {
	simulated, err := sim.Listen(sim.Options{Speed: 10, ReasoningTokens: 8}) // so that muster collects token ids
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		simulated.Kill()
		return nil, fmt.Errorf("start the engine: %w", err)
	}
	e := &engine{address: listener.Addr().String(), simulated: simulated}
	e.server = &http.Server{Handler: e}
	go func() { _ = e.server.Serve(listener) }() // until close
	return e, nil
}

func (e *engine) close() {
	_ = e.server.Close()
	e.simulated.Kill()
}

func (e *engine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost || r.UserAgent() == sim.ProbeAgent {
		e.simulated.ServeHTTP(w, r)
		return
	}
	start, _ := io.ReadAll(io.LimitReader(r.Body, 4096))
	_, _ = io.Copy(io.Discard, r.Body)
	hold := bytes.Contains(start, []byte(markHold))
	if !hold && !bytes.Contains(start, []byte(markStream)) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, wholeReply)
		return
	}
	// Like vLLM, it adds counts and token ids to each chunk for a router that asks,
	// and the prompt's ids to the first.
	running, ids, promptIDs := "", "null", ""
	if bytes.Contains(start, []byte(`"continuous_usage_stats":true`)) {
		running = usage[:len(usage)-1] + `,"completion_tokens_details":{"reasoning_tokens":100}}`
	}
	if bytes.Contains(start, []byte(`"return_token_ids":true`)) {
		ids, promptIDs = "[49157]", `,"prompt_token_ids":[`+strings.Repeat("26843,", len(start)/4)+`198]`
		e.withIDs.Add(1)
	}
	event := func(delta, finish, more string) []byte {
		choice := `{"index":0,"delta":{` + delta + `},"logprobs":null,"finish_reason":` + finish + `,"token_ids":` + ids + `}`
		return fmt.Appendf(nil, "data: "+envelope+"\n\n", ".chunk", choice, running+more)
	}
	opening, thought, word := event(`"role":"assistant","reasoning":"Well"`, "null", promptIDs), event(`"reasoning":" word"`, "null", ""), event(`"content":" word"`, "null", "")
	w.Header().Set("Content-Type", "text/event-stream")
	pace := time.NewTicker(chunkInterval)
	defer pace.Stop()
	if hold {
		pace.Reset(2 * time.Second) // alive, but next to idle
	}
	for n := range chunksPerStream {
		chunk := word
		if n == 0 {
			chunk = opening
		} else if n < chunksPerStream/2 {
			chunk = thought
		}
		_, _ = w.Write(chunk)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-pace.C:
		case <-r.Context().Done():
			return
		}
	}
	_, _ = w.Write(append(event("", `"length"`, ""), "data: [DONE]\n\n"...))
}
