package cli

import (
	"cmp"
	"context"
	"os"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/serve/api"
	"muster/internal/step/route/keys"
)

// client reaches the server that --admin names, or else the one running on the
// state folder. With neither, its error is api.ErrNoServer.
func (a *app) client() (*api.Client, error) {
	token := strings.TrimSpace(os.Getenv("MUSTER_TOKEN"))
	secret.Register(token)
	local, err := api.Find(a.dir)
	if a.admin != "" {
		base, parseErr := fleet.ParseReplicaURL(a.admin)
		if parseErr != nil {
			return nil, invalid.Errorf("--admin takes the admin port's URL, like http://10.0.0.5:8081, with its token in MUSTER_TOKEN")
		}
		if err != nil || base != local.AdminURL {
			return remoteClient(base, token)
		}
	}
	if err == nil && token == "" {
		token, err = keys.OwnerSecret(a.dir)
	}
	if err != nil {
		return nil, err
	}
	return local.Client(token), nil
}

// remoteClient never uses the owner's credential, which is for its own server alone.
func remoteClient(base, token string) (*api.Client, error) {
	if token == "" {
		return nil, invalid.Errorf("--admin needs a token in MUSTER_TOKEN; `muster token create NAME --scope operate` on the server makes one")
	}
	trust, err := config.ClientTLS{CA: os.Getenv("MUSTER_CA")}.Load()
	if err != nil {
		return nil, err
	}
	return api.NewClient(base, token, trust), nil
}

// openStore opens the store directly: the running server's, else the one that
// muster.yaml names, else the state folder's. The caller closes it.
func (a *app) openStore(ctx context.Context) (*store.Store, error) {
	if a.admin != "" {
		return nil, invalid.Errorf("this command works on a state folder, not through --admin; run it where the server is, with --dir")
	}
	location, err := a.storeLocation()
	if err != nil {
		return nil, err
	}
	return a.openStoreAt(ctx, location)
}

// openStoreAt opens a store, with the state folder's keys to its secrets if it has none beside it.
func (a *app) openStoreAt(ctx context.Context, location string) (*store.Store, error) {
	open := store.Open
	if _, err := api.Find(a.dir); err == nil { // The server may be older than this binary.
		open = store.OpenBeside
	}
	s, err := open(ctx, location)
	if err == nil && store.IsPostgres(location) {
		s.KeepKeysIn(a.dir)
	}
	return s, err
}

func (a *app) storeLocation() (string, error) {
	if server, err := api.Find(a.dir); err == nil {
		return cmp.Or(server.Store, a.dir), nil
	}
	cfg, err := new(config.Flags).Resolve(config.Inputs{Dir: a.dir, File: a.file})
	if err != nil {
		return "", err
	}
	return cfg.StoreLocation(), nil
}

// actor signs what a command writes to the store itself. Whoever can do that is the owner.
func (a *app) actor() store.Actor {
	return store.Actor{Credential: store.Owner, Declared: a.declared()}
}
