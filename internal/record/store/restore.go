package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"muster/internal/base/invalid"
)

// Restored is the Data of the entry that records a restore.
type Restored struct {
	// Backup is the head that the thread went back to, and Replaced the one that it had.
	Backup   Head `json:"backup"`
	Replaced Head `json:"replaced"`
	// KeptPath is a backup of the store as it was, unless its thread was empty.
	KeptPath string `json:"kept_path,omitempty"`
}

// Restore replaces the thread with a backup's, in one transaction, so it is
// safe while serving. Nothing is lost or brought back from the dead: the store
// as it was is first saved in the folder dir, entries redacted since are
// redacted again, and of the backup's tokens, state and demand only what the
// store lacks is added, so a revoked token stays revoked.
func (s *Store) Restore(ctx context.Context, backup *Backup, dir string, by Actor, why string) (Entry, error) {
	verified, err := backup.Verify(ctx)
	if err != nil {
		return Entry{}, invalid.Errorf("the backup was not restored, since %w", err)
	}
	var record Entry
	err = s.write(ctx, func(tx *sql.Tx) error {
		restored := Restored{Backup: verified.Head}
		if err := s.keep(ctx, tx, dir, &restored); err != nil {
			return err
		}
		redacted, err := collect(ctx, tx, scanOne[string], "SELECT hash FROM entries WHERE redacted_by <> 0 ORDER BY id")
		if err != nil {
			return err
		}
		if err := backup.copyInto(ctx, tx, s.keys); err != nil {
			return err
		}
		record, err = appendIn(ctx, tx, Entry{Kind: KindStore, Actor: by, Why: why, Summary: restored.summary(), Data: Encode(restored)})
		if err != nil {
			return err
		}
		return s.redactAgain(ctx, tx, redacted, by)
	})
	if err != nil {
		return Entry{}, fmt.Errorf("restore the backup: %w", err)
	}
	return record, nil
}

// keep saves the store that tx is about to change.
func (s *Store) keep(ctx context.Context, tx *sql.Tx, dir string, restored *Restored) (err error) {
	if restored.Replaced, err = head(ctx, tx); err != nil || restored.Replaced.ID == 0 {
		return err
	}
	restored.KeptPath = filepath.Join(dir, "before-restore-"+timestamp()+".db")
	return SaveFile(restored.KeptPath, func(w io.Writer) error { return s.Backup(ctx, w, dir) })
}

func timestamp() string { return time.Now().UTC().Format("20060102-150405.000") }

func (r Restored) summary() string {
	text := fmt.Sprintf("Restored a backup of the thread up to entry %d.", r.Backup.ID)
	if r.KeptPath != "" {
		text += fmt.Sprintf(" The thread that it replaced, up to entry %d, is kept in %s.", r.Replaced.ID, r.KeptPath)
	}
	return text
}

func (s *Store) redactAgain(ctx context.Context, tx *sql.Tx, hashes []string, by Actor) error {
	for _, hash := range hashes {
		revived, err := collect(ctx, tx, s.scan, s.selection()+" WHERE hash = $1 AND redacted_by = 0", hash)
		if err != nil {
			return err
		}
		for _, e := range revived {
			record, err := appendIn(ctx, tx, redactionOf(e, by, "it had been redacted before the restore"))
			if err != nil {
				return err
			}
			if err := erase(ctx, tx, e.ID, record.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

func appendIn(ctx context.Context, tx *sql.Tx, e Entry) (Entry, error) {
	d, err := newDraft(e)
	if err != nil {
		return Entry{}, err
	}
	return d.insert(ctx, tx)
}

// SetAside renames a state folder's damaged store, so that a backup can be
// restored in its place, and returns the new name. Nothing may have it open.
func SetAside(dir string) (string, error) {
	aside := filepath.Join(dir, "damaged-"+timestamp()+".db")
	for _, suffix := range []string{"-wal", "-shm", ""} {
		err := os.Rename(filepath.Join(dir, FileName+suffix), aside+suffix)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("set the damaged store aside: %w", err)
		}
	}
	return aside, nil
}
