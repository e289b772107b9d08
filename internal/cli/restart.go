package cli

import (
	"github.com/spf13/cobra"

	"muster/internal/record/change"
)

func newRestartCommand(app *app) *cobra.Command {
	var how following
	cmd := &cobra.Command{
		Use:   "restart",
		Short: "Hand over to the muster binary now on disk, with no gap",
		Long: `Starts the binary that is now on disk, with the settings now in the file, and
returns when it serves. The new process takes the ports, the replicas and what
was learned. The old one finishes its open requests, and then ends.

It first waits for any change under way. If the new process does not come to
serve, the old one goes on, and the error says why.`,
		Example: `  install muster /usr/local/bin/muster && muster restart --why "upgrade to v0.2.0"`,
		Args:    namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return app.change(cmd.Context(), change.Request{Action: change.Restart}, how)
		},
	}
	detachFlag(cmd, &how)
	return cmd
}
