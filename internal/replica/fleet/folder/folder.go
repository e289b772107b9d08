// Package folder is what a pool keeps in the state folder about the replicas that
// muster starts: their logs, and the records by which the next muster finds them.
package folder

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"muster/internal/record/store"
)

// LockFile is what a server holds locked in its state folder.
const LockFile = "serve.lock"

// State is the one that holds a pool's folder.
func State(folder string) string { return filepath.Dir(filepath.Dir(folder)) }

// Served reports whether a server holds the state folder of a pool's folder.
func Served(folder string) bool {
	lock, err := os.Open(filepath.Join(State(folder), LockFile))
	if err != nil {
		return false
	}
	defer lock.Close()
	return errors.Is(syscall.Flock(int(lock.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// Of holds a pool's logs and its fleet's records.
func Of(dir, pool string) string {
	if whole, err := filepath.Abs(dir); err == nil {
		dir = whole
	}
	return filepath.Join(dir, "replicas", cmp.Or(pool, store.DefaultPool))
}

func Same(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
