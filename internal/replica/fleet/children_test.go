package fleet

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/testkit"
)

func TestAChildGetsItsPlaceholdersDevicesAndOwnSession(t *testing.T) {
	t.Setenv("MUSTER_TOKEN", "not-for-engines")
	out := t.TempDir()
	h := run(t, Options{GPUs: GPUs{Devices: []string{"4", "5", "6", "7"}, PerReplica: 2}})
	h.want(script(`echo $0 {index} {gpus} $CUDA_VISIBLE_DEVICES '{"a":1}' $MUSTER_TOKEN >$1/{name}; exec sleep 300`, out), 2)

	r := h.next(Added, "r2").Replica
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
	h.want(script(`echo cannot load weights; exit 3`), 1)
	first, second := h.next(Down, "r1"), h.next(Down, "r1")
	if first.RetryIn != 0 || second.RetryIn == 0 {
		t.Errorf("the restarts waited %v and %v", first.RetryIn, second.RetryIn)
	}
	if second.Evidence != "exited with status 3" || second.Log != "cannot load weights" {
		t.Errorf("the death was reported as %q, with the log %q", second.Evidence, second.Log)
	}
	h.want(sleeper, 0)
	h.next(Leaving, "r1")
	must(t, h.Terminate(t.Context(), "r1"))
	h.next(Gone, "r1")
}

func TestBackOffGrowsToABoundAndIsForgiven(t *testing.T) {
	var b backoff
	var waits []time.Duration
	for range 100 {
		waits = append(waits, b.next(time.Second))
	}
	if want := []time.Duration{0, 500 * time.Millisecond, time.Second, 2 * time.Second}; !slices.Equal(waits[:4], want) || waits[99] != 30*time.Second {
		t.Errorf("the waits are %v", waits)
	}
	if wait := b.next(time.Hour); wait != 0 {
		t.Errorf("after an hour's run the wait is %v", wait)
	}
}

func TestALeavingChildKeepsItsGPUUntilItsLastProcessIsGone(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "worker")
	h := run(t, Options{GPUs: GPUs{Devices: []string{"0"}}, StopGrace: shortGrace})
	// The worker ignores SIGTERM, and bash gives it a process group of its own.
	h.want(Spec{Command: []string{testkit.Need(t, "bash"), "-c", `set -m; sh -c 'trap "" TERM; echo $$ >$0; exec sleep 300' $1 & wait`, "{port}", pidFile}}, 1)
	old, worker := h.next(Added, "r1").Replica, awaitPID(t, pidFile)

	h.want(sleeper, 1)
	h.next(Leaving, "r1")
	if !alive(old.PID) {
		t.Fatal("r1 was stopped before Terminate")
	}
	must(t, h.Terminate(t.Context(), "r1"))
	if next := h.next(Added, "r2").Replica; alive(worker) || !slices.Equal(next.GPUs, []string{"0"}) {
		t.Errorf("r2 started on %v; r1's worker is alive: %v", next.GPUs, alive(worker))
	}
}

func TestTheWorkersOfADeadLeaderEndBeforeItRestarts(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	h := run(t, Options{})
	h.want(script(`sleep 300 & echo $! >$1/$$; wait`, out), 1)
	leader := h.next(Added, "r1").Replica.PID
	worker := awaitPID(t, filepath.Join(out, strconv.Itoa(leader)))
	must(t, syscall.Kill(leader, syscall.SIGKILL))
	if down := h.next(Down, "r1"); down.Evidence != "was killed by SIGKILL" {
		t.Errorf("the death was reported as %q", down.Evidence)
	}
	if h.next(Added, "r1"); alive(worker) {
		t.Error("the old worker runs beside the new process")
	}
}

func TestTheNextRunAdoptsThawsAndWatchesChildren(t *testing.T) {
	t.Parallel()
	opt, beat := Options{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "beat")
	spec := script(`trap 'echo >$1' USR1; echo >$1.ready; while :; do sleep 300 & wait; done`, beat, "--api-key", "s3cret-of-the-engine")
	first := run(t, opt)
	first.want(spec, 1)
	before := first.next(Added, "r1").Replica
	awaitFile(t, beat+".ready")
	first.leave()
	must(t, syscall.Kill(before.PID, syscall.SIGSTOP))
	must(t, syscall.Kill(before.PID, syscall.SIGUSR1))

	second := run(t, opt)
	if after := second.next(Added, "r1").Replica; !after.Adopted || after.PID != before.PID || after.URL != before.URL || after.Spec.Version() != spec.Version() {
		t.Errorf("adopted %+v, which was %+v", after, before)
	}
	awaitFile(t, beat) // Only a thawed process handles its signal.
	second.want(spec, 1)
	must(t, second.Faults().Kill(t.Context(), "r1"))
	if again := second.next(Added, "r1").Replica; again.Adopted || again.PID == before.PID {
		t.Errorf("after the kill r1 is %+v", again)
	}
	if info, err := os.Stat(filepath.Join(poolFolder(opt.Dir, ""), childrenFile)); err != nil || info.Mode().Perm() != 0o600 {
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
	stale := childRecord{Name: "r7", Spec: sleeper, Process: process{PID: stranger.Process.Pid, Born: "an earlier boot"}}
	must(t, records[childRecord]{Named: 7, Replicas: []childRecord{stale}}.write(filepath.Join(poolFolder(dir, ""), childrenFile)))

	h := run(t, Options{Dir: dir})
	h.want(sleeper, 1)
	if r := h.next(Added, "r7").Replica; r.PID == stranger.Process.Pid {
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
	first.want(script(`sleep 300 & echo $! >$1; wait`, pidFile), 1)
	leader, worker := first.next(Added, "r1").Replica.PID, awaitPID(t, pidFile)
	first.leave()
	must(t, syscall.Kill(leader, syscall.SIGKILL))
	testkit.Eventually(t, "the leader to die", func() bool { return !alive(leader) })
	if run(t, opt); alive(worker) {
		t.Error("the worker still holds its device")
	}
}

func TestStoppedChildrenReturnUnderTheirNames(t *testing.T) {
	t.Parallel()
	opt := Options{Dir: t.TempDir()}
	first := run(t, opt)
	first.want(sleeper, 3)
	pid := first.next(Added, "r3").Replica.PID
	first.want(sleeper, 2, "r1")
	first.next(Leaving, "r1")
	must(t, first.Terminate(t.Context(), "r1"))
	if must(t, first.Stop(t.Context())); alive(pid) {
		t.Error("Stop returned with r3 running")
	}
	first.leave()

	second := run(t, opt)
	second.want(sleeper, 3)
	for _, name := range []string{"r2", "r3", "r4"} {
		second.next(Added, name)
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
	h.want(sleeper, 1)
	h.next(Added, "r1")
	if trouble := h.next(Trouble, ""); !strings.Contains(trouble.Evidence, "cannot be recorded") {
		t.Errorf("the trouble is %q", trouble.Evidence)
	}
	must(t, os.Remove(obstacle))
	if over := h.next(Trouble, ""); over.Evidence != "" {
		t.Errorf("the trouble is still %q", over.Evidence)
	}
}

func TestFreezeAndSlowStopAChildUntilThaw(t *testing.T) {
	t.Parallel()
	h := run(t, Options{})
	h.want(sleeper, 1)
	pid := h.next(Added, "r1").Replica.PID
	becomes := func(stopped bool) {
		t.Helper()
		option := map[bool]int{true: syscall.WUNTRACED, false: unix.WCONTINUED}[stopped]
		testkit.Eventually(t, "the child to stop or go on", func() bool {
			changed, _ := syscall.Wait4(pid, nil, option|syscall.WNOHANG, nil)
			return changed == pid
		})
	}
	must(t, h.Faults().Freeze(t.Context(), "r1"))
	becomes(true)
	must(t, h.Faults().Thaw(t.Context(), "r1"))
	becomes(false)
	must(t, h.Faults().Slow(t.Context(), "r1", 2))
	for _, stopped := range []bool{true, false, true} {
		becomes(stopped)
	}
	must(t, h.Restart(t.Context(), "r1"))
	if down := h.next(Down, "r1"); !down.Planned || h.next(Added, "r1").Replica.PID == pid {
		t.Errorf("the restart gave %+v", down)
	}
	if err := h.Faults().Kill(t.Context(), "u1"); !errors.Is(err, ErrUnsupported) {
		t.Errorf("killing a replica that is not a child gave %v", err)
	}
}

func TestBalanceLosesVictimsThenTheDeadThenTheNewest(t *testing.T) {
	v := sleeper.Version()
	present := []standing{{"r1", v, true}, {"r2", v, false}, {"r10", v, true}, {"r9", v, true}, {"r3", "other", true}}
	for count, want := range [][]string{1: {"r1", "r2", "r3", "r10"}, 2: {"r1", "r2", "r3"}, 3: {"r1", "r3"}, 4: {"r3"}, 5: {"r3"}, 0: {"r1", "r2", "r3", "r9", "r10"}} {
		leave, start := balance(Desired{Groups: []Group{{sleeper, count}}, Victims: []string{"r1"}}, present)
		if slices.SortFunc(leave, CompareNames); !slices.Equal(leave, want) || len(start) != max(count-4, 0) {
			t.Errorf("for %d: %v leave and %d start, want %v to leave", count, leave, len(start), want)
		}
	}
}
