package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
)

const (
	// MaxTextBytes bounds the text that an Answer keeps.
	MaxTextBytes = 4 << 20
	maxChoices   = 1 << 16
)

// ErrUnfinished reports a stream that ended with no error and no finish reason.
var ErrUnfinished = errors.New("the stream ended before the answer was finished")

// Answer follows one chat or completions stream and tells a whole answer from
// a cut one. Neither [DONE] nor a clean end proves anything: an answer is whole
// when every choice has a finish reason other than "abort" and no error came.
// The zero value is ready to use.
type Answer struct {
	// Choices is how many the request asked for. Zero means one.
	Choices int
	// KeepText makes Text, Reasoning and Calls work.
	KeepText bool

	// Usage is the latest that the engine reported, as usage or as llama.cpp's
	// timings.
	Usage Usage
	// Outputs counts the events that carried output. An event is not a token.
	Outputs int
	// FinishReason is the latest one seen.
	FinishReason string
	// Extra names output other than text that was seen, such as "reasoning" or
	// "a tool call".
	Extra string
	// Kinds is what the answer holds so far. A Stream adds what its request asks for.
	Kinds Kinds
	// Done is set by [DONE].
	Done bool

	chunk          chunk // the latest event
	states         []choiceState
	open, finished int
	failure        *Error
	// said is each choice's output, and size their bytes. Lost says why some is not kept.
	said []saying
	size int
	lost string
	// opaque names output that was seen and not followed.
	opaque string
}

type choiceState uint8

const (
	unseen choiceState = iota
	begun
	ended
)

// Read takes the next event and reports whether it carried output: content,
// reasoning or a tool call. A role, a comment and usage are not output.
func (a *Answer) Read(event Event) (output bool) {
	if !a.parse(event) {
		return false
	}
	a.Usage = cmp.Or(a.chunk.usage, a.Usage)
	return a.accept(a.chunk.choices)
}

// ReadBody takes the whole body of a call that did not stream.
func (a *Answer) ReadBody(body []byte) {
	a.Read(Event{Data: body})
	a.Done = true
}

// parse reports whether the event is a sound chunk, now held in a.chunk.
func (a *Answer) parse(event Event) bool {
	if a.failure != nil || len(event.Data) == 0 {
		return false
	}
	if bytes.HasPrefix(event.Data, []byte("[DONE]")) {
		a.Done = true
		return false
	}
	err := a.chunk.read(event.Data)
	switch {
	case a.chunk.failure != nil || string(event.Name) == "error":
		a.failure = ReadError(0, event.Data)
	case err != nil:
		a.failure = brokenStream(fmt.Sprintf("the engine sent an event that is not JSON: %v", err))
	}
	for i := range a.chunk.choices {
		switch c := &a.chunk.choices[i]; {
		case a.failure != nil:
		case c.gaveUp():
			a.failure = brokenStream(fmt.Sprintf("the engine gave up the answer, with finish reason %q", c.finish))
		case c.index < 0 || c.index >= maxChoices:
			a.failure = brokenStream(fmt.Sprintf("the engine sent a choice with index %d", c.index))
		}
	}
	return a.failure == nil
}

func brokenStream(message string) *Error {
	return &Error{Status: http.StatusBadGateway, Code: "answer_cut", Message: message}
}

// AddText takes text as if an event had carried it.
func (a *Answer) AddText(text string) { a.accept([]choice{{text: escapedText(quote(text))}}) }

// accept adds one event's parts to the answer.
func (a *Answer) accept(parts []choice) (output bool) {
	for i := range parts {
		c := &parts[i]
		if a.track(c); c.index > 0 {
			a.Kinds |= Choices
		}
		if len(c.reasoning) > 0 {
			a.Extra, a.Kinds = extraReasoning, a.Kinds|Reasoning
		}
		if c.calls != nil {
			a.Extra, a.Kinds = extraCall, a.Kinds|ToolCalls
		}
		if c.extra != "" {
			a.pass(c.extra)
		}
		if output = output || c.says(); a.KeepText {
			a.keep(c)
		}
	}
	if output {
		a.Outputs++
	}
	return output
}

// The values of Extra that are kinds.
const (
	extraReasoning = "reasoning"
	extraCall      = "a tool call"
)

// pass notes output that is relayed without being followed, which ends all hope of continuing.
func (a *Answer) pass(extra string) {
	switch a.Extra, a.opaque = extra, extra; extra {
	case extraReasoning:
		a.Kinds |= Reasoning
	case extraCall:
		a.Kinds |= ToolCalls
	}
}

func (a *Answer) choices() int { return max(a.Choices, len(a.states), 1) }

func (a *Answer) state(index int) choiceState {
	if index < len(a.states) {
		return a.states[index]
	}
	return unseen
}

func (a *Answer) track(c *choice) {
	for len(a.states) <= c.index {
		a.states = append(a.states, unseen)
	}
	state := &a.states[c.index]
	if *state == unseen {
		*state = begun
		a.open++
	}
	if *state == begun && len(c.finish) > 0 {
		*state = ended
		a.open--
		a.finished++
		a.FinishReason = string(c.finish)
	}
}

// Whole reports whether the answer is complete.
func (a *Answer) Whole() bool { return a.failure == nil && a.allFinished() }

// Some engines ignore n; their [DONE] says that no other choice will come.
func (a *Answer) allFinished() bool {
	return a.open == 0 && a.finished > 0 && (a.finished >= a.Choices || a.Done)
}

// Err says why an answer whose stream has ended is not whole: an *Error if the
// engine reported or showed a failure, else ErrUnfinished. It is nil for a
// whole answer.
func (a *Answer) Err() error {
	switch {
	case a.failure != nil:
		return a.failure
	case !a.allFinished():
		return ErrUnfinished
	}
	return nil
}
