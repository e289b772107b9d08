package wire

import (
	"slices"
	"strconv"
)

// An Amendment is what is changed in a body on its way to an engine, in
// whichever protocol the engine is asked. The zero value changes nothing, and
// costs nothing.
type Amendment struct {
	// Drop names the members to leave out; those of Ollama's options start with "options.".
	Drop []string
	// MaxTokens, if set, lowers each token limit that is above it.
	MaxTokens int
	// Uncut makes Ollama refuse a prompt that it would cut to fit.
	Uncut bool
	// Trial asks for one token, and no stream.
	Trial bool
}

var limitNames = []string{"max_tokens", "max_completion_tokens", "max_output_tokens"}

// Apply returns the amended body. One that is not a JSON object stays as it is.
func (a Amendment) Apply(body Body) Body {
	if len(a.Drop) == 0 && a.MaxTokens == 0 && !a.Uncut && !a.Trial {
		return body
	}
	var added []string
	if a.Uncut {
		a.Drop, added = append(slices.Clip(a.Drop), "truncate"), append(added, `"truncate":false`)
	}
	if a.Trial {
		a.Drop, a.MaxTokens = append(slices.Clip(a.Drop), "stream", "stream_options", "max_output_tokens"), 1
		added = append(added, `"max_output_tokens":1`) // Responses alone may lack a limit
	}
	return Body{a.rewrite(body.Bytes(), "", added)}
}

// rewrite amends one object, whose members' names get prefix.
func (a Amendment) rewrite(object []byte, prefix string, added []string) []byte {
	s := scanner{src: object}
	if s.peek() != '{' {
		return object
	}
	s.enter('{')
	out, empty, end := append(make([]byte, 0, len(object)+32), object[:s.at]...), true, s.at
	for s.more('}') {
		from := end
		if empty && object[s.member] == ',' {
			from = s.member + 1
		}
		name, at := prefix+fieldName(s.key()), s.span()
		if s.err != nil {
			break
		}
		value := at.of(object)
		switch end = at.to; {
		case slices.Contains(a.Drop, name):
			continue
		case name == "options":
			value = a.rewrite(value, "options.", nil)
		case a.MaxTokens > 0 && slices.Contains(limitNames, name) && count(value) > a.MaxTokens:
			value = []byte(strconv.Itoa(a.MaxTokens))
		}
		out, empty = append(append(out, object[from:at.from]...), value...), false
	}
	if s.end() != nil {
		return object
	}
	for _, member := range added {
		if !empty {
			out = append(out, ',')
		}
		out, empty = append(out, member...), false
	}
	return append(out, object[end:]...)
}

// TokenLimit returns the highest token limit in a body, or zero.
func (b Body) TokenLimit() (limit int) {
	object := b.Bytes()
	_, _ = readObject(object, func(name string, at span) *Error { // what is not JSON has no limit
		if slices.Contains(limitNames, name) {
			limit = max(limit, count(at.of(object)))
		}
		return nil
	})
	return limit
}
