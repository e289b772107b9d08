package wire

import (
	"net/http"
	"strings"
)

// ResponsesPath is the route whose answers muster stores.
const ResponsesPath = "/v1/responses"

// An Endpoint is a path that is posted to an engine: its protocol, and what its
// clients and the engines do there.
type Endpoint struct {
	Protocol
	// Optional is set if not every engine serves it. Versions and builds differ, so
	// the engine is asked, and no table decides for it.
	Optional bool
	// Stored is set if muster keeps its conversations.
	Stored bool
	// Bare is the protocol in which llama.cpp answers the path without /v1, if that is another.
	Bare Protocol
	// Imitated is set if some engines serve it only in part; see OverOpenAI.
	Imitated bool
	// RefusedLate is set if some engines break its stream where they mean to refuse.
	RefusedLate bool
	// NeedsCue is set if its clients know an overflow only by Overflow.Cue.
	NeedsCue bool
	// AgentsModel, if set, reports whether the route's coding agent would ask for a
	// name until told another. No engine can have those models.
	AgentsModel func(name string) bool
	// StreamRefusal, if set, returns the events for a client that would not act on
	// an error's status, or nil.
	StreamRefusal func(*Error, http.Header) []byte
	// KeepAlive, if set, returns an event for a client that would not count the
	// protocol's own keep-alive, or nil.
	KeepAlive func(http.Header) []byte

	overflow func(o Overflow, useful int) string
}

// Endpoints lists the paths. No other reaches an engine, which keeps the engines'
// own admin routes out of reach.
var Endpoints = map[string]*Endpoint{
	ChatPath:          {Protocol: Chat},
	"/v1/completions": {Protocol: Completions, Bare: Llama},
	"/v1/embeddings":  {Protocol: Embeddings, Bare: Pooling},

	ResponsesPath:               {Protocol: Responses, Stored: true, RefusedLate: true, NeedsCue: true, AgentsModel: isCodexModel, StreamRefusal: cueCodex, KeepAlive: keepCodexAlive},
	"/v1/messages":              {Protocol: Messages, RefusedLate: true, NeedsCue: true, AgentsModel: isClaudeModel, overflow: promptTooLong},
	"/v1/messages/count_tokens": {Protocol: CountTokens, AgentsModel: isClaudeModel},

	"/v1/audio/transcriptions": {Protocol: Audio, Optional: true},
	"/v1/audio/translations":   {Protocol: Audio, Optional: true},
	"/v1/rerank":               {Protocol: Scoring, Optional: true},
	"/v2/rerank":               {Protocol: Scoring, Optional: true},
	"/rerank":                  {Protocol: Scoring, Optional: true},
	"/v1/score":                {Protocol: Scoring, Optional: true},
	"/score":                   {Protocol: Scoring, Optional: true},
	"/v1/reranking":            {Protocol: Scoring, Optional: true},
	"/classify":                {Protocol: Pooling, Optional: true},
	"/pooling":                 {Protocol: Pooling, Optional: true},
	"/embedding":               {Protocol: Pooling, Optional: true},
	"/infill":                  {Protocol: Llama, Optional: true},
	"/completion":              {Protocol: Llama, Optional: true},
	"/apply-template":          {Protocol: Tokenize, Optional: true},
	"/tokenize":                {Protocol: Tokenize, Optional: true},
	"/detokenize":              {Protocol: Tokenize, Optional: true},

	"/api/chat":       {Protocol: OllamaChat, Optional: true, Imitated: true},
	"/api/generate":   {Protocol: OllamaGenerate, Optional: true, Imitated: true},
	"/api/embed":      {Protocol: OllamaEmbed, Optional: true},
	"/api/embeddings": {Protocol: OllamaEmbed, Optional: true},
	"/api/show":       {Protocol: OllamaShow, Optional: true},
}

// Likely returns an endpoint that shapes the errors of any other path as its
// clients probably read them.
func Likely(path string) *Endpoint {
	switch {
	case path == "/", strings.HasPrefix(path, "/api/"):
		return &Endpoint{Protocol: OllamaShow}
	case strings.HasPrefix(path, "/v1/messages/"):
		return &Endpoint{Protocol: Messages}
	}
	return &Endpoint{Protocol: Chat}
}

func isClaudeModel(name string) bool { return strings.HasPrefix(name, "claude-") }

func isCodexModel(name string) bool {
	return strings.HasPrefix(name, "codex-") || strings.HasPrefix(name, "gpt-") && !strings.HasPrefix(name, "gpt-oss")
}

func fromCodex(header http.Header) bool {
	return strings.HasPrefix(strings.ToLower(header.Get("Originator")), "codex")
}

// keepCodexAlive gives Codex an event, since a comment does not reset its idle timer.
// It skips a type that it does not know, where the SDKs' stream helpers would raise.
func keepCodexAlive(header http.Header) []byte {
	if !fromCodex(header) {
		return nil
	}
	return appendOwnEvent(nil, "keepalive", "")
}
