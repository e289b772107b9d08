package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/record/change"
	"muster/internal/serve/api"
)

// following says how a command stays with the change that it began.
type following struct {
	// detach returns as soon as the change has begun.
	detach bool
	// abortOnInterrupt makes Ctrl-C stop the change, and not just the watching.
	abortOnInterrupt bool
	// ended, if set, is given the finished change first, also with --json.
	ended func(view change.View)
	// show writes the finished change for people, in place of its summary.
	show func(w io.Writer, view change.View)
}

func detachFlag(cmd *cobra.Command, how *following) {
	cmd.Flags().BoolVar(&how.detach, "detach", false, "return once it has begun; muster watch follows it later")
}

// prepare adds the global flags to a request, checks it before any call, and
// finds the server to send it to.
func (a *app) prepare(req change.Request) (*api.Client, change.Request, error) {
	req.Pool, req.As, req.Why = a.pool, a.declared(), a.why
	req, err := api.Normal(req)
	if err != nil {
		return nil, req, err
	}
	client, err := a.client()
	return client, req, err
}

// change has the running server make a change, shows its progress and its
// result, and fails if it failed.
func (a *app) change(ctx context.Context, req change.Request, how following) error {
	view, err := a.makeChange(ctx, req, how)
	switch {
	case err != nil:
		return err
	case how.detach:
		ways := a.pastable(waysBack(view), view.Pool)
		return a.print(view, func(w io.Writer) { fmt.Fprintf(w, "%s has begun; %s\n", printable.Line(view.What), ways) })
	}
	return a.showChange(view, how)
}

// makeChange begins a change and, unless it is to detach, follows it to its end.
func (a *app) makeChange(ctx context.Context, req change.Request, how following) (view change.View, err error) {
	client, req, err := a.prepare(req)
	if err == nil {
		view, err = client.Begin(a.hurry, req) // Under hurry, so that a Ctrl-C cannot leave in doubt whether it began.
	}
	if err != nil || how.detach {
		return view, err
	}
	return a.follow(ctx, client, view, how)
}

func waysBack(view change.View) string {
	return fmt.Sprintf("`muster watch %s` follows it, and `muster abort %[1]s` stops it", view.ID)
}

// follow shows a change's progress until it is done.
func (a *app) follow(ctx context.Context, client *api.Client, view change.View, how following) (change.View, error) {
	progress := func(line string) { a.progress("%s", line) }
	view, err := client.Follow(ctx, view, progress)
	if err != nil && ctx.Err() != nil && how.abortOnInterrupt {
		ctx = a.hurry
		// If it has just ended, or cannot be reached, following says so.
		_, _ = client.Abort(ctx, view.ID, api.AbortRequest{As: a.declared(), Why: "interrupted"})
		view, err = client.Follow(ctx, view, progress)
	}
	switch {
	case err == nil:
		return view, nil
	case ctx.Err() != nil:
		return view, fmt.Errorf("stopped watching, but %s goes on in the server; %s", view.What, waysBack(view))
	default:
		return view, fmt.Errorf("lost sight of %s: %w; `muster status` and `muster log` show what became of it", view.What, err)
	}
}

// showChange prints a finished change, and returns its failure.
func (a *app) showChange(view change.View, how following) error {
	if how.ended != nil {
		how.ended(view)
	}
	for _, warning := range view.Warnings {
		a.warn("%s", a.pastable(warning, view.Pool))
	}
	view.Error, view.Summary = a.pastable(view.Error, view.Pool), a.pastable(view.Summary, view.Pool)
	if view.Summary == "" && view.Result == nil && view.Error != "" {
		return view.Err()
	}
	text := func(w io.Writer) {
		if how.show != nil {
			how.show(w, view)
		} else if !strings.Contains(view.Error, view.Summary) { // else the error says it
			fmt.Fprintln(w, printable.Text(view.Summary))
		}
	}
	if view.Result == nil {
		return errors.Join(view.Err(), a.print(view, text))
	}
	return errors.Join(view.Err(), a.print(view.Result, text))
}

// asker is who runs a command that works in this process, and why. Its progress goes to the terminal.
func (a *app) asker() *change.Change {
	return change.New(a.actor(), change.Request{Why: a.why}).Tell(func(line string) { a.progress("%s", line) })
}
