package wire

import (
	"strings"
	"unicode"
)

// A seam is the join between delivered text and a continuation. The engine
// that carries on knows the delivered text only as prompt, which leaves a few
// things for muster to do.
type seam struct {
	// skip is delivered white space that the prompt could not carry, and that
	// the engine will therefore write again.
	skip string
	// apart is set once the new text is known not to join the last word.
	apart bool

	// tail is the end of the delivered text, if a stop string may start in it.
	// The engine cannot see such a stop, so new text is held until it is ruled out.
	tail  string
	stops []string
	held  string

	// owed is text that the prompt has and the client lacks.
	owed string
	// repeat is delivered text that the prompt lacks. The engine must write it again, to the byte.
	repeat string
}

type seamVerdict int

const (
	fits seamVerdict = iota
	misfit
	stopped
)

// newSeam joins delivered to a continuation of prompted, which is a prefix of it.
func newSeam(delivered, prompted string, stops []string) seam {
	m := seam{skip: delivered[len(prompted):], apart: prompted == "", stops: stops}
	for _, stop := range stops {
		for n := min(len(stop)-1, len(delivered)); n > len(m.tail); n-- {
			if strings.HasSuffix(delivered, stop[:n]) {
				m.tail = stop[:n]
			}
		}
	}
	return m
}

// open reports whether new text still has to go through pass.
func (m *seam) open() bool { return m.skip != "" || m.tail != "" || m.owed != "" || m.repeat != "" }

// cross is pass for escaped text, which it changes in place.
func (m *seam) cross(escaped *[]byte, last bool) seamVerdict {
	if !m.open() || len(*escaped) == 0 && !last {
		return fits
	}
	fresh := unescape(*escaped)
	text, verdict := m.pass(fresh, last)
	if text != fresh {
		*escaped = escapedText(quote(text))
	}
	return verdict
}

// pass returns the part of the new text that the client can have now. Last says
// that no text will follow.
func (m *seam) pass(text string, last bool) (string, seamVerdict) {
	if n := min(len(text), len(m.repeat)); text[:n] != m.repeat[:n] || last && n < len(m.repeat) {
		return "", misfit
	} else if m.repeat != "" {
		text, m.repeat = text[n:], m.repeat[n:]
	}
	text, m.owed = m.owed+text, ""
	if m.skip != "" && text != "" {
		n := 0
		for n < len(text) && n < len(m.skip) && text[n] == m.skip[n] {
			n++
		}
		text, m.skip, m.apart = text[n:], m.skip[n:], m.apart || n > 0
		if m.skip != "" && text != "" {
			// A sampling engine chose other white space. What was delivered stands.
			rest := strings.TrimLeftFunc(text, unicode.IsSpace)
			if rest == text && !m.apart {
				return "", misfit
			}
			text, m.skip = rest, ""
		}
	}
	if last {
		m.skip = ""
	}
	if m.tail == "" {
		return text, fits
	}
	m.held += text
	joined, undecided := m.tail+m.held, false
	for start := range len(m.tail) {
		for _, stop := range m.stops {
			if stop != "" && strings.HasPrefix(joined[start:], stop) {
				return "", stopped
			}
			undecided = undecided || strings.HasPrefix(stop, joined[start:])
		}
	}
	if undecided && !last {
		return "", fits
	}
	text, m.held, m.tail = m.held, "", ""
	return text, fits
}
