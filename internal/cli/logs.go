package cli

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/replica/fleet/folder"
)

func newLogsCommand(app *app) *cobra.Command {
	var options folder.LogOptions
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Show the output of a replica that muster started",
		Long: `Show the output of a replica that muster started, with secrets masked. It works
after the server has stopped, too. For the thread, see muster log.`,
		Args:              namedArgs("NAME"),
		ValidArgsFunction: app.completeReplica,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case options.Lines < 0:
				return invalid.Errorf("--lines cannot be negative; 0 shows all that is kept")
			case !app.json:
				return app.writeLog(cmd.Context(), app.stdout, args[0], options)
			case options.Follow:
				return invalid.Errorf("--json prints one object, so it cannot --follow; leave one out")
			}
			var log strings.Builder
			if err := app.writeLog(cmd.Context(), &log, args[0], options); err != nil {
				return err
			}
			return app.print(struct {
				Name string `json:"name"`
				Log  string `json:"log"`
			}{args[0], log.String()}, nil)
		},
	}
	cmd.Flags().IntVarP(&options.Lines, "lines", "n", 0, "`number` of lines to show from the end (default: all that are kept)")
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "keep showing new lines")
	return cmd
}

// writeLog prefers the server, which knows the engine's key and so can mask it.
func (a *app) writeLog(ctx context.Context, w io.Writer, name string, options folder.LogOptions) error {
	client, err := a.client()
	if err == nil {
		return client.Logs(ctx, w, a.pool, name, options.Lines, options.Follow)
	}
	if a.admin != "" {
		return err
	}
	cfg, err := a.fileConfig()
	if err != nil {
		return err
	}
	pool, err := cfg.Pool(a.pool)
	if err != nil {
		return err
	}
	_, _ = pool.EngineKey.Read() // registers the key, if it can still be read
	return folder.WriteLog(ctx, w, a.dir, pool.Name, name, options)
}
