package fleet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// hookRig has commands that only write down what they were asked to do.
type hookRig struct {
	t       *testing.T
	options Options
	calls   string
}

var twoHosts = []Address{{"u1", "http://127.0.0.2:0"}, {"u2", "http://127.0.0.3:0"}}

func newHookRig(t *testing.T) *hookRig {
	r := &hookRig{t: t, calls: filepath.Join(t.TempDir(), "calls")}
	r.options = Options{Dir: t.TempDir(), Hooks: Hooks{Stop: r.command("stop").Command, Kill: r.command("kill").Command}}
	return r
}

func (r *hookRig) command(word string) Spec {
	return Spec{Command: []string{"sh", "-c", `echo $1 {host} >>$0; if [ -e $0.$1 ]; then echo no way; exit 1; fi`, r.calls, word}}
}

func (r *hookRig) fail(word string) { must(r.t, os.WriteFile(r.calls+"."+word, nil, 0o600)) }

func (r *hookRig) expect(calls ...string) {
	r.t.Helper()
	got, _ := os.ReadFile(r.calls)
	if want := strings.Join(append(calls, ""), "\n"); string(got) != want {
		r.t.Errorf("the commands run were:\n%swant:\n%s", got, want)
	}
}

func (h *harness) wantHosts(addresses []Address, groups ...Group) {
	h.t.Helper()
	must(h.t, h.Apply(h.t.Context(), Desired{Groups: groups, Addresses: addresses}))
}

func TestHooksReplaceAReplicaInPlaceAndLeaveARemovedOneRunning(t *testing.T) {
	t.Parallel()
	r := newHookRig(t)
	h := run(t, r.options)
	v1, v2 := r.command("v1"), r.command("v2")
	h.wantHosts(twoHosts, Group{v1, 2})
	h.next(Added, "u2")
	h.wantHosts(twoHosts, Group{v1, 1}, Group{v2, 1})
	h.next(Leaving, "u2")
	r.expect()
	must(t, h.Terminate(t.Context(), "u2"))
	if added := h.next(Added, "u2"); added.Replica.Spec.Version() != v2.Version() {
		t.Errorf("u2 came back as %v", added.Replica.Spec)
	}

	h.wantHosts(twoHosts[1:], Group{v2, 1})
	h.next(Leaving, "u1")
	must(t, h.Terminate(t.Context(), "u1"))
	must(t, h.Faults().Kill(t.Context(), "u2"))
	h.next(Added, "u2")
	must(t, h.Stop(t.Context()))
	r.expect("stop 127.0.0.3", "v2 127.0.0.3", "kill 127.0.0.3", "stop 127.0.0.3", "v2 127.0.0.3")
}

func TestAReplicaThatCannotBeStoppedKeepsItsVersion(t *testing.T) {
	t.Parallel()
	r := newHookRig(t)
	r.fail("stop")
	r.fail("kill")
	h := run(t, r.options)
	h.wantHosts(twoHosts[:1], Group{r.command("v1"), 1})
	h.next(Added, "u1")
	h.wantHosts(twoHosts[:1], Group{r.command("v2"), 1})
	if err := h.Terminate(t.Context(), "u1"); err == nil || !strings.Contains(err.Error(), "no way") {
		t.Errorf("Terminate gave %v", err)
	}
	if again := h.next(Added, "u1"); again.Replica.Spec.Version() != r.command("v1").Version() {
		t.Errorf("u1 is said to run %v", again.Replica.Spec)
	}
	r.expect("stop 127.0.0.2", "kill 127.0.0.2")
}

func TestAReplicaLeftStoppedByADeadMusterIsStarted(t *testing.T) {
	t.Parallel()
	r := newHookRig(t)
	v1 := r.command("v1")
	first := run(t, r.options)
	first.wantHosts(twoHosts, Group{v1, 2})
	first.wantHosts(twoHosts, Group{v1, 1})
	must(t, first.Terminate(t.Context(), "u2"))
	first.leave()

	second := run(t, r.options)
	second.wantHosts(twoHosts, Group{v1, 2})
	second.next(Added, "u2")
	r.expect("stop 127.0.0.3", "stop 127.0.0.3", "v1 127.0.0.3")
}

func TestAURLThatAShellWouldActOnReachesNoCommand(t *testing.T) {
	r := newHookRig(t)
	record := hookRecord{Address: Address{"u1", "http://a;b:8000"}}
	if err := r.options.Hooks.run(t.Context(), "stop", r.options.Hooks.Stop, record, "", r.calls+".log"); err == nil {
		t.Error("the command ran")
	}
	r.expect()
}
