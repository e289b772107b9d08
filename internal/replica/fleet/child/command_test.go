package child

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/replica/fleet"
	"muster/internal/testkit"
	"muster/internal/testkit/fleettest"
)

func TestABadCommandGetsItsCauseAndFix(t *testing.T) {
	plain := filepath.Join(t.TempDir(), "engine")
	must(t, os.WriteFile(plain, nil, 0o600))
	for want, argv := range map[string][]string{
		"is missing":           nil,
		"has no {port}":        {"sleep", "--port", "8000"},
		"write it as {port}":   {"sleep", "--port", "{PORT}"},
		"was not found":        {"no-such-engine", "{port}"},
		"leave out the quotes": {"sleep --port {port}"},
		"env HF_TOKEN=...":     {"HF_TOKEN=hunter2hunter2", "sleep", "{port}"},
		"executable file":      {plain, "{port}"},
		"empty variable":       {"", "{port}"},
		"add --gpus":           {"sleep", "{port}", "{gpus}"},
	} {
		err := GPUs{}.checkCommand(argv)
		if !invalid.Is(err) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want an invalid-input error holding %q", argv, err, want)
		}
	}
	must(t, fleet.CheckCommand([]string{"env", "OLLAMA_HOST=127.0.0.1:{port}", "ollama", "serve"}))
}

func TestACountIsRefusedOnlyWhenItCannotFit(t *testing.T) {
	const gib = 1 << 30
	for _, err := range []error{
		fitting(GPUs{Devices: []string{"0", "1", "2", "3", "4"}, PerReplica: 2}, fleet.Ports{}, nil)(3),
		fitting(GPUs{}, fleet.Ports{}, nil)(MaxChildren + 1),
		fitsMemory(4, 1, 3*gib, 8*gib),
	} {
		if !errors.Is(err, fleet.ErrDoesNotFit) {
			t.Errorf("got %v", err)
		}
	}
	must(t, errors.Join(fitsMemory(3, 1, 3*gib, 8*gib), fitsMemory(100, 1, 0, gib), fitting(GPUs{}, fleet.Ports{}, nil)(4)))
	if runtime.GOOS == "linux" && privateMemory(os.Getpid()) < 1<<18 {
		t.Errorf("this process is said to use %d bytes", privateMemory(os.Getpid()))
	}
}

func TestOneReportsAnEarlyExitWithItsLog(t *testing.T) {
	t.Parallel()
	one, err := StartOne(t.Context(), t.TempDir(), fleettest.Script(`echo "no such model; key $2" >&2; exit 1`, "--api-key", "sesame-123456").Command, OneOptions{})
	must(t, err)
	defer one.Stop()
	<-one.Exited()
	if want := "the engine exited with status 1; its log ends:\n    no such model; key ***"; one.Err() == nil || one.Err().Error() != want {
		t.Errorf("got %v, want %s", one.Err(), want)
	}
}

func TestOneLeavesNoProcessBehind(t *testing.T) {
	t.Parallel()
	pidFile := filepath.Join(t.TempDir(), "worker")
	one, err := StartOne(t.Context(), t.TempDir(), fleettest.Script(`sleep 300 & echo $! >$1; wait`, pidFile).Command, OneOptions{})
	must(t, err)
	worker := awaitPID(t, pidFile)
	if one.Stop(); alive(one.PID) || alive(worker) || one.Err() != nil {
		t.Errorf("after Stop: leader alive %v, worker alive %v, error %v", alive(one.PID), alive(worker), one.Err())
	}
}

func TestAChildsPortIsReservedThoughItHasNotBoundIt(t *testing.T) {
	t.Parallel()
	h := run(t, Options{})
	h.Want(fleettest.Sleeper, 1)
	url := h.Next(fleet.Added, "r1").Replica.URL
	port, err := strconv.Atoi(url[strings.LastIndex(url, ":")+1:])
	must(t, err)
	if _, err := reserve(port); err == nil {
		t.Errorf("port %d could be chosen again", port)
	}
	h.Want(fleettest.Sleeper, 0)
	must(t, h.Terminate(t.Context(), "r1"))
	testkit.Eventually(t, "the port to be released", func() bool {
		release, err := reserve(port)
		if err == nil {
			release()
		}
		return err == nil
	})
}
