package fleet

import (
	"regexp"
	"slices"
	"strings"

	"muster/internal/base/printable"
)

// A healthy engine also logs its free memory, so only words of failure count.
var (
	lacksMemory = regexp.MustCompile(`(?i)out ?of ?memory|\boom\b|(cannot|failed to|unable to) allocate|bad_alloc|free memory.* less than|no available memory|` +
		`(not enough|insufficient|larger than the available).* memory`)
	lacksOther = regexp.MustCompile(`(?i)(cannot|can't|could not|failed to|unable to) (open|find)|no such file|file ?not ?found|command not found|permission denied|` +
		`no module named|(unrecognized|unknown|invalid) (argument|option|flag)|address already in use`)
	anyFailure = regexp.MustCompile(`(?i)error|fatal|panic|failed|exception`)
	harmless   = regexp.MustCompile(`(?i)\bwarn(ing)?\b`)
)

// LogCause is the line of an engine's log that best says why it ended.
type LogCause struct {
	// Line is empty if none does.
	Line string
	// Memory says that the line tells of memory running out, and Other that it tells of something else.
	Memory, Other bool
}

// CauseIn takes the last line that names a known cause, or else the last that tells of any failure.
func CauseIn(log string) (cause LogCause) {
	for _, line := range slices.Backward(strings.Split(log, "\n")) {
		found := LogCause{Line: printable.Line(line), Memory: lacksMemory.MatchString(line)}
		switch found.Other = !found.Memory && lacksOther.MatchString(line); {
		case harmless.MatchString(line):
		case found.Memory || found.Other:
			return found
		case cause.Line == "" && anyFailure.MatchString(line):
			cause = found
		}
	}
	return cause
}

// Clause quotes the line after an account of the engine's end, or is empty.
func (c LogCause) Clause() string {
	const longest = 200
	// Backquotes would mark the engine's words as a command of muster's.
	line := []rune(strings.ReplaceAll(c.Line, "`", "'"))
	switch {
	case len(line) == 0:
		return ""
	case len(line) > longest:
		line = append(line[:longest], '…')
	}
	return `, having logged "` + string(line) + `"`
}
