package sim

import (
	"cmp"
	"time"
)

// Options describes a Server. The zero value is a healthy H100 replica.
type Options struct {
	Model         string // the name it lists, though any name is served; default "sim"
	Version       string // the engine version it reports; default "1"
	Weights       string // a label that changes its text and its weights digest
	ContextLength int    // default 131,072 tokens
	APIKey        string // when set, every route but /health asks for it

	Costs        Model         // default H100 with 16-token cache blocks
	Speed        float64       // how many times faster than Costs or ServiceTime; default 1
	Slots        int           // requests running at once; default Costs.MaxSequences
	KVTokens     int           // room for running requests and cached prompts; default Costs.KVTokens
	MaxQueue     int           // requests waiting for a slot, past which it answers 503; 0 for 65,536
	StartupDelay time.Duration // how long it answers 503 "loading model"
	// ServiceTime replaces the step model: each request holds one slot this
	// long, with its first token at the start and its last at the end.
	ServiceTime time.Duration

	// AnswerTokens ends each chat turn with "stop" at this length, unless the
	// request sets ignore_eos. By default an answer runs to the request's
	// limit, or to 64 tokens if it has none.
	AnswerTokens    int
	TokensPerChunk  int           // default 1
	EarlyRole       bool          // send the role chunk before queueing
	KeepAlive       time.Duration // send an SSE comment this often, even when hung
	ReasoningTokens int           // open each new chat turn with this much reasoning
	ToolCalls       bool          // call the first tool of a request that offers tools
	EmbeddingsOnly  bool          // answer 501 to chat and completions
	NoMetrics       bool          // answer 404 at /metrics
	NoCacheInfo     bool          // leave the cache's size and its hits out of /metrics
	NoCachedTokens  bool          // leave the cached tokens out of each answer's usage, as vLLM does by default
	NoTokenizer     bool          // answer 404 at /tokenize
	NoMessages      bool          // answer 404 at /v1/messages, as an engine with only chat does
	NoTokenIDs      bool          // neither give token ids nor take them, like every engine but vLLM
	OpenReasoning   bool          // leave open the reasoning of a trailing assistant message that has no text, as llama.cpp does

	// NoContinue starts a new turn after a trailing assistant message and
	// wraps a completion's prompt in the chat template, without an error.
	NoContinue bool
	// KeepState carries each request's last message into the next request,
	// whose answer opens by repeating it and whose prompt_tokens include it.
	KeepState bool
	// Poison crashes the replica when a prompt contains it.
	Poison string
	// PauseOn stops all generation for PauseFor whenever a prompt contains it,
	// as compiling a kernel does. /health stays 200.
	PauseOn  string
	PauseFor time.Duration

	// Faults is how it starts; SetFaults and POST /sim/faults change it later.
	Faults Faults
}

// Faults are the failures that can be switched while a Server runs.
type Faults struct {
	// Hang stops all generation, probes included. /health stays 200.
	Hang bool `json:"hang"`
	// FailRequests answers 500 to every request but muster's probes.
	FailRequests bool `json:"fail_requests"`
	// QueueFull answers 503 to every request but muster's probes.
	QueueFull bool `json:"queue_full"`
	// Unhealthy makes /health answer 503. Generation goes on.
	Unhealthy bool `json:"unhealthy"`
	// Slowdown makes everything take this many times as long; 0 means 1.
	Slowdown float64 `json:"slowdown"`
}

// Stats counts a Server's requests. Only Probes includes muster's probes.
type Stats struct {
	Held      int `json:"held"`      // open now, running or waiting
	MostHeld  int `json:"most_held"` // the highest Held so far
	Seen      int `json:"seen"`      // chat, completions and embeddings, refused ones too
	Abandoned int `json:"abandoned"` // the client left before the end
	Probes    int `json:"probes"`
	Admin     int `json:"admin"` // calls to routes that a router must keep from its clients
}

// What a Server and muster's engine client know each other by.
const (
	// Owner is owned_by in /v1/models and the Server header.
	Owner = "muster-sim"
	// ProbeAgent is the User-Agent of muster's own probes.
	ProbeAgent = "muster-probe"
)

const (
	defaultAnswerTokens = 64
	maxBodyBytes        = 256 << 20
	maxChoices          = 128
)

func (o Options) withDefaults() Options {
	if o.Costs == (Model{}) {
		o.Costs = H100()
		o.Costs.BlockTokens = 16
	}
	o.Model = cmp.Or(o.Model, "sim")
	o.Version = cmp.Or(o.Version, "1")
	o.ContextLength = cmp.Or(o.ContextLength, 131_072)
	o.Speed = cmp.Or(o.Speed, 1)
	o.Slots = cmp.Or(o.Slots, o.Costs.MaxSequences)
	o.Costs.MaxSequences, o.Costs.KVTokens = o.Slots, cmp.Or(o.KVTokens, o.Costs.KVTokens)
	o.MaxQueue = cmp.Or(o.MaxQueue, 65_536)
	o.TokensPerChunk = cmp.Or(o.TokensPerChunk, 1)
	return o
}
