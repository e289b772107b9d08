package serve

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/lead"
	"muster/internal/serve/handover"
)

// This file is what the processes of one server tell each other around a restart.
// restart.go has the side that hands over, and succeed.go the side that takes over.

// kinPace is how often a process with company looks at what it is waiting for.
const kinPace = 50 * time.Millisecond

// role is a process's part in the server.
type role int32

const (
	// standby follows the process that started it, and takes no connection.
	standby role = iota
	// leading has the ports, the seats and the replicas.
	leading
	// yielding has given up all but the listen port, and waits for its heir to take them.
	yielding
	// finishing answers the requests that it has, and serves again if every later process ends.
	finishing
	// finished will not serve again.
	finished
)

// message has one field set. Processes of different versions exchange it, so a field may be added but never changed.
type message struct {
	Word *lead.Word `json:"word,omitempty"`
	// The handover, in order: Prepare, Ready or Failed, Go, and Serving, which goes to everyone with the ports' addresses.
	Prepare *estate  `json:"prepare,omitempty"`
	Ready   bool     `json:"ready,omitempty"`
	Failed  *failure `json:"failed,omitempty"`
	Go      *estate  `json:"go,omitempty"`
	Serving []string `json:"serving,omitempty"`
	// Changes cross from an earlier process to the one that serves; see kin_changes.go.
	Change *passedChange `json:"change,omitempty"`
	Shown  *shownChange  `json:"shown,omitempty"`
	Abort  *abortion     `json:"abort,omitempty"`
	// Stop and Hurry stand for the first and the second signal. Ctrl-C reaches every
	// process by itself, so passing on the signals themselves would count it twice.
	Stop  bool `json:"stop,omitempty"`
	Hurry bool `json:"hurry,omitempty"`
	// Ended is how the process that served has stopped.
	Ended *failure `json:"ended,omitempty"`
}

// failure is an error on its way to another process. With no Text it is none.
type failure struct {
	Text    string `json:"text,omitempty"`
	Invalid bool   `json:"invalid,omitempty"`
}

func failureOf(err error) *failure {
	if err == nil {
		return &failure{}
	}
	return &failure{secret.MaskText(err.Error()), invalid.Is(err)}
}

func (f *failure) err() error {
	switch {
	case f.Text == "":
		return nil
	case f.Invalid:
		return invalid.Errorf("%s", f.Text)
	default:
		return errors.New(f.Text)
	}
}

type event = handover.Event[message]

// kin is a process's dealings with the others.
type kin struct {
	family    *handover.Family[message]
	household *lead.Household
	handed    handover.Files
	// stop and cutShort do what the first and the second signal do.
	stop, cutShort context.CancelFunc
	// hurry ends with the second signal.
	hurry context.Context
	// predecessor is the pid of the process that started this one. Its generation may be
	// another's too, one that failed and is still finishing requests.
	predecessor int
	role        atomic.Int32
	// passing is held while the lead is on its way to an heir, and guards closing, after which it stays here.
	passing sync.Mutex
	closing bool
	// turning is held while the role changes.
	turning sync.Mutex
	// retired is closed when this process has finished its requests.
	retired chan struct{}
	// fromHeir and fromPredecessor carry the handover's messages, and the end of their sender.
	fromHeir, fromPredecessor chan event
	// caughtUp has listenToKin say that it has dealt with all that came before.
	caughtUp chan struct{}
	// server is the generation that serves, as last heard.
	server atomic.Int64
	// stopping is set once this process has passed on a stop, or heard of one.
	stopping atomic.Bool
	heir     atomic.Pointer[handover.Heir]

	// The rest is listenToKin's own.
	outcome     error
	idleSince   time.Time
	shown, sent map[string]shownState
}

func newKin(hurry context.Context, family *handover.Family[message], handed handover.Files, stop, cutShort context.CancelFunc, pools func() []string) *kin {
	k := &kin{
		hurry: hurry, predecessor: family.Predecessor(),
		family: family, handed: handed, stop: stop, cutShort: cutShort, retired: make(chan struct{}), caughtUp: make(chan struct{}),
		fromHeir: make(chan event, 8), fromPredecessor: make(chan event, 8), shown: map[string]shownState{}, sent: map[string]shownState{},
	}
	k.server.Store(int64(family.Generation() - 1))
	k.household = lead.NewHousehold(func(word lead.Word) { family.Report(message{Word: &word}) }, pools)
	for _, elder := range family.Relatives() {
		k.household.Add(elder.PID)
	}
	if family.Generation() == 0 {
		k.household.Take(func() {})
	}
	return k
}

func (k *kin) is(roles ...role) bool { return slices.Contains(roles, role(k.role.Load())) }

func (k *kin) become(r role) { k.role.Store(int32(r)) }

// keepLead waits until the lead has reached an heir or come back, and lets it go to none after that.
// A stop that fell in between would find no process to stop the replicas, and closing the
// desk does not wait for a change that came through the store.
func (k *kin) keepLead() {
	k.passing.Lock()
	defer k.passing.Unlock()
	k.closing = true
}

// lastOutcome is how the last process that served has ended, once this one is alone.
func (k *kin) lastOutcome() error {
	k.caughtUp <- struct{}{}
	if k.is(leading) {
		return nil
	}
	return k.outcome
}

func (s *Server) listenToKin(hangups <-chan os.Signal, ended <-chan struct{}) {
	k := s.kin
	ticker := time.NewTicker(kinPace)
	defer ticker.Stop()
	for {
		var tick <-chan time.Time
		if k.is(finishing) || len(k.shown) > 0 || !k.family.IsAlone() {
			tick = ticker.C
		}
		select {
		case e := <-k.family.Events():
			s.hear(e)
		case <-hangups:
			s.reloadAlone("it received SIGHUP")
		case <-tick:
			s.relayChanges()
			s.reconsider()
		case <-k.caughtUp:
		case <-ended:
			return
		}
	}
}

func (s *Server) hear(e event) {
	k, m := s.kin, e.Message
	if e.Gone {
		k.household.Remove(e.From.PID)
		s.endShown(e.From.Generation)
	}
	if m == nil {
		m = &message{}
	}
	switch {
	case m.Word != nil:
		k.household.Hear(e.From.PID, *m.Word)
	case m.Change != nil:
		s.takeUpChange(*m.Change)
	case m.Shown != nil:
		s.show(m.Shown.View, e.From.Generation)
	case m.Abort != nil:
		s.abortHere(*m.Abort)
	case m.Stop:
		k.stopping.Store(true)
		k.stop()
	case m.Hurry:
		k.cutShort()
	case m.Ended != nil:
		k.outcome = m.Ended.err()
	case m.Serving != nil:
		k.server.Store(int64(e.From.Generation))
		k.outcome = fmt.Errorf("the process that served (pid %d) has ended without being stopped; the replicas still run, for the next `muster serve` to adopt", e.From.PID)
		s.releasePorts(m.Serving)
		clear(k.sent)
	}
	if e.Gone || m.Prepare != nil || m.Go != nil || m.Ready || m.Failed != nil || m.Serving != nil {
		switch {
		case e.From.Generation == k.family.Generation()+1:
			offerEvent(k.fromHeir, e)
		case e.From.PID == k.predecessor && k.predecessor != 0:
			offerEvent(k.fromPredecessor, e)
		}
	}
	if e.Gone || e.From.Leaving {
		s.reconsider()
	}
}

// offerEvent drops what nobody is waiting for any more.
func offerEvent(to chan<- event, e event) {
	select {
	case to <- e:
	default:
	}
}

// speaksForAll reports whether a signal to this process is meant for the whole
// server. One to any other earlier process only ends that process.
func (s *Server) speaksForAll() bool {
	k := s.kin
	return k.family.Generation() == 0 || k.is(leading, yielding) || k.is(standby) && k.family.IsSupervised()
}

func (s *Server) passOnStop() {
	if s.speaksForAll() {
		s.kin.stopping.Store(true)
		s.kin.family.Tell(message{Stop: true})
	}
}

func (s *Server) passOnHurry() {
	if s.speaksForAll() {
		s.kin.family.Tell(message{Hurry: true})
	}
}
