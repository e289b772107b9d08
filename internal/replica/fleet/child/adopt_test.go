package child

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
	"muster/internal/testkit"
	"muster/internal/testkit/fleettest"
)

func needLinux(t *testing.T) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shows a process's files")
	}
}

func copyOf(t *testing.T, dir string) string {
	t.Helper()
	copied := t.TempDir()
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

// leaveRunning starts one child, and leaves it as a killed muster would.
func leaveRunning(t *testing.T, opt Options, spec fleet.Spec) fleet.Replica {
	t.Helper()
	h := run(t, opt)
	h.Want(spec, 1)
	r := h.Next(fleet.Added, "r1").Replica
	h.Leave()
	p := process{PID: r.PID}
	p.Born, _ = inspect(r.PID)
	t.Cleanup(func() { p.signal(syscall.SIGKILL) })
	return r
}

// forgetMarks makes the records what they are when they hold no home and no marks.
func forgetMarks(t *testing.T, dir string) {
	t.Helper()
	path := filepath.Join(folder.Of(dir, ""), folder.ChildrenFile)
	file, err := folder.ReadRecords[childRecord](path)
	must(t, err)
	file.Home, file.Replicas[0].Mark = "", ""
	must(t, file.Write(path))
}

func TestACopiedFolderLeavesTheOriginalsChildrenAndTheirGPUs(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]fleet.Spec{"by its home": fleettest.Script(`exec sleep 300 >/dev/null 2>&1`), "by the log": fleettest.Sleeper} {
		t.Run(name, func(t *testing.T) {
			dir, gpus := t.TempDir(), GPUs{Devices: []string{"0", "1"}}
			theirs := leaveRunning(t, Options{Dir: dir, GPUs: gpus}, spec)
			if name == "by the log" {
				needLinux(t)
				forgetMarks(t, dir)
			}
			opt := Options{Dir: copyOf(t, dir), GPUs: gpus}
			unstarted := New(opt)
			if err := unstarted.Fits(2); err == nil || !strings.Contains(err.Error(), "is a copy of") || unstarted.Fits(1) != nil {
				t.Errorf("with one GPU free, Fits(2) gave %v", err)
			}
			h := run(t, opt)
			if trouble := h.Next(fleet.Trouble, "").Evidence; !strings.Contains(trouble, "is a copy of") {
				t.Errorf("the trouble is %q", trouble)
			}
			h.Want(spec, 1)
			if r := h.Next(fleet.Added, "r1").Replica; r.Adopted || r.GPUs[0] != "1" {
				t.Errorf("the copy has %+v", r)
			}
			if must(t, h.Stop(t.Context())); !alive(theirs.PID) {
				t.Error("the copy stopped the original's child")
			}
		})
	}
}

func TestAMovedFolderKeepsItsChildren(t *testing.T) {
	t.Parallel()
	for _, marked := range []bool{true, false} {
		for _, otherDisk := range []bool{true, false} {
			dir, moved := filepath.Join(t.TempDir(), "state"), filepath.Join(t.TempDir(), "state")
			before := leaveRunning(t, Options{Dir: dir}, fleettest.Sleeper)
			if !marked {
				forgetMarks(t, dir)
			}
			if otherDisk {
				moved = copyOf(t, dir)
				must(t, os.RemoveAll(dir))
			} else {
				must(t, os.Rename(dir, moved))
			}
			must(t, os.Mkdir(dir, 0o700))
			run(t, Options{Dir: dir}) // A new folder in its place has no claim.
			if after := run(t, Options{Dir: moved}).Next(fleet.Added, "r1").Replica; after.PID != before.PID {
				t.Errorf("marked %v, to another disk %v: r1 is %+v", marked, otherDisk, after)
			}
		}
	}
}

func TestAChildThatCouldNotBeRecordedIsFoundAgain(t *testing.T) {
	t.Parallel()
	opt := Options{Dir: t.TempDir()}
	first := run(t, opt)
	first.Want(fleettest.Sleeper, 1)
	first.Next(fleet.Added, "r1")
	obstacle := filepath.Join(folder.Of(opt.Dir, ""), folder.ChildrenFile+".new")
	must(t, os.Mkdir(obstacle, 0o700))
	must(t, first.Kill(t.Context(), "r1"))
	restarted := first.Next(fleet.Added, "r1").Replica
	first.Want(fleettest.Sleeper, 2)
	unknown := first.Next(fleet.Added, "r2").Replica
	first.Leave()
	testkit.Eventually(t, "both to run", func() bool { return markOf(restarted.PID).replica != "" && markOf(unknown.PID).replica != "" })

	if r := run(t, opt).Next(fleet.Added, "r1").Replica; r.PID != restarted.PID || r.URL != restarted.URL {
		t.Errorf("adopted %+v, want %+v", r, restarted)
	}
	if alive(unknown.PID) {
		t.Error("r2, of which nothing is known, runs on")
	}
}

func TestTheChildrenOfARenamedPoolAreStoppedAndNamed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	old, kept := leaveRunning(t, Options{Dir: dir, Pool: "old"}, fleettest.Sleeper), leaveRunning(t, Options{Dir: dir, Pool: "kept"}, fleettest.Sleeper)
	var said []string
	say := func(line string) { said = append(said, line) }
	if StopOthers(t.Context(), copyOf(t, dir), nil, say); !alive(old.PID) || len(said) != 2 {
		t.Fatalf("a copy stopped the original's child, or did not name both: %q", said)
	}
	said = nil
	StopOthers(t.Context(), dir, []string{"new", "kept"}, say)
	if alive(old.PID) || !alive(kept.PID) || len(said) != 1 || !strings.Contains(said[0], "for pool old") {
		t.Errorf("old is alive: %v; kept is alive: %v; said %q", alive(old.PID), alive(kept.PID), said)
	}
}

func TestAnEngineInASessionOfItsOwnIsStopped(t *testing.T) {
	needLinux(t)
	t.Parallel()
	testkit.Need(t, "setsid")
	const engine = `sh -c 'trap "" TERM; echo $$ >$0; exec sleep 300' $1`
	for proof, text := range map[string]string{
		"its parent": `setsid env -u MUSTER_REPLICA ` + engine + ` >/dev/null 2>&1 & wait`,
		"its mark":   `(setsid ` + engine + ` >/dev/null 2>&1 &); echo >$1.left; exec sleep 300`,
		"its log":    `(setsid env -u MUSTER_REPLICA ` + engine + ` &); echo >$1.left; exec sleep 300`,
	} {
		pidFile := filepath.Join(t.TempDir(), "pid")
		h := run(t, Options{StopGrace: shortGrace})
		h.Want(fleettest.Script(text, pidFile), 1)
		pid := awaitPID(t, pidFile)
		if proof != "its parent" {
			awaitFile(t, pidFile+".left")
		}
		h.Want(fleettest.Sleeper, 0)
		if must(t, h.Terminate(t.Context(), "r1")); alive(pid) {
			t.Errorf("it was not found by %s", proof)
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

// standIn answers on a child's port from outside the child, as a container does.
func standIn(t *testing.T, r fleet.Replica, reply string) *httptest.Server {
	t.Helper()
	listener, err := net.Listen("tcp", strings.TrimPrefix(r.URL, "http://"))
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, reply) })}}
	server.Start()
	t.Cleanup(server.Close)
	return server
}

func TestAnEngineOutOfReachIsNotCalledStoppedAndKeepsItsGPU(t *testing.T) {
	t.Parallel()
	h := run(t, Options{GPUs: GPUs{Devices: []string{"0"}}})
	h.Want(fleettest.Sleeper, 1)
	container := standIn(t, h.Next(fleet.Added, "r1").Replica, "")
	h.Want(fleettest.Script(`exec sleep 301`), 1)
	if err := h.Terminate(t.Context(), "r1"); err == nil || !strings.Contains(err.Error(), "still answers") || h.Next(fleet.Trouble, "").Evidence == "" {
		t.Errorf("Terminate gave %v", err)
	}
	if _, started := h.Take(fleet.Added, "r2"); started {
		t.Error("r2 was given the GPU")
	}
	container.Close()
	if h.Next(fleet.Added, "r2"); h.Next(fleet.Trouble, "").Evidence != "" {
		t.Error("the trouble outlasts the engine")
	}
}

func TestSGLangGetsTheTimeThatItNeedsToStop(t *testing.T) {
	t.Parallel()
	if grace := StopGraceOf([]string{"python", "-m", "sglang.launch_server"}); grace <= 20*time.Second || StopGraceOf(fleettest.Sleeper.Command) != DefaultStopGrace {
		t.Errorf("by its command it gets %v", grace)
	}
	out := filepath.Join(t.TempDir(), "out")
	h := run(t, Options{})
	h.Want(fleettest.Script(`trap 'echo >$1.told; sleep 6; echo >$1; exit' TERM; echo >$1.ready; sleep 300 & wait`, out), 1)
	front := standIn(t, h.Next(fleet.Added, "r1").Replica, `{"data":[{"id":"m","owned_by":"sglang"}]}`)
	awaitFile(t, out+".ready")
	must(t, h.Restart(t.Context(), "r1"))
	awaitFile(t, out+".told")
	front.Close()
	h.Next(fleet.Down, "r1")
	if _, err := os.Stat(out); err != nil {
		t.Error("behind a script, it was killed before it had finished")
	}
}

func TestChildrenTakeTheirPortsFromTheRange(t *testing.T) {
	t.Parallel()
	var ports fleet.Ports
	testkit.Eventually(t, "two free ports side by side", func() bool {
		first, release, err := fleet.ReservePort(fleet.Ports{First: 10000, Last: 14998})
		must(t, err)
		release()
		ports = fleet.Ports{First: first, Last: first + 1}
		if release, err = reserve(ports.Last); err == nil {
			release()
		}
		return err == nil
	})
	h := run(t, Options{Ports: ports})
	h.Want(fleettest.Sleeper, 2)
	got := []string{h.Next(fleet.Added, "r1").Replica.URL, h.Next(fleet.Added, "r2").Replica.URL}
	must(t, h.Restart(t.Context(), "r2"))
	if again := h.Next(fleet.Added, "r2").Replica.URL; again != got[1] {
		t.Errorf("with no port to spare, r2 came back on %s", again)
	}
	if slices.Sort(got); !slices.Equal(got, []string{"http://" + fleet.Loopback(ports.First), "http://" + fleet.Loopback(ports.Last)}) {
		t.Errorf("of %s they have %v", ports, got)
	}
	if err := h.Fits(3); err == nil || !strings.Contains(err.Error(), "--ports") {
		t.Errorf("Fits gave %v", err)
	}
}

func TestDevicesAreChosenOnceForEveryVendor(t *testing.T) {
	for _, c := range []struct{ command, gpus, want string }{
		{"vllm", "2,3", "CUDA=2,3 HIP=2,3 ZE_AFFINITY_MASK=2,3"},
		{"vllm", "GPU-8932f937-d72c", "CUDA=GPU-8932f937-d72c"},
		{"vllm", "GPU-f980f88ef31631a2", "ROCR=GPU-f980f88ef31631a2 HIP=0 CUDA=0"},
		{"env ROCR_VISIBLE_DEVICES={gpus} vllm", "2,3", "ROCR=2,3 HIP=0,1 CUDA=0,1"},
		{"env ONEAPI_DEVICE_SELECTOR=level_zero:{gpus} llama-server", "1", "CUDA=1"},
	} {
		got := strings.Join(deviceVariables(strings.Fields(c.command), strings.Split(c.gpus, ",")), " ")
		if got = strings.ReplaceAll(got, "_VISIBLE_DEVICES", ""); got != c.want {
			t.Errorf("%s on %s gets %s, want %s", c.command, c.gpus, got, c.want)
		}
	}
}
