package wire

import (
	"iter"
	"strings"
)

// Kinds is a set of what an answer can hold beside plain text, which is the
// empty set. Each kind is continued in its own way, and is proved on its own.
type Kinds uint8

// The kinds.
const (
	Reasoning Kinds = 1 << iota
	ToolCalls
	Structured // output that is held to a schema or a grammar
	Choices    // n above 1

	AllKinds = Reasoning | ToolCalls | Structured | Choices
)

var kindNames = map[Kinds]string{Reasoning: "reasoning", ToolCalls: "tool calls", Structured: "structured output", Choices: "several choices"}

// Each yields the kinds in the set, one at a time.
func (k Kinds) Each() iter.Seq[Kinds] {
	return func(yield func(Kinds) bool) {
		for kind := Reasoning; kind <= Choices; kind <<= 1 {
			if k&kind != 0 && !yield(kind) {
				return
			}
		}
	}
}

// String names the kinds for an operator.
func (k Kinds) String() string {
	if k == 0 {
		return "plain text"
	}
	var names []string
	for kind := range k.Each() {
		names = append(names, kindNames[kind])
	}
	return strings.Join(names, ", ")
}

// A Proof is what a probe found of one kind. The zero value does not continue it.
type Proof struct {
	Proved bool `json:"proved"`
	// Reason says why it is not, and Fix what the operator can change to gain it.
	Reason string `json:"reason,omitempty"`
	Fix    string `json:"fix,omitempty"`
}

// A Way is how an engine is handed an answer that holds reasoning.
type Way string

// The ways. With the zero value an engine is handed only text.
const (
	// ByIDs collects token ids with return_token_ids, and hands them back as
	// kv_transfer_params.prompt_token_ids, as vLLM takes them.
	ByIDs Way = "token_ids"
	// ByFields prefills an assistant message whose reasoning is in a field of its
	// own: the one that the engine streamed it in.
	ByFields Way = "fields"
	// ByMarkers prefills an assistant message whose content has the reasoning
	// between the model's Markers.
	ByMarkers Way = "markers"
)

// Markers are what a model writes around its reasoning, with their white space.
// Open is empty if the chat template writes it.
type Markers struct {
	Open  string `json:"open"`
	Close string `json:"close"`
}

// Proof returns the place of one kind's proof.
func (c *Continuation) Proof(kind Kinds) *Proof {
	switch kind {
	case Reasoning:
		return &c.Reasoning
	case ToolCalls:
		return &c.ToolCalls
	case Structured:
		return &c.Structured
	}
	return &c.Choices
}

// Proved returns the kinds that chat continues.
func (c Continuation) Proved() (kinds Kinds) {
	for kind := range AllKinds.Each() {
		if c.Chat && c.Proof(kind).Proved {
			kinds |= kind
		}
	}
	return kinds
}
