package cli

import (
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/config"
	"muster/internal/serve/checklist"
	"muster/internal/serve/procedure"
)

func newChecklistCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "checklist [DIR]",
		Short: "Distil the thread into a page to post, and a muster.yaml that others can run",
		Long: `Prints one Markdown page with the five steps' figures and a muster.yaml that holds
the target, workload, headroom rule and drill limits. With DIR it writes them
there as checklist.md and muster.yaml. Neither holds a command, address, path,
person or note.

Another team runs it with their own engine and peak, and gets their figures
beside yours.`,
		Example: `  muster checklist shared
  muster up --checklist shared/muster.yaml --peak 120/min -- llama-server -m model.gguf --port {port}`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return app.withExistingRecords(cmd.Context(), func(r records) error {
				list, err := checklist.Distil(cmd.Context(), r.source(true), app.pool)
				if err != nil {
					return err
				}
				for _, warning := range list.Warnings {
					app.warn("%s", warning)
				}
				if len(args) == 0 {
					return app.print(list, func(w io.Writer) { fmt.Fprint(w, list.Page) })
				}
				if err := list.Write(args[0]); err != nil {
					return err
				}
				return app.print(list, func(w io.Writer) {
					fmt.Fprintf(w, "Wrote %s, to post, and %s beside it, to run.\n", printable.Line(filepath.Join(args[0], checklist.PageName)), config.FileName)
				})
			})
		},
	}
}

// showBeside prints a run's figures beside those of its checklist's original.
func (a *app) showBeside(w io.Writer, result procedure.Result) {
	if len(result.Checklist) == 0 {
		return
	}
	var rows [][]string
	for _, pair := range result.Checklist {
		rows = append(rows, []string{pair.Figure, pair.Original, pair.Yours})
	}
	fmt.Fprintln(w, "\n"+a.colors.bold("Beside the checklist"))
	a.table(w, []string{"FIGURE", "ORIGINAL", "YOURS"}, rows)
}
