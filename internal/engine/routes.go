package engine

import "muster/internal/wire"

// Routes says what the engine offers beside chat completions. A route that it may
// have is tried, since builds differ.
func (k Kind) Routes() wire.Routes {
	switch k {
	case VLLM:
		return wire.Routes{Responses: true, Messages: true, AlwaysCompletes: true, AnyEffort: true, BudgetField: "thinking_token_budget"}
	case SGLang: // whose own Messages route ends an aborted answer as if it were whole
		return wire.Routes{Responses: true}
	case LlamaCpp:
		return wire.Routes{Responses: true, Messages: true, NeverIncomplete: true, ChatFormat: true, BudgetField: "thinking_budget_tokens"}
	case Ollama:
		return wire.Routes{Responses: true, Messages: true, NeverIncomplete: true, PlainReasoning: true}
	case TGI:
		return wire.Routes{}
	default:
		return wire.Routes{Messages: true}
	}
}
