package child

import (
	"path/filepath"

	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

// Recorded returns the children as the process that tends them has recorded them:
// an Added for each that runs, and a Down for each that does not. It changes nothing.
func (f *Fleet) Recorded() (events []fleet.Event, err error) {
	recorded, err := folder.ReadRecords[childRecord](filepath.Join(f.folder, folder.ChildrenFile))
	reader := &Fleet{gpus: f.gpus}
	reader.Report = func(event fleet.Event) { events = append(events, event) }
	for _, record := range recorded.Replicas {
		secret.RegisterCommand(record.Spec.Command)
		switch c := (&child{childRecord: record, adopted: true}); {
		case record.Process.alive():
			reader.reportLocked(c, fleet.Event{Kind: fleet.Added})
		case record.Port != 0:
			reader.reportLocked(c, fleet.Event{Kind: fleet.Down, Evidence: "ended"})
		}
	}
	return events, err
}

// Reset forgets the children after a Run, so that the next adopts them afresh.
func (f *Fleet) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all, f.dormant, f.strays, f.applied = nil, nil, nil, false
}
