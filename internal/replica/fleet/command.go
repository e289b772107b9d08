package fleet

import (
	"errors"
	"io/fs"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
)

const exampleCommand = "llama-server -m model.gguf --port {port}"

var (
	assignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)
	// misspeltPort matches {PORT}, { port } and the like.
	misspeltPort = regexp.MustCompile(`(?i)\{\s*port\s*\}`)
)

// CheckCommand reports, as a invalid.Errorf error, why argv cannot start a
// child replica: it lacks {port}, or its program cannot be run.
func CheckCommand(argv []string) error {
	if len(argv) == 0 {
		return invalid.Errorf("the engine's command is missing; give it after --, as in: -- %s", exampleCommand)
	}
	if !Holds(argv, "{port}") {
		if near := misspeltPort.FindString(strings.Join(argv, " ")); near != "" {
			return invalid.Errorf("the command holds %s; write it as {port}", near)
		}
		return invalid.Errorf("the command has no {port}, so muster cannot give each replica its own; "+
			"put {port} where the engine takes its port, as in: %s", exampleCommand)
	}
	return CheckProgram(argv)
}

// CheckProgram reports, as a invalid.Errorf error, why argv's program cannot be run.
func CheckProgram(argv []string) error {
	if len(argv) == 0 || argv[0] == "" {
		return invalid.Errorf("the command names no program; check for an empty variable at its start")
	}
	program := argv[0]
	if strings.Contains(program, "{") && !strings.Contains(program, " ") {
		return nil // Known only once its placeholders are filled.
	}
	_, err := exec.LookPath(program)
	shown := secret.MaskText(program)
	switch {
	case err == nil:
		return nil
	case assignment.MatchString(program):
		name, _, _ := strings.Cut(program, "=")
		return invalid.Errorf("the command starts with the variable %s, but no shell runs it; write: env %s=... PROGRAM", name, name)
	case strings.Contains(program, " "):
		return invalid.Errorf("%q is one word, so it was taken as the program's name; "+
			"leave out the quotes, or run it with: sh -c 'exec ...'", shown)
	case errors.Is(err, exec.ErrDot):
		return invalid.Errorf("%s is in the current folder and not on PATH; write ./%s", shown, shown)
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return invalid.Errorf("the program %s was not found; install it, put its folder on PATH, or give its full path", shown)
	default:
		return invalid.Errorf("the program %s cannot be run (%w); check that it is an executable file", shown, errors.Unwrap(err))
	}
}

func Holds(argv []string, placeholder string) bool {
	return slices.ContainsFunc(argv, func(arg string) bool { return strings.Contains(arg, placeholder) })
}

// Expand fills placeholders, given as pairs such as "{port}", "8000". Other
// braces, as in a JSON argument or a chat template, stay as they are.
func Expand(argv []string, pairs ...string) []string {
	replacer := strings.NewReplacer(pairs...)
	expanded := make([]string, len(argv))
	for i, arg := range argv {
		expanded[i] = replacer.Replace(arg)
	}
	return expanded
}
