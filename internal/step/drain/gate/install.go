package gate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"muster/internal/base/invalid"
)

// Install copies the running binary to path, for anyone to run. muster's own
// image has no cp. The file appears whole or not at all.
func Install(path string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return invalid.Errorf("%s is not a plain file; name the copy itself, such as /gate/muster", path)
	}
	copied, err := os.CreateTemp(filepath.Dir(path), ".muster-")
	if err != nil {
		return invalid.Errorf("cannot write %s: %w; name a file in a folder that exists and is writable", path, err)
	}
	defer os.Remove(copied.Name())
	if err = errors.Join(copySelf(copied), copied.Chmod(0o755), copied.Close()); err == nil {
		err = os.Rename(copied.Name(), path)
	}
	if err != nil {
		return fmt.Errorf("copy muster to %s: %w", path, err)
	}
	return nil
}

func copySelf(to io.Writer) error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := os.Open(path)
	if err != nil {
		return err
	}
	defer self.Close()
	_, err = io.Copy(to, self)
	return err
}
