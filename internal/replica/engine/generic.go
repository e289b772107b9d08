package engine

import "muster/internal/traffic/wire"

// Generic is any server that speaks the OpenAI protocol and has no driver of its own.
const Generic Kind = "openai"

func init() {
	register(driver{
		kind: Generic, health: []string{"/health", "/v1/models"}, scrapeEvery: usualScrape, guessed: true,
		// Many copy vLLM's route or llama.cpp's.
		tokenize: func(model, text string) tokenRequest {
			return tokenRequest{Model: model, Prompt: text, Content: text, AddSpecial: new(false)}
		},
		continuation: continuationQuirks{ownTemplates: func(id Identity) bool { return len(id.Models) > 1 }},
		routes:       wire.Routes{Messages: true},
	})
}
