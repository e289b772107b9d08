package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// listed is a set of replicas that someone else starts and stops.
type listed struct {
	mu      sync.Mutex
	report  func(Event)
	want    []Address
	present []Address
	leaving map[string]bool
}

func (f *listed) run(ctx context.Context, report func(Event)) error {
	f.open(report)
	report(Event{Kind: Synced})
	<-ctx.Done()
	return nil
}

func (f *listed) open(report func(Event)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.report, f.leaving = report, map[string]bool{}
}

func (f *listed) apply(want Desired) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.report == nil {
		return errNotRunning
	}
	f.want = want.Addresses
	f.reconcileLocked()
	return nil
}

// reconcileLocked lets a leaving replica finish leaving, even if it is wanted
// again: its drain has begun. It returns once it is gone.
func (f *listed) reconcileLocked() {
	for _, address := range f.present {
		if !slices.Contains(f.want, address) && !f.leaving[address.Name] {
			f.leaving[address.Name] = true
			f.report(Event{Kind: Leaving, Replica: Replica{Name: address.Name, URL: address.URL}})
		}
	}
	for _, address := range f.want {
		if f.indexLocked(address.Name) < 0 {
			f.present = append(f.present, address)
			f.report(Event{Kind: Added, Replica: Replica{Name: address.Name, URL: address.URL}})
		}
	}
}

func (f *listed) indexLocked(name string) int {
	return slices.IndexFunc(f.present, func(a Address) bool { return a.Name == name })
}

func (f *listed) has(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.indexLocked(name) >= 0
}

func (f *listed) terminate(_ context.Context, name string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.leaving[name] {
		return fmt.Errorf("terminate %s: it is not leaving", name)
	}
	i := f.indexLocked(name)
	f.report(Event{Kind: Gone, Replica: Replica{Name: name, URL: f.present[i].URL}})
	f.present = slices.Delete(f.present, i, i+1)
	delete(f.leaving, name)
	f.reconcileLocked()
	return nil
}

func (f *listed) restart(_ context.Context, name string) error {
	return fmt.Errorf("restart %s: %w: muster did not start it", name, ErrUnsupported)
}
