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
			s.shrink(ctx, pool, "", limits.Bytes))
	}
	if err = errors.Join(err, s.emptyLog(ctx)); err != nil {
		return fmt.Errorf("remove old responses: %w", err)
	}
	return nil
}

// emptyLog empties SQLite's write-ahead log, which holds old pages; the file's own
// are overwritten with zeros. Writers wait while it does, so it soon gives way to a
// long reader, such as a backup.
func (s *Store) emptyLog(ctx context.Context) error {
	if IsPostgres(s.location) {
		return nil
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	// It is not cancelled, so that the connection gets its usual patience back.
	_, err := s.db.ExecContext(context.WithoutCancel(ctx),
		fmt.Sprintf("PRAGMA busy_timeout = 250; PRAGMA wal_checkpoint(TRUNCATE); PRAGMA busy_timeout = %d", lockWait.Milliseconds()))
	return err
}

// retireAll takes a lock only if there is something to do.
func (s *Store) retireAll(ctx context.Context, condition string, args ...any) error {
	query := fmt.Sprintf("SELECT id, owner FROM responses WHERE expires > 0 AND %s LIMIT %d", condition, sweepBatch)
	for {
		due, err := collect(ctx, s.db, func(rows *sql.Rows) (r Response, err error) {
			err = rows.Scan(&r.ID, &r.Owner)
			return r, err
		}, query, args...)
		if err != nil || len(due) == 0 {
			return err
		}
		byOwner := map[string][]string{}
		for _, r := range due {
			byOwner[r.Owner] = append(byOwner[r.Owner], r.ID)
		}
		for owner, ids := range byOwner {
			if err := s.writeResponses(ctx, owner, func(tx *sql.Tx) error { return retire(ctx, tx, ids...) }); err != nil {
				return err
			}
		}
	}
}

// shrink brings a pool within limit, as far as it can without retiring spared.
func (s *Store) shrink(ctx context.Context, pool, spared string, limit int64) error {
	used, err := responseBytes(ctx, s.db, pool)
	for err == nil && used > limit {
		var owner string
		if owner, err = largestHolder(ctx, s.db, pool); err == nil {
			err = s.writeResponses(ctx, owner, func(tx *sql.Tx) (err error) {
				if used, err = giveWay(ctx, tx, pool, owner, spared, limit); errors.Is(err, ErrNoRoom) {
					used, err = 0, nil // what did go stays gone
				}
				return err
			})
		}
	}
	if errors.Is(err, ErrNoRoom) { // conversations that moved to other pools hold the rest
		return nil
	}
	return err
}

// giveWay retires owner's oldest responses, up to a batch, for as long as the pool
// is over limit and no key holds more of it. It returns the pool's size, or
// ErrNoRoom if only spared is left to retire.
func giveWay(ctx context.Context, tx *sql.Tx, pool, owner, spared string, limit int64) (int64, error) {
	for n := 0; ; n++ {
		used, err := responseBytes(ctx, tx, pool)
		if err != nil || used <= limit || n == sweepBatch {
			return used, err
		}
		if largest, err := largestHolder(ctx, tx, pool); err != nil || largest != owner {
			return used, err
		}
		ids, err := collect(ctx, tx, scanOne[string],
			"SELECT id FROM responses WHERE expires > 0 AND pool = $1 AND owner = $2 AND id <> $3 ORDER BY created LIMIT 1", pool, owner, spared)
		if err == nil && len(ids) == 0 {
			err = ErrNoRoom
		}
		if err == nil {
			err = retire(ctx, tx, ids...)
		}
		if err != nil {
			return used, err
		}
	}
}

// largestHolder returns the key that holds most of a pool's bytes, among those
// with a response to retire, or ErrNoRoom.
func largestHolder(ctx context.Context, q querier, pool string) (owner string, err error) {
	err = q.QueryRowContext(ctx, `SELECT owner FROM response_shares s WHERE pool = $1
		AND (SELECT MIN(created) FROM responses r WHERE r.expires > 0 AND r.pool = s.pool AND r.owner = s.owner) IS NOT NULL
		ORDER BY bytes DESC, owner LIMIT 1`, pool).Scan(&owner)
	if errors.Is(err, sql.ErrNoRows) {
		err = ErrNoRoom
	}
	return owner, err
}

// retire makes responses unreadable, and removes whatever no readable one needs.
func retire(ctx context.Context, tx *sql.Tx, ids ...string) error {
	for _, id := range ids {
		if _, err := tx.ExecContext(ctx, "UPDATE responses SET expires = 0, rest = $2 WHERE id = $1", id, blanks); err != nil {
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
		var pool, owner string
		var size int64
		err := tx.QueryRowContext(ctx, `DELETE FROM responses WHERE id = $1 AND expires = 0
			AND NOT EXISTS (SELECT 1 FROM responses later WHERE later.previous = $1) RETURNING previous, pool, owner, bytes`, id).Scan(&id, &pool, &owner, &size)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		if err := addToShare(ctx, tx, pool, owner, -size); err != nil {
			return err
		}
	}
	return nil
}

func addToShare(ctx context.Context, tx *sql.Tx, pool, owner string, more int64) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO response_shares VALUES ($1, $2, $3)
		ON CONFLICT (pool, owner) DO UPDATE SET bytes = response_shares.bytes + excluded.bytes`, pool, owner, more)
	return err
}

func responseBytes(ctx context.Context, q querier, pool string) (used int64, err error) {
	err = q.QueryRowContext(ctx, "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM response_shares WHERE pool = $1 AND bytes > 0", pool).Scan(&used)
	return used, err
}
