package cli

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/serve/pages"
)

func newExportCommand(app *app) *cobra.Command {
	var full bool
	cmd := &cobra.Command{
		Use:   "export DIR",
		Short: "Write the thread as static HTML, with Markdown and JSON",
		Long: `Writes the thread as pages that open from disk or any static host, with thread.md
and thread.json beside them. Addresses, paths, environment and secrets are left
out, and 'muster verify DIR' still checks every entry.`,
		Args: namedArgs("DIR"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if app.pool != "" {
				app.warn("the export holds every pool, since one chain runs through them all")
			}
			return app.withExistingRecords(cmd.Context(), func(r records) error {
				source := r.source(!full)
				top, err := source.Thread(cmd.Context(), store.Query{Limit: 1})
				if err != nil {
					return err
				}
				done, err := pages.Export(args[0], top, source.All(cmd.Context(), store.Query{OldestFirst: true}))
				if err != nil {
					return err
				}
				return app.print(done, func(w io.Writer) {
					fmt.Fprintf(w, "Exported the thread up to entry %d. Open %s\n", done.Head.ID, printable.Line(filepath.Join(done.Dir, "index.html")))
				})
			})
		},
	}
	cmd.Flags().BoolVar(&full, "full", false, "keep addresses, paths and environment (secrets stay masked)")
	return cmd
}
