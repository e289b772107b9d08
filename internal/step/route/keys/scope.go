// Package keys decides who may do what: the owner's credential, tokens with
// their scopes and limits, and browser sessions. Every check is made in
// memory, so no request waits for the store.
package keys

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
)

// Scope is something that a credential may do.
type Scope = store.Scope

// The scopes. Read includes Metrics, Operate includes Read, and Admin includes all.
const (
	Infer   Scope = "infer"   // send inference requests
	Metrics Scope = "metrics" // scrape /metrics
	Read    Scope = "read"    // see the dashboard, the thread and the status
	Operate Scope = "operate" // drain, resume, remove, scale, drill and write notes
	Admin   Scope = "admin"   // set commands, add replicas by URL, manage tokens and the store
)

// Scopes lists every scope, the narrowest first.
func Scopes() []Scope { return []Scope{Infer, Metrics, Read, Operate, Admin} }

func includes(held, needed Scope) bool {
	ladder := Scopes()[1:]
	if needed == Infer {
		return held == Infer || held == Admin
	}
	return slices.Contains(ladder, needed) && slices.Index(ladder, held) >= slices.Index(ladder, needed)
}

func checkScopes(scopes []Scope) error {
	if len(scopes) == 0 {
		return invalid.Errorf("a token needs a scope; add --scope with one of %s", JoinScopes(Scopes()))
	}
	for _, scope := range scopes {
		if !slices.Contains(Scopes(), scope) {
			return invalid.Errorf("%q is not a scope; choose from %s", scope, JoinScopes(Scopes()))
		}
	}
	return nil
}

// JoinScopes lists scopes for people.
func JoinScopes(scopes []Scope) string {
	words := make([]string, len(scopes))
	for i, scope := range scopes {
		words[i] = string(scope)
	}
	return strings.Join(words, ", ")
}

// Every refusal wraps ErrUnauthorized (HTTP 401) or ErrForbidden (403), or is
// a *LimitError (429). Its text is fit to show to the caller.
var (
	ErrUnauthorized = errors.New("unauthorized")
	ErrForbidden    = errors.New("forbidden")

	// ErrMissing is ErrUnauthorized for a request with no credential at all.
	ErrMissing = fmt.Errorf("%w: no token was given; send one as `Authorization: Bearer TOKEN`", ErrUnauthorized)
	// ErrUnknown is ErrUnauthorized for a secret that was never valid here.
	ErrUnknown = fmt.Errorf("%w: the token is not known here; `muster token create NAME --scope SCOPE` makes one", ErrUnauthorized)
)

// Credential is a verified identity and what it may do.
type Credential struct {
	// ID is unique over time, where a revoked token's Name may be used again.
	ID     string
	Name   string
	Scopes []Scope
	// Pool is the only pool that it is good for; empty means all.
	Pool string
}

// Has reports whether one of the credential's scopes includes scope.
func (c Credential) Has(scope Scope) bool {
	return slices.ContainsFunc(c.Scopes, func(held Scope) bool { return includes(held, scope) })
}

// Allow returns nil if the credential may use scope on pool, and else says why
// not. An empty pool stands for all pools at once.
func (c Credential) Allow(scope Scope, pool string) error {
	switch {
	case !c.Has(scope):
		return fmt.Errorf("%w: this needs the scope %s, and token %s has %s", ErrForbidden, scope, c.Name, JoinScopes(c.Scopes))
	case c.Pool != "" && pool == "":
		return fmt.Errorf("%w: this concerns every pool, and token %s is only for pool %s", ErrForbidden, c.Name, c.Pool)
	case c.Pool != "" && pool != c.Pool:
		return fmt.Errorf("%w: token %s is only for pool %s", ErrForbidden, c.Name, c.Pool)
	}
	return nil
}
