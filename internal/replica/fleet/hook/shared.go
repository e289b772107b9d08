package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

var errFollowing = errors.New("only the leader starts and stops replicas")

// Lead is fleet.Shared's, and Follow if there is no seat.
func (f *Fleet) Lead(record json.RawMessage, seat fleet.Seat) error {
	var theirs folder.Records[hookRecord]
	if record != nil {
		if err := json.Unmarshal(record, &theirs); err != nil {
			return fmt.Errorf("read the record of running replicas: %w", err)
		}
		if theirs.Format > folder.RecordFormat {
			return fmt.Errorf("the record of running replicas was stored by a newer muster (format %d); upgrade this one", theirs.Format)
		}
	}
	f.handOver(theirs.Replicas, record != nil, seat)
	return nil
}

// handOver drops whatever this router had begun in an earlier term.
func (f *Fleet) handOver(theirs []hookRecord, recorded bool, seat fleet.Seat) {
	f.seat.Store(new(fleet.Seat))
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

func (f *Fleet) mirrorLocked(theirs []hookRecord) {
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
			f.reportLocked(p, fleet.Event{Kind: fleet.Gone})
		}
	}
	for _, p := range all {
		if was := f.findLocked(p.Name); p.occupied && (!stays[p.Name] || was.leaving) {
			f.reportLocked(p, fleet.Event{Kind: fleet.Added})
		}
	}
	f.all = all
}

// command runs one of the operator's commands, unless or until the seat is lost.
func (f *Fleet) command(ctx context.Context, what string, argv []string, record hookRecord) error {
	if err := f.unseated(); err != nil {
		return err
	}
	if seat := f.seat.Load(); seat != nil && *seat != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc((*seat).Context(), cancel)()
	}
	if f.seat.Load() == nil && f.original != "" && folder.Served(f.original) {
		return fmt.Errorf("its %s command was not run: this state folder is a copy of %s, whose muster runs these replicas", what, folder.State(f.original))
	}
	return f.hooks.run(ctx, what, argv, record, f.engine.Key, f.log(record))
}

// unseated says why this router may not act, or is nil.
func (f *Fleet) unseated() error {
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
func (f *Fleet) lostLocked(p *place) error {
	if f.seat.Load() != nil && f.findLocked(p.Name) != p { // It is of an earlier term.
		return errFollowing
	}
	return f.unseated()
}

// share keeps a leader's record in the store.
func (f *Fleet) share(file folder.Records[hookRecord]) {
	if seat := f.seat.Load(); seat != nil && *seat != nil {
		file.Format = folder.RecordFormat
		// Plain data always encodes. And a lost seat stops the commands that the record would tell of.
		record, _ := json.Marshal(file)
		_ = (*seat).Keep(record)
	}
}
