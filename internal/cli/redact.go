package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

func newRedactCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "redact ENTRY --why REASON",
		Short: "Remove an entry that leaked a secret, visibly and for good",
		Long: `Removes an entry's text and figures for good. Its number, time, kind and
credential stay, a new entry says who redacted it and why, and the chain still verifies.`,
		Args: namedArgs("ENTRY"),
		RunE: func(cmd *cobra.Command, args []string) error {
			id, err := parseEntryID(args[0])
			if err != nil {
				return err
			}
			return app.withExistingRecords(cmd.Context(), func(r records) error {
				record, err := r.Redact(cmd.Context(), app.by(), id)
				if err != nil {
					return err
				}
				app.progress("Earlier exports and backups still hold the text, so change the secret too.")
				return app.print(record, func(w io.Writer) { fmt.Fprintf(w, "Redacted entry %d; entry %d records it.\n", id, record.ID) })
			})
		},
	}
}
