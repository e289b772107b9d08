package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/printable"
	"muster/internal/record/change"
	"muster/internal/step/drill/check"
)

func newCheckCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "check",
		Short: "Prove that the replicas are identical and stateless",
		Long: `Compares the replicas' fingerprints and greedy answers, carries a conversation
across them, looks for state kept between requests, and tries the engines' admin
routes through the router. It sends each replica a few short requests.`,
		Args: namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return app.change(cmd.Context(), change.Request{Action: change.Check}, following{
				abortOnInterrupt: true,
				show: func(w io.Writer, view change.View) {
					var report check.Report
					if json.Unmarshal(view.Result, &report) == nil {
						app.showCheck(w, &report, true)
					}
				},
			})
		},
	}
}

// showCheck lists the findings, or only those that need attention.
func (a *app) showCheck(w io.Writer, report *check.Report, all bool) {
	var rows [][]string
	for _, f := range report.Findings {
		if all || f.Fix != "" {
			rows = append(rows, []string{string(f.Level), f.Check, strings.TrimSpace(f.Replica + " " + f.Detail)})
		}
		if f.Fix != "" {
			rows = append(rows, []string{"", "", "fix: " + f.Fix})
		}
	}
	if a.table(w, nil, rows); all && len(report.Kinds) > 0 {
		a.writeKinds(w, report.Kinds)
		fmt.Fprintln(w)
	}
	if report.Passed {
		fmt.Fprintln(w, printable.Text(report.Summary))
	}
}
