package folder

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
)

// The records let the next muster find what this one started. They are files
// and not rows, because they belong to this machine, hold commands with their
// secrets, and must be writable while the store is locked.
const (
	ChildrenFile = "children.json"
	HooksFile    = "hooks.json"
	RecordFormat = 1
)

// Records is a fleet's file.
type Records[T any] struct {
	Format int `json:"format"`
	// Home is the folder in which they were written, by which a copy knows itself.
	Home string `json:"home,omitempty"`
	// Named counts the names given out, so that none is used twice.
	Named    int `json:"named,omitempty"`
	Replicas []T `json:"replicas"`
}

// ReadRecords returns no records if there is no file.
func ReadRecords[T any](path string) (Records[T], error) {
	var read Records[T]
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
	case read.Format > RecordFormat:
		return read, fmt.Errorf("%s was written by a newer muster (format %d); upgrade this one", path, read.Format)
	}
	return read, nil
}

// Write replaces the file in one step, readable by its owner only.
func (r Records[T]) Write(path string) error {
	r.Format = RecordFormat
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
		Spec fleet.Spec `json:"spec"`
	}
	for _, file := range []string{ChildrenFile, HooksFile} {
		read, _ := ReadRecords[withSpec](filepath.Join(folder, file)) // The patterns still apply.
		for _, replica := range read.Replicas {
			secret.RegisterCommand(replica.Spec.Command)
		}
	}
}

func RecordTrouble(err error) fleet.Event {
	event := fleet.Event{Kind: fleet.Trouble, Topic: "records"}
	if err != nil {
		event.Evidence = fmt.Sprintf("the running replicas cannot be recorded, so a restart of muster may have to start them anew: %v", err)
	}
	return event
}
