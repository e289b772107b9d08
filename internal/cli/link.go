package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/step/route/keys"
)

func newLinkCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "link",
		Short: "Print a one-time link that signs a browser in",
		Long:  "Prints a link to the thread that signs one browser in with your credential: the owner's, or MUSTER_TOKEN.",
		Args:  namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := app.client()
			if err != nil {
				return err
			}
			link, err := client.SignInLink(cmd.Context(), app.by())
			if err != nil {
				return err
			}
			app.progress("This link works once, within %s.", unit.Seconds(keys.LinkLife))
			return app.print(struct {
				URL string `json:"url"`
			}{link}, func(w io.Writer) { fmt.Fprintln(w, printable.Line(link)) })
		},
	}
}
