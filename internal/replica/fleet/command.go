package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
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
	if !holds(argv, "{port}") {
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

func holds(argv []string, placeholder string) bool {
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

// ReservePort returns one of ports, or of the default ones, that nothing
// listens on and that is not among taken.
//
// An engine may load for minutes before it binds. So until release the port's
// UDP twin is held, which keeps other pools and other musters from choosing it.
func ReservePort(ports Ports, taken ...int) (port int, release func(), err error) {
	ports = cmp.Or(ports, DefaultPorts)
	err = errors.New("each belongs to a replica")
	for i, from := 0, rand.IntN(ports.Count()); i < ports.Count(); i++ {
		if port = ports.First + (from+i)%ports.Count(); slices.Contains(taken, port) {
			continue
		}
		if release, err = reserve(port); err == nil {
			return port, release, nil
		}
	}
	return 0, nil, fmt.Errorf("no port of %s is free (%w); give --ports a wider range", ports, err)
}

func reserve(port int) (release func(), err error) {
	twin, err := net.ListenPacket("udp", loopback(port))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", loopback(port))
	if err != nil {
		twin.Close()
		return nil, err
	}
	listener.Close()
	return func() { twin.Close() }, nil
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
