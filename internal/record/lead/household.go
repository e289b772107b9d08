package lead

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
)

// errHandedOver ends the terms of a process that gives its place to another.
var errHandedOver = errors.New("muster has handed over to a new process")

// Household is the processes of one router around a restart. One of them, the head,
// has the router's seats. The others follow it as they would a leader, whether
// they are about to take over or are finishing requests, and it answers for them
// to other routers. They talk by Words, which need no store.
type Household struct {
	send  func(Word)
	pools func() []string

	// obeying is held for reading while a pool may be following the head.
	obeying sync.RWMutex

	mu sync.Mutex
	// tenure is nil unless this process is the head.
	tenure *tenure
	others map[int]*housemate
	// changed is closed and replaced at each change of the above.
	changed chan struct{}
}

// tenure is one time as the head.
type tenure struct {
	ctx context.Context
	end context.CancelCauseFunc
	// seated counts the seats that run.
	seated sync.WaitGroup
}

// Word is what a process says of one pool at each beat.
type Word struct {
	Pool string `json:"pool"`
	// Pools are all that it serves.
	Pools  []string `json:"pools"`
	Report Report   `json:"report"`
	// Orders and Revision are set by the head.
	Orders   *Orders `json:"orders,omitempty"`
	Revision int64   `json:"revision,omitempty"`
}

type housemate struct {
	// pools is nil until it has spoken.
	pools []string
	words map[string]heard
}

type heard struct {
	Word
	at time.Time
}

// NewHousehold returns that of a process which is not the head yet. send carries a
// Word to each of the others and must not block; pools names this process's pools.
func NewHousehold(send func(Word), pools func() []string) *Household {
	return &Household{send: send, pools: pools, others: map[int]*housemate{}, changed: make(chan struct{})}
}

func (h *Household) change(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
	close(h.changed)
	h.changed = make(chan struct{})
}

func (h *Household) news() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.changed
}

// Add notes another process. Until it has spoken, every drain waits for it.
func (h *Household) Add(pid int) { h.change(func() { h.addLocked(pid) }) }

func (h *Household) addLocked(pid int) *housemate {
	if h.others[pid] == nil {
		h.others[pid] = &housemate{words: map[string]heard{}}
	}
	return h.others[pid]
}

// Remove is for a process that holds no more requests.
func (h *Household) Remove(pid int) { h.change(func() { delete(h.others, pid) }) }

// Hear takes another process's word.
func (h *Household) Hear(pid int, word Word) {
	h.change(func() {
		mate := h.addLocked(pid)
		word.Report.Load.Router, word.Report.Load.Passive, word.Report.Place.PID = processName(pid), true, pid
		mate.pools, mate.words[word.Pool] = append([]string{word.Pool}, word.Pools...), heard{word, time.Now()}
		maps.DeleteFunc(mate.words, func(pool string, _ heard) bool { return !slices.Contains(mate.pools, pool) })
	})
}

func processName(pid int) string { return fmt.Sprintf("process %d", pid) }

// Take makes this process the head, which no other may be. It calls prepare after
// the last of the earlier head's orders has been followed, and before any seat runs.
func (h *Household) Take(prepare func()) {
	h.obeying.Lock()
	defer h.obeying.Unlock()
	prepare()
	h.change(func() {
		h.tenure = &tenure{}
		h.tenure.ctx, h.tenure.end = context.WithCancelCause(context.Background())
	})
}

// Yield ends this process's terms, and returns once it has ceased to act. The router
// stays on the store's list and keeps any lead there, for the next head to take up.
func (h *Household) Yield() {
	h.mu.Lock()
	t := h.tenure
	t.end(errHandedOver)
	h.mu.Unlock()
	t.seated.Wait()
	h.change(func() { h.tenure = nil })
}

// IsHead reports whether this process has the router's seats.
func (h *Household) IsHead() bool { return h.present() != nil }

func (h *Household) present() *tenure {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.tenure
}

// sit returns the tenure once there is one, or nil when ctx ends. The caller counts as seated in it.
func (h *Household) sit(ctx context.Context) *tenure {
	for {
		h.mu.Lock()
		t, changed := h.tenure, h.changed
		if t != nil && t.ctx.Err() == nil {
			t.seated.Add(1)
			h.mu.Unlock()
			return t
		}
		h.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// Peers returns the other processes that serve a pool, or may. None is ever silent:
// one that has ended is removed.
func (h *Household) Peers(pool string) (peers []Peer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, pid := range slices.Sorted(maps.Keys(h.others)) {
		mate := h.others[pid]
		if mate.pools != nil && !slices.Contains(mate.pools, pool) {
			continue
		}
		peer := Peer{Name: processName(pid), Report: Report{Place: Place{PID: pid}}}
		if last, spoken := mate.words[pool]; spoken {
			peer.Report, peer.Age = last.Report, time.Since(last.at)
			peer.Load.Age = peer.Age
		}
		peers = append(peers, peer)
	}
	return peers
}

// Reports returns each other process's last word on each of its pools, by its pid.
func (h *Household) Reports() map[int][]Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	reports := map[int][]Report{}
	for pid, mate := range h.others {
		for _, word := range mate.words {
			reports[pid] = append(reports[pid], word.Report)
		}
	}
	return reports
}

// headsWord returns the latest word on a pool that has orders, or one with none.
func (h *Household) headsWord(pool string) (latest heard) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, mate := range h.others {
		if word := mate.words[pool]; word.Orders != nil && word.at.After(latest.at) {
			latest = word
		}
	}
	return latest
}

// firstRevision keeps the revisions of different processes apart.
func firstRevision() int64 { return int64(os.Getpid()) << 32 }

func (h *Household) isAlone() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.others) == 0
}
