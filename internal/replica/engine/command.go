package engine

import (
	"regexp"
	"strconv"
	"strings"
)

// commandText is the command that started the engine, or "" if muster does not know it.
func commandText(command func() []string) string {
	if command == nil {
		return ""
	}
	return strings.Join(command(), " ")
}

// numberIn returns the number that a command gives a flag, for what no route
// shows. The last mention counts, as it does for the engines.
func numberIn(command func() []string, flag *regexp.Regexp, otherwise int) int {
	for _, match := range flag.FindAllStringSubmatch(commandText(command), -1) {
		if n, err := strconv.Atoi(match[1]); err == nil {
			otherwise = n
		}
	}
	return otherwise
}
