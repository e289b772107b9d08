package child

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"muster/internal/replica/fleet"
	"muster/internal/testkit"
	"muster/internal/testkit/fleettest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func alive(pid int) bool {
	_, alive := inspect(pid)
	return alive
}

func awaitFile(t *testing.T, path string) (text string) {
	t.Helper()
	testkit.Eventually(t, path+" to be written", func() bool {
		data, _ := os.ReadFile(path)
		text = string(data)
		return strings.HasSuffix(text, "\n")
	})
	return strings.TrimSpace(text)
}

func awaitPID(t *testing.T, path string) int {
	t.Helper()
	pid, err := strconv.Atoi(awaitFile(t, path))
	must(t, err)
	return pid
}

const shortGrace = 200 * time.Millisecond

func run(t *testing.T, opt Options) *fleettest.Harness {
	t.Helper()
	opt.Dir = cmp.Or(opt.Dir, t.TempDir())
	return fleettest.Run(t, New(opt))
}

func reserve(port int) (release func(), err error) {
	_, release, err = fleet.ReservePort(fleet.Ports{First: port, Last: port})
	return release, err
}
