package serve

import (
	"time"

	"muster/internal/config"
	"muster/internal/record/store"
)

// sweepInterval is how long an expired response, which nobody can read, may
// still take up room.
const sweepInterval = time.Minute

func responseLimits(settings config.Pool) store.ResponseLimits {
	return store.ResponseLimits{Retention: settings.ResponsesRetention, Bytes: settings.ResponsesBytes}
}

// sweepResponses keeps the stored responses within their limits. It reports a
// run of failures once.
func (s *Server) sweepResponses() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for failing := false; ; {
		err := s.sweepOnce()
		if err != nil && !failing && s.running.Err() == nil {
			s.opt.Warn(err.Error())
		}
		failing = err != nil
		select {
		case <-ticker.C:
		case <-s.running.Done():
			return
		}
	}
}

// sweepOnce leaves it to the process that serves, since another's limits are not in force: they
// are no longer, or may never be.
func (s *Server) sweepOnce() error {
	if !s.kin.household.IsHead() {
		return nil
	}
	limits := map[string]store.ResponseLimits{}
	for _, p := range s.allPools() {
		limits[p.name] = responseLimits(p.basis.Load().settings)
	}
	return s.store.SweepResponses(s.running, time.Now(), limits)
}
