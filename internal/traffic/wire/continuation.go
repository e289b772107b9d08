package wire

// ContinuedComment starts the SSE comment that marks where a stream moved to
// another replica. The replica's name follows it.
const ContinuedComment = "muster continued on "

// UsageStyle is how an engine can be made to report tokens in a stream.
type UsageStyle string

// The ways to ask for usage. The zero value leaves requests as they are.
const (
	FinalUsage   UsageStyle = "final"   // stream_options.include_usage: once, at the end
	RunningUsage UsageStyle = "running" // also continuous_usage_stats: on every chunk
	TimingsUsage UsageStyle = "timings" // llama.cpp's timings_per_token: on every chunk
)

// CountMethod is how delivered text is counted where no running usage says.
type CountMethod string

// The ways to count. The zero value means that there is none.
const (
	ByTokenizer CountMethod = "tokenizer" // the engine's tokenizer route
	ByPrompt    CountMethod = "prompt"    // the prompt's size with the text, less its size without
)

// Continuation is what a probe proved about continuing a half-finished answer
// on one engine and model. The zero value continues nothing.
type Continuation struct {
	// Chat and Completions say which routes are continued.
	Chat        bool `json:"chat"`
	Completions bool `json:"completions"`
	// Messages and OllamaChat say so of /v1/messages and /api/chat. They hold
	// only together with Chat.
	Messages   bool `json:"messages,omitempty"`
	OllamaChat bool `json:"ollama_chat,omitempty"`
	// Reason says why a route is not, and Fix what the operator can change to gain chat.
	Reason string `json:"reason,omitempty"`
	Fix    string `json:"fix,omitempty"`
	// Model, if set, is the only model of the engine that the proof covers.
	Model string `json:"model,omitempty"`

	// The kinds of answer beside plain text. They hold only together with Chat, and
	// then in every protocol.
	Reasoning  Proof `json:"reasoning,omitzero"`
	ToolCalls  Proof `json:"tool_calls,omitzero"`
	Structured Proof `json:"structured,omitzero"`
	Choices    Proof `json:"choices,omitzero"`
	// Way is how reasoning is handed over, and Markers belongs to ByMarkers.
	Way     Way     `json:"way,omitempty"`
	Markers Markers `json:"markers,omitzero"`
	// KeepsGrammar is set if the engine advances a grammar over a prefill, where
	// others would begin the object again.
	KeepsGrammar bool `json:"keeps_grammar,omitempty"`
	// HidesReasoning is set if the engine obeys "include_reasoning": false.
	HidesReasoning bool `json:"hides_reasoning,omitempty"`

	Usage UsageStyle  `json:"usage,omitempty"`
	Count CountMethod `json:"count,omitempty"`
	// Flags is set if the engine closes a last assistant message unless it is
	// sent continue_final_message.
	Flags bool `json:"flags,omitempty"`
	// Trims is set if the chat template drops white space at the end of that
	// message.
	Trims bool `json:"trims,omitempty"`
	// OnlyMaxTokens is set if the engine ignores max_completion_tokens.
	OnlyMaxTokens bool `json:"only_max_tokens,omitempty"`
	// CompletionsLimit is the max_tokens of a completion that names none, or
	// zero if there is no such limit.
	CompletionsLimit int `json:"completions_limit,omitempty"`
}

// Caveat names the requests that are not continued although their route is, as
// a clause to append; it is empty if the engine can count what it has sent.
func (c Continuation) Caveat() string {
	if !c.Chat && !c.Completions || c.Count != "" || c.Usage == RunningUsage || c.Usage == TimingsUsage {
		return ""
	}
	return "; but none that has a token limit or asks for usage, unless the engine counts its tokens on every chunk"
}

// String says what is continued, and why not more, for an operator.
func (c Continuation) String() string {
	text := "none"
	switch {
	case c.Chat && c.Completions:
		return "chat and completions"
	case c.Chat:
		text = "chat only"
	case c.Completions:
		text = "completions only"
	}
	if c.Reason != "" {
		text += ": " + c.Reason
	}
	return text
}
