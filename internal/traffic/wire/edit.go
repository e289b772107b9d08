package wire

import (
	"bytes"
	"slices"
)

// An editor collects replacements in a JSON object, and leaves every other
// byte where it was.
type editor struct {
	src []byte
	// closer is the place of the object's closing brace.
	closer int
	empty  bool
	// marked is set if the object holds a cache_control mark.
	marked bool
	// long is where the long strings of src are, in order.
	long  []span
	edits []edit
}

type edit struct {
	at   span
	text []byte
}

func (e *editor) replace(at span, text []byte) { e.edits = append(e.edits, edit{at, text}) }

func (e *editor) insert(at int, text []byte) { e.replace(span{at, at}, text) }

// set replaces a member's value, or adds the member if it is absent.
func (e *editor) set(at span, name, value string) {
	if at.present() {
		e.replace(at, []byte(value))
		return
	}
	comma := ","
	if e.empty {
		comma, e.empty = "", false
	}
	e.insert(e.closer, []byte(comma+`"`+name+`":`+value))
}

func (e *editor) body() Body {
	slices.SortStableFunc(e.edits, func(a, b edit) int { return a.at.from - b.at.from })
	body := make(Body, 0, 2*len(e.edits)+1)
	at := 0
	for _, edit := range e.edits {
		if edit.at.from > at {
			body = append(body, e.src[at:edit.at.from])
		}
		body = append(body, edit.text)
		at = edit.at.to
	}
	return append(body, e.src[at:])
}

// Bytes joins the pieces.
func (b Body) Bytes() []byte { return bytes.Join(b, nil) }

// appendWithout appends an object less some members, whose places start at their
// leading commas if they have them. The places are in order; absent ones are skipped.
func appendWithout(dst, object []byte, members ...span) []byte {
	at := 0
	for _, member := range members {
		if !member.present() {
			continue
		}
		first := object[member.from] != ',' || member.from < at
		dst, at = append(dst, object[at:max(at, member.from)]...), member.to
		if rest := bytes.TrimLeft(object[at:], jsonSpace); first && len(rest) > 0 && rest[0] == ',' {
			at = len(object) - len(rest) + 1
		}
	}
	return append(dst, object[at:]...)
}
