// Package child starts replicas as child processes, hands out their ports and
// GPUs, and adopts those that an earlier muster left running.
package child

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"muster/internal/base/pause"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

// Fleet is the fleet of child processes.
type Fleet struct {
	folder   string
	gpus     GPUs
	ports    fleet.Ports
	key      string
	grace    time.Duration // zero for what the engine needs
	logBytes int64

	mu sync.Mutex
	fleet.Runner
	want    fleet.Desired
	applied bool
	stopped bool
	named   int
	all     []*child
	// dormant are the records of children that were not running at the start.
	// The first Apply reuses their names, so that a drained r2 is r2 again.
	dormant []childRecord
	unsaved bool
	strays  []stray
}

// Options are the settings of New. Only Dir is required.
type Options struct {
	// Dir is the state folder, and Pool the pool's name.
	Dir, Pool string
	GPUs      GPUs
	Ports     fleet.Ports // default: fleet.DefaultPorts
	// Key is the engine's API key, the only one that children inherit.
	Key         string
	StopGrace   time.Duration // default: what the engine needs
	MaxLogBytes int64         // default: folder.MaxLogBytes
}

// New returns a fleet that has not yet looked for the children of an earlier run.
func New(opt Options) *Fleet {
	return &Fleet{folder: folder.Of(opt.Dir, opt.Pool), gpus: opt.GPUs, ports: opt.Ports, key: opt.Key, grace: opt.StopGrace, logBytes: cmp.Or(opt.MaxLogBytes, folder.MaxLogBytes)}
}

func (f *Fleet) Check(spec fleet.Spec) error { return f.gpus.checkCommand(spec.Command) }

func (f *Fleet) Traits() fleet.Traits {
	return fleet.Traits{Local: true, Scales: true, Slots: f.gpus.Slots()}
}

// childRecord is what the next muster needs to adopt a child.
type childRecord struct {
	Name    string     `json:"name"`
	Index   int        `json:"index"`
	Spec    fleet.Spec `json:"spec"`
	GPUs    []string   `json:"gpus,omitempty"`
	Port    int        `json:"port,omitempty"`
	Process process    `json:"process,omitzero"`
	Started time.Time  `json:"started,omitzero"`
	// Mark is in the environment of its processes.
	Mark string `json:"mark,omitempty"`
}

func (f *Fleet) Run(ctx context.Context, report func(fleet.Event)) error {
	e, err := survey(f.folder)
	if err != nil {
		return err
	}
	e.clearLeftovers(ctx)

	f.mu.Lock()
	f.Ctx, f.Report, f.named, f.dormant = ctx, report, e.named, e.dormant
	if len(e.foreign) > 0 {
		f.setStraysLocked(e.foreign)
	}
	for _, record := range e.running {
		record.Mark = cmp.Or(record.Mark, rand.Text())
		record.Process.signal(syscall.SIGCONT) // The last muster may have died in a drill.
		c := &child{childRecord: record, adopted: true}
		f.tendLocked(c)
		f.reportLocked(c, fleet.Event{Kind: fleet.Added})
	}
	if len(e.running) > 0 {
		f.saveLocked() // The folder may have moved.
	}
	report(fleet.Event{Kind: fleet.Synced})
	f.mu.Unlock()

	for pause.For(ctx, time.Second) {
		f.forgetStrays()
		f.mu.Lock()
		if f.unsaved {
			f.saveLocked()
		}
		f.mu.Unlock()
	}
	f.Await(&f.mu)
	return nil
}

func (f *Fleet) Apply(_ context.Context, want fleet.Desired) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.Running() {
		return fleet.ErrNotRunning
	}
	f.want, f.applied = want, true
	f.reconcileLocked()
	return nil
}

func (f *Fleet) reconcileLocked() {
	if !f.applied || f.stopped || !f.Running() {
		return
	}
	var present []fleet.Standing
	for _, c := range f.all {
		if !c.leaving {
			present = append(present, fleet.Standing{Name: c.Name, Version: c.Spec.Version(), Running: c.Process.PID != 0})
		}
	}
	leave, start := fleet.Balance(f.want, present)
	for _, name := range leave {
		c := f.findLocked(name)
		c.leaving = true
		f.reportLocked(c, fleet.Event{Kind: fleet.Leaving})
	}
	for _, spec := range start {
		gpus, ok := f.gpus.take(f.busyGPUsLocked())
		if !ok {
			break // The next child to be gone brings us back here.
		}
		c := &child{childRecord: f.newRecordLocked()}
		// A name keeps its devices where it can, since a drain may be meant for them.
		if c.Spec = spec; !f.gpus.fits(c.GPUs) || overlap(c.GPUs, f.busyGPUsLocked()) {
			c.GPUs = gpus
		}
		f.tendLocked(c)
		// Starting here reports the children in order. After a failure, c's own
		// goroutine tries again, and reports that.
		_ = f.startLocked(c)
	}
	if f.dormant != nil {
		f.dormant = nil
		f.saveLocked()
	}
}

func (f *Fleet) busyGPUsLocked() []string {
	var busy []string
	for _, c := range f.all {
		busy = append(busy, c.GPUs...)
	}
	for _, s := range f.strays {
		busy = append(busy, s.gpus...)
	}
	return busy
}

// newRecordLocked gives a name and the lowest free index.
func (f *Fleet) newRecordLocked() childRecord {
	record := childRecord{Mark: rand.Text()}
	spared := slices.IndexFunc(f.dormant, func(r childRecord) bool { return !slices.Contains(f.want.Victims, r.Name) })
	if spared >= 0 {
		record.Name, record.GPUs = f.dormant[spared].Name, f.dormant[spared].GPUs
		f.dormant = slices.Delete(f.dormant, spared, spared+1)
	} else {
		f.named++
		record.Name = "r" + strconv.Itoa(f.named)
	}
	for slices.ContainsFunc(f.all, func(c *child) bool { return c.Index == record.Index }) {
		record.Index++
	}
	return record
}

func (f *Fleet) findLocked(name string) *child {
	if i := slices.IndexFunc(f.all, func(c *child) bool { return c.Name == name }); i >= 0 {
		return f.all[i]
	}
	return nil
}

func (f *Fleet) Has(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.findLocked(name) != nil
}

func (f *Fleet) reportLocked(c *child, event fleet.Event) {
	event.Replica = fleet.Replica{
		Name: c.Name, URL: "http://" + fleet.Loopback(c.Port), PID: c.Process.PID, Spec: c.Spec,
		Managed: true, Owned: true, Adopted: c.adopted, Started: c.Started,
		Outdated: !f.gpus.fits(c.GPUs), GPUs: c.GPUs, Slots: f.gpus.blocked(c.GPUs),
	}
	f.Report(event)
}

// saveLocked writes the records. If it cannot, replicas still start: serving
// matters more than being adoptable. It is then tried again every second.
func (f *Fleet) saveLocked() {
	file := folder.Records[childRecord]{Home: f.folder, Named: f.named, Replicas: slices.Clone(f.dormant)}
	for _, c := range f.all {
		file.Replicas = append(file.Replicas, c.childRecord)
	}
	slices.SortFunc(file.Replicas, func(a, b childRecord) int { return fleet.CompareNames(a.Name, b.Name) })
	err := file.Write(filepath.Join(f.folder, folder.ChildrenFile))
	if (err != nil) != f.unsaved {
		f.Report(folder.RecordTrouble(err))
	}
	f.unsaved = err != nil
}

func (f *Fleet) Terminate(ctx context.Context, name string) error {
	c, err := f.command(name, orderEnd)
	if c == nil {
		return err
	}
	select {
	case <-c.done:
		return c.left
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *Fleet) Restart(_ context.Context, name string) error {
	_, err := f.command(name, orderRestart)
	return err
}

// command returns the child that was given the order, if there is one.
func (f *Fleet) command(name string, o order) (*child, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := f.findLocked(name)
	switch {
	case c == nil:
		return nil, nil
	case o == orderEnd && !c.leaving:
		return nil, fmt.Errorf("terminate %s: it is not leaving", name)
	}
	c.give(o)
	return c, nil
}

// Stop ends every child and keeps its name. If ctx ends first, they are killed.
func (f *Fleet) Stop(ctx context.Context) error {
	f.mu.Lock()
	f.stopped = true
	all := slices.Clone(f.all)
	for _, c := range all {
		c.give(orderStop)
	}
	f.mu.Unlock()

	var err error
	for _, c := range all {
		select {
		case <-c.done:
			err = errors.Join(err, c.left)
		case <-ctx.Done():
			err = cmp.Or(err, f.killNow(ctx, c))
		}
	}
	return err
}

func (f *Fleet) killNow(ctx context.Context, c *child) error {
	const patience = 30 * time.Second
	f.mu.Lock()
	p := c.Process
	f.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if _, err := p.stop(ctx, 0); err != nil {
		return fmt.Errorf("%s (pid %d) is still there %s after SIGKILL; it may be stuck in the GPU's driver", c.Name, p.PID, patience)
	}
	return nil
}
