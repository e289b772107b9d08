package wire

// ChatPath is the route that every engine has.
const ChatPath = "/v1/chat/completions"

// Routes is what an engine offers beside chat completions. The zero value has
// only chat.
type Routes struct {
	// Responses and Messages are set if the engine may have a route of its own.
	Responses, Messages bool

	// These say how its Responses route ends an answer at the token limit, so that
	// one which muster writes ends the same. NeverIncomplete calls it completed;
	// AlwaysCompletes calls it incomplete, but in the event response.completed.
	NeverIncomplete, AlwaysCompletes bool
	// ChatFormat is set if that route ignores text.format, and obeys chat's
	// response_format.
	ChatFormat bool
	// Summarizes is set if that route gives reasoning as its summary.
	Summarizes bool

	// AnyEffort is set if chat takes a reasoning_effort even for a model that
	// does not reason.
	AnyEffort bool
	// PlainReasoning is set if chat reads a message's reasoning, not its
	// reasoning_content, and stops reasoning only by an effort of "none".
	PlainReasoning bool
	// NamesStop is set if chat says which stop string ended an answer.
	NamesStop bool
	// BudgetField is chat's limit on reasoning tokens, if it has one.
	BudgetField string
}

// ChatOnly is what is left if the engine turns out to lack a route.
func (r Routes) ChatOnly() Routes {
	r.Responses, r.Messages = false, false
	return r
}

// A Translatable is a call that can also be put to an engine as a chat
// completion. Body, ReadReply and Stream follow the way that was chosen.
type Translatable interface {
	Call
	// Choose picks the way for an attempt that begins the answer, or says why the
	// engine cannot be asked.
	Choose(Routes, Continuation) *Error
	// OverChat reports whether the next body goes to ChatPath. A stream that is
	// cut may change to it.
	OverChat() bool
	// Reply returns what the client gets for the reply that ReadReply passed.
	Reply(engines []byte) []byte
}

// A translation is the state that every Translatable shares.
type translation struct {
	// write puts the client's request in chat's terms.
	write func(*chatRequest) *Error
	// follow is told when the answer starts to come over chat.
	follow   func(*chatAnswer)
	routes   Routes
	overChat bool
	// chatCall is what write gave, or refusal why it could not.
	chatCall *openAICall
	refusal  *Error
}

func (t *translation) OverChat() bool { return t.overChat }

// choose takes the engine's own route if it has one, so that the client gets
// what the engine gives. There are two exceptions. Each engine and version drops or
// refuses another part of what coding agents add to a protocol, and chat has it all.
// And only over chat can more than plain text be continued, so a stream goes that
// way if the answer may hold a kind that is proved, and chat can say all that it asks.
func (t *translation) choose(routes Routes, proof Continuation, hasRoute, fromAgent bool, mayHold Kinds) *Error {
	t.routes, t.overChat, t.chatCall, t.refusal = routes, false, nil, nil
	if hasRoute && !fromAgent {
		if mayHold&proof.Proved() != 0 {
			call, refusal := t.asChat()
			t.overChat = refusal == nil && call.bars(proof) == nil
		}
		return nil
	}
	t.translate(&chatRequest{routes: routes, portable: true, prefillFlags: proof.Flags})
	if t.overChat = t.refusal == nil; hasRoute {
		return nil
	}
	return t.refusal
}

// kindsOf is what a streamed answer may hold. Another needs no continuing.
func kindsOf(r *Request, reasons, structured bool) (kinds Kinds) {
	for kind, may := range map[Kinds]bool{Reasoning: reasons, ToolCalls: r.Tools, Structured: structured} {
		if may && r.Stream {
			kinds |= kind
		}
	}
	return kinds
}

func (t *translation) translate(r *chatRequest) {
	if t.refusal = t.write(r); t.refusal == nil {
		var call Call
		call, t.refusal = chat.Read("", r.body())
		t.chatCall, _ = call.(*openAICall)
	}
}

// asChat returns the call that would go on from the engine's own route, or why there is none.
func (t *translation) asChat() (*openAICall, *Error) {
	if t.chatCall == nil && t.refusal == nil {
		t.translate(&chatRequest{routes: t.routes})
	}
	return t.chatCall, t.refusal
}

// takeOver has chat add to a transcript from now on.
func (t *translation) takeOver(sent *transcript) {
	t.overChat = true
	t.chatCall.follow(sent)
	t.follow(&chatAnswer{openAIStream: t.chatCall.follower()})
}

func untranslatable(param, format string, a ...any) *Error {
	e := invalid("unsupported_by_engine", param, format, a...)
	e.Message += " cannot be expressed in chat completions, which this engine is asked in; leave it out"
	return e
}
