package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/serve/pages"
)

type logFlags struct {
	query store.Query
	kinds []string
	since string
	all   bool
}

func newLogCommand(app *app) *cobra.Command {
	var flags logFlags
	cmd := &cobra.Command{
		Use:   "log [ENTRY]",
		Short: "Print the thread, or one entry with all its figures",
		Example: `  muster log
  muster log --kind deploy,drill --since 7d
  muster log 12`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				return app.showEntry(cmd.Context(), args[0])
			}
			return app.showLog(cmd.Context(), flags)
		},
	}
	cmd.Flags().StringSliceVar(&flags.kinds, "kind", nil, "only entries of these `kinds`, such as measurement,sizing")
	cmd.Flags().StringVar(&flags.query.Actor, "by", "", "only entries by a credential or a declared person whose name holds this `text`")
	cmd.Flags().StringVar(&flags.query.Text, "grep", "", "only entries that hold this `text` anywhere, whatever its case and accents")
	cmd.Flags().StringVar(&flags.since, "since", "", "only entries since this `time`, such as 24h or 2026-03-01")
	cmd.Flags().IntVarP(&flags.query.Limit, "limit", "n", 200, "`number` of the newest entries to print")
	cmd.Flags().BoolVar(&flags.all, "all", false, "print every entry")
	return cmd
}

func (f logFlags) resolve(pool string) (q store.Query, err error) {
	if q = f.query; q.Limit < 1 {
		return q, invalid.Errorf("--limit must be 1 or more; --all prints every entry")
	}
	q.Pool = pool
	if q.Kinds, err = pages.ParseKinds(f.kinds); err == nil && f.since != "" {
		q.Since, err = pages.ParseSince(f.since, time.Now())
	}
	return q, err
}

func (a *app) showLog(ctx context.Context, flags logFlags) error {
	query, err := flags.resolve(a.pool)
	if err != nil {
		return err
	}
	entries := []store.Entry{}
	err = a.withExistingRecords(ctx, func(r records) error {
		for e, err := range r.source(false).All(ctx, query) {
			if err != nil {
				return err
			}
			if len(entries) == query.Limit && !flags.all {
				a.progress("Older entries are left out; --all prints them.")
				break
			}
			entries = append(entries, e)
		}
		return nil
	})
	switch {
	case errors.Is(err, errNoStore):
		a.progress("%v", err)
	case err != nil:
		return err
	case len(entries) == 0:
		a.progress("No entry matches.")
	}
	slices.Reverse(entries)
	return a.print(struct {
		Entries []store.Entry `json:"entries"`
	}{entries}, func(w io.Writer) {
		for _, e := range entries {
			a.printEntry(w, e)
		}
	})
}

// printEntry indents every line of an entry's text, so that none can pass for a heading.
func (a *app) printEntry(w io.Writer, e store.Entry) {
	pool := ""
	if e.Pool != store.DefaultPool {
		pool = "  pool " + printable.Line(e.Pool)
	}
	fmt.Fprintf(w, "%s  %s\n", a.colors.bold(fmt.Sprintf("#%d %s", e.ID, printable.Line(string(e.Kind)))),
		a.colors.faint(e.Time.Local().Format("2006-01-02 15:04:05 MST")+"  "+"by "+printable.Line(e.Actor.String())+pool))
	text := e.Summary
	if e.RedactedBy != 0 {
		text = fmt.Sprintf("The content was removed by entry %d.", e.RedactedBy)
	}
	for _, failure := range pages.Failures(e) {
		text += "\n" + failure
	}
	if e.Kind != store.KindNote {
		text = a.pastable(text, e.Pool)
	}
	if e.Reason() != "" {
		text += "\nWhy: " + e.Reason()
	}
	if len(e.RestsOn) > 0 {
		text += "\nRests on: #" + strings.ReplaceAll(strings.Trim(fmt.Sprint(e.RestsOn), "[]"), " ", ", #")
	}
	for line := range strings.SplitSeq(printable.Text(text), "\n") {
		fmt.Fprintln(w, "    "+line)
	}
}

func (a *app) showEntry(ctx context.Context, arg string) error {
	id, err := parseEntryID(arg)
	if err != nil {
		return invalid.Errorf("%w, and `muster logs %s` shows a replica's log", err, arg)
	}
	return a.withExistingRecords(ctx, func(r records) error {
		page, err := r.source(false).Entry(ctx, id)
		if errors.Is(err, store.ErrNotFound) {
			return invalid.Errorf("the thread has no entry %d; `muster log` lists them", id)
		} else if err != nil {
			return err
		}
		return a.print(page, func(w io.Writer) {
			fmt.Fprint(w, pages.Text(page.Entry))
			if len(page.CitedBy) > 0 {
				fmt.Fprint(w, "\nReplies, and entries that rest on it:\n")
			}
			for _, e := range page.CitedBy {
				a.printEntry(w, e)
			}
		})
	})
}
