package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/change"
	"muster/internal/step/drain"
)

// rolling is the flags that deploy and rollback share.
type rolling struct {
	options change.DeployOptions
	dryRun  bool
	how     following
}

func rollingFlags(cmd *cobra.Command) *rolling {
	var r rolling
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(&r.options.Timeout, "timeout", "`time` that each new replica has to become serving (default: the pool's start timeout, 15m)")
	flags.Var(&r.options.Canary, "canary", fmt.Sprintf("`time` in which the first new replica is judged (default %s)", drain.DefaultCanary))
	flags.BoolVar(&r.options.SkipCanary, "skip-canary", false, "replace the replicas without comparing the first")
	flags.BoolVar(&r.options.Force, "force", false, "accept a slower version; one that fails is still undone")
	flags.BoolVar(&r.options.AllowBelowBase, "allow-below-base", false, "with no GPU free, let the pool drop under its sized base, or to zero")
	flags.BoolVar(&r.dryRun, "dry-run", false, "show the plan and change nothing")
	detachFlag(cmd, &r.how)
	cmd.MarkFlagsMutuallyExclusive("canary", "skip-canary")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "detach")
	return &r
}

func newDeployCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "deploy [flags] (-- COMMAND | --image IMAGE)",
		Short: "Replace every replica with a new version, one drain at a time",
		Long: `Start one replica from the new command, give it a share of the traffic, compare
it with the old ones, and then replace the rest one drain at a time. A version
that does not start, returns errors or is clearly slower is rolled back.

The command runs in the server's working folder, with the server's environment.
The deploy goes on if this terminal closes: see muster watch and muster abort.`,
		Example: `  muster deploy --why 'new weights' -- llama-server -m v2.gguf --port {port}
  muster deploy --image vllm/vllm-openai:v0.11.0
  muster deploy --restart`,
		Args: onlyCommandTail,
	}
	r := rollingFlags(cmd)
	cmd.Flags().StringVar(&r.options.Image, "image", "", "the new `image`, where the replicas are a Deployment's Pods")
	restart := cmd.Flags().Bool("restart", false, "roll the present command again, in place of a new one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r.options.Command = commandTail(cmd, args)
		if r.options.Image != "" && (*restart || r.options.Command != nil) {
			return invalid.Errorf("--image is the new version; give neither a command nor --restart beside it")
		}
		if r.options.Image == "" && *restart == (r.options.Command != nil) {
			return invalid.Errorf("give either the new command after --, as in: muster deploy -- llama-server -m v2.gguf --port {port}, or --image on Kubernetes, or --restart to roll the present one")
		}
		return app.roll(cmd.Context(), change.Deploy, r)
	}
	return cmd
}

func newRollbackCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Return to the previous version, by the same path as a deploy",
		Args:  namedArgs(),
	}
	r := rollingFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return app.roll(cmd.Context(), change.Rollback, r) }
	return cmd
}

func (a *app) roll(ctx context.Context, action change.Action, r *rolling) error {
	req := change.Request{Action: action, Deploy: r.options}
	if !r.dryRun {
		return a.change(ctx, req, r.how)
	}
	client, req, err := a.prepare(req)
	if err != nil {
		return err
	}
	plan, err := client.Plan(ctx, req)
	if err != nil {
		return err
	}
	return a.print(plan, func(w io.Writer) {
		a.table(w, nil, [][]string{{"From", describeVersion(plan.From)}, {"To", describeVersion(plan.To)}})
		for i, step := range plan.Steps {
			fmt.Fprintf(w, "%2d. %s\n", i+1, printable.Line(step))
		}
		fmt.Fprintf(w, "At least %d of %d replicas would stay in rotation. Nothing was changed.\n", plan.Lowest, plan.Replicas)
	})
}

func describeVersion(v drain.Version) string {
	return printable.Line(fmt.Sprintf("%s %s (%s)", v.Image, printable.Command(v.Command), v.ID))
}
