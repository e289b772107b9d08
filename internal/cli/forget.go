package cli

import (
	"github.com/spf13/cobra"

	"muster/internal/record/change"
)

func newForgetCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "forget ROUTER",
		Short: "Stop waiting for a silent router that is gone for good",
		Long: `A silent router may still be routing, so every drain waits for it until its
timeout. This says that it is gone, and also ends the wait of a drain or a deploy
that is under way. If it reports again, it is listed again.`,
		Example:           "  muster forget gpu7-1a2b3c4d --why 'the machine was scrapped'",
		Args:              namedArgs("ROUTER"),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			return app.change(cmd.Context(), change.Request{Action: change.Forget, Router: args[0]}, following{})
		},
	}
}
