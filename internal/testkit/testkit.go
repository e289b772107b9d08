// Package testkit gives tests and benchmarks real programs to run against: the
// muster binary, llama-server and Ollama on a tiny model. Nothing that it
// starts outlives the test binary, however that ends. It imports no other
// package of muster, so any test can use it.
package testkit

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because it is only ever reached by a
// failing test, and CI machines can be very slow.
const Patience = 2 * time.Minute

// Need returns the path of a program on PATH. Without it the test is skipped,
// or fails if MUSTER_TEST_ALL=1, as it is in CI.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	switch {
	case err == nil:
	case os.Getenv("MUSTER_TEST_ALL") == "1":
		t.Fatalf("%s is not on PATH, and MUSTER_TEST_ALL=1 allows no skips", program)
	default:
		noteSkip(program)
		t.Skipf("skipped: %s is not on PATH", program)
	}
	return path
}

// noteSkip tells scripts/test of a skip, which go test shows only with -v.
func noteSkip(program string) {
	if file, err := os.OpenFile(os.Getenv("MUSTER_TEST_SKIPS"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
		defer file.Close()
		fmt.Fprintln(file, program)
	}
}

// Eventually waits until done reports true, and fails the test after Patience.
// what completes "waiting for ...".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %v waiting for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// FreePort returns a loopback port that is the test's own until it ends, even
// while nothing listens there. The kernel gives out only higher ones, and so does
// muster. Other tests, in any process, pass it over since its UDP twin is held.
func FreePort(t testing.TB) (port int) {
	t.Helper()
	Eventually(t, "a free port", func() bool {
		port = 10000 + rand.IntN(10000)
		address := fmt.Sprint("127.0.0.1:", port)
		twin, err := net.ListenPacket("udp", address)
		if err != nil {
			return false
		}
		t.Cleanup(func() { twin.Close() })
		listener, err := net.Listen("tcp", address)
		return err == nil && listener.Close() == nil
	})
	return port
}

// Binary returns the path of muster: MUSTER_TEST_BINARY if that is set, else
// one built once for this test binary.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("MUSTER_TEST_BINARY"); path != "" {
		return path
	}
	path, err := buildMuster()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// startDir lies inside the module, wherever a test goes later.
var startDir, _ = os.Getwd()

var buildMuster = sync.OnceValues(func() (string, error) {
	dir, err := sharedDir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir.path, "muster")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", path, "muster/cmd/muster")
	build.Dir = startDir
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build muster: %w\n%s", err, out)
	}
	return path, nil
})

// scratch is a folder that goes when the test binary ends.
type scratch struct {
	path    string
	remover *atExit // held because collecting it would set it off
}

// sharedDir is the folder for what all tests share.
var sharedDir = sync.OnceValues(func() (scratch, error) {
	path, err := os.MkdirTemp("", "muster-test-")
	if err != nil {
		return scratch{}, fmt.Errorf("make a folder for tests: %w", err)
	}
	remover, err := newAtExit(`rm -rf "$1"`, path)
	return scratch{path: path, remover: remover}, err
})
