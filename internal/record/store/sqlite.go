package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
)

// FileName is the SQLite store's name inside the state folder.
const FileName = "muster.db"

// lockWait is how long a write waits for another process's lock.
const lockWait = 10 * time.Second

func openFolder(dir string) (*Store, error) {
	if strings.Contains(dir, "://") {
		return nil, invalid.Errorf("store %s: give a folder or a postgres:// URL", secret.MaskURL(dir))
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("make the state folder: %w; choose another with --dir", err)
	}
	s, err := openFile(filepath.Join(dir, FileName))
	if err == nil {
		s.KeepKeysIn(dir)
	}
	return s, err
}

func openFile(path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("open the store: %w", err)
	}
	// SQLite would create the file readable by everyone. An existing one is not
	// opened here: closing it would drop this process's locks on it.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("create the store: %w", err)
	}
	settings := url.Values{
		"_txlock": {"immediate"},
		"_pragma": {
			fmt.Sprintf("busy_timeout(%d)", lockWait.Milliseconds()),
			"synchronous(FULL)",
			"fullfsync(1)",     // macOS's plain fsync stops at the drive's cache
			"secure_delete(1)", // a redacted secret must not linger in a free page
		},
	}
	source := url.URL{Scheme: "file", Path: path, RawQuery: settings.Encode()}
	db, err := sql.Open("sqlite", source.String())
	if err != nil {
		return nil, fmt.Errorf("open the store %s: %w", path, err)
	}
	db.SetMaxOpenConns(8)
	return newStore(db, sqliteDialect{}, path), nil
}

type sqliteDialect struct{}

func (sqliteDialect) version(ctx context.Context, q querier) (int, error) {
	var version int
	err := q.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version)
	return version, err
}

// ErrDamaged reports a file that SQLite cannot read as a store.
var ErrDamaged = errors.New("it is damaged, or is not a muster store")

// IsDamaged reports whether an error came from a damaged SQLite file.
func IsDamaged(err error) bool {
	return errors.Is(err, ErrDamaged) || hasCode(err, sqlite3.SQLITE_NOTADB) || hasCode(err, sqlite3.SQLITE_CORRUPT)
}

func (sqliteDialect) setVersion(ctx context.Context, tx *sql.Tx, version int) error {
	_, err := tx.ExecContext(ctx, fmt.Sprintf("PRAGMA user_version = %d", version))
	return err
}

// prepare turns on the write-ahead log, so that readers never wait for a
// writer. SQLite does not wait for the lock that this takes, hence the loop.
func (sqliteDialect) prepare(ctx context.Context, db *sql.DB) error {
	for deadline := time.Now().Add(lockWait); ; time.Sleep(10 * time.Millisecond) {
		_, err := db.ExecContext(ctx, "PRAGMA journal_mode = WAL")
		if !hasCode(err, sqlite3.SQLITE_BUSY) || time.Now().After(deadline) {
			return err
		}
	}
}

// lock has nothing to do: transactions begin immediate.
func (sqliteDialect) lock(context.Context, *sql.Tx) error { return nil }

func (sqliteDialect) bound(context.Context, *sql.Tx) error { return nil }

func (sqliteDialect) purge(ctx context.Context, db *sql.DB) error {
	var busy, frames, moved int
	if err := db.QueryRowContext(ctx, "PRAGMA wal_checkpoint(TRUNCATE)").Scan(&busy, &frames, &moved); err != nil {
		return err
	}
	if busy != 0 {
		return errors.New("another process is reading the store")
	}
	return nil
}

func hasCode(err error, code int) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && failure.Code()&0xff == code
}
