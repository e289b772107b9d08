package serve

import (
	"context"
	"errors"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/config"
	"muster/internal/record/store"
)

// openStore leaves the store fit for the process that this one is to take over from, if there is one.
func (s *Server) openStore(ctx context.Context, cfg *config.Config) (err error) {
	e := s.inherited.Load()
	if e == nil {
		s.store, err = store.Open(ctx, cfg.StoreLocation())
		return err
	}
	if s.store, err = store.OpenBeside(ctx, cfg.StoreLocation()); err != nil || e.Head.ID == 0 {
		return err
	}
	// The same store by another URL, as with a new password, has that entry.
	entry, err := s.store.Get(ctx, e.Head.ID)
	if errors.Is(err, store.ErrNotFound) || err == nil && entry.Seal.Hash != e.Head.Hash {
		return invalid.Errorf("the store %s is not the one in use, and lacks its thread, keys and drains; "+
			"to change stores, put the setting back, run `muster stop` and `muster store move URL`, and only then change it", s.store.Location())
	}
	return err
}

// threadHead is zero if the store does not answer.
func (s *Server) threadHead() store.Head {
	ctx, cancel := context.WithTimeout(s.running, storeTimeout)
	defer cancel()
	head, _ := s.store.Head(ctx)
	return head
}

// settleFormat waits until no earlier process could serve again.
func (s *Server) settleFormat() {
	for pause.For(s.running, time.Second) && s.kin.is(leading, yielding, finishing) {
		if s.kin.is(leading) && len(s.kin.family.Relatives()) == 0 && s.store.SettleFormat(s.running) == nil {
			return
		}
	}
}
