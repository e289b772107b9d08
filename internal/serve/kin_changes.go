package serve

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"muster/internal/record/change"
	"muster/internal/record/store"
)

// errPassed ends the work on a change that another process goes on with.
var errPassed = errors.New("the change has passed to the process that serves")

// passedChange is a change with how far it has got.
type passedChange struct {
	Change *change.Change `json:"change"`
	View   change.View    `json:"view"`
	// Filed says that the next leader finds it in the store.
	Filed bool `json:"filed,omitempty"`
}

// shownChange is one that goes on in an earlier process, as a drill of the restart does.
type shownChange struct {
	View change.View `json:"view"`
}

type abortion struct {
	ID     string `json:"id"`
	Reason string `json:"reason"`
}

// shownState is the last that was heard of a shown change, or sent of one.
type shownState struct {
	change     *change.Change
	generation int
	lines      int
	done       bool
}

// isOwn reports whether this process carries a change out, or did to its end.
func isOwn(c *change.Change) bool { return c.Action != "" && !c.Passed() && !c.HandedOn() }

// forward has the process that serves carry a change out.
func (s *Server) forward(c *change.Change) {
	s.kin.family.TellOne(int(s.kin.server.Load()), message{Change: &passedChange{Change: c, View: c.View()}})
	c.Pass()
}

func (s *Server) takeUpChange(passed passedChange) {
	if c := passed.Change; c != nil {
		if c.Actor == store.Muster {
			c.Tell(s.opt.By.Say)
		}
		_ = s.desk.Add(context.Background(), c, passed.View) // A server that is stopping has no use for it.
	}
}

func (s *Server) show(view change.View, generation int) {
	c := s.desk.Show(view)
	if s.kin.shown[view.ID] = (shownState{change: c, generation: generation}); view.Done {
		delete(s.kin.shown, view.ID)
	}
}

// endShown is for a process that has gone without the last word on its changes.
func (s *Server) endShown(generation int) {
	for _, shown := range s.kin.shown {
		if view := shown.change.View(); shown.generation == generation {
			view.Done, view.Ended, view.Error = true, time.Now().UTC(), "the earlier process that carried this out has ended; run it again"
			s.show(view, generation)
		}
	}
}

// relayChanges tells the others how this process's changes are going, and which of theirs were aborted here.
func (s *Server) relayChanges() {
	k := s.kin
	for id, shown := range k.shown {
		if cause := context.Cause(shown.change.Context()); errors.Is(cause, change.ErrAborted) {
			k.family.TellOne(shown.generation, message{Abort: &abortion{id, strings.TrimPrefix(cause.Error(), change.ErrAborted.Error()+" ")}})
		}
	}
	if !k.is(finishing) {
		return
	}
	for _, c := range s.desk.All() {
		view := c.View()
		last, known := k.sent[view.ID]
		if now := (shownState{lines: view.Next, done: view.Done}); isOwn(c) && (!known || now != last) {
			k.sent[view.ID] = now
			k.family.Tell(message{Shown: &shownChange{view}})
		}
	}
}

func (s *Server) abortHere(a abortion) {
	if c, err := s.desk.Find(a.ID); err == nil {
		_, _ = c.Abort(a.Reason) // It may have ended just now.
	}
}

// turnstile keeps a handover and other changes apart. A handover waits until
// none is under way, and those that come during it wait for its end.
type turnstile struct {
	mu      sync.Mutex
	working map[*change.Change]bool
	locked  bool
	// turned is closed and replaced at each change of the above.
	turned chan struct{}
}

func newTurnstile(locked bool) *turnstile {
	return &turnstile{working: map[*change.Change]bool{}, locked: locked, turned: make(chan struct{})}
}

// await calls try, under the lock, until it has no obstacle. It tells c of each new one.
func (t *turnstile) await(ctx context.Context, c *change.Change, try func() (obstacle string)) error {
	for said := ""; ; {
		t.mu.Lock()
		obstacle, turned := try(), t.turned
		t.mu.Unlock()
		if obstacle == "" {
			return nil
		} else if obstacle != said {
			said = obstacle
			c.Say(obstacle)
		}
		select {
		case <-turned:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

const awaitingHandover = "waiting for the restart that is under way"

func (t *turnstile) enter(ctx context.Context, c *change.Change) error {
	return t.await(ctx, c, func() string {
		if t.locked {
			return awaitingHandover
		}
		t.working[c] = true
		return ""
	})
}

func (t *turnstile) leave(c *change.Change) { t.turn(func() { delete(t.working, c) }) }

// lock is for a change that has entered. It must unlock, unless lock fails.
func (t *turnstile) lock(ctx context.Context, c *change.Change) error {
	t.leave(c)
	var awaited *change.Change
	return t.await(ctx, c, func() string {
		if t.locked {
			return awaitingHandover
		}
		for other := range t.working {
			if !t.working[awaited] {
				awaited = other
			}
			return fmt.Sprintf("waiting for %q to end", awaited.Request)
		}
		t.locked = true
		return ""
	})
}

func (t *turnstile) unlock() { t.turn(func() { t.locked = false }) }

func (t *turnstile) turn(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
	close(t.turned)
	t.turned = make(chan struct{})
}
