// Package printable makes untrusted text safe to show.
package printable

import (
	"regexp"
	"strings"
	"unicode"
)

// escapeSequence matches colour and cursor codes, and titles and links up to
// their terminator. Whatever it misses is made harmless by losing its ESC.
var escapeSequence = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)`)

// Text makes untrusted text safe for a terminal. It keeps line feeds and
// tabs, and drops escape sequences, other control characters and the marks
// that reverse the direction of text.
func Text(text string) string {
	if strings.Contains(text, "\x1b") {
		text = escapeSequence.ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return -1
		}
		return r
	}, text)
}

// Line is Text for a table's cell or a log line: each run of white
// space becomes one space, so the text cannot forge a row of its own.
func Line(text string) string { return strings.Join(strings.Fields(Text(text)), " ") }

var plainWord = regexp.MustCompile(`^[\pL\pM\pN_@%+=:,./{}*-]+$`)

// Command writes argv as one line, quoted as for a shell. It masks nothing.
func Command(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		if words[i] = arg; !plainWord.MatchString(arg) {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
