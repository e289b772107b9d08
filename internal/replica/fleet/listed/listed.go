// Package listed is the replicas that are given by URL.
package listed

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"muster/internal/replica/fleet"
)

// Fleet is a set of replicas that someone else starts and stops.
type Fleet struct {
	mu      sync.Mutex
	report  func(fleet.Event)
	want    []fleet.Address
	present []fleet.Address
	leaving map[string]bool
}

func (f *Fleet) Run(ctx context.Context, report func(fleet.Event)) error {
	f.Open(report)
	report(fleet.Event{Kind: fleet.Synced})
	<-ctx.Done()
	return nil
}

// Open lets Apply report, for a fleet that has a Run of its own.
func (f *Fleet) Open(report func(fleet.Event)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.report, f.leaving = report, map[string]bool{}
}

func (f *Fleet) Apply(_ context.Context, want fleet.Desired) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.report == nil {
		return fleet.ErrNotRunning
	}
	f.want = want.Addresses
	f.reconcileLocked()
	return nil
}

// reconcileLocked lets a leaving replica finish leaving, even if it is wanted
// again: its drain has begun. It returns once it is gone.
func (f *Fleet) reconcileLocked() {
	for _, address := range f.present {
		if !slices.Contains(f.want, address) && !f.leaving[address.Name] {
			f.leaving[address.Name] = true
			f.report(fleet.Event{Kind: fleet.Leaving, Replica: fleet.Replica{Name: address.Name, URL: address.URL}})
		}
	}
	for _, address := range f.want {
		if f.indexLocked(address.Name) < 0 {
			f.present = append(f.present, address)
			f.report(fleet.Event{Kind: fleet.Added, Replica: fleet.Replica{Name: address.Name, URL: address.URL}})
		}
	}
}

func (f *Fleet) indexLocked(name string) int {
	return slices.IndexFunc(f.present, func(a fleet.Address) bool { return a.Name == name })
}

func (f *Fleet) Has(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.indexLocked(name) >= 0
}

func (f *Fleet) Terminate(_ context.Context, name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.leaving[name] {
		return fmt.Errorf("terminate %s: it is not leaving", name)
	}
	i := f.indexLocked(name)
	f.report(fleet.Event{Kind: fleet.Gone, Replica: fleet.Replica{Name: name, URL: f.present[i].URL}})
	f.present = slices.Delete(f.present, i, i+1)
	delete(f.leaving, name)
	f.reconcileLocked()
	return nil
}

func (f *Fleet) Restart(_ context.Context, name string) error {
	return fmt.Errorf("restart %s: %w: muster did not start it", name, fleet.ErrUnsupported)
}
