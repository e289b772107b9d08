package serve

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"muster/internal/base/pause"
	"muster/internal/serve/handover"
)

// reapEvery leaves a dead replica for long enough that the process which serves can read how it ended.
const reapEvery = 5 * time.Second

// TakesOver reports whether a running server has started this process, to hand over to it.
func TakesOver() bool { return handover.IsExpected() }

// Run opens a server for use, and closes it in order however use ends. The end of
// ctx asks for that, and the end of hurry cuts its waits short. If this process
// TakesOver, it serves in place of use.
//
// After a restart the first process does not return until the last has ended, and
// passes its signals on, since whoever started it takes it for the server.
func Run(ctx, hurry context.Context, opt Options, use func(context.Context, *Server) error) error {
	// A terminal that closes must not take the pool with it.
	signal.Ignore(syscall.SIGPIPE)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	family, handed, err := handover.Join[message]()
	if err != nil {
		return err
	}
	defer family.Close()
	defer handed.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	hurry, cutShort := context.WithCancel(hurry)
	defer cutShort()
	s := newServer(ctx, opt, family.Generation() > 0)
	s.kin = newKin(hurry, family, handed, stop, cutShort, s.poolNames)
	defer context.AfterFunc(ctx, s.passOnStop)()
	defer context.AfterFunc(hurry, s.passOnHurry)()

	var listening sync.WaitGroup
	defer listening.Wait()
	ended := make(chan struct{})
	defer close(ended)
	listening.Go(func() { s.listenToKin(hangups, ended) })

	if family.Generation() > 0 {
		use = succeed
	}
	if err = s.open(ctx); err == nil {
		err = use(ctx, s)
	}
	if err != nil && s.kin.is(standby) && !family.IsAlone() {
		family.TellOne(family.Generation()-1, message{Failed: failureOf(err)})
		err = nil // Whoever asked for the restart is told.
	}
	if err = errors.Join(err, s.close(ctx, hurry)); s.kin.is(leading) {
		family.Tell(message{Ended: failureOf(err)})
	}
	if family.MustStay() && !family.IsAlone() {
		return errors.Join(err, s.stay())
	}
	return err
}

// stay holds nothing but this process's id, and returns as the last process did.
func (s *Server) stay() error {
	family := s.kin.family
	family.Finish()
	debug.FreeOSMemory()
	for reaped := time.Now(); !family.IsAlone(); pause.For(context.Background(), kinPace) {
		if time.Since(reaped) > reapEvery { // Its replicas, and in a container every orphan.
			handover.Reap()
			reaped = time.Now()
		}
	}
	return s.kin.lastOutcome()
}
