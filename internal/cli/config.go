package cli

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/serve/api"
)

func newConfigCommand(app *app) *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Show the settings in force, and where each came from",
		Long: `Show the running server's settings, each with its source: a flag, the file, an
artifact or a default. With no server, or with --check, it reads muster.yaml and
shows what that would give.`,
		Args: namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			listing, err := app.listSettings(cmd.Context(), check)
			if err != nil {
				return err
			}
			return app.print(listing, func(w io.Writer) {
				var rows [][]string
				for _, v := range listing.Settings {
					rows = append(rows, []string{cmp.Or(v.Pool, "-"), v.Key, v.String(), v.Value})
				}
				app.table(w, []string{"POOL", "KEY", "SOURCE", "VALUE"}, rows)
			})
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "check the file, and ask no server")
	return cmd
}

func (a *app) listSettings(ctx context.Context, fileOnly bool) (config.InForce, error) {
	if !fileOnly {
		client, err := a.client()
		if err == nil {
			return client.Config(ctx, a.pool)
		}
		if !errors.Is(err, api.ErrNoServer) {
			return config.InForce{}, err
		}
		a.progress("No server is running; these are the settings of the file and the defaults.")
	}
	cfg, err := a.fileConfig()
	if err != nil {
		return config.InForce{}, err
	}
	if fileOnly && cfg.File == "" {
		return config.InForce{}, invalid.Errorf("there is no %s here or in %s; name a file with --config", config.FileName, a.dir)
	}
	return cfg.InForce().ForPool(a.pool), nil
}

func newReloadCommand(app *app) *cobra.Command {
	var how following
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have the server read muster.yaml again",
		Long: `Have the server read its file again, as SIGHUP does. What the file no longer
names is drained. A bad file changes nothing, and the error says why. For a
setting that cannot change in place, such as an address, the server hands over
to a new process of the binary that it already runs, with no gap.

It also loads renewed certificates and keys. Unlike SIGHUP, it applies the latest
measurement and sizing of what the pool runs, and says what they change.`,
		Args: namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return app.change(cmd.Context(), change.Request{Action: change.Reload}, how)
		},
	}
	detachFlag(cmd, &how)
	return cmd
}
