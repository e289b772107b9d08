package cli

import (
	"testing"

	"muster/internal/serve/api"
	"muster/internal/traffic/wire"
)

func TestStatusSaysOfEachProtocolWhetherItIsContinued(t *testing.T) {
	for want, proof := range map[string]wire.Continuation{
		"cut streams are continued for chat, completions, Messages; not for Ollama chat": {
			Chat: true, Completions: true, Flags: true, Count: wire.ByTokenizer,
		},
		"cut streams are continued for chat, Messages, Ollama chat; not for completions (it starts afresh)": {
			Chat: true, Messages: true, OllamaChat: true, Count: wire.ByPrompt, Reason: "it starts afresh",
		},
		"cut streams are continued for completions; not for chat (it starts afresh), Messages, Ollama chat": {
			Completions: true, Count: wire.ByTokenizer, Reason: "it starts afresh",
		},
		"cut streams end with an error: it starts afresh": {Reason: "it starts afresh"},
	} {
		if got := failoverLine(api.Pool{Continuation: &proof}); got != want {
			t.Errorf("got %q; want %q", got, want)
		}
	}
}
