package cli

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/change"
)

// replicaCommand completes cmd as one that does action to the replica in its argument.
func replicaCommand(app *app, action change.Action, cmd *cobra.Command) *cobra.Command {
	req := change.Request{Action: action}
	var how following
	cmd.Args, cmd.ValidArgsFunction = namedArgs("NAME-OR-URL"), app.completeReplica
	if action == change.Add {
		cmd.Args, cmd.ValidArgsFunction = namedArgs("URL"), cobra.NoFileCompletions
	}
	if action == change.Drain || action == change.Remove {
		cmd.Flags().Var(&req.Drain.Timeout, "timeout", "`time` to wait for requests in flight (default: the pool's drain timeout)")
	}
	detachFlag(cmd, &how)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		req.Replica = args[0]
		return app.change(cmd.Context(), req, how)
	}
	return cmd
}

func newAddCommand(app *app) *cobra.Command {
	return replicaCommand(app, change.Add, &cobra.Command{
		Use:   "add URL",
		Short: "Add a replica that is already running",
		Long: `Add a replica that is already running, and wait until it serves. It is sent
prompts and the engine's key, so this needs the scope admin.`,
		Example: "  muster add http://10.0.0.7:8000 --why 'new node'",
	})
}

func newDrainCommand(app *app) *cobra.Command {
	return replicaCommand(app, change.Drain, &cobra.Command{
		Use:   "drain NAME-OR-URL",
		Short: "Take a replica out of rotation and let its requests finish",
		Long: `Send a replica no new requests, and wait for those in flight. When this returns
it holds none. It stays up, and drained, until muster resume. It works during any
other change.`,
		Example: "  muster drain r2 --why 'driver upgrade'",
	})
}

func newResumeCommand(app *app) *cobra.Command {
	return replicaCommand(app, change.Resume, &cobra.Command{
		Use:   "resume NAME-OR-URL",
		Short: "Return a drained replica to the rotation",
	})
}

func newRemoveCommand(app *app) *cobra.Command {
	return replicaCommand(app, change.Remove, &cobra.Command{
		Use:   "remove NAME-OR-URL",
		Short: "Drain a replica and take it out of the pool",
		Long:  "Drain a replica and take it out of the pool. One that muster started is then stopped.",
	})
}

func newAcceptCommand(app *app) *cobra.Command {
	return replicaCommand(app, change.Accept, &cobra.Command{
		Use:   "accept NAME-OR-URL --why REASON",
		Short: "Let a replica serve although it differs from its pool, or leaked",
		Long: `A replica whose engine, model or context length differs from its pool's is kept
out of rotation, and muster status names the field. This accepts that replica's
fingerprint, and keeps the reason in the thread.

It also lets back a replica that muster check proved to keep state.`,
		Example: "  muster accept r3 --why 'a patch release; its answers were compared'",
	})
}

func newScaleCommand(app *app) *cobra.Command {
	var how following
	cmd := &cobra.Command{
		Use:   "scale N",
		Short: "Start or drain replicas until there are N",
		Long: `Start or drain replicas until there are N, and wait until that is so. The count
survives a restart, unless --replicas has itself changed since.`,
		Args:              namedArgs("N"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			count, err := strconv.Atoi(args[0])
			// "+1" reads as a step, and taking it for the count would shrink the pool.
			if err != nil || args[0][0] == '+' {
				return invalid.Errorf("%q is not a number of replicas; give the total that you want, as in: muster scale 4", args[0])
			}
			return app.change(cmd.Context(), change.Request{Action: change.Scale, Count: &count}, how)
		},
	}
	detachFlag(cmd, &how)
	return cmd
}

// completeReplica offers the running server's replicas to the shell.
func (a *app) completeReplica(cmd *cobra.Command, args []string, _ string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), 2*time.Second)
	defer cancel()
	if client, err := a.client(); err == nil && len(args) == 0 {
		status, _ := client.Status(ctx, a.pool) // with no answer there is nothing to offer
		for _, r := range status.Replicas {
			names = append(names, cobra.CompletionWithDesc(printable.Line(r.Name), string(r.State)))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
