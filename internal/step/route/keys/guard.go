package keys

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/store"
)

// refreshEvery bounds how long a token that another router created or revoked
// takes to count here.
const refreshEvery = time.Second

// Options configures a Guard. The zero Options gives one that admits everybody
// to inference and has no tokens.
type Options struct {
	Store *store.Store
	// Dir is the state folder, which holds the owner's credential. Without one
	// the credential lives only in memory.
	Dir string
	// Listen is the inference port's address. Empty counts as loopback.
	Listen string
	// AllowAnonymous admits inference requests without a key, wherever the port
	// listens and whatever keys exist.
	AllowAnonymous bool
	// RequireKey keeps the port closed until a key is made, wherever it listens.
	// It is for a server, such as one in a Pod, that must run before one can be.
	RequireKey bool
	// Synthetic, if set, is the SyntheticKey of the process that this one takes over from.
	Synthetic string
}

// Guard checks credentials. It is safe for concurrent use.
type Guard struct {
	options          Options
	owner, synthetic string
	// builtIn holds the keys that are not in the store.
	builtIn map[hash]*key

	// refreshing keeps an older reading of the store from replacing a newer one.
	refreshing sync.Mutex
	keys       atomic.Pointer[keyring]

	links, sessions passes
}

// keyring is the tokens as last read. It is replaced whole and never changed.
type keyring struct {
	byHash map[hash]*key
	// open says that inference needs no key.
	open bool
}

// Open reads the owner's credential and the tokens. It refuses to guard an
// inference port beyond loopback that nobody could use, unless RequireKey asks for that.
func Open(ctx context.Context, options Options) (*Guard, error) {
	g := &Guard{options: options, owner: newSecret(), synthetic: cmp.Or(options.Synthetic, newSecret())}
	if options.Dir != "" {
		var err error
		if g.owner, err = OwnerSecret(options.Dir); err != nil {
			return nil, err
		}
	}
	secret.Register(g.synthetic)
	synthetic := newKey(store.Token{ID: "synthetic", Name: store.Muster.Credential, Scopes: []Scope{Infer}})
	synthetic.caller.Synthetic = true
	g.builtIn = map[hash]*key{
		hashOf(g.owner):     newKey(store.Token{ID: store.Owner, Name: store.Owner, Scopes: []Scope{Admin}}),
		hashOf(g.synthetic): synthetic,
	}
	g.keys.Store(&keyring{})
	if err := g.Refresh(ctx); err != nil {
		return nil, err
	}
	if ring := g.keys.Load(); !ring.open && !options.RequireKey && !IsLoopback(options.Listen) && !ring.hasInferenceKey() {
		return nil, invalid.Errorf("--listen %s can be reached from other machines, and no API key exists; "+
			"run `muster token create NAME --scope infer`, pass --require-key to make one later, or pass --allow-anonymous to let anyone in", options.Listen)
	}
	return g, nil
}

// IsLoopback reports whether only this machine can reach a listening address.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return address == ""
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// OwnerKey is the owner's credential, which has every scope.
func (g *Guard) OwnerKey() string { return g.owner }

// SyntheticKey is the inference key of muster's own traffic: drills, checks
// and canaries. It is never stored, and ends when the server stops.
func (g *Guard) SyntheticKey() string { return g.synthetic }

// IsOpen reports whether inference requests now need no key.
func (g *Guard) IsOpen() bool { return g.keys.Load().open }

// Run keeps the tokens fresh until ctx ends. While the store is away, the
// last known tokens stay in force.
func (g *Guard) Run(ctx context.Context) error {
	ticker := time.NewTicker(refreshEvery)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := g.Refresh(attempt)
		cancel()
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("the last known tokens stay in force", "error", err)
		}
		failing = err != nil
	}
}

// Refresh reads the tokens from the store now.
func (g *Guard) Refresh(ctx context.Context) error {
	g.refreshing.Lock()
	defer g.refreshing.Unlock()
	var tokens []store.Token
	if g.options.Store != nil {
		var err error
		if tokens, err = g.options.Store.Tokens(ctx); err != nil {
			return err
		}
	}
	g.installLocked(maps.Clone(g.builtIn), tokens)
	return nil
}

// learn puts a token that was just stored in force, without reading the store again.
func (g *Guard) learn(t store.Token) {
	g.refreshing.Lock()
	defer g.refreshing.Unlock()
	g.installLocked(maps.Clone(g.keys.Load().byHash), []store.Token{t})
}

func (g *Guard) installLocked(byHash map[hash]*key, tokens []store.Token) {
	old := g.keys.Load()
	for _, t := range tokens {
		decoded, err := hex.DecodeString(t.Hash)
		if err != nil || len(decoded) != len(hash{}) {
			continue // no secret could match it
		}
		h := hash(decoded)
		// A key that goes on keeps its counts, and a revoked one never comes back.
		if k := old.byHash[h]; k != nil && (t.Revoked.IsZero() || !k.token.Revoked.IsZero()) {
			byHash[h] = k
		} else {
			byHash[h] = newKey(t)
		}
	}
	ring := &keyring{byHash: byHash}
	ring.open = g.options.AllowAnonymous || !g.options.RequireKey && IsLoopback(g.options.Listen) && !ring.hasInferenceKey()
	g.keys.Store(ring)
}

// hasInferenceKey counts revoked and expired keys too: the end of the last key
// must not throw the port open.
func (r *keyring) hasInferenceKey() bool {
	for _, k := range r.byHash {
		if k.isInferenceKey() {
			return true
		}
	}
	return false
}

func (k *key) isInferenceKey() bool {
	return !k.caller.Synthetic && slices.Contains(k.token.Scopes, Infer)
}

// Identify returns the credential of a secret that is in force.
func (g *Guard) Identify(secret string) (Credential, error) {
	if secret == "" {
		return Credential{}, ErrMissing
	}
	return g.keys.Load().byHash[hashOf(secret)].identify()
}

// identify checks that k, which may be nil, is in force.
func (k *key) identify() (Credential, error) {
	if k == nil {
		return Credential{}, ErrUnknown
	}
	t := &k.token
	switch {
	case !t.Revoked.IsZero():
		return Credential{}, fmt.Errorf("%w: token %s was revoked; ask for a new one", ErrUnauthorized, t.Name)
	case !t.Expires.IsZero() && !time.Now().Before(t.Expires):
		return Credential{}, fmt.Errorf("%w: token %s expired at %s; ask for a new one", ErrUnauthorized, t.Name, t.Expires.UTC().Format(time.RFC3339))
	}
	return Credential{ID: t.ID, Name: t.Name, Scopes: t.Scopes, Pool: t.Pool}, nil
}
