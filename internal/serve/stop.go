package serve

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"muster/internal/base/unit"
)

// adminFarewell lets those who follow a change hear how it ended.
const adminFarewell = time.Second

// Close stops the server in order: changes, requests, replicas, and last the
// records of all that. When hurry ends, the waits are cut short: open requests
// get an error, and the replicas are stopped all the same.
func (s *Server) Close(hurry context.Context) error {
	if s.router == nil {
		return s.release()
	}
	// First, or a deploy would take the end of its context for an abort.
	for _, p := range s.allPools() {
		p.rollout.Interrupt()
	}
	s.desk.Close()
	s.finishRequests(hurry)

	pools, keep := s.allPools(), s.given.Load().KeepReplicas
	errs := make([]error, len(pools))
	var stopping sync.WaitGroup
	for i, p := range pools {
		stopping.Go(func() { errs[i] = p.stop(hurry, keep) })
	}
	stopping.Wait()
	if keep {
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

// finishRequests closes the listen port and waits for the open requests while
// the replicas still serve, so that those in the queue are answered too, and a
// stream can still move if its replica dies meanwhile.
func (s *Server) finishRequests(hurry context.Context) {
	open, timeout := 0, time.Duration(0)
	for _, p := range s.allPools() {
		status := p.pool.Status()
		open, timeout = open+status.InFlight+status.Waiting, max(timeout, status.DrainTimeout.Duration())
	}
	if open > 0 {
		s.opt.By.Say(fmt.Sprintf("stopping: waiting up to %v for %d open requests; a second signal cuts them off", unit.Seconds(timeout), open))
	}
	ctx, cancel := context.WithTimeout(hurry, timeout)
	defer cancel()
	if s.router.Shutdown(ctx) != nil {
		s.opt.Warn("the requests that were still open ended with an error")
	}
}

// release gives back whatever Open has taken so far.
func (s *Server) release() (err error) {
	s.desk.Close()
	s.stopBackground()
	s.background.Wait()
	s.fail(nil)
	for _, p := range []port{s.inference, s.adminPort} {
		if p.listener != nil {
			_ = p.listener.Close() // a port that was served is closed already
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
