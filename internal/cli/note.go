package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/serve/api"
)

func newNoteCommand(app *app) *cobra.Command {
	var replyTo string
	cmd := &cobra.Command{
		Use:   "note TEXT",
		Short: "Add a remark to the thread, or a reply to an entry",
		Long: `Adds a note to the thread. Nothing there is edited, so a correction is a reply.
With - as TEXT, the note is read from standard input.`,
		Example: `  muster note "Traffic doubles on Mondays"
  muster note --reply-to 12 "That peak was a crawler"`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			note := store.Note{Pool: app.pool}
			if note.Text, err = app.noteText(args); err != nil {
				return err
			}
			if replyTo != "" {
				if note.ReplyTo, err = parseEntryID(replyTo); err != nil {
					return err
				}
			}
			return app.withRecords(cmd.Context(), func(r records) error {
				entry, err := r.AddNote(cmd.Context(), api.NoteRequest{By: app.by(), Note: note})
				if err != nil {
					return err
				}
				return app.print(entry, func(w io.Writer) { fmt.Fprintf(w, "Added entry %d to the thread.\n", entry.ID) })
			})
		},
	}
	cmd.Flags().StringVar(&replyTo, "reply-to", "", "`number` of the entry that the note answers or corrects")
	return cmd
}

func (a *app) noteText(args []string) (string, error) {
	text := strings.Join(args, " ")
	if text == "-" {
		input, err := io.ReadAll(io.LimitReader(a.stdin, store.MaxText+1))
		if err != nil {
			return "", fmt.Errorf("read the note: %w", err)
		}
		text = strings.TrimPrefix(string(input), "\ufeff")
	}
	switch {
	case strings.TrimSpace(text) == "":
		return "", invalid.Errorf(`the note is empty; write: muster note "TEXT"`)
	case len(text) > store.MaxText:
		return "", invalid.Errorf("the note is longer than %d KB; shorten it", store.MaxText>>10)
	}
	return text, nil
}
