package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
)

const (
	// A new process waits stragglerPatience for the last replicas of a pool, and warmPatience for the first.
	stragglerPatience = 10 * time.Second
	warmPatience      = time.Minute
)

// awaitPredecessor returns its next Prepare or Go, or nil if it has died, which leaves this process to serve.
func (s *Server) awaitPredecessor(ctx context.Context) (*estate, error) {
	for !s.orphaned {
		select {
		case e := <-s.kin.fromPredecessor:
			if s.orphaned = e.Gone; !e.Gone && cmp.Or(e.Message.Prepare, e.Message.Go) != nil {
				return cmp.Or(e.Message.Prepare, e.Message.Go), nil
			}
		case <-s.failed.Done():
			return nil, context.Cause(s.failed)
		case <-ctx.Done():
			return nil, errStopped
		}
	}
	if ctx.Err() != nil {
		return nil, errStopped
	}
	return nil, nil
}

var errStopped = errors.New("it was told to stop")

// succeed is the use of a server that takes over from another process.
func succeed(ctx context.Context, s *Server) error {
	k := s.kin
	if err := s.assemble(ctx); err != nil {
		return err
	}
	if err := s.awaitWarm(ctx); err != nil {
		return err
	}
	k.family.TellOne(k.family.Generation()-1, message{Ready: true})
	e, err := s.awaitPredecessor(ctx)
	if err != nil {
		return err
	}
	if e = cmp.Or(e, s.inherited.Load(), &estate{}); e.PID != 0 {
		s.inherited.Store(e)
		s.inherit(e)
	}
	s.takeLead()
	s.awaitFirstReplicas(ctx, e)
	report := s.reportTakeOver(e)
	s.tookOver.Store(&report)
	k.turning.Lock()
	s.takeOver(func() {
		s.turnstile.unlock()
		// A drill goes on where it began, and a leader's change is in the store.
		if c := e.Asked.Change; c != nil && c.Action == change.Drill && !s.orphaned {
			s.desk.Show(e.Asked.View)
		} else if c != nil && c.Action != change.Drill && (!e.Asked.Filed || !s.desk.IsShared()) {
			s.takeUpChange(e.Asked)
		}
	})
	k.turning.Unlock()
	s.recordForAll(s.askedBy(), report)
	s.opt.By.Say(fmt.Sprintf("process %d has taken over; listening on %s, admin on %s", os.Getpid(), s.ListenURL(), s.AdminURL()))
	for _, p := range s.allPools() {
		// Unlike at a start, replicas that fail are no reason to stop serving.
		s.background.Go(func() { _ = p.awaitReady(s.running) })
	}
	s.background.Go(func() { s.dropOtherPools(e) })
	s.background.Go(s.settleFormat)
	return s.Wait(ctx)
}

// askedBy is who started this process, and why.
func (s *Server) askedBy() *change.Change {
	if e := s.inherited.Load(); e != nil && e.Asked.Change != nil {
		return change.New(e.Asked.Change.Actor, change.Request{Why: e.Asked.Change.Why}).Tell(s.opt.By.Say)
	}
	return s.opt.By
}

func (s *Server) reportTakeOver(e *estate) RestartReport {
	versions := s.opt.Version
	if e.Version != "" && e.Version != versions {
		versions = "from " + e.Version + " to " + versions
	}
	report := s.serverReport(change.Restart, "", nil)
	if !e.Began.IsZero() {
		report.Took = unit.Since(e.Began)
	}
	report.Summary = fmt.Sprintf("Handed over to process %d (%s) in %s", os.Getpid(), versions, report.Took)
	open := 0
	for _, r := range s.kin.household.Reports()[e.PID] {
		open += r.InFlight + r.Waiting
	}
	switch {
	case s.orphaned:
		report.Summary = fmt.Sprintf("Process %d (%s) took over, but the last one ended first, and its open requests with it.", os.Getpid(), versions)
	case open > 0:
		report.Summary += fmt.Sprintf("; process %d finishes %s.", e.PID, unit.Count(open, "open request"))
	default:
		report.Summary += "."
	}
	return report
}

// awaitWarm returns once this process could answer what its predecessor can, or that has died.
func (s *Server) awaitWarm(ctx context.Context) error {
	began := time.Now()
	for _, p := range s.allPools() {
		for len(s.kin.fromPredecessor) == 0 && !s.orphaned {
			warm, err := p.isWarm(time.Since(began))
			if err = cmp.Or(context.Cause(s.failed), err); err != nil {
				return err
			} else if warm {
				break
			} else if !pause.For(ctx, kinPace/5) {
				return errStopped
			}
		}
	}
	return nil
}

func (p *servedPool) isWarm(waited time.Duration) (bool, error) {
	e := p.server.inherited.Load()
	if _, served := e.Pools[p.name]; !served {
		return true, nil
	}
	peers := p.server.kin.household.Peers(p.name)
	i := slices.IndexFunc(peers, func(peer lead.Peer) bool { return peer.Place.PID == e.PID && !peer.Started.IsZero() })
	if i < 0 || !p.rollout.HasFollowed() {
		if waited > warmPatience {
			return false, fmt.Errorf("it could not list the replicas of pool %s; check the store, and the settings that say where they come from", p.name)
		}
		return false, nil
	}
	status := p.pool.Status()
	hopeful := slices.ContainsFunc(status.Replicas, func(r pool.ReplicaStatus) bool { return r.State == pool.Warming && r.Problem == nil })
	switch {
	// Replicas that it does not list yet are those that it adds once it leads.
	case status.Serving >= peers[i].Serving || len(status.Replicas) == 0:
		return true, nil
	case status.Serving > 0:
		return !hopeful || waited > stragglerPatience, nil
	case hopeful && waited < warmPatience:
		return false, nil
	}
	if j := slices.IndexFunc(status.Replicas, func(r pool.ReplicaStatus) bool { return r.Problem != nil }); j >= 0 {
		return false, fmt.Errorf("with the settings in the file, no replica of pool %s would serve: %s: %w", p.name, status.Replicas[j].Name, status.Replicas[j].Problem)
	} else if waited < stragglerPatience { // The predecessor may be about to lose them too.
		return false, nil
	}
	return false, fmt.Errorf("with the settings in the file, no replica of pool %s would serve: %s: %s", p.name, status.Replicas[0].Name, status.Replicas[0].Reason)
}

// takeLead takes the replicas and the seats, unless this process has them.
func (s *Server) takeLead() {
	if s.kin.household.IsHead() {
		return
	}
	s.kin.household.Take(func() {
		for _, p := range s.allPools() {
			if custodian, keeps := p.fleet.(fleet.Custodian); keeps {
				custodian.Take(s.running)
			}
		}
	})
}

// awaitFirstReplicas is for a process that leads before it is warm: its predecessor has died, or
// its replicas are new. Connections go to the predecessor meanwhile, or wait in the kernel.
func (s *Server) awaitFirstReplicas(ctx context.Context, e *estate) {
	ctx, cancel := context.WithTimeout(ctx, stragglerPatience)
	defer cancel()
	for _, p := range s.allPools() {
		if e.Pools[p.name].Serving > 0 || e.PID == 0 {
			_ = p.pool.Await(ctx, func(status pool.Status) bool { return status.Serving > 0 }) // After that, an error is the truth.
		}
	}
}

// takeOver makes this the process that serves, under kin.turning. before, if set,
// runs once it leads and before the admin port opens.
func (s *Server) takeOver(before func()) {
	k := s.kin
	s.router.Leave(false)
	err := s.inference.socket.Open()
	s.takeLead()
	k.become(leading)
	if before != nil {
		before()
	}
	s.announce()
	s.admin.SetKeepAlivesEnabled(true)
	if err = errors.Join(err, s.adminPort.socket.Open()); err != nil {
		s.fail(fmt.Errorf("listen again: %w", err))
	}
	k.family.Ready()
	k.family.Tell(message{Serving: []string{s.inference.socket.Addr().String(), s.adminPort.socket.Addr().String()}})
}

// announce lets commands find this process. An earlier announcement of its own ends only afterwards.
func (s *Server) announce() {
	cfg := s.given.Load()
	withdraw, err := api.Announce(cfg.Dir, api.Server{
		PID: os.Getpid(), AdminURL: s.AdminURL(), ListenURL: s.ListenURL(), Certificate: s.adminPort.certificate(), Store: cfg.Store,
	})
	if err != nil {
		// A full disk must not keep inference from starting.
		s.opt.Warn(fmt.Sprintf("%v; commands need --admin %s and MUSTER_TOKEN to reach this server", err, s.AdminURL()))
		return
	}
	if s.withdraw != nil {
		s.withdraw()
	}
	s.withdraw = withdraw
}

// releasePorts lets go of an address that the process which serves no longer has.
func (s *Server) releasePorts(kept []string) {
	if !s.kin.is(yielding, finishing) {
		return
	}
	for _, p := range []port{s.inference, s.adminPort} {
		if !slices.Contains(kept, p.socket.Addr().String()) {
			p.socket.Release()
		}
	}
}

// dropOtherPools stops the children of pools that the file no longer names, once earlier processes have no request there.
func (s *Server) dropOtherPools(e *estate) {
	for name := range e.Pools {
		if s.poolNamed(name) == nil {
			s.awaitKinIdle(s.running, name)
		}
	}
	by := change.Own("")
	if s.turnstile.enter(s.running, by) != nil {
		return
	}
	defer s.turnstile.leave(by)
	if s.kin.is(leading) && s.running.Err() == nil {
		s.settling.Lock()
		defer s.settling.Unlock()
		s.stopOtherChildren(s.running, s.allPools())
		s.recordRemovals(s.running)
	}
}

// awaitKinIdle waits until no other process has a request for a pool.
func (s *Server) awaitKinIdle(ctx context.Context, pool string) {
	busy := func(peer lead.Peer) bool { return peer.InFlight+peer.Waiting > 0 }
	for len(s.kin.household.Peers(pool)) > 0 && pause.For(ctx, 2*kinPace) && slices.ContainsFunc(s.kin.household.Peers(pool), busy) {
	}
}

// finishAsked ends the restart or the reload by which this process came to serve.
func (s *Server) finishAsked(ctx context.Context, c *change.Change, e *estate) (change.Outcome, error) {
	report := *s.tookOver.Load()
	changes := s.Config().InForce().Since(e.Settings).Changes
	if c.Action == change.Restart {
		if len(changes) > 0 {
			report.Summary += " Changed: " + changedKeys(changes, e.Settings, s.Config().InForce()) + "."
		}
		return change.OutcomeOf(report, nil)
	}
	var errs []error
	for _, p := range s.allPools() {
		if slices.ContainsFunc(changes, func(c config.Change) bool { return c.Pool == p.name }) {
			errs = append(errs, p.rollout.AwaitStartsWork(ctx, c))
		}
	}
	reloaded, err := s.reloadAsked(ctx, c, e)
	return change.OutcomeOf(reloaded, errors.Join(append(errs, err)...))
}
