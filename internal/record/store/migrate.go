package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

// ErrNewer reports a store or an export written by a newer muster.
var ErrNewer = errors.New("it was written by a newer muster")

// migrations[i] takes a store from format i to format i+1, in SQL that both
// databases accept. A released migration is never edited. It only adds tables and
// indexes, because the muster before it goes on reading and writing, during a restart
// and after one that failed. Times are microseconds since the Unix epoch.
var migrations = [][]string{{
	// A public_ column is NULL where the public form equals the full one.
	`CREATE TABLE entries (
		id BIGINT PRIMARY KEY,
		at BIGINT NOT NULL,
		pool TEXT NOT NULL,
		kind TEXT NOT NULL,
		credential TEXT NOT NULL,
		rests_on TEXT NOT NULL,
		redacted_by BIGINT NOT NULL,
		salt TEXT NOT NULL,
		digest TEXT NOT NULL,
		public_digest TEXT NOT NULL,
		hash TEXT NOT NULL,
		declared TEXT NOT NULL,
		why TEXT NOT NULL,
		summary TEXT NOT NULL,
		public_declared TEXT,
		public_why TEXT,
		public_summary TEXT,
		data TEXT NOT NULL,
		public_data TEXT)`,
	`CREATE INDEX entries_by_pool ON entries (pool, id)`,
	`CREATE INDEX entries_by_kind ON entries (kind, id)`,
	`CREATE INDEX entries_by_pool_and_kind ON entries (pool, kind, id)`,
	// head is one row. It lets Verify notice entries cut off the end.
	`CREATE TABLE head (id BIGINT NOT NULL, hash TEXT NOT NULL)`,
	`INSERT INTO head VALUES (0, '')`,
	// links is entries.rests_on read backwards.
	`CREATE TABLE links (target BIGINT NOT NULL, source BIGINT NOT NULL, PRIMARY KEY (target, source))`,
	`CREATE TABLE state (pool TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (pool, name))`,
	`CREATE TABLE demand (pool TEXT NOT NULL, at BIGINT NOT NULL, arrivals BIGINT NOT NULL, PRIMARY KEY (pool, at))`,
	// busiest holds the most arrivals in any minute that ends in each hour.
	`CREATE TABLE busiest (pool TEXT NOT NULL, at BIGINT NOT NULL, arrivals BIGINT NOT NULL, PRIMARY KEY (pool, at))`,
	// A response's expires is 0 once only later turns need it.
	`CREATE TABLE responses (
		id TEXT PRIMARY KEY,
		pool TEXT NOT NULL,
		owner TEXT NOT NULL,
		previous TEXT NOT NULL,
		created BIGINT NOT NULL,
		expires BIGINT NOT NULL,
		bytes BIGINT NOT NULL,
		context_bytes BIGINT NOT NULL,
		rest TEXT NOT NULL,
		input TEXT NOT NULL,
		output TEXT NOT NULL)`,
	`CREATE INDEX responses_by_previous ON responses (previous)`,
	`CREATE INDEX responses_by_age ON responses (pool, created) WHERE expires > 0`,
	`CREATE INDEX responses_by_expiry ON responses (expires) WHERE expires > 0`,
	// response_bytes is the sum of each pool's responses.bytes. copyResponses copies both.
	`CREATE TABLE response_bytes (pool TEXT PRIMARY KEY, bytes BIGINT NOT NULL)`,
	`CREATE TABLE tokens (
		id TEXT PRIMARY KEY,
		name TEXT NOT NULL,
		hash TEXT NOT NULL UNIQUE,
		scopes TEXT NOT NULL,
		pool TEXT NOT NULL,
		priority BIGINT NOT NULL,
		concurrency BIGINT NOT NULL,
		rate_per_s DOUBLE PRECISION NOT NULL,
		created BIGINT NOT NULL,
		expires BIGINT NOT NULL,
		revoked BIGINT NOT NULL)`,
	// These three tell of running routers, so no backup or move copies them.
	`CREATE TABLE routers (pool TEXT NOT NULL, name TEXT NOT NULL, heard BIGINT NOT NULL, report TEXT NOT NULL, PRIMARY KEY (pool, name))`,
	`CREATE TABLE leaders (
		pool TEXT PRIMARY KEY,
		term BIGINT NOT NULL,
		router TEXT NOT NULL,
		renewed BIGINT NOT NULL,
		resigned BIGINT NOT NULL,
		renewals BIGINT NOT NULL,
		revision BIGINT NOT NULL,
		orders TEXT NOT NULL)`,
	`CREATE TABLE changes (
		id TEXT PRIMARY KEY,
		pool TEXT NOT NULL,
		term BIGINT NOT NULL,
		asked BIGINT NOT NULL,
		done BIGINT NOT NULL,
		request TEXT NOT NULL,
		shown TEXT NOT NULL,
		bare TEXT NOT NULL,
		aborted TEXT NOT NULL)`,
}, {
	// response_shares is the sum of responses.bytes for each pool and key. It takes the
	// place of response_bytes, which a router that is not upgraded yet still writes.
	`CREATE TABLE response_shares (pool TEXT NOT NULL, owner TEXT NOT NULL, bytes BIGINT NOT NULL, PRIMARY KEY (pool, owner))`,
	`INSERT INTO response_shares SELECT pool, owner, SUM(bytes) FROM responses GROUP BY pool, owner`,
	`CREATE INDEX responses_by_owner ON responses (pool, owner, created) WHERE expires > 0`,
	// A key's row here is the lock on its responses.
	`CREATE TABLE response_owners (owner TEXT PRIMARY KEY)`,
	`CREATE TABLE minutes (pool TEXT NOT NULL, at BIGINT NOT NULL, writer TEXT NOT NULL, figures TEXT NOT NULL, PRIMARY KEY (pool, at, writer))`,
	// key_use has a row for each hour.
	`CREATE TABLE key_use (
		pool TEXT NOT NULL,
		at BIGINT NOT NULL,
		name TEXT NOT NULL,
		requests BIGINT NOT NULL,
		input BIGINT NOT NULL,
		cached BIGINT NOT NULL,
		output BIGINT NOT NULL,
		PRIMARY KEY (pool, at, name))`,
	// work and turns are the shape of the traffic: a row of totals for each minute, and runs of single turns.
	`CREATE TABLE work (
		pool TEXT NOT NULL,
		at BIGINT NOT NULL,
		requests BIGINT NOT NULL,
		input BIGINT NOT NULL,
		shared BIGINT NOT NULL,
		output BIGINT NOT NULL,
		session_time BIGINT NOT NULL,
		PRIMARY KEY (pool, at))`,
	`CREATE TABLE turns (
		pool TEXT NOT NULL,
		at BIGINT NOT NULL,
		writer TEXT NOT NULL,
		place BIGINT NOT NULL,
		size BIGINT NOT NULL,
		turns TEXT NOT NULL,
		PRIMARY KEY (pool, at, writer, place))`,
}}

// Backup, Restore and Move copy these tables. A migration that adds one lists it here.
var (
	threadTables = []string{"entries", "head", "links"}
	otherTables  = []string{"state", "demand", "busiest", "minutes", "key_use", "work", "turns", "tokens"}
)

// migrate brings the store to the last format in one transaction. It writes
// nothing to a store that is current or newer.
func (s *Store) migrate(ctx context.Context, steps [][]string) error {
	return s.advance(ctx, steps, true)
}

// extend is migrate, except that the store keeps the number of its format, so that
// the muster which wrote it can still open it.
func (s *Store) extend(ctx context.Context, steps [][]string) error {
	return s.advance(ctx, steps, false)
}

// SettleFormat ends what OpenBeside began. An older muster can then no longer open the store.
func (s *Store) SettleFormat(ctx context.Context) error { return s.migrate(ctx, migrations) }

func (s *Store) advance(ctx context.Context, steps [][]string, settle bool) error {
	version, err := s.format(ctx, s.db, len(steps))
	if err != nil || version == len(steps) {
		return err
	}
	if err := s.dialect.prepare(ctx, s.db); err != nil {
		return err
	}
	return s.write(ctx, func(tx *sql.Tx) error {
		// Another process may have migrated while this one waited for the lock.
		version, err := s.format(ctx, tx, len(steps))
		if err != nil || version == len(steps) {
			return err
		}
		// The table extended says which format's tables the store has, while that is past its number.
		var extended int
		if _, err := tx.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS extended (format BIGINT NOT NULL)"); err != nil {
			return err
		}
		if err := tx.QueryRowContext(ctx, "SELECT COALESCE(MAX(format), 0) FROM extended").Scan(&extended); err != nil {
			return err
		}
		if err := s.runSteps(ctx, tx, steps, max(version, extended)); err != nil {
			return err
		}
		if !settle && version > 0 {
			_, err := tx.ExecContext(ctx, "INSERT INTO extended SELECT CAST($1 AS BIGINT) WHERE NOT EXISTS (SELECT 1 FROM extended WHERE format = $1)", len(steps))
			return err
		}
		if extended <= len(steps) {
			if _, err := tx.ExecContext(ctx, "DROP TABLE extended"); err != nil {
				return err
			}
		}
		return s.dialect.setVersion(ctx, tx, len(steps))
	})
}

// runSteps runs those that come after the format from.
func (s *Store) runSteps(ctx context.Context, tx *sql.Tx, steps [][]string, from int) error {
	for i := from; i < len(steps); i++ {
		for _, statement := range steps[i] {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return fmt.Errorf("migrate to format %d: %w", i+1, err)
			}
		}
	}
	if from == 1 && !IsPostgres(s.location) {
		if err := padResponses(ctx, tx); err != nil {
			return fmt.Errorf("rewrite the stored responses: %w", err)
		}
	}
	return nil
}

// format returns the store's format version, unless it is past the known one.
func (s *Store) format(ctx context.Context, q querier, known int) (int, error) {
	version, err := s.dialect.version(ctx, q)
	if err == nil && (version > known || version < 0) {
		err = fmt.Errorf("%w (format %d; this one reads up to %d), and was left as it is; upgrade muster", ErrNewer, version, known)
	}
	return version, err
}
