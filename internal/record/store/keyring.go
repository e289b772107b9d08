package store

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

const (
	// keysFolder, in the state folder, has a file for each key that seals secrets.
	keysFolder = "secret-keys"
	keyBytes   = 32
	maxKeys    = 256
)

// keyring holds the keys that seal secrets. They are never written to a store or
// a backup. A key is made only when a secret first needs one.
type keyring struct {
	mu   sync.Mutex
	dir  string // empty keeps them in memory alone
	keys [][]byte
}

// KeepKeysIn names the state folder that keeps the keys to the store's secrets.
// An SQLite store's are beside it already.
func (s *Store) KeepKeysIn(dir string) {
	s.keys.mu.Lock()
	defer s.keys.mu.Unlock()
	s.keys.dir = filepath.Join(dir, keysFolder)
}

// all reads the folder each time, since other processes add to it.
func (r *keyring) all() [][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	files, _ := os.ReadDir(r.dir) // no folder, no keys
	for _, file := range files {
		if key, err := os.ReadFile(filepath.Join(r.dir, file.Name())); err == nil {
			r.holdLocked(key)
		}
	}
	return slices.Clone(r.keys)
}

func (r *keyring) holdLocked(key []byte) {
	if len(key) == keyBytes && len(r.keys) < maxKeys && !slices.ContainsFunc(r.keys, func(held []byte) bool { return bytes.Equal(held, key) }) {
		r.keys = append(r.keys, key)
	}
}

// add holds a key only once it is on disk, so that nothing is sealed with one that a crash would lose.
func (r *keyring) add(keys ...[]byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, key := range keys {
		path := filepath.Join(r.dir, fmt.Sprintf("%.8x", sha256.Sum256(key)))
		if _, err := os.Stat(path); err != nil && r.dir != "" && len(r.keys) < maxKeys {
			err = errors.Join(os.MkdirAll(r.dir, 0o700), SaveFile(path, func(w io.Writer) error {
				_, err := w.Write(key)
				return err
			}))
			if err != nil {
				return fmt.Errorf("keep the key that seals secrets: %w", err)
			}
		}
		r.holdLocked(key)
	}
	return nil
}

// sealingKey returns the key to seal with.
func (r *keyring) sealingKey() ([]byte, error) {
	if keys := r.all(); len(keys) > 0 {
		return keys[0], nil
	}
	key := make([]byte, keyBytes)
	rand.Read(key)
	return key, r.add(key)
}
