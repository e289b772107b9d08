package wire

// A Protocol is what one or more routes speak. The router knows requests and
// answers only through it.
type Protocol interface {
	// Read checks a request. The Call keeps body, and never changes it.
	Read(contentType string, body []byte) (Call, *Error)
	// AppendError appends a response body that the protocol's clients raise on.
	AppendError(dst []byte, e *Error) []byte
}

// Request is what routing needs to know of a call.
type Request struct {
	Model  string
	Stream bool
	// Tools is set if the model may call one, which engines hold back until it is complete.
	Tools bool
	// Prompt holds the parts of the body that an engine's prefix cache sees, in
	// order. A later turn of a conversation extends the bytes of an earlier one.
	Prompt [][]byte
	// Session is the client's own name for its session, if the body gives one. It is
	// only a hint: subagents share it, and most clients send none.
	Session []byte
	// MaxTokens is the limit that the client set on its answer, or zero.
	MaxTokens int
	// NumCtx is the context that an Ollama client asked for, or zero, and NoShift
	// says that its answer must not outgrow the context.
	NumCtx  int
	NoShift bool
	// Privileged names the fields present that Screen decides on.
	Privileged []string
	// verbatim is set if no field can be left out, and unloads if all that the
	// request asks is that Ollama unload the model.
	verbatim, unloads bool
}

// Engine describes the receiver of a body.
type Engine struct {
	// Model, if set, replaces the name that the client gave.
	Model string
	// Fence, if set, is the most tokens that prompt and answer may hold on Ollama's routes.
	Fence int
	// Replays lets Continue ask for an answer again from its start, where nothing else fits.
	Replays bool
	Continuation
}

// Body is a request body in pieces, so that an edit copies nothing.
type Body [][]byte

// A Call is one client request, through all its attempts.
type Call interface {
	Request() *Request
	// Body returns what to send to an engine, when no output was delivered yet.
	Body(Engine) Body
	// ReadReply checks a successful reply that did not stream. An error means
	// that it is not a whole answer.
	ReadReply(body []byte) (Usage, error)
	// Stream returns the follower of a streamed reply, the same one each time,
	// or nil if the route never streams.
	Stream() Stream
}

// A Shortener is a Call whose client may let its prompt be cut to fit the context.
type Shortener interface {
	// Shorten makes the next Body shorter, or returns false.
	Shorten() bool
}

// Step is what one event meant.
type Step struct {
	// Output is set if the engine made progress on the answer.
	Output bool
	// Last is set if nothing after this event matters, for good or ill.
	Last bool
}

// A Stream turns the events of one or more engines into the one stream that a
// client sees.
type Stream interface {
	Framing() Framing
	// Sent is the answer as the client has it, over all the engines.
	Sent() *Answer
	// Relay appends what the client should get for an event. An event that
	// shows a failure is withheld, and some wait for later ones.
	Relay(dst []byte, event Event) ([]byte, Step)
	// Err is nil if the answer is whole. Otherwise it is an *Error for a
	// failure that an event showed, ErrNextLeg or ErrUnfinished.
	Err() error
	// Usage is for the request that the client sent, and LegUsage for the one
	// that the current engine got. A count that is not known is zero.
	Usage() Usage
	LegUsage() Usage
	// Delivered reports whether the client has output, so that the call cannot
	// start over.
	Delivered() bool
	// CanContinue says why the delivered output cannot be carried on by an
	// engine, or returns nil.
	CanContinue(Continuation) error
	// Continue returns the request that carries on. It returns no body if the
	// answer has spent its token budget, and so is whole.
	Continue(Engine, Meter) (Body, error)
	// Kept is how many bytes are kept in order to continue, and Forget gives that
	// up: the answer flows on, and a cut will be an error.
	Kept() int
	Forget()
	// AppendMoved appends a mark, which clients ignore, that the stream has moved.
	AppendMoved(dst []byte, replica string) []byte
	// AppendKeepAlive appends what tells the protocol's clients that the answer is
	// still coming. It may come between any two events, and before the first,
	// and it changes nothing.
	AppendKeepAlive(dst []byte) []byte
	// AppendEnd appends what a whole answer still lacks. Clean says that the
	// engine ended its reply itself.
	AppendEnd(dst []byte, clean bool) []byte
	// AppendError appends the event that the protocol's clients raise on.
	AppendError(dst []byte, e *Error) []byte
}

// A Progressing stream has a better keep-alive for the time in which it holds output
// back. Unlike AppendKeepAlive's, it is part of the stream and must be sent once.
type Progressing interface {
	AppendProgress(dst []byte) []byte
}

// A Meter counts tokens on the engine that is to carry on.
type Meter interface {
	// CountTokens uses the engine's tokenizer.
	CountTokens(text string) (int, error)
	// Call sends a request to the call's route and returns the whole reply.
	Call(Body) ([]byte, error)
	// Post is Call for another of the engine's paths.
	Post(path string, body Body) ([]byte, error)
}
