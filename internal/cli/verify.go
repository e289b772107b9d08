package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/serve/pages"
)

// verification is the result of `muster verify`.
type verification struct {
	Whole bool `json:"whole"`
	store.Verified
	// BrokenEntry is the first entry that fails, where one can be named.
	BrokenEntry int64  `json:"broken_entry,omitempty"`
	Error       string `json:"error,omitempty"`
	// Public and PagesMatch are for an export.
	Public     bool `json:"public,omitempty"`
	PagesMatch bool `json:"pages_match,omitempty"`
}

func newVerifyCommand(app *app) *cobra.Command {
	var head string
	cmd := &cobra.Command{
		Use:   "verify [EXPORT-OR-BACKUP]",
		Short: "Check that no entry was changed, dropped or reordered",
		Long: `Checks the thread's hash chain, in the store or in an export or a backup, and
names the first broken entry. Someone who can write the store can also rewrite
the whole chain; to catch that, keep the head that this prints somewhere else,
and pass it as --head next time.`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var known store.Head
			if cmd.Flags().Changed("head") {
				if known, err = store.ParseHead(head); err != nil {
					return err
				}
			}
			result, err := app.verify(cmd.Context(), strings.Join(args, ""), known)
			if broken, ok := errors.AsType[*store.BrokenError](err); ok {
				result = verification{BrokenEntry: broken.ID, Error: err.Error()}
				return errors.Join(err, app.print(result, func(io.Writer) {}))
			} else if err != nil {
				return err
			}
			result.Whole = true
			return app.print(result, func(w io.Writer) { result.write(w, known) })
		},
	}
	cmd.Flags().StringVar(&head, "head", "", "a `head` noted earlier, which the chain must still hold")
	return cmd
}

func (v verification) write(w io.Writer, known store.Head) {
	if v.Head.ID == 0 {
		fmt.Fprintln(w, "The thread is empty.")
		return
	}
	fmt.Fprintf(w, "The chain is whole up to entry %d, with %d redacted.\n", v.Head.ID, v.Redacted)
	if v.Withheld > 0 {
		fmt.Fprintf(w, "Of its entries, %d show less than was sealed; the head vouches for their headers, and not for their text.\n", v.Withheld)
	}
	if v.PagesMatch {
		fmt.Fprintln(w, "The HTML and the Markdown are what its entries give.")
	}
	if known.Hash != "" {
		fmt.Fprintf(w, "It holds the known head %s.\n", known)
	}
	fmt.Fprintf(w, "Head: %s\n", printable.Line(v.Head.String()))
}

func (a *app) verify(ctx context.Context, path string, known store.Head) (result verification, err error) {
	info, statErr := os.Stat(path)
	switch {
	case path == "":
		result.Verified, err = a.verifyStore(ctx, known)
	case statErr != nil:
		err = invalid.Errorf("%w; give an export's folder or a backup's file", statErr)
	case info.IsDir() && fileExists(filepath.Join(path, store.FileName)):
		a.dir, a.admin = path, ""
		result.Verified, err = a.verifyStore(ctx, known)
	case info.IsDir() || strings.EqualFold(filepath.Ext(path), ".json"):
		var export pages.VerifiedExport
		if export, err = pages.VerifyExport(path, known); err == nil && info.IsDir() && !export.PagesMatch {
			a.warn("only thread.json is vouched for: the pages differ from what this build of muster makes of it, and it says that another build wrote them")
		}
		result.Verified, result.Public, result.PagesMatch = export.Verified, export.Public, export.PagesMatch
	default:
		result.Verified, err = verifyBackup(ctx, path, known)
	}
	return result, err
}

func fileExists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// verifyStore reads a local store itself, even while a server runs.
func (a *app) verifyStore(ctx context.Context, known store.Head) (store.Verified, error) {
	if a.admin != "" {
		client, err := a.client()
		if err != nil {
			return store.Verified{}, err
		}
		return pages.Remote{Client: client}.Verify(ctx, known)
	}
	s, err := a.openExistingStore(ctx)
	if err != nil {
		return store.Verified{}, err
	}
	defer s.Close()
	return s.Verify(ctx, known)
}

func verifyBackup(ctx context.Context, path string, known store.Head) (store.Verified, error) {
	file, err := os.Open(path)
	if err != nil {
		return store.Verified{}, err
	}
	defer file.Close()
	backup, err := store.OpenBackup(ctx, file, "")
	if err != nil {
		return store.Verified{}, err
	}
	defer backup.Close()
	return backup.Verify(ctx, known)
}
