// Package handover lets one process of a server start the next and give it open
// sockets, and keeps all those that are still running in touch.
//
// Every two of them share a socket pair that nothing else holds. So they need no
// name and no credential, work on a full disk, and learn of a death from the kernel.
package handover

import (
	"cmp"
	"encoding/json"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// MaxProcesses bounds those that run at once: one that serves, and the older ones that finish requests.
const MaxProcesses = 16

// farewell bounds the wait for the last messages to be written.
const farewell = time.Second

// Relative is another process of the server.
type Relative struct {
	// Generation is higher for a process that was started later.
	Generation int
	// PID is zero until it has spoken.
	PID int
	// Leaving is set once it has said that it will never serve again.
	Leaving bool
}

// Event is news of a relative: a Message, or else a change of its state.
type Event[M any] struct {
	From    Relative
	Message *M
	// Gone is set, once, when it has ended or holds no more requests.
	Gone bool
}

// envelope is what passes between processes, which may be of different versions.
type envelope[M any] struct {
	PID     int `json:"pid,omitempty"`
	Message *M  `json:"message,omitempty"`
	// Introduce comes with a link to a new process of that generation.
	Introduce int  `json:"introduce,omitempty"`
	Leaving   bool `json:"leaving,omitempty"`
	Finished  bool `json:"finished,omitempty"`
}

type link struct {
	conn  *net.UnixConn
	queue chan packet
	// Family.mu guards the rest.
	Relative
	spoken, finished bool
}

// Family is this process's links to the others. Its owner must work off Events, and Close it.
type Family[M any] struct {
	generation  int
	predecessor int
	program     program
	supervisor  supervisor
	events      chan Event[M]
	closing     chan struct{}
	readers     sync.WaitGroup
	writers     sync.WaitGroup

	mu    sync.Mutex
	links []*link
	// state is what every new link is told first.
	state  envelope[M]
	closed bool
}

func newFamily[M any]() *Family[M] {
	return &Family[M]{
		supervisor: findSupervisor(), events: make(chan Event[M]), closing: make(chan struct{}), state: envelope[M]{PID: os.Getpid()},
	}
}

// Events yields the news of each relative in order.
func (f *Family[M]) Events() <-chan Event[M] { return f.events }

// Generation is zero for the process that the operator started.
func (f *Family[M]) Generation() int { return f.generation }

// Predecessor is the pid of the process that started this one, or zero.
func (f *Family[M]) Predecessor() int { return f.predecessor }

// Relatives lists those that may hold requests, oldest first.
func (f *Family[M]) Relatives() (relatives []Relative) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.links {
		if !l.finished {
			relatives = append(relatives, l.Relative)
		}
	}
	slices.SortFunc(relatives, func(a, b Relative) int { return cmp.Compare(a.Generation, b.Generation) })
	return relatives
}

// HasSpoken reports whether a process is a muster that has joined the family.
func (f *Family[M]) HasSpoken(pid int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.links, func(l *link) bool { return l.PID == pid && l.spoken })
}

// IsYoungest reports whether no later process serves, or is about to.
func (f *Family[M]) IsYoungest() bool {
	return !slices.ContainsFunc(f.Relatives(), func(r Relative) bool { return r.Generation > f.generation && !r.Leaving })
}

// Tell sends a message to every other process, and does not wait.
func (f *Family[M]) Tell(message M) { f.post(envelope[M]{Message: &message}, queued, everyone) }

// TellOne is Tell for the process of one generation.
func (f *Family[M]) TellOne(generation int, message M) {
	f.post(envelope[M]{Message: &message}, queued, func(l *link) bool { return l.Generation == generation })
}

// Report is Tell for a message that the next one replaces. It skips a process that is behind with its reading.
func (f *Family[M]) Report(message M) {
	f.post(envelope[M]{Message: &message}, queued/8, func(l *link) bool { return !l.finished })
}

// Leave says that this process will never serve again.
func (f *Family[M]) Leave() { f.become(func(e *envelope[M]) { e.Leaving = true }) }

// Finish says that it holds no more requests either.
func (f *Family[M]) Finish() { f.become(func(e *envelope[M]) { e.Leaving, e.Finished = true, true }) }

func (f *Family[M]) become(change func(*envelope[M])) {
	f.mu.Lock()
	change(&f.state)
	state := f.state
	f.mu.Unlock()
	f.post(state, queued, everyone)
}

func everyone(*link) bool { return true }

func (f *Family[M]) post(e envelope[M], backlog int, to func(*link) bool) {
	p := pack(e)
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, l := range f.links {
		if to(l) && len(l.queue) < backlog && !f.closed {
			l.queue <- p
		}
	}
}

// add takes a link over.
func (f *Family[M]) add(conn *net.UnixConn, r Relative, finished bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		_ = conn.Close()
		return
	}
	l := &link{conn: conn, queue: make(chan packet, queued), Relative: r, finished: finished}
	l.queue <- pack(f.state)
	f.links = append(f.links, l)
	f.readers.Go(func() { f.read(l) })
	f.writers.Go(func() {
		for p := range l.queue {
			_ = send(conn, p) // The reader finds that the other side has gone.
		}
	})
}

func (f *Family[M]) read(l *link) {
	for {
		p, err := receive(l.conn)
		if err != nil {
			break
		}
		var e envelope[M]
		_ = json.Unmarshal(p.json, &e) // What this version cannot read is left out, and the rest counts.
		if e.Introduce > 0 && len(p.files) == 1 {
			if conn, err := connect(p.files[0]); err == nil {
				f.add(conn, Relative{Generation: e.Introduce}, false)
			}
			continue
		}
		closeAll(p.files)
		f.mu.Lock()
		gone := e.Finished && !l.finished
		l.spoken = true
		l.PID, l.Leaving, l.finished = cmp.Or(l.PID, e.PID), l.Leaving || e.Leaving, l.finished || e.Finished
		event, news := Event[M]{From: l.Relative, Message: e.Message, Gone: gone}, gone || !l.finished || e.Message != nil
		f.mu.Unlock()
		if news {
			f.deliver(event)
		}
	}
	_ = l.conn.Close()
	f.mu.Lock()
	f.links = slices.DeleteFunc(f.links, func(other *link) bool { return other == l })
	if !f.closed {
		close(l.queue)
	}
	event := Event[M]{From: l.Relative, Gone: !l.finished}
	f.mu.Unlock()
	if event.Gone {
		f.deliver(event)
	}
}

func (f *Family[M]) deliver(event Event[M]) {
	select {
	case f.events <- event:
	case <-f.closing:
	}
}

// IsAlone reports whether every other process has ended.
func (f *Family[M]) IsAlone() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.links) == 0
}

// Close writes what has been told, and ends the links.
func (f *Family[M]) Close() {
	f.mu.Lock()
	f.closed = true
	links := slices.Clone(f.links)
	for _, l := range links {
		close(l.queue)
		_ = l.conn.SetWriteDeadline(time.Now().Add(farewell)) // It fails only on a link that has ended.
	}
	f.mu.Unlock()
	close(f.closing)
	f.writers.Wait()
	for _, l := range links {
		_ = l.conn.Close()
	}
	f.readers.Wait()
}
