// Package store keeps what outlives a process: the thread, tokens, the
// operator's intent and the demand curve. It is written once for SQLite (the
// default, a file in the state folder) and PostgreSQL. Every write is on disk
// when it returns, and several processes may hold one store.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// ErrNotFound reports that the store has no such entry, token or state.
var ErrNotFound = errors.New("not found")

// Store is an open store. It is safe for concurrent use.
type Store struct {
	Thread
	location string
	// turn queues this process's writers, which would otherwise poll the
	// database's lock against each other.
	turn chan struct{}
	// responseTurns bounds the writers of responses, so that clients never take
	// every connection, or make a long queue for turn.
	responseTurns chan struct{}
	keys          *keyring
	share         keyShare
}

// dialect is all that differs between SQLite and PostgreSQL.
type dialect interface {
	// version returns the store's format version, 0 for an empty database.
	version(ctx context.Context, q querier) (int, error)
	setVersion(ctx context.Context, tx *sql.Tx, version int) error
	// prepare readies a database that is about to be migrated.
	prepare(ctx context.Context, db *sql.DB) error
	// lock keeps every other writer out until tx ends.
	lock(ctx context.Context, tx *sql.Tx) error
	// bound limits how long tx may wait for a lock or hold one, and makes it durable.
	bound(ctx context.Context, tx *sql.Tx) error
	// purge removes overwritten rows from the database's files.
	purge(ctx context.Context, db *sql.DB) error
}

// querier is a database or a transaction.
type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// IsPostgres reports whether location is a PostgreSQL URL rather than a folder.
func IsPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}

// Open opens the store in a state folder or at a PostgreSQL URL, creating and
// migrating it as needed. A store from a newer muster is refused with ErrNewer
// and left untouched.
func Open(ctx context.Context, location string) (*Store, error) {
	s, err := connect(location)
	if err != nil {
		return nil, err
	}
	return s.ready(ctx)
}

// OpenBeside is Open for a store that a running server uses. That may be an older
// muster, which can still open the store afterwards, until Open or SettleFormat.
func OpenBeside(ctx context.Context, location string) (*Store, error) {
	s, err := connect(location)
	if err != nil {
		return nil, err
	}
	return s.unless(s.extend(ctx, migrations))
}

func connect(location string) (*Store, error) {
	if IsPostgres(location) {
		return openPostgres(location)
	}
	return openFolder(location)
}

func newStore(db *sql.DB, d dialect, location string) *Store {
	return &Store{Thread: Thread{db: db, dialect: d}, location: location, turn: make(chan struct{}, 1), responseTurns: make(chan struct{}, 4), keys: new(keyring)}
}

// ready migrates the store, and closes it if that fails.
func (s *Store) ready(ctx context.Context) (*Store, error) {
	return s.unless(s.migrate(ctx, migrations))
}

// unless returns the store, or closes it and explains why it could not be migrated.
func (s *Store) unless(err error) (*Store, error) {
	if IsDamaged(err) {
		err = fmt.Errorf("%w (%w); `muster restore FILE` puts a backup in its place", ErrDamaged, err)
	} else if fix := postgresFix(err); fix != "" {
		err = fmt.Errorf("%w; %s", err, fix)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open the store %s: %w", s.location, err), s.Close())
	}
	return s, nil
}

// Close releases the store's connections.
func (s *Store) Close() error { return s.db.Close() }

// Location names the store for people: its file, or its URL without a password.
func (s *Store) Location() string { return s.location }

// write runs change in one transaction that no other writer overlaps.
func (s *Store) write(ctx context.Context, change func(*sql.Tx) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return s.transact(ctx, func(tx *sql.Tx) error {
		if err := s.dialect.lock(ctx, tx); err != nil {
			return err
		}
		return change(tx)
	})
}

// transact runs change in one transaction, which takes its own locks.
func (s *Store) transact(ctx context.Context, change func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // does nothing after Commit
	if err := s.dialect.bound(ctx, tx); err != nil {
		return err
	}
	if err := change(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// exec writes one statement.
func (s *Store) exec(ctx context.Context, statement string, args ...any) error {
	return s.write(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, statement, args...)
		return err
	})
}

// collect runs a query and scans each of its rows.
func collect[T any](ctx context.Context, q querier, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		one, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

func scanOne[T any](rows *sql.Rows) (T, error) {
	var value T
	err := rows.Scan(&value)
	return value, err
}
