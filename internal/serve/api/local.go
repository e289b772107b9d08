package api

import (
	"context"
	"io"

	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/step/route/keys"
)

// Keeper changes the thread and the tokens: a Client through a running server,
// or Local with none.
type Keeper interface {
	AddNote(ctx context.Context, req NoteRequest) (store.Entry, error)
	Redact(ctx context.Context, by By, id int64) (store.Entry, error)
	Tokens(ctx context.Context) ([]store.Token, error)
	CreateToken(ctx context.Context, req TokenRequest) (keys.Issued, error)
	RevokeToken(ctx context.Context, by By, name string) (store.Token, error)
	Backup(ctx context.Context, w io.Writer) error
	Restore(ctx context.Context, by By, backup io.Reader) (store.Entry, error)
}

// Local is the Keeper of a store that is open in this process. It acts as the
// owner, since whoever can open the store could do anything to it.
type Local struct {
	Store *store.Store
	// Config reads the configuration, which names the pools.
	Config func() (*config.Config, error)
	// Dir is the state folder.
	Dir string
}

func (b By) owner() store.Actor { return store.Actor{Credential: store.Owner, Declared: b.As} }

// AddNote implements Keeper.
func (l Local) AddNote(ctx context.Context, req NoteRequest) (store.Entry, error) {
	cfg, err := l.Config()
	if err != nil {
		return store.Entry{}, err
	}
	return req.Add(ctx, l.Store, cfg, req.owner())
}

// Redact implements Keeper.
func (l Local) Redact(ctx context.Context, by By, id int64) (store.Entry, error) {
	return l.Store.Redact(ctx, by.owner(), by.Why, id)
}

// Tokens implements Keeper.
func (l Local) Tokens(ctx context.Context) ([]store.Token, error) { return l.Store.Tokens(ctx) }

// CreateToken implements Keeper.
func (l Local) CreateToken(ctx context.Context, req TokenRequest) (keys.Issued, error) {
	return keys.CreateToken(ctx, l.Store, req.owner(), req.Why, req.Grant)
}

// RevokeToken implements Keeper.
func (l Local) RevokeToken(ctx context.Context, by By, name string) (store.Token, error) {
	return keys.RevokeToken(ctx, l.Store, by.owner(), by.Why, name)
}

// Backup implements Keeper.
func (l Local) Backup(ctx context.Context, w io.Writer) error { return l.Store.Backup(ctx, w, l.Dir) }

// Restore implements Keeper.
func (l Local) Restore(ctx context.Context, by By, file io.Reader) (store.Entry, error) {
	backup, err := store.OpenBackup(ctx, file, l.Dir)
	if err != nil {
		return store.Entry{}, err
	}
	defer backup.Close()
	return l.Store.Restore(ctx, backup, l.Dir, by.owner(), by.Why)
}
