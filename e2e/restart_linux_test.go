package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/shirou/gopsutil/v4/process"

	"muster/internal/testkit"
)

func TestCtrlCAfterRestartsCountsOnceAndTheShellWaits(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	traffic := testkit.KeepStreaming(t, 2, testkit.Chat{URL: in.URL, Tokens: 600})
	traffic.Last()
	in.restart()
	last := in.restart()
	long := holdStream(t, in.URL)
	ctrlC := func() {
		if err := syscall.Kill(-in.PID, syscall.SIGINT); err != nil { // A terminal signals the whole group.
			t.Fatal(err)
		}
	}
	ctrlC()
	testkit.Eventually(t, "the stop to begin", func() bool { return strings.Contains(in.Output(), "stopping: waiting") })
	traffic.StopWhole()
	long.expectOpen(t)
	if !alive(in.PID) {
		t.Fatal("the shell has its prompt back while muster still runs")
	}
	ctrlC()
	if <-long.done; !long.Explicit() {
		t.Errorf("the second Ctrl-C ended the stream with %v", long.Err)
	}
	if err := in.Wait(); err != nil || alive(last) || alive(in.replicas[0].PID) {
		t.Errorf("the first process ended (%v) before the rest", err)
	}
}

func TestSystemdIsToldWhichProcessServes(t *testing.T) {
	t.Parallel()
	address := fmt.Sprintf("@muster-test-%d", os.Getpid())
	socket, err := net.ListenPacket("unixgram", address)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	var last atomic.Value
	go func() {
		for buffer := make([]byte, 256); ; {
			n, _, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			last.Store(string(buffer[:n]))
		}
	}()
	awaitMain := func(pid int, more string) {
		t.Helper()
		testkit.Eventually(t, "systemd to be told", func() bool { return last.Load() == fmt.Sprint("MAINPID=", pid, more) })
	}
	in := install(t, 1, "", []string{"NOTIFY_SOCKET=" + address})
	awaitMain(in.PID, "\nREADY=1")
	if environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", in.replicas[0].PID)); err != nil || strings.Contains(string(environment), "NOTIFY_SOCKET") {
		t.Errorf("a replica could speak for the service (%v)", err)
	}
	in.configure("max-weight: 3s")
	in.Try("restart")
	awaitMain(in.PID, "")
	in.configure("")
	heir := in.restart()
	awaitMain(heir, "\nREADY=1")
	if err := in.Wait(); err != nil {
		t.Errorf("the first process, which systemd no longer watches, ended with %v", err)
	}
	in.expectSameReplicas()
	send(t, syscall.SIGTERM, heir)
	testkit.Eventually(t, "the stop", func() bool { return !alive(heir) && !alive(in.replicas[0].PID) })
}

func TestAContainersFirstProcessStaysAndReaps(t *testing.T) {
	t.Parallel()
	unshare := []string{testkit.Need(t, "unshare"), "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"}
	if out, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		t.Skipf("this machine makes no namespace: %s", out)
	}
	in := install(t, 1, "", nil, unshare...)
	stopAsking := keepAsking(t, in.URL)
	in.restart()
	in.restart()
	testkit.Eventually(t, "the earlier processes to finish", func() bool { return len(in.processes().Earlier) == 0 })
	stopAsking()
	in.expectSameReplicas()
	children, err := (&process.Process{Pid: int32(in.PID)}).Children()
	if err != nil || len(children) != 1 {
		t.Fatalf("unshare has the children %v (%v)", children, err)
	}
	first := children[0]
	testkit.Eventually(t, "only the replica and the last process to be left", func() bool {
		left, _ := first.Children()
		return len(left) == 2
	})
	send(t, syscall.SIGTERM, int(first.Pid))
	if err := in.Wait(); err != nil {
		t.Errorf("the container ended with %v", err)
	}
}
