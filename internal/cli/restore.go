package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/store"
)

func newRestoreCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Put a backup's thread in place, also while serving",
		Long: `Replaces the thread with a backup's, and adds the tokens, demand and intent that
the store lacks. The store as it was is first saved in the state folder. A revoked
token stays revoked, and a redacted entry stays redacted.`,
		Args: namedArgs("FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return invalid.Errorf("%w; give a file that `muster backup FILE` wrote", err)
			}
			defer file.Close()
			if info, err := file.Stat(); err == nil && info.IsDir() {
				return invalid.Errorf("%s is a folder; give a file that `muster backup FILE` wrote", args[0])
			}
			restore := func(r records) error {
				record, err := r.Restore(cmd.Context(), app.by(), file)
				if err != nil {
					return err
				}
				return app.print(record, func(w io.Writer) { fmt.Fprintln(w, printable.Line(record.Summary)) })
			}
			if err := app.withRecords(cmd.Context(), restore); invalid.Is(err) || !store.IsDamaged(err) {
				return err
			}
			if err := app.setAsideFor(cmd.Context(), args[0]); err != nil {
				return err
			}
			if _, err := file.Seek(0, io.SeekStart); err != nil {
				return err
			}
			return app.withRecords(cmd.Context(), restore)
		},
	}
}

// setAsideFor moves a damaged store out of the way, if the backup is fit to take its place.
func (a *app) setAsideFor(ctx context.Context, backup string) error {
	if _, err := verifyBackup(ctx, backup, store.Head{}); err != nil {
		return err
	}
	aside, err := store.SetAside(a.dir)
	if err == nil {
		a.warn("the store was damaged, and is kept as %s", aside)
	}
	return err
}
