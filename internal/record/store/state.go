package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"

	"muster/internal/base/secret"
)

// PutState keeps a JSON value under a pool's key, replacing the last one. It
// holds what the operator asked for, so that a restart can restore it. Its
// secrets are sealed, since a replica's command must run again, and it appears
// on no page and in no export.
func (s *Store) PutState(ctx context.Context, pool, key string, value json.RawMessage) error {
	if !json.Valid(value) {
		return fmt.Errorf("save %s of pool %s: it is not JSON: %.200s", key, pool, secret.MaskText(string(value)))
	}
	sealed, err := s.seal(ctx, value)
	if err == nil {
		err = s.exec(ctx, `INSERT INTO state (pool, name, value) VALUES ($1, $2, $3)
			ON CONFLICT (pool, name) DO UPDATE SET value = excluded.value`, pool, key, sealed)
	}
	if err != nil {
		return fmt.Errorf("save %s of pool %s: %w", key, pool, err)
	}
	return nil
}

// State returns what PutState kept, or ErrNotFound.
func (s *Store) State(ctx context.Context, pool, key string) (json.RawMessage, error) {
	var value string
	err := s.db.QueryRowContext(ctx, "SELECT value FROM state WHERE pool = $1 AND name = $2", pool, key).Scan(&value)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("read %s of pool %s: %w", key, pool, err)
	}
	return s.unseal(ctx, value), nil
}
