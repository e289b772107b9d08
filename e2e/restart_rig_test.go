package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/testkit"
)

// installed is a server that runs from a path and a file that a test may change.
type installed struct {
	*testkit.Operator
	*testkit.Process
	t             *testing.T
	binary, file  string
	settings      string
	replicas      []testkit.Replica
	URL, AdminURL string
}

// install serves that many simulated children. env is for the server alone, and wrapper, if any, runs it and must end its children.
func install(t *testing.T, count int, settings string, env []string, wrapper ...string) *installed {
	t.Helper()
	dir := t.TempDir()
	in := &installed{Operator: testkit.NewOperator(t), t: t, binary: filepath.Join(dir, "muster"), file: filepath.Join(dir, "muster.yaml")}
	if len(wrapper) > 0 {
		// The Operator kills the pids recorded in its own folder. Those of another namespace would be strangers' here.
		in.Dir = filepath.Join(dir, "state")
	}
	if count > 0 {
		settings += fmt.Sprintf("\nreplicas: %d\ncommand: %s\n", count, strings.Join(testkit.SimCommand(t), " "))
	}
	in.settings = settings + "\n"
	in.configure("")
	if err := os.Symlink(testkit.Binary(t), in.binary); err != nil {
		t.Fatal(err)
	}
	env = append(env, "MUSTER_DIR="+in.Dir, "NO_COLOR=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	in.Process = testkit.Start(t, slices.Concat(wrapper, []string{in.binary, "serve", "--config", in.file}), env...)
	t.Cleanup(func() {
		if t.Failed() || strings.Contains(in.Output(), "DATA RACE") {
			t.Errorf("muster wrote:\n%s", in.Output())
		}
	})
	testkit.Eventually(t, "muster to be at strength", func() bool { return strings.Contains(in.Output(), "Try it:") })
	ports := regexp.MustCompile(`listening on (\S+), admin on (\S+)`).FindStringSubmatch(in.Output())
	in.URL, in.AdminURL, in.replicas = ports[1], ports[2], in.Replicas()
	return in
}

// configure writes the file anew, with more settings. It has free ports unless those name any.
func (in *installed) configure(more string) {
	in.t.Helper()
	for _, port := range []string{"listen:", "admin:"} {
		if !strings.Contains(more, port) {
			more += "\n" + port + " 127.0.0.1:0"
		}
	}
	if err := os.WriteFile(in.file, []byte(in.settings+more+"\n"), 0o600); err != nil {
		in.t.Fatal(err)
	}
}

// replace puts a file where the binary was, as an upgrade does.
func (in *installed) replace(content string) {
	in.t.Helper()
	if err := os.WriteFile(in.binary+".new", []byte(content), 0o700); err != nil {
		in.t.Fatal(err)
	}
	if err := os.Rename(in.binary+".new", in.binary); err != nil {
		in.t.Fatal(err)
	}
}

type processes struct {
	PID     int
	Earlier []struct{ PID int }
}

func (in *installed) processes() (p processes) {
	in.t.Helper()
	in.JSON(&p, "status")
	return p
}

// restart returns the pid of the process that took over.
func (in *installed) restart(flags ...string) int {
	in.t.Helper()
	var report struct{ PID int }
	in.JSON(&report, append([]string{"restart"}, flags...)...)
	return report.PID
}

func (in *installed) awaitServer(pid int) {
	in.t.Helper()
	testkit.Eventually(in.t, fmt.Sprintf("process %d to serve", pid), func() bool {
		return strings.Contains(in.Try("status", "--json").Stdout, fmt.Sprintf("\n  \"pid\": %d", pid))
	})
}

// busyReplica names the one that has the only request.
func (in *installed) busyReplica() (name string) {
	in.t.Helper()
	testkit.Eventually(in.t, "one request to be left", func() bool {
		held := 0
		for _, r := range in.replicas {
			if n := simStats(in.t, r.URL).Held; n > 0 {
				name, held = r.Name, held+n
			}
		}
		return held == 1
	})
	return name
}

func (in *installed) expectSameReplicas() {
	in.t.Helper()
	now := in.AwaitServing(len(in.replicas))
	if !slices.EqualFunc(now, in.replicas, func(a, b testkit.Replica) bool { return a.Name == b.Name && a.PID == b.PID }) {
		in.t.Errorf("the replicas were %+v, and are %+v", in.replicas, now)
	}
}

// heldStream is so long that it lasts until the test leaves it.
type heldStream struct {
	cancel context.CancelFunc
	done   chan struct{}
	testkit.Answer
}

// holdStream returns once a stream of many minutes has begun.
func holdStream(t *testing.T, url string) *heldStream {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	h, started := &heldStream{cancel: cancel, done: make(chan struct{})}, make(chan struct{})
	go func() {
		defer close(h.done)
		h.Answer = testkit.Chat{URL: url, Prompt: "go on", Tokens: 30000, Started: sync.OnceFunc(func() { close(started) })}.Stream(ctx)
	}()
	t.Cleanup(h.leave)
	select {
	case <-started:
	case <-h.done:
		t.Fatalf("the long stream did not begin: %v", h.Err)
	}
	return h
}

func (h *heldStream) leave() {
	h.cancel()
	<-h.done
}

func (h *heldStream) expectOpen(t *testing.T) {
	t.Helper()
	select {
	case <-h.done:
		t.Fatalf("the long stream has ended: %v", h.Err)
	default:
	}
}

// wire is one connection that never retries, so that it shows every refusal and reset.
type wire struct {
	net.Conn
	replies *bufio.Reader
}

func dial(url string) (*wire, error) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	return &wire{conn, bufio.NewReader(conn)}, err
}

// ask reports whether the server keeps the connection open.
func (w *wire) ask() (kept bool, err error) {
	const body = `{"model":"sim","max_tokens":1,"messages":[{"role":"user","content":"hi"}]}`
	_ = w.SetDeadline(time.Now().Add(testkit.Patience))
	if _, err := fmt.Fprintf(w, "POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body); err != nil {
		return false, err
	}
	reply, err := http.ReadResponse(w.replies, nil)
	if err != nil {
		return false, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", reply.Status, text)
	}
	return !reply.Close, err
}

// keepAsking sends short requests, on new connections and on kept ones, until stop. Any failure fails the test.
func keepAsking(t *testing.T, url string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for _, perConnection := range []int{1, 1 << 20} {
		clients.Go(func() {
			for ctx.Err() == nil {
				w, err := dial(url)
				if err == nil {
					for kept, n := true, 0; kept && err == nil && n < perConnection && ctx.Err() == nil; n++ {
						kept, err = w.ask()
					}
					w.Close()
				}
				if err != nil {
					t.Errorf("a short request failed: %v", err)
					return
				}
			}
		})
	}
	stop = func() { cancel(); clients.Wait() }
	t.Cleanup(stop)
	return stop
}
