package serve

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/serve/handover"
)

// adminFarewell lets those who follow a change hear how it ended.
const adminFarewell = time.Second

// kinFarewell bounds the wait for an earlier process whose requests have been cut off.
const kinFarewell = 5 * time.Second

// stopAsked is `muster stop`. It only begins what a signal would.
func (s *Server) stopAsked(by *change.Change) RestartReport {
	report := s.serverReport(change.Stop, "Asked muster to stop.", nil)
	s.recordForAll(by, report)
	s.kin.stop()
	return report
}

// close stops the process in order: changes, requests, replicas, and last the
// records of all that. When hurry ends, the waits are cut short: open requests
// get an error, and the replicas are stopped all the same. Only the process that
// serves stops replicas.
func (s *Server) close(asked, hurry context.Context) error {
	if s.router == nil {
		return s.release()
	}
	if asked.Err() != nil {
		s.passOnStop()
	}
	s.kin.keepLead()
	// First, or a deploy would take the end of its context for an abort.
	for _, p := range s.allPools() {
		p.rollout.Interrupt()
	}
	s.desk.Close()
	last := s.takeLeave(asked.Err() == nil)
	s.finishRequests(hurry, last)

	pools, keep := s.allPools(), s.given.Load().KeepReplicas || !last
	errs := make([]error, len(pools))
	var stopping sync.WaitGroup
	for i, p := range pools {
		stopping.Go(func() { errs[i] = p.stop(hurry, keep) })
	}
	stopping.Wait()
	if keep && last {
		s.opt.By.Say("the replicas are left running, for the next serve to adopt")
	}

	if s.withdraw != nil {
		s.withdraw()
	}
	farewell, cancel := context.WithTimeout(hurry, adminFarewell)
	defer cancel()
	if s.admin.Shutdown(farewell) != nil {
		_ = s.admin.Close() // its listener is closed already
	}
	return errors.Join(append(errs, s.release())...)
}

// takeLeave reports whether the server ends with this process. One that has
// failed leaves the server to an earlier process, if there still is one.
func (s *Server) takeLeave(failed bool) (last bool) {
	k := s.kin
	if failed && k.is(leading) && slices.ContainsFunc(k.family.Relatives(), func(r handover.Relative) bool { return r.Generation < k.family.Generation() && !r.Leaving }) {
		s.yield()
	}
	k.turning.Lock()
	defer k.turning.Unlock()
	if k.is(leading) {
		s.passOnStop()
		return true
	}
	k.become(finished)
	k.family.Leave()
	s.adminPort.socket.Release()
	return false
}

// finishRequests closes the listen port and waits for the open requests while
// the replicas still serve, so that those in the queue are answered too, and a
// stream can still move if its replica dies meanwhile.
func (s *Server) finishRequests(hurry context.Context, last bool) {
	open, timeout := 0, time.Duration(0)
	for _, p := range s.allPools() {
		status := p.pool.Status()
		open, timeout = open+status.InFlight+status.Waiting, max(timeout, status.DrainTimeout.Duration())
		for _, earlier := range s.kin.household.Peers(p.name) {
			open += earlier.InFlight + earlier.Waiting
		}
	}
	if open > 0 && last {
		s.opt.By.Say(fmt.Sprintf("stopping: waiting up to %v for %d open requests; a second signal cuts them off", unit.Seconds(timeout), open))
	}
	ctx, cancel := context.WithTimeout(hurry, timeout)
	defer cancel()
	if s.router.Shutdown(ctx) != nil {
		s.opt.Warn("the requests that were still open ended with an error")
	}
	// Earlier processes have the same time, and then a moment to tell their clients.
	for over := 0; last && len(s.kin.family.Relatives()) > 0 && over < int(kinFarewell/kinPace); time.Sleep(kinPace) {
		if ctx.Err() != nil {
			over++
		}
	}
}

// release gives back whatever open has taken so far.
func (s *Server) release() (err error) {
	s.desk.Close()
	s.stopBackground()
	s.background.Wait()
	s.fail(nil)
	for _, p := range []port{s.inference, s.adminPort} {
		if p.socket != nil {
			_ = p.socket.Close() // a port that was served is closed already
		}
	}
	if s.store != nil {
		err = s.store.Close()
	}
	if s.folder != nil {
		err = errors.Join(err, s.folder.Close())
	}
	return err
}
