package serve

import (
	"os"
	"time"

	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/step/route/keys"
)

// estate is what a process holds only in memory, and leaves to the next. Like a
// message, it may gain fields and never changes one.
type estate struct {
	PID     int    `json:"pid"`
	Version string `json:"version"`
	// Asked is the change that hands over, and Began is when it started the new process.
	Asked passedChange `json:"asked"`
	Began time.Time    `json:"began"`
	// Settings are those that were in force.
	Settings     config.InForce        `json:"settings"`
	SyntheticKey string                `json:"synthetic_key"`
	Visits       keys.Visits           `json:"visits"`
	Reloaded     *string               `json:"reloaded,omitempty"`
	Pools        map[string]poolEstate `json:"pools"`
	// Head tells the store that is in use from any other. It comes only with Prepare.
	Head store.Head `json:"head"`
	// Changes are the others that are remembered.
	Changes []change.View `json:"changes,omitempty"`
}

type poolEstate struct {
	Serving int `json:"serving"`
	// Proved lets replicas serve without being tested again.
	Proved []byte `json:"proved"`
	// Learned is what traffic has shown. It goes stale, so it comes only with Go.
	Learned []byte `json:"learned,omitempty"`
}

func (s *Server) estate(asked *change.Change, began time.Time, whole bool) *estate {
	e := &estate{
		PID: os.Getpid(), Version: s.opt.Version, Asked: passedChange{asked, asked.View(), asked.Filed}, Began: began,
		Settings: s.Config().InForce(), SyntheticKey: s.guard.SyntheticKey(), Visits: s.guard.Visits(), Reloaded: s.reloaded.Load(),
		Pools: map[string]poolEstate{},
	}
	if !whole {
		e.Head = s.threadHead()
	}
	for _, p := range s.allPools() {
		left := poolEstate{Serving: p.pool.Serving(), Proved: p.pool.Proved()}
		if whole {
			left.Learned = p.pool.Learned()
		}
		e.Pools[p.name] = left
	}
	for _, c := range s.desk.All() {
		if view := c.View(); view.Done && isOwn(c) || c.Action == "" {
			e.Changes = append(e.Changes, view)
		}
	}
	return e
}

// inherit takes up an estate just before the first request. What cannot be read
// is learned again, as after any start.
func (s *Server) inherit(e *estate) {
	s.guard.SetVisits(e.Visits)
	s.reloaded.Store(e.Reloaded)
	for _, view := range e.Changes {
		s.desk.Show(view)
	}
	for _, p := range s.allPools() {
		if err := p.pool.Recall(e.Pools[p.name].Learned); err != nil {
			s.opt.Warn(p.named("what the last process had learned is learned anew: " + err.Error()))
		}
	}
}

// provedBefore returns what the last process had proved of a pool's replicas, if there was one.
func (s *Server) provedBefore(name string) pool.Inheritance {
	if e := s.inherited.Load(); e != nil && s.kin.is(standby) {
		return pool.Inheritance{Proved: e.Pools[name].Proved, Reprove: e.Version != s.opt.Version}
	}
	return pool.Inheritance{}
}
