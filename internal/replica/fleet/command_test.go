package fleet

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/testkit"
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
	must(t, CheckCommand([]string{"env", "OLLAMA_HOST=127.0.0.1:{port}", "ollama", "serve"}))
}

func TestBadFleetOptionsAreRefused(t *testing.T) {
	for want, opt := range map[string]Options{
		"twice":                {GPUs: GPUs{Devices: []string{"0", "0"}}},
		"names only 1":         {GPUs: GPUs{Devices: []string{"0"}, PerReplica: 2}},
		"needs the devices":    {GPUs: GPUs{PerReplica: 2}},
		"which replica":        {Hooks: Hooks{Stop: []string{"true"}}},
		"needs start and stop": {Hooks: Hooks{Kill: []string{"true", "{host}"}}},
		"their own ports":      {DNS: []string{"http://_llm._tcp.example:80"}},
	} {
		if _, err := New(opt); !invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid-input error holding %q", err, want)
		}
	}
}

func TestVersionsDifferWithEveryPartOfASpec(t *testing.T) {
	seen := map[string]bool{"": true}
	for _, spec := range []Spec{
		{Command: []string{"a", "b"}}, {Command: []string{"a b"}}, {Command: []string{"ab"}},
		{Command: []string{"a", "b"}, Revision: "2"}, {Image: "a"}, {Command: []string{"a"}},
	} {
		if seen[spec.Version()] {
			t.Errorf("%+v shares the version %q", spec, spec.Version())
		}
		seen[spec.Version()] = true
	}
}

func TestACountIsRefusedOnlyWhenItCannotFit(t *testing.T) {
	const gib = 1 << 30
	for _, err := range []error{
		fitting(GPUs{Devices: []string{"0", "1", "2", "3", "4"}, PerReplica: 2}, Ports{}, nil)(3),
		fitting(GPUs{}, Ports{}, nil)(MaxChildren + 1),
		fitsMemory(4, 1, 3*gib, 8*gib),
	} {
		if !errors.Is(err, ErrDoesNotFit) {
			t.Errorf("got %v", err)
		}
	}
	must(t, errors.Join(fitsMemory(3, 1, 3*gib, 8*gib), fitsMemory(100, 1, 0, gib), fitting(GPUs{}, Ports{}, nil)(4)))
	if runtime.GOOS == "linux" && privateMemory(os.Getpid()) < 1<<18 {
		t.Errorf("this process is said to use %d bytes", privateMemory(os.Getpid()))
	}
}

func TestOneReportsAnEarlyExitWithItsLog(t *testing.T) {
	t.Parallel()
	one, err := StartOne(t.Context(), t.TempDir(), script(`echo "no such model; key $2" >&2; exit 1`, "--api-key", "sesame-123456").Command)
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
	one, err := StartOne(t.Context(), t.TempDir(), script(`sleep 300 & echo $! >$1; wait`, pidFile).Command)
	must(t, err)
	worker := awaitPID(t, pidFile)
	if one.Stop(); alive(one.PID) || alive(worker) || one.Err() != nil {
		t.Errorf("after Stop: leader alive %v, worker alive %v, error %v", alive(one.PID), alive(worker), one.Err())
	}
}

func TestAChildsPortIsReservedThoughItHasNotBoundIt(t *testing.T) {
	t.Parallel()
	h := run(t, Options{})
	h.want(sleeper, 1)
	url := h.next(Added, "r1").Replica.URL
	port, err := strconv.Atoi(url[strings.LastIndex(url, ":")+1:])
	must(t, err)
	if _, err := reserve(port); err == nil {
		t.Errorf("port %d could be chosen again", port)
	}
	h.want(sleeper, 0)
	must(t, h.Terminate(t.Context(), "r1"))
	testkit.Eventually(t, "the port to be released", func() bool {
		release, err := reserve(port)
		if err == nil {
			release()
		}
		return err == nil
	})
}
