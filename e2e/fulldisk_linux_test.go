package e2e

import (
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"muster/internal/testkit"
)

// fillDisk makes every write to a file fail in one process, as on a full disk,
// until the function returned is called.
func fillDisk(t *testing.T, pid int) (free func()) {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	var before unix.Rlimit
	must(unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &before))
	must(unix.Prlimit(pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: 0, Max: before.Max}, nil))
	return func() { must(unix.Prlimit(pid, unix.RLIMIT_FSIZE, &before, nil)) }
}

func TestAFullDiskStopsNoInference(t *testing.T) {
	t.Parallel()
	o, server, replicas := servePool(t, 2, testkit.SimCommand(t))
	free := fillDisk(t, server.PID)
	traffic := testkit.KeepStreaming(t, 2, testkit.Chat{URL: server.URL, Tokens: 50})
	send(t, syscall.SIGKILL, replicas[0].PID)
	testkit.Eventually(t, "status to report it", func() bool { return strings.Contains(o.Run("status", "--json"), "cannot be written") })
	awaitRestart(o, replicas[0])
	o.Run("drain", replicas[1].Name)
	o.Run("resume", replicas[1].Name)
	if ran := o.Try("scale", "3"); ran.Code != 1 || len(o.Replicas()) != 2 {
		t.Errorf("a change that could not be recorded was not refused: %+v", ran)
	}
	traffic.StopWhole()

	free()
	testkit.Eventually(t, "the waiting entries to be written, and the warning to go", func() bool {
		return strings.Contains(o.Run("log"), "SIGKILL") && !strings.Contains(o.Run("status", "--json"), "cannot be written")
	})
	server.Stop() // the new replica may be in no record, so only the server can end it
}
