package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"
)

// sweepBatch is how many responses go in one transaction, so that other writers
// get their turns.
const sweepBatch = 100

// SweepResponses removes the responses that have expired by now, also those of
// pools that are gone, and brings each of pools within limits that were lowered.
func (s *Store) SweepResponses(ctx context.Context, now time.Time, pools map[string]ResponseLimits) error {
	err := s.retireAll(ctx, "expires <= $1", now.UnixMicro())
	for pool, limits := range pools {
		err = errors.Join(err,
			s.retireAll(ctx, "pool = $1 AND created <= $2", pool, now.Add(-limits.Retention).UnixMicro()),
			s.shrink(ctx, pool, limits.Bytes))
	}
	if err != nil {
		return fmt.Errorf("remove old responses: %w", err)
	}
	return nil
}

// retireAll takes the write lock only if there is something to do.
func (s *Store) retireAll(ctx context.Context, condition string, args ...any) error {
	query := fmt.Sprintf("SELECT id FROM responses WHERE expires > 0 AND %s LIMIT %d", condition, sweepBatch)
	for {
		ids, err := collect(ctx, s.db, scanOne[string], query, args...)
		if err != nil || len(ids) == 0 {
			return err
		}
		if err := s.write(ctx, func(tx *sql.Tx) error { return retire(ctx, tx, ids...) }); err != nil {
			return err
		}
	}
}

func (s *Store) shrink(ctx context.Context, pool string, limit int64) error {
	used, err := responseBytes(ctx, s.db, pool)
	for full := false; err == nil && used > limit && !full; {
		err = s.write(ctx, func(tx *sql.Tx) (err error) {
			used, err = responseBytes(ctx, tx, pool) // another router may have been first
			for n := 0; err == nil && used > limit && n < sweepBatch; n++ {
				used, err = retireOldest(ctx, tx, pool, "")
			}
			if full = errors.Is(err, ErrNoRoom); full { // conversations that moved to other pools hold the rest
				return nil
			}
			return err
		})
	}
	return err
}

// retireOldest retires a pool's oldest response other than spared, and returns
// the pool's size.
func retireOldest(ctx context.Context, tx *sql.Tx, pool, spared string) (int64, error) {
	ids, err := collect(ctx, tx, scanOne[string], "SELECT id FROM responses WHERE expires > 0 AND pool = $1 AND id <> $2 ORDER BY created LIMIT 1", pool, spared)
	if err == nil && len(ids) == 0 {
		err = ErrNoRoom
	}
	if err == nil {
		err = retire(ctx, tx, ids...)
	}
	if err != nil {
		return 0, err
	}
	return responseBytes(ctx, tx, pool)
}

// retire makes responses unreadable, and removes whatever no readable one needs.
func retire(ctx context.Context, tx *sql.Tx, ids ...string) error {
	for _, id := range ids {
		if _, err := tx.ExecContext(ctx, "UPDATE responses SET expires = 0, rest = '' WHERE id = $1", id); err != nil {
			return err
		}
		if err := removeUnneeded(ctx, tx, id); err != nil {
			return err
		}
	}
	return nil
}

// removeUnneeded goes back along a conversation until a turn is still needed.
func removeUnneeded(ctx context.Context, tx *sql.Tx, id string) error {
	for id != "" {
		var pool string
		var size int64
		err := tx.QueryRowContext(ctx, `DELETE FROM responses WHERE id = $1 AND expires = 0
			AND NOT EXISTS (SELECT 1 FROM responses later WHERE later.previous = $1) RETURNING previous, pool, bytes`, id).Scan(&id, &pool, &size)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		if _, err := addResponseBytes(ctx, tx, pool, -size); err != nil {
			return err
		}
	}
	return nil
}

func addResponseBytes(ctx context.Context, tx *sql.Tx, pool string, more int64) (used int64, err error) {
	err = tx.QueryRowContext(ctx, `INSERT INTO response_bytes VALUES ($1, $2)
		ON CONFLICT (pool) DO UPDATE SET bytes = response_bytes.bytes + excluded.bytes RETURNING bytes`, pool, more).Scan(&used)
	return used, err
}

func responseBytes(ctx context.Context, q querier, pool string) (used int64, err error) {
	err = q.QueryRowContext(ctx, "SELECT COALESCE(MAX(bytes), 0) FROM response_bytes WHERE pool = $1", pool).Scan(&used)
	return used, err
}
