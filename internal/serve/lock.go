package serve

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"muster/internal/base/invalid"
	"muster/internal/replica/fleet/folder"
	"muster/internal/serve/api"
	"muster/internal/serve/handover"
)

// lockFolder makes this the only server of a state folder. The kernel drops the
// lock at any death, so a crash leaves nothing to clean up.
func lockFolder(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, invalid.Errorf("cannot make the state folder: %w; choose another with --dir", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, folder.LockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, invalid.Errorf("cannot write in the state folder: %w; choose another with --dir", err)
	}
	err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		return file, nil
	}
	file.Close()
	if !errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, fmt.Errorf("lock the state folder %s: %w", dir, err)
	}
	who := "another muster"
	if other, err := api.Find(dir); err == nil {
		who = fmt.Sprintf("another muster (pid %d, at %s)", other.PID, other.ListenURL)
	}
	return nil, fmt.Errorf("%s is already serving from the state folder %s; stop it, or give this one its own with --dir", who, dir)
}

// IsServed reports whether any process of a server still holds the state folder.
func IsServed(dir string) bool { return folder.Served(folder.Of(dir, "")) }

// listen opens the port that the flag names, beside those that the last process will close.
func listen(flag, address string, beside []*os.File) (*handover.Port, error) {
	listener, err := handover.Listen(address, beside...)
	switch {
	case err == nil:
		return listener, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is already in use; stop what listens there, or choose another address with --%s", address, flag)
	default:
		return nil, invalid.Errorf("cannot listen on %s: %w; give --%s an address of this machine", address, err, flag)
	}
}
