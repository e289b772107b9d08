package serve

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/serve/handover"
	"muster/internal/step/drain"
)

const (
	// greetingPatience is how long a new binary has to show that it is a muster.
	greetingPatience = 20 * time.Second
	// heirPatience is how long it then has to become ready, and again to serve.
	heirPatience = 2 * warmPatience
	// probation is how long a process stays after it has handed over, even with
	// nothing to finish, to serve again if the new one fails at its first requests.
	probation = 3 * time.Second
	// lockName is the state folder's lock among the files that are handed over.
	lockName = "lock"
)

// restart is `muster restart`. The new process finishes it.
func (s *Server) restart(ctx context.Context, c *change.Change) error {
	if _, err := s.handOver(ctx, c, handover.OnDisk); err != nil {
		return err
	}
	return errPassed
}

// handOver starts another process with the file as it is now, and returns its pid once it
// serves. c then belongs to that process, unless it is a drill. After any other error this one serves as before.
func (s *Server) handOver(ctx context.Context, c *change.Change, binary handover.Binary) (pid int, err error) {
	if err = s.awaitStarted(ctx, c); err == nil {
		err = s.turnstile.lock(ctx, c)
	}
	if err != nil {
		return 0, fmt.Errorf("nothing was changed: %w", err)
	}
	defer s.turnstile.unlock()
	if !s.kin.is(leading) && c.Action == change.Drill {
		return 0, errors.New("another restart came first; drill again")
	} else if !s.kin.is(leading) {
		s.forward(c)
		return 0, errPassed
	}
	if pid, err = s.raiseHeir(ctx, c, binary); err != nil {
		s.kin.family.Claim()
		err = fmt.Errorf("%w; nothing was changed, and process %d goes on serving", err, os.Getpid())
		s.recordRestart(c, "Could not hand over to a new process, so the running one goes on.", err)
	}
	return pid, err
}

// awaitStarted keeps a handover out of the steps of `up`.
func (s *Server) awaitStarted(ctx context.Context, c *change.Change) error {
	select {
	case <-s.started:
		return nil
	default:
		c.Say("waiting for the five steps to end")
	}
	select {
	case <-s.started:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Server) raiseHeir(ctx context.Context, c *change.Change, binary handover.Binary) (int, error) {
	for _, p := range s.allPools() {
		release, err := p.holdStill(ctx, c)
		if err != nil {
			return 0, err
		}
		defer release()
	}
	s.refresh(ctx) // Or the new process would take a look of the last seconds for a decision.
	k, began := s.kin, time.Now()
	prepare := message{Prepare: s.estate(c, began, false)}
	heir, err := k.family.Start(binary, map[string]syscall.Conn{lockName: s.folder, s.inference.key(): s.inference.socket, s.adminPort.key(): s.adminPort.socket})
	if err != nil {
		return 0, err
	}
	k.family.TellOne(heir.Generation, prepare)
	c.Sayf("started process %d, which takes over when it is ready", heir.PID)
	if err := s.awaitHeir(ctx, heir, func(m *message) bool { return m.Ready }); err != nil {
		return 0, err
	}

	k.passing.Lock()
	defer k.passing.Unlock()
	if k.closing {
		heir.Kill()
		return 0, drain.ErrStopping
	}
	if c.Filed { // Its term cannot end while it is open here.
		c.Pass()
	}
	s.yield()
	k.family.TellOne(heir.Generation, message{Go: s.estate(c, began, true)})
	if err := s.awaitHeir(k.hurry, heir, func(m *message) bool { return m.Serving != nil }); err != nil {
		k.turning.Lock()
		defer k.turning.Unlock()
		s.takeOver(nil)
		return 0, err
	}
	if c.Action != change.Drill {
		c.Pass()
	}
	k.heir.Store(heir)
	s.beginFinishing()
	return heir.PID, nil
}

// holdStill waits out what muster does to a pool of its own accord, and keeps it from beginning more.
func (p *servedPool) holdStill(ctx context.Context, c *change.Change) (release func(), err error) {
	for said := false; p.rollout.Leads(); {
		hold, err := p.rollout.Hold(ctx, c, "restart")
		if err == nil {
			release = func() { _ = hold.Release() }    // It has changed nothing that could fail to be undone.
			context.AfterFunc(hold.Context(), release) // A term ends only once its change has.
			if err := p.rollout.Unrecorded(); err != nil {
				release()
				return nil, fmt.Errorf("a new process would not find pool %s as it is: %w", p.name, err)
			}
			return release, nil
		}
		busy, isBusy := errors.AsType[*drain.BusyError](err)
		if !isBusy {
			break
		} else if !said {
			said = true
			c.Sayf("waiting for %q to end", busy.Holder.What)
		}
		pause.For(ctx, kinPace)
	}
	return func() {}, context.Cause(ctx)
}

// awaitHeir returns once the new process has sent a message that is wanted. Otherwise it kills it, and says why.
func (s *Server) awaitHeir(ctx context.Context, heir *handover.Heir, wanted func(*message) bool) error {
	ticker := time.NewTicker(kinPace)
	defer ticker.Stop()
	for began, greeted, gone := time.Now(), false, false; ; {
		var err error
		select {
		case e := <-s.kin.fromHeir:
			switch {
			case e.From.PID != heir.PID: // It is news of an earlier heir.
			case e.Gone:
				gone = true
			case e.Message.Failed != nil:
				err = fmt.Errorf("the new process could not start: %w", e.Message.Failed.err())
			case wanted(e.Message):
				heir.Keep()
				return nil
			}
		case <-ctx.Done():
			if err = context.Cause(ctx); s.kin.hurry.Err() != nil {
				err = drain.ErrStopping
			}
		case <-ticker.C:
			if !greeted && s.kin.family.HasSpoken(heir.PID) {
				greeted = true
				heir.Keep()
			}
			if _, ended := heir.Ended(); ended && !greeted {
				gone = true
			} else if waited := time.Since(began); waited > heirPatience || !greeted && waited > greetingPatience {
				err = fmt.Errorf("the new process (%s) was not serving after %s", heir.Path, unit.Seconds(waited.Round(time.Second)))
			}
		}
		if err == nil && !gone {
			continue
		}
		how, complaint := heir.Kill()
		if err == nil {
			err = fmt.Errorf("the new process (%s) %s before it served", heir.Path, how)
		}
		if complaint != "" {
			err = fmt.Errorf("%w, and wrote %q", err, printable.Line(complaint))
		}
		return err
	}
}

// yield gives up all but the listen port, which goes on until another process accepts there too.
func (s *Server) yield() {
	s.kin.turning.Lock()
	defer s.kin.turning.Unlock()
	s.kin.become(yielding)
	s.adminPort.socket.Shut()
	s.admin.SetKeepAlivesEnabled(false)
	s.kin.household.Yield()
	for _, p := range s.allPools() {
		if custodian, keeps := p.fleet.(fleet.Custodian); keeps {
			custodian.Yield()
		}
	}
}

func (s *Server) beginFinishing() {
	s.kin.turning.Lock()
	defer s.kin.turning.Unlock()
	s.inference.socket.Shut()
	s.router.Leave(true)
	s.yielded = time.Now()
	s.kin.become(finishing)
}

// reconsider has a process that is finishing serve again if no later one does, and retire if it has nothing left.
func (s *Server) reconsider() {
	k := s.kin
	if !k.is(finishing) {
		return
	}
	k.turning.Lock()
	defer k.turning.Unlock()
	busy := s.router.Connections() > 0 || s.hasOpenChanges()
	switch {
	case !k.is(finishing) || k.stopping.Load():
	case k.family.IsYoungest():
		how, ended := k.heir.Load().Ended()
		if !ended || k.server.Load() != int64(k.heir.Load().Generation) {
			how = "ended"
		}
		s.takeOver(nil)
		for _, c := range s.desk.All() {
			if c.Passed() && !c.View().Done {
				c.End(change.Outcome{}, errors.New("the process that had taken this over has ended, and the earlier one serves again"))
			}
		}
		why := "the process that had taken over " + how
		s.opt.Warn(fmt.Sprintf("%s, so process %d serves again, with the binary and the settings that it had", why, os.Getpid()))
		s.recordRestart(change.Own(why), fmt.Sprintf("The new process ended, so the earlier one (%s) serves again.", s.opt.Version), errors.New(why))
	case busy || k.idleSince.IsZero():
		k.idleSince = time.Now()
	// A connection that has just been accepted is not counted yet.
	case time.Since(k.idleSince) > 2*kinPace && time.Since(s.yielded) > probation:
		s.relayChanges()
		k.become(finished)
		close(k.retired)
	}
}

func (s *Server) hasOpenChanges() bool {
	for _, c := range s.desk.All() {
		if isOwn(c) && !c.View().Done {
			return true
		}
	}
	return false
}

// RestartReport is a restart or a stop, as the command and the thread have it.
type RestartReport struct {
	drain.ChangeReport
	// PID and Version are those of the process that serves afterwards.
	PID     int    `json:"pid"`
	Version string `json:"version"`
}

// recordRestart tells each pool's thread. It does not wait for the store.
func (s *Server) recordRestart(by *change.Change, summary string, err error) {
	s.recordForAll(by, s.serverReport(change.Restart, summary, err))
}

func (s *Server) serverReport(action change.Action, summary string, err error) RestartReport {
	report := RestartReport{ChangeReport: drain.ChangeReport{Action: string(action)}, PID: os.Getpid(), Version: s.opt.Version}
	report.Summary, report.Error = summary, failureOf(err).Text
	return report
}

func (s *Server) recordForAll(by *change.Change, report RestartReport) {
	for _, p := range s.allPools() {
		count := len(p.pool.Status().Replicas)
		report.From, report.To = count, count
		entry := p.entry(by, store.KindChange, report.Summary)
		entry.Data = store.Encode(report)
		s.recorder.Record(entry)
	}
}
