package fleet

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"muster/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// script is an engine written in shell. Its port is $0, and args follow.
func script(text string, args ...string) Spec {
	return Spec{Command: append([]string{"sh", "-c", text, "{port}"}, args...)}
}

var sleeper = script(`exec sleep 300`)

// harness runs a fleet and keeps its events.
type harness struct {
	Fleet
	t *testing.T
	// leave ends Run and leaves the replicas running, as muster's death would.
	leave func()

	mu     sync.Mutex
	events []Event
}

func run(t *testing.T, opt Options) *harness {
	t.Helper()
	if opt.Dir == "" {
		opt.Dir = t.TempDir()
	}
	f, err := New(opt)
	if err != nil {
		t.Fatal(err)
	}
	h := &harness{Fleet: f, t: t}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := f.Run(ctx, h.record); err != nil {
			t.Error(err)
		}
	})
	h.leave = func() { cancel(); wg.Wait() }
	t.Cleanup(func() {
		if ctx.Err() == nil {
			// The test's context has ended, so this kills at once.
			if err := f.Stop(t.Context()); err != nil {
				t.Error(err)
			}
		}
		h.leave()
	})
	h.next(Synced, "")
	return h
}

func (h *harness) record(event Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, event)
}

// take removes and returns the first such event, if there is one.
func (h *harness) take(kind EventKind, name string) (event Event, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	i := slices.IndexFunc(h.events, func(e Event) bool { return e.Kind == kind && e.Replica.Name == name })
	if i < 0 {
		return Event{}, false
	}
	event, h.events = h.events[i], slices.Delete(slices.Clone(h.events), i, i+1)
	return event, true
}

func (h *harness) next(kind EventKind, name string) (event Event) {
	h.t.Helper()
	testkit.Eventually(h.t, name+" to be "+string(kind), func() (ok bool) {
		event, ok = h.take(kind, name)
		return ok
	})
	return event
}

func (h *harness) want(spec Spec, count int, victims ...string) {
	h.t.Helper()
	must(h.t, h.Apply(h.t.Context(), Desired{Groups: []Group{{spec, count}}, Victims: victims}))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func alive(pid int) bool {
	_, alive := inspect(pid)
	return alive
}

func awaitFile(t *testing.T, path string) (text string) {
	t.Helper()
	testkit.Eventually(t, path+" to be written", func() bool {
		data, _ := os.ReadFile(path)
		text = string(data)
		return strings.HasSuffix(text, "\n")
	})
	return strings.TrimSpace(text)
}

func awaitPID(t *testing.T, path string) int {
	t.Helper()
	pid, err := strconv.Atoi(awaitFile(t, path))
	must(t, err)
	return pid
}

const shortGrace = 200 * time.Millisecond
