package store

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"muster/internal/base/invalid"
)

// Scope is something that a token may do. Package access names the scopes.
type Scope string

// Token is a credential as it is stored: everything but its secret.
type Token struct {
	// ID is never reused, while a revoked token's Name may be.
	ID   string `json:"id"`
	Name string `json:"name"`
	// Hash is the hexadecimal SHA-256 of the secret.
	Hash   string  `json:"-"`
	Scopes []Scope `json:"scopes"`
	// Pool is the only pool that the token is good for; empty means all.
	Pool string `json:"pool,omitempty"`
	// Priority orders waiting requests, the higher first.
	Priority int `json:"priority,omitempty"`
	// Concurrency and RatePerS limit the token's requests; 0 means no limit.
	Concurrency int       `json:"concurrency,omitempty"`
	RatePerS    float64   `json:"rate_per_s,omitempty"`
	Created     time.Time `json:"created"`
	Expires     time.Time `json:"expires,omitzero"`
	Revoked     time.Time `json:"revoked,omitzero"`
}

// AddToken stores a token together with the entry that records it. Its name
// must differ from that of every token not yet revoked.
func (s *Store) AddToken(ctx context.Context, t Token, record Entry) error {
	scopes := make([]string, len(t.Scopes))
	for i, scope := range t.Scopes {
		scopes[i] = string(scope)
	}
	_, err := s.appendWith(ctx, record, func(tx *sql.Tx, _ Entry) error {
		same, err := collect(ctx, tx, scanOne[string], "SELECT id FROM tokens WHERE name = $1 AND revoked = 0", t.Name)
		if err != nil {
			return err
		}
		if len(same) > 0 {
			return invalid.Errorf("the name is taken; choose another, or run `muster token revoke %s` first", t.Name)
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO tokens (id, name, hash, scopes, pool, priority, concurrency, rate_per_s,
			created, expires, revoked) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 0)`,
			t.ID, t.Name, t.Hash, strings.Join(scopes, " "), t.Pool, t.Priority, t.Concurrency, t.RatePerS,
			toMicros(t.Created), toMicros(t.Expires))
		return err
	})
	if err != nil {
		return fmt.Errorf("create token %s: %w", t.Name, err)
	}
	return nil
}

// RevokeToken ends a token at t.Revoked, together with the entry that records
// it. It returns ErrNotFound if the token is unknown or already revoked.
func (s *Store) RevokeToken(ctx context.Context, t Token, record Entry) error {
	_, err := s.appendWith(ctx, record, func(tx *sql.Tx, _ Entry) error {
		ended, err := collect(ctx, tx, scanOne[string],
			"UPDATE tokens SET revoked = $1 WHERE id = $2 AND revoked = 0 RETURNING id", toMicros(t.Revoked), t.ID)
		if err == nil && len(ended) == 0 {
			return ErrNotFound
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("revoke token %s: %w", t.Name, err)
	}
	return nil
}

// Tokens lists every token, the expired and revoked too, oldest first.
func (s *Store) Tokens(ctx context.Context) ([]Token, error) {
	tokens, err := collect(ctx, s.db, scanToken, `SELECT id, name, hash, scopes, pool, priority, concurrency, rate_per_s,
		created, expires, revoked FROM tokens ORDER BY created, id`)
	if err != nil {
		return nil, fmt.Errorf("read the tokens: %w", err)
	}
	return tokens, nil
}

func scanToken(rows *sql.Rows) (Token, error) {
	var t Token
	var scopes string
	var created, expires, revoked int64
	err := rows.Scan(&t.ID, &t.Name, &t.Hash, &scopes, &t.Pool, &t.Priority, &t.Concurrency, &t.RatePerS, &created, &expires, &revoked)
	for scope := range strings.FieldsSeq(scopes) {
		t.Scopes = append(t.Scopes, Scope(scope))
	}
	t.Created, t.Expires, t.Revoked = fromMicros(created), fromMicros(expires), fromMicros(revoked)
	return t, err
}
