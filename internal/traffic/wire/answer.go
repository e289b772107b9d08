package wire

import (
	"bytes"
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
	// KeepText makes Text work.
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
	text           []byte // of the first choice, still escaped
	textLost       bool
	failure        *Error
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
	return a.parse(event) && a.accept(a.chunk.usage, a.chunk.choices)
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
	for _, c := range a.chunk.choices {
		switch {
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
func (a *Answer) AddText(text string) { a.accept(Usage{}, []choice{{text: escapedText(quote(text))}}) }

// accept adds one event's usage and parts to the answer.
func (a *Answer) accept(usage Usage, parts []choice) (output bool) {
	if usage != (Usage{}) {
		a.Usage = usage
	}
	for _, c := range parts {
		a.track(c)
		if c.extra != "" {
			a.Extra = c.extra
		}
		switch {
		case c.extra == "reasoning":
			a.Kinds |= Reasoning
		case c.extra == "a tool call":
			a.Kinds |= ToolCalls
		case c.index > 0:
			a.Kinds |= Choices
		}
		output = output || len(c.text) > 0 || c.extra != ""
		if a.KeepText && c.index == 0 {
			if a.textLost = a.textLost || len(a.text)+len(c.text) > MaxTextBytes; !a.textLost {
				a.text = append(a.text, c.text...)
			}
		}
	}
	if output {
		a.Outputs++
	}
	return output
}

func (a *Answer) track(c choice) {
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

// Text returns the first choice's content so far, up to MaxTextBytes.
func (a *Answer) Text() string { return unescape(a.text) }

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
