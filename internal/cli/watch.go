package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/change"
	"muster/internal/serve/api"
)

func newWatchCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "watch [ID]",
		Short: "Follow a deploy or another change to its end",
		Long: `Follow a change that is under way, or show the last one if none is. The exit
code is the change's own.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			client, view, err := app.findChange(cmd.Context(), args)
			if err != nil {
				return err
			}
			app.progress("%s, begun by %s at %s", view.What, view.Actor, view.Began.Local().Format("15:04:05"))
			view.Next = 0
			if view, err = app.follow(cmd.Context(), client, view, following{}); err != nil {
				return err
			}
			return app.showChange(view, following{})
		},
	}
}

func newAbortCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "abort [ID]",
		Short: "Stop a deploy or another change that is under way",
		Long:  "Stop a change that is under way, and wait until it has. A deploy is rolled back.",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			client, view, err := app.findChange(ctx, args)
			if err == nil {
				view, err = client.Abort(ctx, view.ID, api.AbortRequest{As: app.declared(), Why: app.why})
			}
			if err == nil {
				view, err = app.follow(ctx, client, view, following{})
			}
			if err != nil {
				return err
			}
			if view.Error == "" {
				return fmt.Errorf("%s was completed before it could be stopped: %s", view.What, view.Summary)
			}
			return app.print(view, func(w io.Writer) {
				fmt.Fprintln(w, printable.Text(strings.TrimSpace(fmt.Sprintf("Stopped %s. %s", view.What, view.Summary))))
			})
		},
	}
}

// findChange picks the change named, else the one under way, else the last.
func (a *app) findChange(ctx context.Context, args []string) (*api.Client, change.View, error) {
	client, err := a.client()
	if err != nil {
		return nil, change.View{}, err
	}
	changes, err := client.Changes(ctx, a.pool)
	if err != nil {
		return nil, change.View{}, err
	}
	view, err := pickChange(changes, args)
	return client, view, err
}

func pickChange(changes []change.View, args []string) (change.View, error) {
	if len(args) == 1 {
		if i := slices.IndexFunc(changes, func(c change.View) bool { return c.ID == args[0] }); i >= 0 {
			return changes[i], nil
		}
		return change.View{}, invalid.Errorf("this server knows no change %q; `muster status` shows those under way, and `muster log` earlier ones", args[0])
	}
	running := slices.DeleteFunc(slices.Clone(changes), func(c change.View) bool { return c.Done })
	switch {
	case len(changes) == 0:
		return change.View{}, errors.New("nobody has asked this server for a change; `muster log` shows earlier ones")
	case len(running) == 0:
		// Not the last to begin, which may have been refused while this one ran.
		return slices.MaxFunc(changes, func(a, b change.View) int { return cmp.Or(a.Ended.Compare(b.Ended), 1) }), nil
	case len(running) == 1:
		return running[0], nil
	}
	var names []string
	for _, c := range running {
		names = append(names, fmt.Sprintf("%s (%s in %s)", c.ID, c.What, c.Pool))
	}
	return change.View{}, invalid.Errorf("several changes are under way; name one of %s", strings.Join(names, ", "))
}
