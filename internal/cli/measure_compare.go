package cli

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/step/measure"
)

func newCompareCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "compare [ENTRY [ENTRY]]",
		Short: "Set two measurements side by side",
		Long:  "Compares two entries of the thread, one entry with the latest measurement, or the latest two.",
		Args:  cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			pair, err := app.storedMeasurements(cmd, args, 2)
			if err != nil {
				return err
			}
			comparison := measure.Compare(pair[0], pair[1])
			return app.print(comparison, func(w io.Writer) {
				var rows [][]string
				for _, r := range comparison.Rows {
					rows = append(rows, []string{r.Name, r.Before, r.After, r.Change})
				}
				app.table(w, []string{"", fmt.Sprint("ENTRY ", pair[0].Entry), fmt.Sprint("ENTRY ", pair[1].Entry), "CHANGE"}, rows)
				fmt.Fprintf(w, "\n%s\n", comparison.Verdict)
			})
		},
	}
}

func newShowMeasurementCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "show [ENTRY]",
		Short: "Print a measurement's report again",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			found, err := app.storedMeasurements(cmd, args, 1)
			if err != nil {
				return err
			}
			return app.print(found[0].Brief(), func(w io.Writer) { app.showMeasurement(w, found[0]) })
		},
	}
}

// storedMeasurements returns count measurements: those that ids name, then the
// pool's latest, oldest first.
func (a *app) storedMeasurements(cmd *cobra.Command, ids []string, count int) ([]*measure.Measurement, error) {
	ctx := cmd.Context()
	if len(ids) < count {
		if _, err := a.followFile(cmd); err != nil {
			return nil, err
		}
	}
	thread, err := a.openStore(ctx)
	if err != nil {
		return nil, err
	}
	defer thread.Close()
	var found []*measure.Measurement
	for _, id := range ids {
		m, err := measurementByID(ctx, thread, id)
		if err != nil {
			return nil, err
		}
		found = append(found, m)
	}
	if len(found) == count {
		return found, nil
	}
	recent, err := measure.Recent(ctx, thread, a.poolName(), count-len(found))
	if err != nil {
		return nil, err
	}
	if len(found)+len(recent) < count {
		return nil, invalid.Errorf("that takes %d finished measurements, and pool %s has %d; run muster measure, or name entries from muster log",
			count, a.poolName(), len(recent))
	}
	slices.Reverse(recent)
	return append(found, recent...), nil
}

func measurementByID(ctx context.Context, thread *store.Store, text string) (*measure.Measurement, error) {
	id, err := parseEntryID(text)
	if err != nil {
		return nil, err
	}
	entry, err := thread.Existing(ctx, id)
	if err != nil {
		return nil, err
	}
	return measure.FromEntry(entry)
}
