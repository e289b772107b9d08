// Package hook starts and stops replicas at fixed addresses by the operator's own commands.
package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

// Fleet is a set of addresses whose replicas the operator's commands start and stop.
type Fleet struct {
	folder string
	hooks  Hooks
	engine engine.Options
	// original is the folder of which this one is a copy, if it is one. Run sets it first.
	original string
	// seat is nil unless routers share the fleet, and holds nil while this one follows.
	seat atomic.Pointer[fleet.Seat]

	mu sync.Mutex
	fleet.Runner
	want    fleet.Desired
	applied bool
	all     []*place
	unsaved bool
}

// New returns the fleet of a pool in the state folder dir, whose replicas are reached as reach says.
func New(dir, pool string, hooks Hooks, reach engine.Options) *Fleet {
	return &Fleet{folder: folder.Of(dir, pool), hooks: hooks, engine: reach}
}

func (f *Fleet) Check(spec fleet.Spec) error {
	if len(spec.Command) == 0 {
		return invalid.Errorf("a stop command needs a start command beside it, to bring the replica back")
	}
	return checkHook(spec.Command)
}

func (f *Fleet) Fits(int) error { return nil }

func (f *Fleet) Traits() fleet.Traits { return fleet.Traits{Local: true, InPlace: true} }

// hookRecord is what the next muster needs to know about an address.
type hookRecord struct {
	fleet.Address
	Index int `json:"index"`
	// Spec is what was last started there.
	Spec fleet.Spec `json:"spec"`
	// Disturbed is set from before a stop or kill until a start has succeeded.
	// If muster dies in between, the next one stops and starts the replica.
	Disturbed bool `json:"disturbed,omitempty"`
}

// place is an address, and the replica there if there is one.
type place struct {
	hookRecord
	// occupied is set while the replica counts towards its group.
	occupied bool
	leaving  bool
	// stuck is set when it could not be stopped, until the next Apply.
	stuck bool
	// endStart calls off the attempts to start it, and waits for the one under way.
	endStart func()
}

func (f *Fleet) Run(ctx context.Context, report func(fleet.Event)) error {
	recorded, err := folder.ReadRecords[hookRecord](filepath.Join(f.folder, folder.HooksFile))
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.Ctx, f.Report = ctx, report
	if recorded.Home != "" && !folder.Same(recorded.Home, f.folder) && folder.Served(recorded.Home) {
		f.original = recorded.Home
	}
	for _, record := range recorded.Replicas {
		secret.RegisterCommand(record.Spec.Command)
		p := &place{hookRecord: record, occupied: !record.Disturbed}
		if f.all = append(f.all, p); p.occupied {
			f.reportLocked(p, fleet.Event{Kind: fleet.Added})
		}
	}
	report(fleet.Event{Kind: fleet.Synced})
	f.mu.Unlock()

	masked := map[string]int64{}
	tendLogs := func() {
		for _, name := range folder.LogsByAge(f.folder) {
			masked[name] = folder.TendLog(folder.LogPath(f.folder, name), folder.MaxLogBytes, masked[name])
		}
	}
	for pause.For(ctx, folder.TendEvery) {
		tendLogs()
	}
	f.Await(&f.mu)
	tendLogs()
	return nil
}

// Apply takes a new address to be running the first group's version already.
func (f *Fleet) Apply(_ context.Context, want fleet.Desired) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Running() {
		return fleet.ErrNotRunning
	}
	f.want, f.applied = want, true
	for _, p := range f.all {
		p.stuck = false
	}
	f.reconcileLocked()
	return nil
}

func (f *Fleet) reconcileLocked() {
	if !f.applied || !f.Running() || f.unseated() != nil {
		return
	}
	f.matchAddressesLocked()
	var present []fleet.Standing
	for _, p := range f.all {
		if p.occupied && !p.leaving {
			present = append(present, fleet.Standing{Name: p.Name, Version: p.Spec.Version(), Running: !p.Disturbed})
		}
	}
	leave, start := fleet.Balance(f.want, present)
	for _, p := range f.all {
		switch {
		case slices.Contains(leave, p.Name) && !p.stuck:
			f.leaveLocked(p)
		case !p.occupied && len(start) > 0:
			p.Spec, start = start[0], start[1:]
			f.startLocked(p)
		}
	}
	f.saveLocked()
}

func (f *Fleet) matchAddressesLocked() {
	f.all = slices.DeleteFunc(f.all, func(p *place) bool { return !p.occupied && !f.listedLocked(p) })
	for _, p := range f.all {
		if !f.listedLocked(p) && !p.leaving {
			f.leaveLocked(p)
		}
	}
	for _, address := range f.want.Addresses {
		if f.findLocked(address.Name) != nil || len(f.want.Groups) == 0 {
			continue
		}
		p := &place{hookRecord: hookRecord{Address: address, Spec: f.want.Groups[0].Spec}, occupied: true}
		for slices.ContainsFunc(f.all, func(other *place) bool { return other.Index == p.Index }) {
			p.Index++
		}
		f.all = append(f.all, p)
		f.reportLocked(p, fleet.Event{Kind: fleet.Added})
	}
}

func (f *Fleet) listedLocked(p *place) bool { return slices.Contains(f.want.Addresses, p.Address) }

func (f *Fleet) leaveLocked(p *place) {
	p.leaving = true
	f.reportLocked(p, fleet.Event{Kind: fleet.Leaving})
}

// startLocked runs the start command, with back-off, until it succeeds.
func (f *Fleet) startLocked(p *place) {
	ctx, cancel := context.WithCancel(f.Ctx)
	done := make(chan struct{})
	p.endStart = func() { cancel(); <-done }
	// What an earlier muster or attempt left there would make a start a no-op.
	record, clean := p.hookRecord, !p.Disturbed
	p.occupied, p.Disturbed = true, true
	f.saveLocked()
	f.Tasks.Go(func() {
		defer close(done)
		defer cancel()
		for waits := (fleet.Backoff{}); ; clean = false {
			if !clean {
				_ = f.stopCommand(ctx, record) // It fails, harmlessly, if nothing runs there.
			}
			began := time.Now()
			err := f.command(ctx, "start", record.Spec.Command, record)
			if ctx.Err() != nil || f.unseated() != nil {
				return
			}
			wait := waits.Next(0)
			if f.reportStart(p, began, wait, err); err == nil || !pause.For(ctx, wait) {
				return
			}
		}
	})
}

func (f *Fleet) reportStart(p *place, began time.Time, wait time.Duration, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.reportLocked(p, fleet.Event{Kind: fleet.Down, Evidence: "did not start: " + secret.MaskText(err.Error()), Log: folder.LogEnd(f.log(p.hookRecord)), RetryIn: wait})
		return
	}
	p.Disturbed = false
	f.saveLocked()
	f.reportLocked(p, fleet.Event{Kind: fleet.Added, Replica: fleet.Replica{Started: began}})
}

func (f *Fleet) log(record hookRecord) string { return folder.LogPath(f.folder, record.Name) }

// disturb records that the replica is about to be stopped, and returns how it was before.
func (f *Fleet) disturb(name string) (*place, hookRecord, error) {
	f.mu.Lock()
	p := f.findLocked(name)
	if p == nil {
		f.mu.Unlock()
		return nil, hookRecord{}, fmt.Errorf("there is no replica %s", name)
	}
	endStart := p.endStart
	f.mu.Unlock()
	if endStart != nil {
		endStart()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	before := p.hookRecord
	p.Disturbed = true
	f.saveLocked()
	return p, before, nil
}

// Terminate leaves running a replica whose address was removed: muster does not own it.
func (f *Fleet) Terminate(ctx context.Context, name string) error {
	p, before, err := f.disturb(name)
	if err != nil {
		return err
	}
	f.mu.Lock()
	listed := f.listedLocked(p)
	f.mu.Unlock()
	if listed {
		err = f.stopCommand(ctx, before)
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.lostLocked(p); err != nil {
		return err
	}
	defer f.reconcileLocked()
	p.leaving = false
	// A stop command may well fail for a replica that never started.
	if err != nil && !before.Disturbed {
		p.stuck, p.Disturbed = true, ctx.Err() != nil
		f.reportLocked(p, fleet.Event{Kind: fleet.Added})
		return errors.New(fleet.WithLog(fmt.Sprintf("%s was not stopped: %v", name, err), folder.LogEnd(f.log(before))))
	}
	p.occupied, p.Disturbed = false, err != nil
	f.reportLocked(p, fleet.Event{Kind: fleet.Gone})
	return nil
}

func (f *Fleet) Restart(ctx context.Context, name string) error {
	return f.cycle(ctx, name, fleet.Event{Kind: fleet.Down, Planned: true, Evidence: "stopped to be restarted"}, f.stopCommand)
}

// cycle ends a replica and starts it again.
func (f *Fleet) cycle(ctx context.Context, name string, down fleet.Event, end func(context.Context, hookRecord) error) error {
	p, before, err := f.disturb(name)
	if err != nil {
		return err
	}
	err = end(ctx, before)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Running() {
		return fleet.ErrNotRunning
	} else if err := f.lostLocked(p); err != nil {
		return err
	}
	// Whether a command that was cut short took effect is unknown.
	if err != nil && ctx.Err() == nil && !before.Disturbed {
		p.Disturbed = false
		f.saveLocked()
	} else {
		f.reportLocked(p, down)
		f.startLocked(p)
	}
	if err != nil {
		return errors.New(fleet.WithLog(fmt.Sprintf("%s: %v", name, err), folder.LogEnd(f.log(before))))
	}
	return nil
}

func (f *Fleet) Kill(ctx context.Context, name string) error {
	if len(f.hooks.Kill) == 0 {
		return fmt.Errorf("kill %s: %w: no kill command was given", name, fleet.ErrUnsupported)
	}
	return f.cycle(ctx, name, fleet.Event{Kind: fleet.Down, Evidence: "was ended by the kill command"}, func(ctx context.Context, record hookRecord) error {
		return f.end(ctx, "kill", f.hooks.Kill, record)
	})
}

func (f *Fleet) findLocked(name string) *place {
	if i := slices.IndexFunc(f.all, func(p *place) bool { return p.Name == name }); i >= 0 {
		return f.all[i]
	}
	return nil
}

func (f *Fleet) Has(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.findLocked(name) != nil
}

func (f *Fleet) reportLocked(p *place, event fleet.Event) {
	event.Replica = fleet.Replica{Name: p.Name, URL: p.URL, Spec: p.Spec, Managed: true, Started: event.Replica.Started}
	f.Report(event)
}

func (f *Fleet) saveLocked() {
	var file folder.Records[hookRecord]
	for _, p := range f.all {
		record := p.hookRecord
		record.Disturbed = record.Disturbed || !p.occupied
		file.Replicas = append(file.Replicas, record)
	}
	f.share(file)
	file.Home = cmp.Or(f.original, f.folder)
	err := file.Write(filepath.Join(f.folder, folder.HooksFile))
	if (err != nil) != f.unsaved {
		f.Report(folder.RecordTrouble(err))
	}
	f.unsaved = err != nil
}
