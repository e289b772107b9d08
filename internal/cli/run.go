package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/secret"
)

const (
	exitFailed  = 1
	exitInvalid = 2
)

// exitStatus is an error that ends muster with that code and no message, for a
// command that passes on the status of a child.
type exitStatus int

func (e exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// Main runs the process's command line and returns its exit code.
func Main() int {
	cobra.EnableCommandSorting = false
	app := newApp(os.Stdin, os.Stdout, os.Stderr)
	ctx, hurry, stop := watchSignals()
	defer stop()
	app.hurry = hurry
	return app.run(ctx, os.Args[1:])
}

// watchSignals cancels first at the first SIGINT or SIGTERM, and second at the
// next. A third ends the process, as if nothing were watching.
func watchSignals() (first, second context.Context, stop func()) {
	second, cancelSecond := context.WithCancel(context.Background())
	first, cancelFirst := context.WithCancel(second)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	var wg sync.WaitGroup
	wg.Go(func() {
		defer signal.Stop(signals)
		for _, cancel := range []func(){cancelFirst, cancelSecond} {
			select {
			case <-signals:
				cancel()
			case <-second.Done():
			}
		}
	})
	return first, second, func() { cancelSecond(); wg.Wait() }
}

func (a *app) run(ctx context.Context, args []string) int {
	root := newRootCommand(a)
	started := false
	markStart(root, &started)
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if !started {
		// The flags may not have been read as far as --json.
		own := args
		if dash := slices.Index(args, "--"); dash >= 0 {
			own = args[:dash]
		}
		a.json = a.json || slices.Contains(own, "--json")
		err = invalid.Errorf("%s\nRun '%s --help' for usage.", strings.TrimSpace(err.Error()), cmd.CommandPath())
	}
	if errors.Is(err, context.Canceled) && err.Error() == context.Canceled.Error() {
		err = errors.New("interrupted")
	}
	a.report(err)
	if invalid.Is(err) {
		return exitInvalid
	}
	return exitFailed
}

// markStart notes when a command's own code begins. Any error before then is
// cobra's complaint about usage, which has no type to tell it by.
func markStart(cmd *cobra.Command, started *bool) {
	for _, child := range cmd.Commands() {
		markStart(child, started)
	}
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			*started = true
			return run(cmd, args)
		}
	} else if cmd.HasParent() && !cmd.Runnable() {
		// cobra answers a misspelt subcommand with help and exit code 0.
		cmd.Args = cobra.NoArgs
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
}

// report writes the error that ends the command. With --json, a command that
// has printed no result still gives its one object.
func (a *app) report(err error) {
	message := printable.Text(secret.MaskText(a.pastable(err.Error(), "")))
	fmt.Fprintln(a.stderr, a.errColors.bad("muster:"), message)
	if a.json && !a.printed {
		_ = a.print(struct {
			Error string `json:"error"`
		}{message}, nil) // the exit code already says that the command failed
	}
}
