package hook

import (
	"path/filepath"

	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

// Recorded returns an Added for each replica that the process which runs the
// commands has recorded as started. It changes nothing.
func (f *Fleet) Recorded() (events []fleet.Event, err error) {
	recorded, err := folder.ReadRecords[hookRecord](filepath.Join(f.folder, folder.HooksFile))
	reader := &Fleet{}
	reader.Report = func(event fleet.Event) { events = append(events, event) }
	for _, record := range recorded.Replicas {
		if secret.RegisterCommand(record.Spec.Command); !record.Disturbed {
			reader.reportLocked(&place{hookRecord: record}, fleet.Event{Kind: fleet.Added})
		}
	}
	return events, err
}

// Reset forgets the replicas after a Run, so that the next reads them afresh.
func (f *Fleet) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all, f.applied = nil, false
	f.seat.Store(nil)
}
