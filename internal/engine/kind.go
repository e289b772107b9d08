// Package engine knows what differs among inference engines: how to recognise
// one, probe it, read its load, count its tokens and continue its answers.
package engine

import "time"

// Kind names an engine. The values are stored, so they do not change.
type Kind string

// The engines that muster recognises. Any other server that speaks the OpenAI
// protocol is Generic.
const (
	VLLM     Kind = "vllm"
	SGLang   Kind = "sglang"
	LlamaCpp Kind = "llama.cpp"
	Ollama   Kind = "ollama"
	TGI      Kind = "tgi"
	Sim      Kind = "sim"
	Generic  Kind = "openai"
)

// ScrapeInterval is the shortest safe time between two calls of Client.Load,
// or 0 for an engine that has no load metrics.
func (k Kind) ScrapeInterval() time.Duration {
	switch k {
	case Ollama:
		return 0
	case LlamaCpp:
		// A scrape waits for the inference loop, and several a second keep
		// llama.cpp from noticing that a client has left.
		return 2 * time.Second
	default:
		return 500 * time.Millisecond
	}
}
