package store

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
)

// writeLock is the advisory lock class of writers: "must" in ASCII.
const writeLock = 0x6d757374

func openPostgres(location string) (*Store, error) {
	settings, err := pgx.ParseConfig(location)
	if err != nil {
		// The parser's error can quote the password, so it is not wrapped.
		return nil, invalid.Errorf("the store's URL cannot be read; write it like postgres://USER:PASSWORD@HOST:5432/DATABASE, with special characters percent-encoded")
	}
	if settings.ConnectTimeout == 0 {
		settings.ConnectTimeout = 5 * time.Second
	}
	db := stdlib.OpenDB(*settings)
	db.SetMaxOpenConns(8)
	db.SetConnMaxIdleTime(5 * time.Minute)
	return newStore(db, postgresDialect{}, secret.MaskURL(location)), nil
}

// postgresFix says what to do about a failure to open a store, where that is known.
func postgresFix(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return map[string]string{
			"3D000": "create the database first, as with `createdb`",
			"3F000": "create the schema that search_path names, and let this user create tables in it",
			"42501": "let this user create and use tables in the schema",
			"28P01": "give the right password in the URL, PGPASSWORD or ~/.pgpass",
		}[refusal.Code]
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return "check the URL, and that PostgreSQL runs there"
	}
	return ""
}

type postgresDialect struct{}

func (postgresDialect) version(ctx context.Context, q querier) (int, error) {
	var exists bool
	err := q.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM pg_tables
		WHERE schemaname = current_schema() AND tablename = 'muster_format')`).Scan(&exists)
	if err != nil || !exists {
		return 0, err
	}
	var version int
	err = q.QueryRowContext(ctx, "SELECT COALESCE(MAX(version), 0) FROM muster_format").Scan(&version)
	return version, err
}

func (postgresDialect) setVersion(ctx context.Context, tx *sql.Tx, version int) error {
	if _, err := tx.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS muster_format (version INTEGER NOT NULL)"); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, "INSERT INTO muster_format VALUES ($1)", version)
	return err
}

func (postgresDialect) prepare(context.Context, *sql.DB) error { return nil }

// bound makes the commit durable whatever the server's default, and keeps
// a router that froze inside a transaction from holding the lock for ever.
// These are set per transaction so that they survive a connection pooler.
func (postgresDialect) bound(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, `SELECT set_config('lock_timeout', $1, true),
		set_config('idle_in_transaction_session_timeout', '60s', true),
		CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`,
		strconv.FormatInt(lockWait.Milliseconds(), 10))
	return err
}

func (postgresDialect) lock(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock($1, hashtext(current_schema()))", writeLock)
	return err
}

func (postgresDialect) purge(ctx context.Context, db *sql.DB) error {
	_, err := db.ExecContext(ctx, "VACUUM entries, changes, state")
	return err
}
