package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/record/store"
	"muster/internal/serve/api"
)

func newStoreCommand(app *app) *cobra.Command {
	cmd := &cobra.Command{Use: "store", Short: "Move the store between SQLite and PostgreSQL"}
	cmd.AddCommand(newStoreMoveCommand(app))
	return cmd
}

func newStoreMoveCommand(app *app) *cobra.Command {
	var source string
	cmd := &cobra.Command{
		Use:   "move DESTINATION",
		Short: "Copy the store to an empty database or state folder, with its chain intact",
		Long: `Copies the whole store to an empty PostgreSQL database or state folder, and checks
the chain there. The old store is left as it is. Stop every router first.`,
		Example: `  muster store move postgres://muster@db.internal/muster
  muster store move --from postgres://muster@db.internal/muster ./state`,
		Args: namedArgs("DESTINATION"),
		RunE: func(cmd *cobra.Command, args []string) error { return app.moveStore(cmd, source, args[0]) },
	}
	cmd.Flags().StringVar(&source, "from", "", "PostgreSQL `URL` to move from (default: the store in use)")
	return cmd
}

func (a *app) moveStore(cmd *cobra.Command, source, destination string) error {
	if server, err := api.Find(a.dir); err == nil {
		return fmt.Errorf("a server (pid %d) is using the store, and what it wrote after the copy would be left behind; stop it first", server.PID)
	}
	from, err := a.openSource(cmd.Context(), source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := a.openStoreAt(cmd.Context(), destination)
	if err != nil {
		return err
	}
	defer to.Close()
	record, err := store.Move(cmd.Context(), from, to, a.actor(), a.why)
	if err != nil {
		return err
	}
	return a.print(record, func(w io.Writer) {
		fmt.Fprintln(w, printable.Line(record.Summary), "The chain is whole there.")
		if store.IsPostgres(destination) {
			fmt.Fprintln(w, "From now on, give that URL as `store` in muster.yaml.")
		} else {
			fmt.Fprintf(w, "From now on, use --dir %s, with no `store` in muster.yaml.\n", printable.Line(destination))
		}
	})
}

func (a *app) openSource(ctx context.Context, url string) (*store.Store, error) {
	switch {
	case url == "":
		return a.openExistingStore(ctx)
	case !store.IsPostgres(url):
		return nil, invalid.Errorf("--from takes a postgres:// URL; name a state folder with --dir")
	}
	return a.openStoreAt(ctx, url)
}
