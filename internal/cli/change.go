package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/serve/api"
)

// following says how a command stays with the change that it began.
type following struct {
	// detach returns as soon as the change has begun.
	detach bool
	// abortOnInterrupt makes Ctrl-C stop the change, and not just the watching.
	abortOnInterrupt bool
	// ended, if set, is given the finished change first, also with --json.
	ended func(change api.Change)
	// show writes the finished change for people, in place of its summary.
	show func(w io.Writer, change api.Change)
}

func detachFlag(cmd *cobra.Command, how *following) {
	cmd.Flags().BoolVar(&how.detach, "detach", false, "return once it has begun; muster watch follows it later")
}

// prepare adds the global flags to a request, checks it before any call, and
// finds the server to send it to.
func (a *app) prepare(req api.ChangeRequest) (*api.Client, api.ChangeRequest, error) {
	req.Pool, req.As, req.Why = a.pool, a.declared(), a.why
	req, err := req.Normal()
	if err != nil {
		return nil, req, err
	}
	client, err := a.client()
	return client, req, err
}

// change has the running server make a change, shows its progress and its
// result, and fails if it failed.
func (a *app) change(ctx context.Context, req api.ChangeRequest, how following) error {
	client, req, err := a.prepare(req)
	if err != nil {
		return err
	}
	// Under hurry, so that a Ctrl-C cannot leave in doubt whether it began.
	change, err := client.Begin(a.hurry, req)
	if err != nil {
		return err
	}
	if how.detach {
		return a.print(change, func(w io.Writer) { fmt.Fprintf(w, "%s has begun; %s\n", printable.Line(change.What), waysBack(change)) })
	}
	if change, err = a.follow(ctx, client, change, how); err != nil {
		return err
	}
	return a.showChange(change, how)
}

func waysBack(change api.Change) string {
	return fmt.Sprintf("`muster watch %s` follows it, and `muster abort %[1]s` stops it", change.ID)
}

// follow shows a change's progress until it is done.
func (a *app) follow(ctx context.Context, client *api.Client, change api.Change, how following) (api.Change, error) {
	progress := func(line string) { a.progress("%s", line) }
	change, err := client.Follow(ctx, change, progress)
	if err != nil && ctx.Err() != nil && how.abortOnInterrupt {
		ctx = a.hurry
		// If it has just ended, or cannot be reached, following says so.
		_, _ = client.Abort(ctx, change.ID, api.AbortRequest{As: a.declared(), Why: "interrupted"})
		change, err = client.Follow(ctx, change, progress)
	}
	switch {
	case err == nil:
		return change, nil
	case ctx.Err() != nil:
		return change, fmt.Errorf("stopped watching, but %s goes on in the server; %s", change.What, waysBack(change))
	default:
		return change, fmt.Errorf("lost sight of %s: %w; `muster status` and `muster log` show what became of it", change.What, err)
	}
}

// showChange prints a finished change, and returns its failure.
func (a *app) showChange(change api.Change, how following) error {
	if how.ended != nil {
		how.ended(change)
	}
	for _, warning := range change.Warnings {
		a.warn("%s", warning)
	}
	if change.Summary == "" && change.Result == nil && change.Error != "" {
		return change.Err()
	}
	text := func(w io.Writer) {
		if how.show != nil {
			how.show(w, change)
		} else if !strings.Contains(change.Error, change.Summary) { // else the error says it
			fmt.Fprintln(w, printable.Text(change.Summary))
		}
	}
	if change.Result == nil {
		return errors.Join(change.Err(), a.print(change, text))
	}
	return errors.Join(change.Err(), a.print(change.Result, text))
}
