package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"muster/internal/config"
)

// One is a single child process outside any pool. It is never restarted or adopted.
type One struct {
	URL string
	PID int

	process process
	gpus    GPUs
	log     string
	cancel  context.CancelFunc
	wg      sync.WaitGroup
	exited  chan struct{}
	err     error // set before exited is closed
}

// OneOptions are the settings of StartOneWith. The zero value is usable.
type OneOptions struct {
	// Pool names the pool among whose logs this one is kept, as "measure".
	Pool string
	// GPUs are the devices, of which the child gets the first slot.
	GPUs GPUs
}

// StartOne starts an engine, logging to the state folder dir, and returns
// without waiting for it to be ready. It is stopped by Stop, which must be
// called, or when ctx ends.
func StartOne(ctx context.Context, dir string, command []string) (*One, error) {
	return StartOneWith(ctx, dir, command, OneOptions{})
}

// StartOneWith is StartOne with options.
func StartOneWith(ctx context.Context, dir string, command []string, opt OneOptions) (*One, error) {
	const name = "measure"
	if err := errors.Join(opt.GPUs.Check(), opt.GPUs.checkCommand(command)); err != nil {
		return nil, err
	}
	config.RegisterCommand(command)
	port, release, err := ReservePort()
	if err != nil {
		return nil, err
	}
	gpus, _ := opt.GPUs.take(nil)
	l := childLaunch(command, name, 0, port, gpus, logPath(poolFolder(dir, opt.Pool), name))
	l.tied = true
	noteStart(l.log, l.argv)
	p, err := spawn(l, func(process) {})
	if err != nil {
		release()
		return nil, fmt.Errorf("start the engine: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	one := &One{URL: "http://" + loopback(port), PID: p.PID, process: p, gpus: opt.GPUs, log: l.log, cancel: cancel, exited: make(chan struct{})}
	one.wg.Go(func() { keepLogBounded(ctx, l.log, DefaultMaxLogBytes) })
	one.wg.Go(func() {
		defer release()
		one.watch(ctx, p)
	})
	return one, nil
}

func (o *One) watch(ctx context.Context, p process) {
	defer close(o.exited)
	grace := DefaultStopGrace
	if how, err := p.await(ctx, false); err == nil {
		o.err = errors.New(WithLog("the engine "+how, o.LogEnd()))
		grace = 0
	}
	// With a context that cannot end, stop cannot fail.
	_, _ = p.stop(context.WithoutCancel(ctx), grace)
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
func (o *One) Fits() func(count int) error { return fitting(o.gpus, []process{o.process}) }

// LogEnd returns the last lines of the engine's log, masked.
func (o *One) LogEnd() string { return logEnd(o.log) }

// Stop sends SIGTERM, then SIGKILL, and returns when the engine's last process
// is gone. It may be called more than once.
func (o *One) Stop() {
	o.cancel()
	o.wg.Wait()
}
