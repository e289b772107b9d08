package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/shirou/gopsutil/v4/process"

	"muster/internal/replica/sim"
	"muster/internal/testkit"
)

// servePool serves that many replicas of a command, and waits for them all.
func servePool(t *testing.T, count int, command []string, flags ...string) (*testkit.Operator, *testkit.Server, []testkit.Replica) {
	t.Helper()
	o := testkit.NewOperator(t)
	server := o.Serve(slices.Concat(flags, []string{"--replicas", strconv.Itoa(count), "--"}, command)...)
	return o, server, o.AwaitServing(count)
}

// call makes one HTTP request, and returns its status and body.
func call(t *testing.T, method, url, token, body string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(reply)
}

func simStats(t *testing.T, url string) (stats sim.Stats) {
	t.Helper()
	_, reply := call(t, http.MethodGet, url+"/sim/stats", "", "")
	if err := json.Unmarshal([]byte(reply), &stats); err != nil {
		t.Fatal(err)
	}
	return stats
}

func send(t *testing.T, signal syscall.Signal, pid int) {
	t.Helper()
	if pid <= 1 {
		t.Fatalf("%d is no replica's process", pid)
	}
	if err := syscall.Kill(pid, signal); err != nil {
		t.Fatal(err)
	}
}

// alive leaves out zombies, which a container's init may never reap.
func alive(pid int) bool {
	status, err := (&process.Process{Pid: int32(pid)}).Status()
	return err == nil && status[0] != process.Zombie
}

func expectIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// awaitLog waits until `muster log` with these flags shows every part, and returns
// it. The server writes most entries a moment after what they tell of.
func awaitLog(t *testing.T, o *testkit.Operator, flags string, parts ...string) (log string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("the thread to hold %q", parts), func() bool {
		log = o.Run(strings.Fields("log " + flags)...)
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(log, part) })
	})
	return log
}

// awaitRestart waits until a killed replica serves again. AwaitServing could be
// satisfied before muster has seen the death.
func awaitRestart(o *testkit.Operator, killed testkit.Replica) {
	o.AwaitReplicas(killed.Name+" to serve again", func(replicas []testkit.Replica) bool {
		return slices.ContainsFunc(replicas, func(r testkit.Replica) bool {
			return r.Name == killed.Name && r.PID != killed.PID && r.State == "serving"
		})
	})
}

// expectSameText asks each prompt again, undisturbed, and compares the answers.
func expectSameText(t *testing.T, exchanges []testkit.Exchange) {
	t.Helper()
	type reference struct {
		done chan struct{}
		testkit.Answer
	}
	references := map[string]*reference{}
	for _, e := range exchanges {
		if references[e.Prompt] == nil {
			r := &reference{done: make(chan struct{})}
			references[e.Prompt] = r
			go func() {
				defer close(r.done)
				r.Answer = e.Stream(t.Context())
			}()
		}
	}
	for _, e := range exchanges {
		want := references[e.Prompt]
		<-want.done
		if want.Err != nil || e.Text != want.Text || e.PromptTokens != want.PromptTokens {
			t.Errorf("%q: got %d prompt tokens and %q,\nwant %d and %q (%v)", e.Prompt, e.PromptTokens, e.Text, want.PromptTokens, want.Text, want.Err)
		}
	}
}

// counts reads the first pool's totals from status.
func counts(o *testkit.Operator) (totals struct{ Retries, Continuations, Ejections, Restarts int }) {
	var status struct {
		Pools []struct {
			Counts struct{ Retries, Continuations, Ejections, Restarts int }
		}
	}
	o.JSON(&status, "status")
	return status.Pools[0].Counts
}

// lineOf returns the first line that starts with prefix.
func lineOf(text, prefix string) string {
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, prefix) {
			return line
		}
	}
	panic("no line starts with " + prefix)
}

// read fetches a page that must be there.
func read(t *testing.T, client *http.Client, url string) string {
	t.Helper()
	response, err := client.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s, %v", url, response.Status, err)
	}
	return string(page)
}

func ask(t *testing.T, chat testkit.Chat) testkit.Answer {
	t.Helper()
	chat.Prompt, chat.Tokens = "hello", 4
	return chat.Stream(t.Context())
}
