package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"strings"
	"sync"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/record/store"
)

// app is what every command shares: the global flags and the terminal.
type app struct {
	dir       string
	file      string // empty unless --config was given
	checklist string // empty unless up was given --checklist
	pool      string // empty unless --pool was given; see poolName
	admin     string
	as        string // empty unless --as was given; see declared
	why       string
	json      bool

	stdin          io.Reader
	stdout, stderr io.Writer
	// colors paints text for stdout, and errColors for stderr.
	colors, errColors palette

	// hurry ends at the second SIGINT or SIGTERM. The first ends cmd.Context(),
	// so orderly clean-up runs under hurry.
	hurry context.Context

	printed bool // the result is on stdout

	progressMu sync.Mutex // keeps lines on stderr whole
}

func newApp(stdin io.Reader, stdout, stderr io.Writer) *app {
	return &app{
		stdin: stdin, stdout: stdout, stderr: stderr,
		colors: paletteFor(stdout), errColors: paletteFor(stderr),
		hurry: context.Background(),
	}
}

// poolName is the pool that a command works on when it asks no server.
func (a *app) poolName() string { return cmp.Or(a.pool, store.DefaultPool) }

// declared is who says they are acting: --as, else the git or system user.
func (a *app) declared() string {
	if a.as != "" {
		return a.as
	}
	ctx, cancel := context.WithTimeout(a.hurry, 2*time.Second)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "git", "config", "user.name").Output() // git is optional
	if name := strings.TrimSpace(string(out)); name != "" {
		return name
	}
	if current, err := user.Current(); err == nil {
		return current.Username
	}
	return os.Getenv("USER")
}

// progress writes one line on standard error, masked and safe for a terminal.
// It may be called from any goroutine.
func (a *app) progress(format string, args ...any) { a.say("", format, args...) }

// warn is progress for something that the operator should act on.
func (a *app) warn(format string, args ...any) {
	a.say(a.errColors.warn("warning:")+" ", format, args...)
}

func (a *app) say(prefix, format string, args ...any) {
	line := printable.Text(secret.MaskText(a.pastable(fmt.Sprintf(format, args...), "")))
	a.progressMu.Lock()
	defer a.progressMu.Unlock()
	fmt.Fprintln(a.stderr, prefix+strings.TrimRight(line, "\n"))
}

// print writes the command's result on standard output: value with --json,
// else whatever text writes. Call it once. A command that then fails returns
// its error as usual. text must pass untrusted strings through printable.Text.
func (a *app) print(value any, text func(w io.Writer)) error {
	if !a.json {
		text(a.stdout)
		return nil
	}
	encoder := json.NewEncoder(a.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Errorf("write the result as JSON: %w", err)
	}
	a.printed = true
	return nil
}
