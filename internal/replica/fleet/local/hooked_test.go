package local

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
	"muster/internal/replica/fleet/hook"
)

// hookRig has commands that only write down what they were asked to do.
type hookRig struct {
	t       *testing.T
	options Options
	calls   string
}

var twoHosts = []fleet.Address{{Name: "u1", URL: "http://127.0.0.2:0"}, {Name: "u2", URL: "http://127.0.0.3:0"}}

func newHookRig(t *testing.T) *hookRig {
	r := &hookRig{t: t, calls: filepath.Join(t.TempDir(), "calls")}
	r.options = Options{Dir: t.TempDir(), Hooks: hook.Hooks{Stop: r.command("stop").Command, Kill: r.command("kill").Command}}
	return r
}

func (r *hookRig) command(word string) fleet.Spec {
	return fleet.Spec{Command: []string{"sh", "-c", `echo $1 {host} >>$0; if [ -e $0.$1 ]; then echo no way; exit 1; fi`, r.calls, word}}
}

func (r *hookRig) fail(word string) { must(r.t, os.WriteFile(r.calls+"."+word, nil, 0o600)) }

func (r *hookRig) expect(calls ...string) {
	r.t.Helper()
	got, _ := os.ReadFile(r.calls)
	if want := strings.Join(append(calls, ""), "\n"); string(got) != want {
		r.t.Errorf("the commands run were:\n%swant:\n%s", got, want)
	}
}

func TestHooksReplaceAReplicaInPlaceAndLeaveARemovedOneRunning(t *testing.T) {
	t.Parallel()
	r := newHookRig(t)
	h := run(t, r.options)
	v1, v2 := r.command("v1"), r.command("v2")
	h.WantHosts(twoHosts, fleet.Group{Spec: v1, Count: 2})
	h.Next(fleet.Added, "u2")
	h.WantHosts(twoHosts, fleet.Group{Spec: v1, Count: 1}, fleet.Group{Spec: v2, Count: 1})
	h.Next(fleet.Leaving, "u2")
	r.expect()
	must(t, h.Terminate(t.Context(), "u2"))
	if added := h.Next(fleet.Added, "u2"); added.Replica.Spec.Version() != v2.Version() {
		t.Errorf("u2 came back as %v", added.Replica.Spec)
	}

	h.WantHosts(twoHosts[1:], fleet.Group{Spec: v2, Count: 1})
	h.Next(fleet.Leaving, "u1")
	must(t, h.Terminate(t.Context(), "u1"))
	must(t, h.Kill(t.Context(), "u2"))
	h.Next(fleet.Added, "u2")
	must(t, h.Stop(t.Context()))
	r.expect("stop 127.0.0.3", "v2 127.0.0.3", "kill 127.0.0.3", "stop 127.0.0.3", "v2 127.0.0.3")
}

func TestAReplicaThatCannotBeStoppedKeepsItsVersion(t *testing.T) {
	t.Parallel()
	r := newHookRig(t)
	r.fail("stop")
	r.fail("kill")
	h := run(t, r.options)
	h.WantHosts(twoHosts[:1], fleet.Group{Spec: r.command("v1"), Count: 1})
	h.Next(fleet.Added, "u1")
	h.WantHosts(twoHosts[:1], fleet.Group{Spec: r.command("v2"), Count: 1})
	if err := h.Terminate(t.Context(), "u1"); err == nil || !strings.Contains(err.Error(), "no way") {
		t.Errorf("Terminate gave %v", err)
	}
	if again := h.Next(fleet.Added, "u1"); again.Replica.Spec.Version() != r.command("v1").Version() {
		t.Errorf("u1 is said to run %v", again.Replica.Spec)
	}
	r.expect("stop 127.0.0.2", "kill 127.0.0.2")
}

func TestAReplicaLeftStoppedByADeadMusterIsStarted(t *testing.T) {
	t.Parallel()
	r := newHookRig(t)
	v1 := r.command("v1")
	first := run(t, r.options)
	first.WantHosts(twoHosts, fleet.Group{Spec: v1, Count: 2})
	first.WantHosts(twoHosts, fleet.Group{Spec: v1, Count: 1})
	must(t, first.Terminate(t.Context(), "u2"))
	first.Leave()

	second := run(t, r.options)
	second.WantHosts(twoHosts, fleet.Group{Spec: v1, Count: 2})
	second.Next(fleet.Added, "u2")
	r.expect("stop 127.0.0.3", "stop 127.0.0.3", "v1 127.0.0.3")
}

func TestAURLThatAShellWouldActOnReachesNoCommand(t *testing.T) {
	r := newHookRig(t)
	h := run(t, r.options)
	h.WantHosts([]fleet.Address{{Name: "u1", URL: "http://a;b:8000"}}, fleet.Group{Spec: r.command("v1"), Count: 1})
	if err := h.Restart(t.Context(), "u1"); err == nil || !strings.Contains(err.Error(), "a shell would act on") {
		t.Errorf("Restart gave %v", err)
	}
	r.expect()
}

func TestAStopCommandThatLeavesTheEngineReadyHasFailed(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
		}
	}))
	defer proxy.Close()
	r := newHookRig(t)
	r.options.Hooks.Timeout = 2 * time.Second
	h := run(t, r.options)
	h.WantHosts([]fleet.Address{{Name: "u1", URL: proxy.URL}}, fleet.Group{Spec: r.command("v1"), Count: 1})
	if err := h.Restart(t.Context(), "u1"); err == nil || !strings.Contains(err.Error(), "still answered") {
		t.Errorf("Restart gave %v", err)
	}
	r.expect("stop 127.0.0.1", "kill 127.0.0.1")
	down.Store(true)
	must(t, h.Restart(t.Context(), "u1"))
}

func TestACopiedFolderRunsNoCommandOnAServedOriginalsReplicas(t *testing.T) {
	t.Parallel()
	r := newHookRig(t)
	lock, err := os.Create(filepath.Join(r.options.Dir, folder.LockFile))
	must(t, err)
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))
	run(t, r.options).WantHosts(twoHosts, fleet.Group{Spec: r.command("v1"), Count: 2})
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(r.options.Dir)))
	r.options.Dir = copied
	h := run(t, r.options)
	if err := h.Restart(t.Context(), "u1"); err == nil || !strings.Contains(err.Error(), "is a copy of") {
		t.Errorf("Restart gave %v", err)
	}
	r.expect()
	must(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
	must(t, lock.Close())
	must(t, h.Restart(t.Context(), "u1"))
}
