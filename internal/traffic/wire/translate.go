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

	// AnyEffort is set if chat takes a reasoning_effort even for a model that
	// does not reason.
	AnyEffort bool
	// PlainReasoning is set if chat reads a message's reasoning, not its
	// reasoning_content, and stops reasoning only by an effort of "none".
	PlainReasoning bool
	// BudgetField is chat's limit on reasoning tokens, if it has one.
	BudgetField string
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
	write    func(*chatRequest) *Error
	routes   Routes
	overChat bool
	// chatBody is what write gave, or refusal why it could not.
	chatBody []byte
	refusal  *Error
}

func (t *translation) OverChat() bool { return t.overChat }

// choose takes the engine's own route if it has one, so that the client gets
// what the engine gives. What coding agents add to a protocol is the exception:
// each engine and version drops or refuses another part of it, and chat has it all.
func (t *translation) choose(routes Routes, proof Continuation, hasRoute, fromAgent bool) *Error {
	t.routes, t.overChat, t.chatBody, t.refusal = routes, false, nil, nil
	if hasRoute && !fromAgent {
		return nil
	}
	t.translate(&chatRequest{routes: routes, portable: true, prefillFlags: proof.Flags})
	if t.overChat = t.refusal == nil; hasRoute {
		return nil
	}
	return t.refusal
}

func (t *translation) translate(r *chatRequest) {
	if t.refusal = t.write(r); t.refusal == nil {
		t.chatBody = r.body()
		_, t.refusal = chat.Read("", t.chatBody)
	}
}

// begin starts afresh on the body that translate wrote and checked.
func (t *translation) begin() *chatAnswer {
	call, _ := chat.Read("", t.chatBody)
	return &chatAnswer{openAIStream: call.(*openAICall).follower()}
}

// asChat returns an answer that the engine's own route began, as a chat stream that
// has delivered the same text, which is still escaped. It changes nothing about the
// stream that is running, and the error says why chat could not carry it on.
func (t *translation) asChat(text []byte, proof Continuation) (*chatAnswer, error) {
	if t.chatBody == nil && t.refusal == nil {
		t.translate(&chatRequest{routes: t.routes})
	}
	if t.refusal != nil {
		return nil, t.refusal
	}
	answer := t.begin()
	answer.Relay(nil, Event{Data: []byte(`{"choices":[{"delta":{"content":"` + string(text) + `"}}]}`)})
	return answer, answer.CanContinue(proof)
}

func untranslatable(param, format string, a ...any) *Error {
	e := invalid("unsupported_by_engine", param, format, a...)
	e.Message += " cannot be expressed in chat completions, which this engine is asked in; leave it out"
	return e
}
