package printable

import (
	"regexp"
	"slices"
	"strings"
)

// offer is how a message gives a command to run: whole, and in backquotes.
var offer = regexp.MustCompile("`muster [^`\n]+`")

// Offered lists the commands that a message offers.
func Offered(message string) []string {
	commands := offer.FindAllString(message, -1)
	for i, command := range commands {
		commands[i] = strings.Trim(command, "`")
	}
	return commands
}

// WithFlag gives a flag to each command that a message offers, so that it means the same when pasted.
func WithFlag(message, flag, value string) string {
	return offer.ReplaceAllStringFunc(message, func(quoted string) string {
		return "`" + AddFlag(strings.Trim(quoted, "`"), flag, value) + "`"
	})
}

// AddFlag gives a flag to a muster command that lacks it, before any engine's command.
func AddFlag(command, flag, value string) string {
	own, engine, hasEngine := strings.Cut(command, " -- ")
	if slices.Contains(strings.Fields(own), flag) {
		return command
	}
	if own += " " + flag + " " + Command([]string{value}); hasEngine {
		return own + " -- " + engine
	}
	return own
}
