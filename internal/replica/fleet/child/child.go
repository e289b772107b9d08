package child

import (
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

// order is what a child's goroutine is told to do. A later one overrides an earlier.
type order int

const (
	orderNone    order = iota
	orderRestart       // stop, and start again
	orderStop          // stop, and keep the name for the next run
	orderEnd           // stop, and be gone
)

// child is one named place for a process. It holds its index and GPUs across
// restarts, and until the last process of its last session is gone. The
// fleet's lock guards its fields.
type child struct {
	childRecord
	adopted bool
	leaving bool
	// injured is set by a drill's kill, which says nothing about the engine.
	injured bool
	order   order
	// interrupt ends the goroutine's present wait.
	interrupt context.CancelFunc
	// endFault ends a Freeze or Slow, and returns once no more signals will be sent.
	endFault func()
	// releasePort is nil unless this run chose the port.
	releasePort func()
	done        chan struct{}
	// left says that its last engine could not be stopped. It is final once done is closed.
	left error
}

func (c *child) give(o order) {
	c.order = max(c.order, o)
	if c.interrupt != nil {
		c.interrupt()
	}
}

func (c *child) releasePortLocked() {
	if c.releasePort != nil {
		c.releasePort()
		c.releasePort = nil
	}
}

// tendLocked starts the goroutines that look after c until it ends or Run does.
func (f *Fleet) tendLocked(c *child) {
	c.done = make(chan struct{})
	f.all = append(f.all, c)
	ctx, cancel := context.WithCancel(f.Ctx)
	log := folder.LogPath(f.folder, c.Name)
	f.Tasks.Go(func() { folder.KeepLogBounded(ctx, log, f.logBytes) })
	f.Tasks.Go(func() {
		defer close(c.done)
		defer cancel()
		defer func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			c.releasePortLocked()
		}()
		var waits fleet.Backoff
		for ctx.Err() == nil {
			if f.live(ctx, c, &waits) {
				f.bury(c)
				return
			}
		}
	})
}

// live takes c through one process, and reports whether it was the last.
func (f *Fleet) live(ctx context.Context, c *child, waits *fleet.Backoff) (last bool) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	f.mu.Lock()
	if c.order >= orderStop && c.Process.PID == 0 {
		f.mu.Unlock()
		return true
	}
	if c.interrupt = cancel; c.order != orderNone {
		cancel()
	}
	var err error
	if c.Process.PID == 0 && !c.leaving && c.order == orderNone {
		err = f.startLocked(c)
	}
	p, adopted := c.Process, c.adopted
	f.mu.Unlock()

	switch {
	case err != nil:
		pause.For(waiting, f.reportDeath(c, "could not be started: "+secret.MaskText(err.Error()), waits))
	case p.PID == 0:
		<-waiting.Done() // It is leaving or has an order, so there is nothing to start.
	default:
		if how, err := p.await(waiting, adopted); err == nil {
			wait := f.reportDeath(c, how, waits)
			f.clear(ctx, c, 0)
			if s := outOfReach(f.recordOf(c)); s.there() {
				s.gpus = nil // It may be a stranger that took the port first.
				f.addStray(s)
			}
			pause.For(waiting, wait) // An order cuts the wait short.
		}
	}
	return f.obey(ctx, c)
}

func (f *Fleet) startLocked(c *child) error {
	c.adopted, c.Started, c.left = false, time.Now(), nil
	var taken []int
	for _, other := range f.all {
		taken = append(taken, other.Port)
	}
	c.releasePortLocked()
	port, release, err := fleet.ReservePort(f.ports, taken...)
	if err != nil { // Its own last port will do where there is no other.
		port, release, err = fleet.ReservePort(f.ports, slices.DeleteFunc(taken, func(port int) bool { return port == c.Port })...)
	}
	if err != nil {
		return err
	}
	c.Port, c.releasePort = port, release
	l := childLaunch(c.childRecord, f.key, folder.LogPath(f.folder, c.Name))
	l.mark.home = homeID(f.folder)
	folder.NoteStart(l.log, l.argv)
	_, err = spawn(l, func(p process) {
		p.log = l.log
		c.Process = p
		f.saveLocked()
	})
	if err == nil {
		f.reportLocked(c, fleet.Event{Kind: fleet.Added})
	}
	return err
}

// reportDeath returns how long c should wait before its next start.
func (f *Fleet) reportDeath(c *child, how string, waits *fleet.Backoff) time.Duration {
	log := folder.LogPath(f.folder, c.Name)
	event := fleet.Event{Kind: fleet.Down, Evidence: how, Log: folder.LogEnd(log)}
	folder.NoteLog(log, "%s", how)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !c.injured {
		event.RetryIn = waits.Next(time.Since(c.Started))
	}
	c.injured = false
	f.reportLocked(c, event)
	return event.RetryIn
}

// clear ends what is left of c's session. The record keeps the pid until then.
func (f *Fleet) clear(ctx context.Context, c *child, grace time.Duration) (killed bool) {
	f.endFault(c)
	f.mu.Lock()
	p := c.Process
	f.mu.Unlock()
	if p.PID == 0 {
		return false
	}
	killed, err := p.stop(ctx, grace)
	if err == nil {
		f.mu.Lock()
		c.Process = process{}
		f.mu.Unlock()
	}
	return killed
}

// obey carries out c's order, if it has one, and reports whether c has ended.
func (f *Fleet) obey(ctx context.Context, c *child) (ended bool) {
	f.mu.Lock()
	o, running := c.order, c.Process.PID != 0
	f.mu.Unlock()
	if o == orderNone || ctx.Err() != nil {
		return false
	}
	var left error
	if running {
		record, grace, how := f.recordOf(c), f.grace, "stopped by SIGTERM"
		if grace == 0 {
			f.endFault(c)
			grace = stopGrace(ctx, record.Spec.Command, record.Port, f.key)
		}
		if f.clear(ctx, c, grace) {
			how = "stopped by SIGKILL, " + unit.Seconds(grace).String() + " after SIGTERM"
		}
		if outlives(ctx, record.Port) && ctx.Err() == nil {
			s := outOfReach(record)
			how, left = s.what, errors.New(s.what)
			f.addStray(s)
		}
		folder.NoteLog(folder.LogPath(f.folder, c.Name), "%s", how)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.left = left; c.order == orderRestart {
		c.order = orderNone
		f.reportLocked(c, fleet.Event{Kind: fleet.Down, Planned: true, Evidence: "stopped to be restarted"})
	}
	return c.order != orderNone && c.Process.PID == 0
}

func (f *Fleet) recordOf(c *child) childRecord {
	f.mu.Lock()
	defer f.mu.Unlock()
	return c.childRecord
}

// bury frees the slot of a child whose last process is gone.
func (f *Fleet) bury(c *child) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.all = slices.DeleteFunc(f.all, func(other *child) bool { return other == c })
	if !c.leaving {
		f.dormant = append(f.dormant, childRecord{Name: c.Name, Spec: c.Spec, GPUs: c.GPUs})
	}
	f.saveLocked()
	f.reportLocked(c, fleet.Event{Kind: fleet.Gone})
	folder.PruneLogs(f.folder, func(name string) bool { return f.stopped || f.findLocked(name) != nil })
	f.reconcileLocked()
}
