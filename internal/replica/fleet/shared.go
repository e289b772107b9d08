package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"muster/internal/base/secret"
)

// Shared is a Fleet that keeps a record of what runs where, which the routers
// of a pool must have in common. Call its methods one at a time, after Synced.
// A nil record leaves the fleet with what it knows.
type Shared interface {
	Fleet
	// Follow reports the replicas as the leader's record has them. The fleet
	// then starts and stops nothing, and must not be given an Apply.
	Follow(record json.RawMessage) error
	// Lead is Follow, after which the fleet acts again until the seat is lost.
	Lead(record json.RawMessage, seat Seat) error
}

// Seat is a router's right to act on the replicas.
type Seat interface {
	// Context ends when the seat is lost, and before the context of Run does.
	Context() context.Context
	// Err is asked before each action.
	Err() error
	// Keep stores the record for the other routers. It fails only if the seat is lost.
	Keep(record json.RawMessage) error
}

var errFollowing = errors.New("only the leader starts and stops replicas")

// Follow does nothing for replicas that the intent or a DNS name describes in full.
func (f *local) Follow(record json.RawMessage) error { return f.Lead(record, nil) }

func (f *local) Lead(record json.RawMessage, seat Seat) error {
	if f.hooked == nil {
		return nil
	}
	var theirs records[hookRecord]
	if record != nil {
		if err := json.Unmarshal(record, &theirs); err != nil {
			return fmt.Errorf("read the record of running replicas: %w", err)
		}
		if theirs.Format > recordFormat {
			return fmt.Errorf("the record of running replicas was stored by a newer muster (format %d); upgrade this one", theirs.Format)
		}
	}
	f.hooked.handOver(theirs.Replicas, record != nil, seat)
	return nil
}

// handOver drops whatever this router had begun in an earlier term.
func (f *hooked) handOver(theirs []hookRecord, recorded bool, seat Seat) {
	f.seat.Store(new(Seat))
	f.mu.Lock()
	f.applied = false
	var endStarts []func()
	for _, p := range f.all {
		if p.endStart != nil {
			endStarts, p.endStart = append(endStarts, p.endStart), nil
		}
	}
	f.mu.Unlock()
	for _, endStart := range endStarts {
		endStart()
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if !recorded {
		for _, p := range f.all {
			theirs = append(theirs, p.hookRecord)
		}
	}
	f.mirrorLocked(theirs)
	if recorded {
		f.saveLocked() // The file lets `muster logs` mask secrets, and the store be moved.
	}
	f.seat.Store(&seat)
}

func (f *hooked) mirrorLocked(theirs []hookRecord) {
	var all []*place
	stays := map[string]bool{}
	for _, record := range theirs {
		secret.RegisterCommand(record.Spec.Command)
		all = append(all, &place{hookRecord: record, occupied: !record.Disturbed})
		if p := f.findLocked(record.Name); p != nil && p.occupied && !p.Disturbed && !record.Disturbed {
			stays[p.Name] = p.URL == record.URL && p.Spec.Version() == record.Spec.Version()
		}
	}
	for _, p := range f.all {
		if p.occupied && !stays[p.Name] {
			f.reportLocked(p, Event{Kind: Gone})
		}
	}
	for _, p := range all {
		if was := f.findLocked(p.Name); p.occupied && (!stays[p.Name] || was.leaving) {
			f.reportLocked(p, Event{Kind: Added})
		}
	}
	f.all = all
}

// command runs one of the operator's commands, unless or until the seat is lost.
func (f *hooked) command(ctx context.Context, what string, argv []string, record hookRecord) error {
	if err := f.unseated(); err != nil {
		return err
	}
	if seat := f.seat.Load(); seat != nil && *seat != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc((*seat).Context(), cancel)()
	}
	if f.seat.Load() == nil && f.original != "" && served(f.original) {
		return fmt.Errorf("its %s command was not run: this state folder is a copy of %s, whose muster runs these replicas", what, stateFolder(f.original))
	}
	return f.hooks.run(ctx, what, argv, record, f.engine.Key, f.log(record))
}

// unseated says why this router may not act, or is nil.
func (f *hooked) unseated() error {
	switch seat := f.seat.Load(); {
	case seat == nil:
		return nil
	case *seat == nil:
		return errFollowing
	default:
		return (*seat).Err()
	}
}

// lostLocked says why what was begun on p may not be finished, or is nil.
func (f *hooked) lostLocked(p *place) error {
	if f.seat.Load() != nil && f.findLocked(p.Name) != p { // It is of an earlier term.
		return errFollowing
	}
	return f.unseated()
}

// share keeps a leader's record in the store.
func (f *hooked) share(file records[hookRecord]) {
	if seat := f.seat.Load(); seat != nil && *seat != nil {
		file.Format = recordFormat
		// Plain data always encodes. And a lost seat stops the commands that the record would tell of.
		record, _ := json.Marshal(file)
		_ = (*seat).Keep(record)
	}
}
