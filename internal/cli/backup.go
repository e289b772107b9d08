package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/record/store"
)

func newBackupCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the whole store in one file, also while serving",
		Long: `Saves the thread, the tokens' hashes, the demand curve, the operator's intent and
the stored Responses in one SQLite file. It holds their text, so keep it private.
Secrets in commands are sealed with keys that stay in the state folder.`,
		Args: namedArgs("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, path := cmd.Context(), args[0]
			err := app.withExistingRecords(ctx, func(r records) error {
				return store.SaveFile(path, func(w io.Writer) error { return r.Backup(ctx, w) })
			})
			if err != nil {
				return err
			}
			verified, err := verifyBackup(ctx, path, store.Head{})
			if err != nil {
				return fmt.Errorf("%s was saved, but cannot be restored: %w", path, err)
			}
			return app.print(struct {
				File string `json:"file"`
				store.Verified
			}{path, verified}, func(w io.Writer) {
				fmt.Fprintf(w, "Saved the store in %s, with a whole chain up to entry %d.\n", printable.Line(path), verified.Head.ID)
			})
		},
	}
}
