package keys

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/store"
)

// Grant describes a token to create.
type Grant struct {
	Name   string  `json:"name"`
	Scopes []Scope `json:"scopes"`
	// Pool confines the token to one pool.
	Pool string `json:"pool,omitempty"`
	// ExpiresIn is the token's life; 0 means until it is revoked.
	ExpiresIn unit.Seconds `json:"expires_in_s,omitempty"`
	// Priority, Concurrency and Rate apply to inference. See store.Token.
	Priority    int       `json:"priority,omitempty"`
	Concurrency int       `json:"concurrency,omitempty"`
	Rate        unit.Rate `json:"rate_per_s,omitempty"`
}

// Issued is a new token with its secret, which is never available again.
type Issued struct {
	Secret string `json:"token"`
	store.Token
}

// TokenChange is the Data of a token entry.
type TokenChange struct {
	// Action is "created" or "revoked".
	Action string      `json:"action"`
	Token  store.Token `json:"token"`
}

// maxPriority bounds a priority in both directions.
const maxPriority = 1000

var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

func (g Grant) check() error {
	reserved := []string{store.Owner, store.Muster.Credential, Anonymous}
	switch {
	case !validName.MatchString(g.Name) || strings.HasPrefix(g.Name, secretPrefix):
		return invalid.Errorf("%q cannot name a token; use up to 63 letters, digits, dots, dashes and underscores", g.Name)
	case slices.Contains(reserved, strings.ToLower(g.Name)):
		return invalid.Errorf("the name %s has its own meaning in the thread; choose another", g.Name)
	case g.Pool != "" && !validName.MatchString(g.Pool):
		return invalid.Errorf("%q is not a pool's name", g.Pool)
	case g.ExpiresIn < 0 || g.Concurrency < 0 || g.Rate < 0:
		return invalid.Errorf("a token's expiry and limits cannot be negative; leave one out to have none")
	case g.Priority < -maxPriority || g.Priority > maxPriority:
		return invalid.Errorf("priority %d is out of range; use %d to %d", g.Priority, -maxPriority, maxPriority)
	}
	if err := checkScopes(g.Scopes); err != nil {
		return err
	}
	if (g.Priority != 0 || g.Concurrency != 0 || g.Rate != 0) && !(Credential{Scopes: g.Scopes}).Has(Infer) {
		return invalid.Errorf("a priority and limits apply only to inference; add --scope infer, or leave them out")
	}
	return nil
}

// CreateToken stores a new token, hashed, and records it in the thread.
func CreateToken(ctx context.Context, s *store.Store, by store.Actor, why string, grant Grant) (Issued, error) {
	if err := grant.check(); err != nil {
		return Issued{}, err
	}
	secret := newSecret()
	h := hashOf(secret)
	t := store.Token{
		ID: strings.ToLower(rand.Text()[:16]), Name: grant.Name, Hash: hex.EncodeToString(h[:]), Pool: grant.Pool,
		Scopes:   slices.DeleteFunc(Scopes(), func(s Scope) bool { return !slices.Contains(grant.Scopes, s) }),
		Priority: grant.Priority, Concurrency: grant.Concurrency, RatePerS: float64(grant.Rate),
		Created: now(),
	}
	if grant.ExpiresIn > 0 {
		t.Expires = t.Created.Add(grant.ExpiresIn.Duration()).Truncate(time.Microsecond)
	}
	summary := fmt.Sprintf("Created token %s: %s.", t.Name, strings.Join(terms(t), "; "))
	if err := s.AddToken(ctx, t, tokenEntry(by, why, summary, TokenChange{"created", t})); err != nil {
		return Issued{}, err
	}
	return Issued{Secret: secret, Token: t}, nil
}

// RevokeToken ends the token of that name, and records it in the thread.
func RevokeToken(ctx context.Context, s *store.Store, by store.Actor, why, name string) (store.Token, error) {
	tokens, err := s.Tokens(ctx)
	if err != nil {
		return store.Token{}, err
	}
	i := slices.IndexFunc(tokens, func(t store.Token) bool { return t.Name == name && t.Revoked.IsZero() })
	if i < 0 && name == store.Owner {
		return store.Token{}, invalid.Errorf("the owner's credential is not a token; to replace it, delete %s in the state folder and restart the server", OwnerFile)
	}
	if i < 0 {
		return store.Token{}, invalid.Errorf("there is no token %q to revoke; `muster token list` shows them", name)
	}
	t := tokens[i]
	t.Revoked = now()
	return t, s.RevokeToken(ctx, t, tokenEntry(by, why, fmt.Sprintf("Revoked token %s.", name), TokenChange{"revoked", t}))
}

// CreateToken creates a token that is in force here when it returns.
func (g *Guard) CreateToken(ctx context.Context, by store.Actor, why string, grant Grant) (Issued, error) {
	issued, err := CreateToken(ctx, g.options.Store, by, why, grant)
	if err == nil {
		g.learn(issued.Token)
	}
	return issued, err
}

// RevokeToken revokes a token. It is refused here, in its browser sessions
// too, from the moment this returns.
func (g *Guard) RevokeToken(ctx context.Context, by store.Actor, why, name string) (store.Token, error) {
	t, err := RevokeToken(ctx, g.options.Store, by, why, name)
	if err == nil {
		g.learn(t)
	}
	return t, err
}

// now is the time at the store's precision.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

func tokenEntry(by store.Actor, why, summary string, change TokenChange) store.Entry {
	return store.Entry{Pool: change.Token.Pool, Kind: store.KindToken, Actor: by, Why: why, Summary: summary, Data: store.Encode(change)}
}

func terms(t store.Token) []string {
	words := []string{"scope " + JoinScopes(t.Scopes)}
	if t.Pool != "" {
		words = append(words, "only pool "+t.Pool)
	}
	words = append(words, Limits(t)...)
	if !t.Expires.IsZero() {
		words = append(words, "expires "+t.Expires.Format("2006-01-02 15:04 UTC"))
	}
	return words
}

// Limits describes a token's priority and limits, one phrase for each that is set.
func Limits(t store.Token) []string {
	var words []string
	if t.Priority != 0 {
		words = append(words, fmt.Sprintf("priority %d", t.Priority))
	}
	if t.Concurrency != 0 {
		words = append(words, fmt.Sprintf("%d at once", t.Concurrency))
	}
	if t.RatePerS != 0 {
		words = append(words, "up to "+unit.Rate(t.RatePerS).String())
	}
	return words
}
