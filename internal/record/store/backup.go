package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"muster/internal/base/invalid"
)

// Backup writes the whole store to w as one SQLite file, whichever database
// holds it. It is a consistent reading, and writers go on meanwhile. The file
// is staged in the folder scratch, and nothing reaches w until it is whole.
func (s *Store) Backup(ctx context.Context, w io.Writer, scratch string) error {
	dir, err := stagingFolder(scratch)
	if err != nil {
		return fmt.Errorf("back up the store: %w", err)
	}
	defer os.RemoveAll(dir)
	if err := s.backupThrough(ctx, w, dir); err != nil {
		return fmt.Errorf("back up the store: %w", err)
	}
	return nil
}

func stagingFolder(scratch string) (string, error) {
	if scratch != "" {
		if err := os.MkdirAll(scratch, 0o700); err != nil {
			return "", err
		}
	}
	return os.MkdirTemp(scratch, "staging-")
}

func (s *Store) backupThrough(ctx context.Context, w io.Writer, dir string) error {
	staged, err := Open(ctx, dir)
	if err != nil {
		return err
	}
	err = staged.write(ctx, func(tx *sql.Tx) error { return s.copyInto(ctx, tx, s.keys) })
	if err == nil {
		err = staged.dialect.purge(ctx, staged.db) // leaves everything in the one file
	}
	if err = errors.Join(err, staged.Close()); err != nil {
		return err
	}
	file, err := os.Open(staged.location)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(w, file)
	return err
}

// SaveFile creates a private file from what write gives it. The file appears
// only when it is whole and on disk, and never replaces another.
func SaveFile(path string, write func(io.Writer) error) error {
	if _, err := os.Lstat(path); err == nil {
		return invalid.Errorf("%s already exists; choose another name, or delete it first", path)
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".partial-*")
	if err != nil {
		return invalid.Errorf("%s cannot be created: %w; choose a folder that exists and can be written", path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// Backup is a backup opened for reading. It works on a copy, so the original
// is never migrated or touched.
type Backup struct {
	*Store
	dir string
}

// OpenBackup opens what Store.Backup wrote, staging it in the folder scratch.
func OpenBackup(ctx context.Context, r io.Reader, scratch string) (*Backup, error) {
	dir, err := stagingFolder(scratch)
	if err != nil {
		return nil, fmt.Errorf("read the backup: %w", err)
	}
	s, err := stage(ctx, r, filepath.Join(dir, FileName))
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	return &Backup{s, dir}, nil
}

func stage(ctx context.Context, r io.Reader, path string) (*Store, error) {
	err := SaveFile(path, func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("read the backup: %w", err)
	}
	s, err := openFile(path)
	if err != nil {
		return nil, err
	}
	version, err := s.format(ctx, s.db, len(migrations))
	if err == nil && version == 0 || IsDamaged(err) {
		err = ErrDamaged
	}
	if err != nil {
		return nil, errors.Join(invalid.Errorf("the file cannot be read as a backup: %w", err), s.Close())
	}
	return s.ready(ctx)
}

// Close closes the backup and removes its copy.
func (b *Backup) Close() error { return errors.Join(b.Store.Close(), os.RemoveAll(b.dir)) }
