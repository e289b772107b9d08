package pages

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
)

// date is always UTC: an export is read in other places, and on other days.
func date(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04 UTC") }

func instant(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func percent(share float64) string { return unit.Number(100*share) + "%" }

// capital raises the first letter, unless it starts a name such as muster or r2.
func capital(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	word, _, _ := strings.Cut(text, " ")
	if size == 0 || word == "muster" || strings.ContainsAny(word, "0123456789-_./:") {
		return text
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

type phrase struct {
	Text string
	Code bool
}

func sentence(message string) string { return strings.TrimSuffix(capital(message), ".") + "." }

// phrases sets apart as code what a message has in backquotes.
func phrases(message string) (all []phrase) {
	message = printable.Text(message)
	if strings.Count(message, "`")%2 != 0 {
		return []phrase{{Text: message}}
	}
	for i, text := range strings.Split(message, "`") {
		all = append(all, phrase{text, i%2 == 1})
	}
	return all
}

// placeholder stands in a command for what only the operator knows.
var placeholder = regexp.MustCompile(`^(NAME|URL|RATE|COMMAND)$`)

// commandWords splits a command at its spaces, with Code set on each placeholder.
func commandWords(command string) (all []phrase) {
	for word := range strings.SplitSeq(printable.Text(command), " ") {
		all = append(all, phrase{word, placeholder.MatchString(word)})
	}
	return all
}

// ifSet returns value's text, or nothing for a zero value, which leaves a fact out.
func ifSet[T comparable](value T) string {
	var zero T
	if value == zero {
		return ""
	}
	return fmt.Sprint(value)
}

// when returns text if a condition holds, and else nothing.
func when(condition bool, text string) string {
	if !condition {
		return ""
	}
	return text
}

// joined joins the parts that are not empty.
func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(parts), func(part string) bool { return part == "" }), separator)
}
