package child

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
	"muster/internal/testkit"
	"muster/internal/testkit/fleettest"
)

func TestAChildGetsItsPlaceholdersDevicesAndOwnSession(t *testing.T) {
	t.Setenv("MUSTER_TOKEN", "not-for-engines")
	out := t.TempDir()
	h := run(t, Options{GPUs: GPUs{Devices: []string{"4", "5", "6", "7"}, PerReplica: 2}})
	h.Want(fleettest.Script(`echo $0 {index} {gpus} $CUDA_VISIBLE_DEVICES '{"a":1}' $MUSTER_TOKEN >$1/{name}; exec sleep 300`, out), 2)

	r := h.Next(fleet.Added, "r2").Replica
	port := r.URL[strings.LastIndex(r.URL, ":")+1:]
	if got, want := awaitFile(t, filepath.Join(out, "r2")), port+` 1 6,7 6,7 {"a":1}`; got != want {
		t.Errorf("r2 was given %q, want %q", got, want)
	}
	if session, _ := unix.Getsid(r.PID); session != r.PID {
		t.Errorf("pid %d is in session %d", r.PID, session)
	}
}

func TestADeadChildRestartsAtOnceAndThenWithBackOff(t *testing.T) {
	t.Parallel()
	h := run(t, Options{})
	h.Want(fleettest.Script(`echo cannot load weights; exit 3`), 1)
	first, second := h.Next(fleet.Down, "r1"), h.Next(fleet.Down, "r1")
	if first.RetryIn != 0 || second.RetryIn == 0 {
		t.Errorf("the restarts waited %v and %v", first.RetryIn, second.RetryIn)
	}
	if second.Evidence != "exited with status 3" || second.Log != "cannot load weights" {
		t.Errorf("the death was reported as %q, with the log %q", second.Evidence, second.Log)
	}
	h.Want(fleettest.Sleeper, 0)
	h.Next(fleet.Leaving, "r1")
	must(t, h.Terminate(t.Context(), "r1"))
	h.Next(fleet.Gone, "r1")
}

func TestALeavingChildKeepsItsGPUUntilItsLastProcessIsGone(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "worker")
	h := run(t, Options{GPUs: GPUs{Devices: []string{"0"}}, StopGrace: shortGrace})
	// The worker ignores SIGTERM, and bash gives it a process group of its own.
	h.Want(fleet.Spec{Command: []string{testkit.Need(t, "bash"), "-c", `set -m; sh -c 'trap "" TERM; echo $$ >$0; exec sleep 300' $1 & wait`, "{port}", pidFile}}, 1)
	old, worker := h.Next(fleet.Added, "r1").Replica, awaitPID(t, pidFile)

	h.Want(fleettest.Sleeper, 1)
	h.Next(fleet.Leaving, "r1")
	if !alive(old.PID) {
		t.Fatal("r1 was stopped before Terminate")
	}
	must(t, h.Terminate(t.Context(), "r1"))
	if next := h.Next(fleet.Added, "r2").Replica; alive(worker) || !slices.Equal(next.GPUs, []string{"0"}) {
		t.Errorf("r2 started on %v; r1's worker is alive: %v", next.GPUs, alive(worker))
	}
}

func TestTheWorkersOfADeadLeaderEndBeforeItRestarts(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	h := run(t, Options{})
	h.Want(fleettest.Script(`sleep 300 & echo $! >$1/$$; wait`, out), 1)
	leader := h.Next(fleet.Added, "r1").Replica.PID
	worker := awaitPID(t, filepath.Join(out, strconv.Itoa(leader)))
	must(t, syscall.Kill(leader, syscall.SIGKILL))
	if down := h.Next(fleet.Down, "r1"); down.Evidence != "was killed by SIGKILL" {
		t.Errorf("the death was reported as %q", down.Evidence)
	}
	if h.Next(fleet.Added, "r1"); alive(worker) {
		t.Error("the old worker runs beside the new process")
	}
}

func TestTheNextRunAdoptsThawsAndWatchesChildren(t *testing.T) {
	t.Parallel()
	opt, beat := Options{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "beat")
	spec := fleettest.Script(`trap 'echo >$1' USR1; echo >$1.ready; while :; do sleep 300 & wait; done`, beat, "--api-key", "s3cret-of-the-engine")
	first := run(t, opt)
	first.Want(spec, 1)
	before := first.Next(fleet.Added, "r1").Replica
	awaitFile(t, beat+".ready")
	first.Leave()
	must(t, syscall.Kill(before.PID, syscall.SIGSTOP))
	must(t, syscall.Kill(before.PID, syscall.SIGUSR1))

	second := run(t, opt)
	if after := second.Next(fleet.Added, "r1").Replica; !after.Adopted || after.PID != before.PID || after.URL != before.URL || after.Spec.Version() != spec.Version() {
		t.Errorf("adopted %+v, which was %+v", after, before)
	}
	awaitFile(t, beat) // Only a thawed process handles its signal.
	second.Want(spec, 1)
	must(t, second.Kill(t.Context(), "r1"))
	if again := second.Next(fleet.Added, "r1").Replica; again.Adopted || again.PID == before.PID {
		t.Errorf("after the kill r1 is %+v", again)
	}
	if info, err := os.Stat(filepath.Join(folder.Of(opt.Dir, ""), folder.ChildrenFile)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the records, which hold the command's secrets, are %v (%v)", info, err)
	}
}

func TestAStrangerWithARecordedPIDIsLeftAlone(t *testing.T) {
	t.Parallel()
	stranger := exec.Command("sleep", "300")
	stranger.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(t, stranger.Start())
	defer func() { _, _ = stranger.Process.Kill(), stranger.Wait() }()
	dir := t.TempDir()
	stale := childRecord{Name: "r7", Spec: fleettest.Sleeper, Process: process{PID: stranger.Process.Pid, Born: "an earlier boot"}}
	must(t, folder.Records[childRecord]{Named: 7, Replicas: []childRecord{stale}}.Write(filepath.Join(folder.Of(dir, ""), folder.ChildrenFile)))

	h := run(t, Options{Dir: dir})
	h.Want(fleettest.Sleeper, 1)
	if r := h.Next(fleet.Added, "r7").Replica; r.PID == stranger.Process.Pid {
		t.Error("the stranger was adopted")
	}
	if must(t, h.Stop(t.Context())); !alive(stranger.Process.Pid) {
		t.Error("the stranger was stopped")
	}
}

func TestWorkersOrphanedWhileNoMusterRanAreEnded(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can prove whose they are")
	}
	t.Parallel()
	opt, pidFile := Options{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "worker")
	first := run(t, opt)
	first.Want(fleettest.Script(`sleep 300 & echo $! >$1; wait`, pidFile), 1)
	leader, worker := first.Next(fleet.Added, "r1").Replica.PID, awaitPID(t, pidFile)
	first.Leave()
	must(t, syscall.Kill(leader, syscall.SIGKILL))
	testkit.Eventually(t, "the leader to die", func() bool { return !alive(leader) })
	if run(t, opt); alive(worker) {
		t.Error("the worker still holds its device")
	}
}

func TestStoppedChildrenReturnUnderTheirNamesAndOnTheirGPUs(t *testing.T) {
	t.Parallel()
	opt := Options{Dir: t.TempDir(), GPUs: GPUs{Devices: []string{"0", "1", "2"}}}
	first := run(t, opt)
	first.Want(fleettest.Sleeper, 3)
	pid := first.Next(fleet.Added, "r3").Replica.PID
	first.Want(fleettest.Sleeper, 2, "r1")
	first.Next(fleet.Leaving, "r1")
	must(t, first.Terminate(t.Context(), "r1"))
	if must(t, first.Stop(t.Context())); alive(pid) {
		t.Error("Stop returned with r3 running")
	}
	first.Leave()

	second := run(t, opt)
	second.Want(fleettest.Sleeper, 3)
	for name, gpu := range map[string]string{"r2": "1", "r3": "2", "r4": "0"} {
		if got := second.Next(fleet.Added, name).Replica.GPUs; !slices.Equal(got, []string{gpu}) {
			t.Errorf("%s came back on %v, want %s", name, got, gpu)
		}
	}
}

func TestNoCommandRunsUnlessItsRecordWasWritten(t *testing.T) {
	t.Parallel()
	ran := filepath.Join(t.TempDir(), "ran")
	var p process
	func() {
		defer func() { _ = recover() }()
		_, _ = spawn(launch{argv: []string{"touch", ran}, log: ran + ".log"}, func(started process) { p = started; panic("muster dies") })
	}()
	_, err := p.await(t.Context(), false)
	if _, statErr := os.Stat(ran); err != nil || statErr == nil {
		t.Errorf("the command ran unrecorded (%v)", err)
	}
}

func TestChildrenStartWhenNothingCanBeWritten(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h := run(t, Options{Dir: dir})
	obstacle := filepath.Join(dir, "replicas")
	must(t, os.WriteFile(obstacle, nil, 0o600))
	h.Want(fleettest.Sleeper, 1)
	h.Next(fleet.Added, "r1")
	if trouble := h.Next(fleet.Trouble, ""); !strings.Contains(trouble.Evidence, "cannot be recorded") {
		t.Errorf("the trouble is %q", trouble.Evidence)
	}
	must(t, os.Remove(obstacle))
	if over := h.Next(fleet.Trouble, ""); over.Evidence != "" {
		t.Errorf("the trouble is still %q", over.Evidence)
	}
}

func TestFreezeAndSlowStopAChildUntilThaw(t *testing.T) {
	t.Parallel()
	h := run(t, Options{})
	h.Want(fleettest.Sleeper, 1)
	pid := h.Next(fleet.Added, "r1").Replica.PID
	becomes := func(stopped bool) {
		t.Helper()
		option := map[bool]int{true: syscall.WUNTRACED, false: unix.WCONTINUED}[stopped]
		testkit.Eventually(t, "the child to stop or go on", func() bool {
			changed, _ := syscall.Wait4(pid, nil, option|syscall.WNOHANG, nil)
			return changed == pid
		})
	}
	must(t, h.Freeze(t.Context(), "r1"))
	becomes(true)
	must(t, h.Thaw(t.Context(), "r1"))
	becomes(false)
	must(t, h.Slow(t.Context(), "r1", 2))
	for _, stopped := range []bool{true, false, true} {
		becomes(stopped)
	}
	must(t, h.Restart(t.Context(), "r1"))
	if down := h.Next(fleet.Down, "r1"); !down.Planned || h.Next(fleet.Added, "r1").Replica.PID == pid {
		t.Errorf("the restart gave %+v", down)
	}
}

func TestALogIsBoundedWhileItsChildHoldsIt(t *testing.T) {
	t.Parallel()
	const limit = 4096
	dir := t.TempDir()
	h := run(t, Options{Dir: dir, MaxLogBytes: limit})
	h.Want(fleettest.Script(`seq 20000; until [ -e $1/go ]; do sleep 0.1; done; echo after; exec sleep 300`, dir), 1)
	path := folder.LogPath(folder.Of(dir, ""), "r1")
	readLog := func(lines int) string {
		var out strings.Builder
		must(t, folder.WriteLog(t.Context(), &out, dir, "", "r1", folder.LogOptions{Lines: lines}))
		return out.String()
	}
	size := func(path string) int {
		data, _ := os.ReadFile(path)
		return len(data)
	}
	testkit.Eventually(t, "the log to be rotated", func() bool { return size(path+".1") == limit && size(path) <= limit })
	must(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o600))
	testkit.Eventually(t, "the child's next line", func() bool { return readLog(1) == "after\n" })
	if text := readLog(0); len(text) > 3*limit || !strings.Contains(text, "\n") || strings.Contains(text, "\n100\n") {
		t.Errorf("the log holds %d bytes", len(text))
	}
}
