// Package fleettest runs a fleet for a test, and keeps its events.
package fleettest

import (
	"context"
	"slices"
	"sync"
	"testing"

	"muster/internal/replica/fleet"
	"muster/internal/testkit"
)

// Script is an engine written in shell. Its port is $0, and args follow.
func Script(text string, args ...string) fleet.Spec {
	return fleet.Spec{Command: append([]string{"sh", "-c", text, "{port}"}, args...)}
}

var Sleeper = Script(`exec sleep 300`)

// Harness runs a fleet and keeps its events.
type Harness struct {
	fleet.Fleet
	t *testing.T
	// Leave ends Run and leaves the replicas running, as muster's death would.
	Leave func()

	mu     sync.Mutex
	events []fleet.Event
}

// Run runs f until the test ends, and returns once it has synced.
func Run(t *testing.T, f fleet.Fleet) *Harness {
	t.Helper()
	h := &Harness{Fleet: f, t: t}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := f.Run(ctx, h.record); err != nil {
			t.Error(err)
		}
	})
	h.Leave = func() { cancel(); wg.Wait() }
	t.Cleanup(func() {
		if ctx.Err() == nil {
			// The test's context has ended, so this kills at once.
			if err := f.Stop(t.Context()); err != nil {
				t.Error(err)
			}
		}
		h.Leave()
	})
	h.Next(fleet.Synced, "")
	return h
}

func (h *Harness) record(event fleet.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, event)
}

// Take removes and returns the first such event, if there is one.
func (h *Harness) Take(kind fleet.EventKind, name string) (event fleet.Event, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.events, func(e fleet.Event) bool { return e.Kind == kind && e.Replica.Name == name })
	if i < 0 {
		return fleet.Event{}, false
	}
	event, h.events = h.events[i], slices.Delete(slices.Clone(h.events), i, i+1)
	return event, true
}

func (h *Harness) Next(kind fleet.EventKind, name string) (event fleet.Event) {
	h.t.Helper()
	testkit.Eventually(h.t, name+" to be "+string(kind), func() (ok bool) {
		event, ok = h.Take(kind, name)
		return ok
	})
	return event
}

func (h *Harness) Want(spec fleet.Spec, count int, victims ...string) {
	h.t.Helper()
	if err := h.Apply(h.t.Context(), fleet.Desired{Groups: []fleet.Group{{Spec: spec, Count: count}}, Victims: victims}); err != nil {
		h.t.Fatal(err)
	}
}

// Reported returns the replicas of every such event so far.
func (h *Harness) Reported(kind fleet.EventKind) (urls, names []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.events {
		if e.Kind == kind {
			urls, names = append(urls, e.Replica.URL), append(names, e.Replica.Name)
		}
	}
	return urls, names
}

func (h *Harness) WantHosts(addresses []fleet.Address, groups ...fleet.Group) {
	h.t.Helper()
	if err := h.Apply(h.t.Context(), fleet.Desired{Groups: groups, Addresses: addresses}); err != nil {
		h.t.Fatal(err)
	}
}
