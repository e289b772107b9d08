package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/serve/pages"
)

// records is the thread and the tokens, reached through the server where one
// runs, so that a change takes effect at once, and else directly.
type records struct {
	api.Keeper
	// One of client and store is set.
	client *api.Client
	store  *store.Store
}

// withRecords runs do on the records, creating a local store if there is none.
func (a *app) withRecords(ctx context.Context, do func(records) error) error {
	client, err := a.client()
	if err == nil {
		return do(records{Keeper: client, client: client})
	}
	if !errors.Is(err, api.ErrNoServer) {
		return err
	}
	s, err := a.openStore(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	return do(records{Keeper: api.Local{Store: s, Config: a.fileConfig, Dir: a.dir}, store: s})
}

// withExistingRecords is withRecords for a command that a mistyped --dir would
// otherwise let succeed on a new, empty store.
func (a *app) withExistingRecords(ctx context.Context, do func(records) error) error {
	if err := a.needStore(); err != nil {
		return err
	}
	return a.withRecords(ctx, do)
}

func (a *app) openExistingStore(ctx context.Context) (*store.Store, error) {
	if err := a.needStore(); err != nil {
		return nil, err
	}
	return a.openStore(ctx)
}

var errNoStore = errors.New("there is no thread yet")

func (a *app) needStore() error {
	if a.admin != "" {
		return nil
	}
	location, err := a.storeLocation()
	if err != nil || store.IsPostgres(location) {
		return err
	}
	if _, err := os.Stat(filepath.Join(location, store.FileName)); errors.Is(err, os.ErrNotExist) {
		return invalid.Errorf("%w in the state folder %s; name another with --dir, or begin with `muster up`", errNoStore, location)
	}
	return nil
}

func (r records) source(public bool) pages.Source {
	if r.client != nil {
		return pages.Remote{Client: r.client, Public: public}
	}
	return pages.Reader{Store: r.store, Public: public}
}

func (a *app) by() api.By { return api.By{As: a.declared(), Why: a.why} }

// parseEntryID reads "12" or "#12".
func parseEntryID(text string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(text, "#"), 10, 64)
	if err != nil || id < 1 {
		return 0, invalid.Errorf("%q is not an entry's number; `muster log` lists them", text)
	}
	return id, nil
}
