package cli

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/serve/api"
)

func newStatusCommand(app *app) *cobra.Command {
	var watch bool
	interval := unit.Seconds(time.Second)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each pool's health and load, and its replicas",
		Args:  namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case watch && app.json:
				return invalid.Errorf("--json prints one object, so it cannot --watch; leave one out")
			case interval.Duration() < 100*time.Millisecond:
				return invalid.Errorf("--interval must be 100ms or more")
			}
			status, err := app.status(cmd.Context(), app.pool)
			if err != nil {
				return err
			}
			if watch {
				app.watchStatus(cmd.Context(), interval.Duration())
				return nil
			}
			return app.print(status, func(w io.Writer) { app.writeStatus(w, status) })
		},
	}
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep the status up to date until Ctrl-C")
	cmd.Flags().Var(&interval, "interval", "`time` between two updates of --watch")
	return cmd
}

// watchStatus looks for the server anew each time, so it outlasts a restart.
func (a *app) watchStatus(ctx context.Context, interval time.Duration) {
	for next := true; next; next = pause.For(ctx, interval) {
		var frame bytes.Buffer
		switch status, err := a.status(ctx, a.pool); {
		case ctx.Err() != nil:
			return
		case err != nil:
			fmt.Fprintln(&frame, a.colors.bad(printable.Line(err.Error())))
		default:
			a.writeStatus(&frame, status)
		}
		fmt.Fprintln(&frame, a.colors.faint(time.Now().Format("15:04:05")+"  Ctrl-C ends the watch"))
		a.redraw(frame.String())
	}
}

// status asks the running server.
func (a *app) status(ctx context.Context, pool string) (api.Status, error) {
	client, err := a.client()
	if err != nil {
		return api.Status{}, err
	}
	return client.Status(ctx, pool)
}

// redraw overwrites a terminal's screen in place, which does not flicker.
// Anything else gets one frame after another.
func (a *app) redraw(frame string) {
	const home, clearLine, clearRest = "\x1b[H", "\x1b[K", "\x1b[J"
	file, ok := a.stdout.(*os.File)
	if !ok || !isTerminal(file) || os.Getenv("TERM") == "dumb" {
		fmt.Fprintln(a.stdout, frame)
		return
	}
	lines := strings.Split(strings.TrimSuffix(frame, "\n"), "\n")
	if width, height, err := term.GetSize(int(file.Fd())); err == nil && height > 2 {
		if hidden := len(lines) - (height - 2); hidden > 1 {
			lines = append(lines[:height-2], fmt.Sprintf("(%d more lines; see muster status)", hidden))
		}
		for i, line := range lines {
			lines[i] = lipgloss.NewStyle().MaxWidth(width - 1).Render(line)
		}
	}
	fmt.Fprint(file, home+strings.Join(lines, clearLine+"\n")+clearLine+"\n"+clearRest)
}
