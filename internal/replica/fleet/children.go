package fleet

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
)

// children is the fleet of child processes.
type children struct {
	folder   string
	gpus     GPUs
	ports    Ports
	key      string
	grace    time.Duration // zero for what the engine needs
	logBytes int64

	mu sync.Mutex
	runner
	want    Desired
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

// runner is what a part of a fleet holds while its Run lasts.
type runner struct {
	ctx    context.Context // Apply starts goroutines that belong to Run.
	report func(Event)
	wg     sync.WaitGroup
}

var errNotRunning = errors.New("the fleet is not running")

func (r *runner) running() bool { return r.ctx != nil && r.ctx.Err() == nil }

// await returns once Run's context and every goroutine have ended. Taking the
// lock waits out a caller that saw the context alive and is starting one.
func (r *runner) await(lock sync.Locker) {
	<-r.ctx.Done()
	lock.Lock()
	lock.Unlock() //nolint:staticcheck // The empty section is the barrier.
	r.wg.Wait()
}

// childRecord is what the next muster needs to adopt a child.
type childRecord struct {
	Name    string    `json:"name"`
	Index   int       `json:"index"`
	Spec    Spec      `json:"spec"`
	GPUs    []string  `json:"gpus,omitempty"`
	Port    int       `json:"port,omitempty"`
	Process process   `json:"process,omitzero"`
	Started time.Time `json:"started,omitzero"`
	// Mark is in the environment of its processes.
	Mark string `json:"mark,omitempty"`
}

func (f *children) run(ctx context.Context, report func(Event)) error {
	e, err := survey(f.folder)
	if err != nil {
		return err
	}
	e.clearLeftovers(ctx)

	f.mu.Lock()
	f.ctx, f.report, f.named, f.dormant = ctx, report, e.named, e.dormant
	if len(e.foreign) > 0 {
		f.setStraysLocked(e.foreign)
	}
	for _, record := range e.running {
		record.Mark = cmp.Or(record.Mark, rand.Text())
		record.Process.signal(syscall.SIGCONT) // The last muster may have died in a drill.
		c := &child{childRecord: record, adopted: true}
		f.tendLocked(c)
		f.reportLocked(c, Event{Kind: Added})
	}
	if len(e.running) > 0 {
		f.saveLocked() // The folder may have moved.
	}
	report(Event{Kind: Synced})
	f.mu.Unlock()

	for pause.For(ctx, time.Second) {
		f.forgetStrays()
		f.mu.Lock()
		if f.unsaved {
			f.saveLocked()
		}
		f.mu.Unlock()
	}
	f.await(&f.mu)
	return nil
}

func (f *children) apply(want Desired) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.running() {
		return errNotRunning
	}
	f.want, f.applied = want, true
	f.reconcileLocked()
	return nil
}

func (f *children) reconcileLocked() {
	if !f.applied || f.stopped || !f.running() {
		return
	}
	var present []standing
	for _, c := range f.all {
		if !c.leaving {
			present = append(present, standing{c.Name, c.Spec.Version(), c.Process.PID != 0})
		}
	}
	leave, start := balance(f.want, present)
	for _, name := range leave {
		c := f.findLocked(name)
		c.leaving = true
		f.reportLocked(c, Event{Kind: Leaving})
	}
	for _, spec := range start {
		gpus, ok := f.gpus.take(f.busyGPUsLocked())
		if !ok {
			break // The next child to be gone brings us back here.
		}
		c := &child{childRecord: f.newRecordLocked()}
		c.Spec, c.GPUs = spec, gpus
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

func (f *children) busyGPUsLocked() []string {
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
func (f *children) newRecordLocked() childRecord {
	record := childRecord{Mark: rand.Text()}
	spared := slices.IndexFunc(f.dormant, func(r childRecord) bool { return !slices.Contains(f.want.Victims, r.Name) })
	if spared >= 0 {
		record.Name = f.dormant[spared].Name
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

func (f *children) findLocked(name string) *child {
	if i := slices.IndexFunc(f.all, func(c *child) bool { return c.Name == name }); i >= 0 {
		return f.all[i]
	}
	return nil
}

func (f *children) has(name string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.findLocked(name) != nil
}

func (f *children) reportLocked(c *child, event Event) {
	event.Replica = Replica{
		Name: c.Name, URL: "http://" + loopback(c.Port), PID: c.Process.PID, Spec: c.Spec,
		Managed: true, Owned: true, Adopted: c.adopted, Started: c.Started,
		Outdated: !f.gpus.fits(c.GPUs), GPUs: c.GPUs, Slots: f.gpus.blocked(c.GPUs),
	}
	f.report(event)
}

// saveLocked writes the records. If it cannot, replicas still start: serving
// matters more than being adoptable. It is then tried again every second.
func (f *children) saveLocked() {
	file := records[childRecord]{Home: f.folder, Named: f.named, Replicas: slices.Clone(f.dormant)}
	for _, c := range f.all {
		file.Replicas = append(file.Replicas, c.childRecord)
	}
	slices.SortFunc(file.Replicas, func(a, b childRecord) int { return CompareNames(a.Name, b.Name) })
	err := file.write(filepath.Join(f.folder, childrenFile))
	if (err != nil) != f.unsaved {
		f.report(recordTrouble(err))
	}
	f.unsaved = err != nil
}

func recordTrouble(err error) Event {
	event := Event{Kind: Trouble, Topic: "records"}
	if err != nil {
		event.Evidence = fmt.Sprintf("the running replicas cannot be recorded, so a restart of muster may have to start them anew: %v", err)
	}
	return event
}

func (f *children) terminate(ctx context.Context, name string) error {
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

func (f *children) restart(_ context.Context, name string) error {
	_, err := f.command(name, orderRestart)
	return err
}

// command returns the child that was given the order, if there is one.
func (f *children) command(name string, o order) (*child, error) {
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

// stop ends every child and keeps its name. If ctx ends first, they are killed.
func (f *children) stop(ctx context.Context) error {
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

func (f *children) killNow(ctx context.Context, c *child) error {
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
