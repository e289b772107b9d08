package child

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

// One is a single child process outside any pool. It is never restarted or adopted.
type One struct {
	URL string
	PID int

	process process
	opt     OneOptions
	record  childRecord
	log     string
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	exited  chan struct{}
	// err and left are set before exited is closed.
	err, left error
}

// OneOptions are the settings of StartOne. The zero value is usable.
type OneOptions struct {
	// Pool names the pool among whose logs this one is kept, as "measure".
	Pool string
	// GPUs are the devices, of which the child gets the first slot.
	GPUs  GPUs
	Ports fleet.Ports
	// Key is the engine's API key.
	Key string
}

// StartOne starts an engine, logging to the state folder dir, and returns
// without waiting for it to be ready. It is stopped by Stop, which must be
// called, or when ctx ends.
func StartOne(ctx context.Context, dir string, command []string, opt OneOptions) (*One, error) {
	const name = "measure"
	if err := errors.Join(opt.GPUs.Check(), opt.GPUs.checkCommand(command)); err != nil {
		return nil, err
	}
	secret.RegisterCommand(command)
	port, release, err := fleet.ReservePort(opt.Ports)
	if err != nil {
		return nil, err
	}
	gpus, _ := opt.GPUs.take(nil)
	record := childRecord{Name: name, Spec: fleet.Spec{Command: command}, GPUs: gpus, Port: port, Mark: rand.Text()}
	l := childLaunch(record, opt.Key, folder.LogPath(folder.Of(dir, opt.Pool), name))
	l.tied = true
	folder.NoteStart(l.log, l.argv)
	p, err := spawn(l, func(process) {})
	if err != nil {
		release()
		return nil, fmt.Errorf("start the engine: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	one := &One{URL: "http://" + fleet.Loopback(port), PID: p.PID, process: p, opt: opt, record: record, log: l.log, cancel: cancel, exited: make(chan struct{})}
	one.wg.Go(func() { folder.KeepLogBounded(ctx, l.log, folder.MaxLogBytes) })
	one.wg.Go(func() {
		defer release()
		one.watch(ctx, p)
	})
	return one, nil
}

func (o *One) watch(ctx context.Context, p process) {
	defer close(o.exited)
	var grace time.Duration
	if how, err := p.await(ctx, false); err == nil {
		o.err = errors.New(fleet.WithLog("the engine "+how, o.LogEnd()))
	} else {
		grace = stopGrace(context.WithoutCancel(ctx), o.record.Spec.Command, o.record.Port, o.opt.Key)
	}
	// With a context that cannot end, stop cannot fail.
	_, _ = p.stop(context.WithoutCancel(ctx), grace)
	if o.err == nil && outlives(context.WithoutCancel(ctx), o.record.Port) {
		o.left = errors.New(outOfReach(o.record).what)
	}
}

// Exited is closed once the engine and all its processes have ended.
func (o *One) Exited() <-chan struct{} { return o.exited }

// Err says how the engine ended by itself, with the end of its log. It is nil
// while the engine runs, and if it was stopped.
func (o *One) Err() error {
	select {
	case <-o.exited:
		return o.err
	default:
		return nil
	}
}

// Fits notes the memory that the engine uses, so call it once the engine has
// worked, and before Stop. The result reports, wrapping ErrDoesNotFit, that
// this machine has no room for count engines like it.
func (o *One) Fits() func(count int) error {
	return fitting(o.opt.GPUs, o.opt.Ports, []process{o.process})
}

// Left says, after Stop, that the engine was out of reach and still runs; or is nil.
func (o *One) Left() error { return o.left }

// LogEnd returns the last lines of the engine's log, masked.
func (o *One) LogEnd() string { return folder.LogEnd(o.log) }

// Stop sends SIGTERM, then SIGKILL, and returns when the engine's last process
// is gone. It may be called more than once.
func (o *One) Stop() {
	o.cancel()
	o.wg.Wait()
}
