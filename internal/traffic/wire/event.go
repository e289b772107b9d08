package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
)

// Framing is how a stream's bytes divide into events.
type Framing int

// The framings that engines use. Lines end in LF or CRLF.
const (
	SSE    Framing = iota // server-sent events, each ended by a blank line
	NDJSON                // one JSON object a line
)

// MaxEventBytes bounds one event. It leaves room for an echoed prompt with its
// log probabilities.
const MaxEventBytes = 16 << 20

// ErrEventTooLarge reports an event longer than MaxEventBytes.
var ErrEventTooLarge = fmt.Errorf("a stream event is longer than %d MB", MaxEventBytes>>20)

// Event is one complete event. Its slices are valid until the next call to the
// Splitter that made it.
type Event struct {
	// Raw is the event as it was sent, with its line ends.
	Raw []byte
	// Name is the SSE "event" field.
	Name []byte
	// Data is the payload. It is empty for a comment or a blank line.
	Data []byte
}

// Comment returns the text of an event that starts with an SSE comment, or nil.
func (e Event) Comment() []byte {
	line, _, _ := bytes.Cut(e.Raw, []byte("\n"))
	text, ok := bytes.CutPrefix(line, []byte(":"))
	if !ok {
		return nil
	}
	return bytes.TrimSpace(text)
}

// Splitter cuts a stream into events, with the same result however the bytes
// arrive. It copies only an event that spans two reads. The zero value splits
// SSE.
type Splitter struct {
	Framing Framing

	rest    []byte // fed and not yet returned
	kept    []byte // backs rest when an event spans reads
	inKept  bool
	scanned int // rest holds no end of an event before this
	err     error
}

// Feed adds bytes. Call Next until it returns false before reusing p.
func (s *Splitter) Feed(p []byte) {
	if len(s.rest) == 0 {
		s.rest, s.inKept = p, false
		return
	}
	s.keep()
	s.kept = append(s.kept, p...)
	s.rest = s.kept
}

// keep moves the unreturned bytes to the start of the Splitter's own buffer.
func (s *Splitter) keep() {
	if !s.inKept || len(s.rest) != len(s.kept) {
		s.kept = append(s.kept[:0], s.rest...)
		s.rest, s.inKept = s.kept, true
	}
}

// End completes a last event that lacks its line ends. Call it only when the
// stream ended cleanly, then call Next.
func (s *Splitter) End() {
	switch {
	case len(s.rest) == 0:
	case s.Framing == NDJSON || s.rest[len(s.rest)-1] == '\n':
		s.Feed([]byte("\n"))
	default:
		s.Feed([]byte("\n\n"))
	}
}

// Next returns the next complete event, or false if there is none yet.
func (s *Splitter) Next() (Event, bool) {
	if s.err != nil || len(s.rest) == 0 {
		return Event{}, false
	}
	end := s.findEnd()
	if end > MaxEventBytes || (end < 0 && len(s.rest) > MaxEventBytes) {
		s.err = ErrEventTooLarge
		return Event{}, false
	}
	if end < 0 {
		s.keep()
		return Event{}, false
	}
	raw := s.rest[:end:end]
	s.rest, s.scanned = s.rest[end:], 0
	if s.Framing == NDJSON {
		return Event{Raw: raw, Data: bytes.TrimSpace(raw)}, true
	}
	return parseSSE(raw), true
}

// Err returns ErrEventTooLarge once Next has stopped for that reason.
func (s *Splitter) Err() error { return s.err }

func (s *Splitter) findEnd() int {
	for {
		n := bytes.IndexByte(s.rest[s.scanned:], '\n')
		if n < 0 {
			s.scanned = len(s.rest)
			return -1
		}
		line := s.rest[:s.scanned+n]
		s.scanned += n + 1
		line = bytes.TrimSuffix(line, []byte("\r"))
		if s.Framing == NDJSON || len(line) == 0 || line[len(line)-1] == '\n' {
			return s.scanned
		}
	}
}

func parseSSE(raw []byte) Event {
	event := Event{Raw: raw}
	for len(raw) > 0 {
		end := bytes.IndexByte(raw, '\n')
		line := bytes.TrimSuffix(raw[:end], []byte("\r"))
		raw = raw[end+1:]
		if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
			data = bytes.TrimPrefix(data, []byte(" "))
			if event.Data == nil {
				event.Data = data[:len(data):len(data)] // so that a second line is appended to a copy
			} else {
				event.Data = append(append(event.Data, '\n'), data...)
			}
		} else if name, ok := bytes.CutPrefix(line, []byte("event:")); ok {
			event.Name = bytes.TrimSpace(name)
		}
	}
	return event
}

// Events yields a stream's events as they arrive. An error, if there is one,
// comes last; a clean end of the stream is none.
func Events(r io.Reader, framing Framing) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		splitter := Splitter{Framing: framing}
		buf := make([]byte, 4096)
		for {
			n, err := r.Read(buf)
			splitter.Feed(buf[:n])
			if !splitter.drain(yield) {
				return
			}
			if errors.Is(err, io.EOF) {
				splitter.End()
				splitter.drain(yield)
				return
			}
			if err != nil {
				yield(Event{}, err)
				return
			}
		}
	}
}

func (s *Splitter) drain(yield func(Event, error) bool) bool {
	for event, ok := s.Next(); ok; event, ok = s.Next() {
		if !yield(event, nil) {
			return false
		}
	}
	if s.err != nil {
		yield(Event{}, s.err)
	}
	return s.err == nil
}
