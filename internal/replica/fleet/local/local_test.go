package local

import (
	"cmp"
	"errors"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"muster/internal/base/invalid"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/child"
	"muster/internal/replica/fleet/hook"
	"muster/internal/testkit/fleettest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, opt Options) *fleettest.Harness {
	t.Helper()
	opt.Dir = cmp.Or(opt.Dir, t.TempDir())
	f, err := New(opt)
	must(t, err)
	return fleettest.Run(t, f)
}

func TestBadFleetOptionsAreRefused(t *testing.T) {
	for want, opt := range map[string]Options{
		"twice":                {GPUs: child.GPUs{Devices: []string{"0", "0"}}},
		"names only 1":         {GPUs: child.GPUs{Devices: []string{"0"}, PerReplica: 2}},
		"needs the devices":    {GPUs: child.GPUs{PerReplica: 2}},
		"which replica":        {Hooks: hook.Hooks{Stop: []string{"true"}}},
		"needs start and stop": {Hooks: hook.Hooks{Kill: []string{"true", "{host}"}}},
		"their own ports":      {DNS: "http://_llm._tcp.example:80"},
	} {
		if _, err := New(opt); !invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid-input error holding %q", err, want)
		}
	}
}

func TestOnlyAChildCanBeInjured(t *testing.T) {
	if err := run(t, Options{}).Kill(t.Context(), "u1"); !errors.Is(err, fleet.ErrUnsupported) {
		t.Errorf("killing a replica that is not a child gave %v", err)
	}
}
