package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"muster/internal/base/secret"
)

// The records let the next muster find what this one started. They are files
// and not rows, because they belong to this machine, hold commands with their
// secrets, and must be writable while the store is locked.
const (
	childrenFile = "children.json"
	hooksFile    = "hooks.json"
	recordFormat = 1
)

// records is a fleet's file.
type records[T any] struct {
	Format int `json:"format"`
	// Home is the folder in which they were written, by which a copy knows itself.
	Home string `json:"home,omitempty"`
	// Named counts the names given out, so that none is used twice.
	Named    int `json:"named,omitempty"`
	Replicas []T `json:"replicas"`
}

// readRecords returns no records if there is no file.
func readRecords[T any](path string) (records[T], error) {
	var read records[T]
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return read, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &read)
	}
	switch {
	case err != nil:
		return read, fmt.Errorf("read the record of running replicas: %w; stop any engine that an earlier muster left running, then delete %s", err, path)
	case read.Format > recordFormat:
		return read, fmt.Errorf("%s was written by a newer muster (format %d); upgrade this one", path, read.Format)
	}
	return read, nil
}

// write replaces the file in one step, readable by its owner only.
func (r records[T]) write(path string) error {
	r.Format = recordFormat
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	// Without the sync, a power cut could leave an empty file that stops the next start.
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// registerRecordedSecrets lets a process other than the server mask the
// secrets of the recorded commands.
func registerRecordedSecrets(folder string) {
	type withSpec struct {
		Spec Spec `json:"spec"`
	}
	for _, file := range []string{childrenFile, hooksFile} {
		read, _ := readRecords[withSpec](filepath.Join(folder, file)) // The patterns still apply.
		for _, replica := range read.Replicas {
			secret.RegisterCommand(replica.Spec.Command)
		}
	}
}
