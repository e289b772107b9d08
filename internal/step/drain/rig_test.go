package drain_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/kube"
	"muster/internal/replica/fleet/local"
	"muster/internal/replica/pool"
	"muster/internal/replica/sim"
	"muster/internal/step/drain"
	"muster/internal/step/route"
	"muster/internal/step/route/keys"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
)

// The test binary also plays the engine, and a muster that is killed.
func TestMain(m *testing.M) {
	switch {
	case len(os.Args) > 1 && os.Args[1] == "as-engine":
		runEngine(os.Args[2:])
	case len(os.Args) > 1 && os.Args[1] == "as-doomed-muster":
		runDoomedMuster(os.Args[2:])
	case len(os.Args) > 1 && os.Args[1] == "as-crashing-muster":
		runCrashingMuster(os.Args[2:])
	}
	os.Setenv("TEST_PID", strconv.Itoa(os.Getpid()))
	os.Setenv("GORACE", "atexit_sleep_ms=0")
	goleak.VerifyTestMain(m)
}

// runEngine is a simulated replica that cannot continue an answer. It holds a
// lock on its GPU, and leaves the file "shared" if another holds it.
func runEngine(args []string) {
	flags := flag.NewFlagSet("engine", flag.ExitOnError)
	port, dir := flags.String("port", "", ""), flags.String("dir", "", "")
	host := flags.String("host", "127.0.0.1", "")
	index, room := flags.Int("index", 0, ""), flags.Int("room", 99, "")
	options := sim.Options{NoContinue: true, Slots: 64, ServiceTime: 200 * time.Millisecond}
	flags.StringVar(&options.Weights, "weights", "", "")
	flags.StringVar(&options.APIKey, "require", "", "")
	flags.String("hf-token", "", "")
	flags.DurationVar(&options.StartupDelay, "load", 0, "")
	flags.BoolVar(&options.Faults.FailRequests, "fail", false, "")
	flags.Float64Var(&options.Faults.Slowdown, "slow", 1, "")
	_ = flags.Parse(args) // It exits on an error.
	if *index >= *room {
		fmt.Println("CUDA error: out of memory")
		os.Exit(1)
	}
	if gpu := os.Getenv("CUDA_VISIBLE_DEVICES"); gpu != "" {
		fd, err := syscall.Open(filepath.Join(*dir, "gpu"+gpu), syscall.O_CREAT, 0o600)
		if err != nil || syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) != nil {
			_ = os.WriteFile(filepath.Join(*dir, "shared"), nil, 0o600)
		}
	}
	if _, err := sim.ListenAt(*host+":"+*port, options); err != nil {
		panic(err)
	}
	test, _ := strconv.Atoi(os.Getenv("TEST_PID"))
	for syscall.Kill(test, 0) == nil {
		time.Sleep(time.Second)
	}
	os.Exit(0)
}

func engine(dir string, flags ...string) []string {
	return append([]string{os.Args[0], "as-engine", "--port={port}", "--index={index}", "--dir=" + dir}, flags...)
}

// setup is what a muster is started with.
type setup struct {
	dir      string
	command  []string
	replicas int
	urls     []string
	base     int
	fleet    local.Options
	// store is a PostgreSQL URL, and pods names a Deployment. Without them it has SQLite and children.
	store string
	pods  kube.Options
}

func newSetup(t *testing.T, replicas int, engineFlags ...string) setup {
	dir := t.TempDir()
	return setup{dir: dir, command: engine(dir, engineFlags...), replicas: replicas}
}

func (s setup) withGPUs(devices ...string) setup {
	s.fleet.GPUs.Devices = devices
	return s
}

func (s setup) flags() drain.Flags {
	return drain.Flags{Spec: fleet.Spec{Command: s.command}, Replicas: s.replicas, URLs: s.urls}
}

// muster is a controller with a real pool, router, store and fleet.
type muster struct {
	*drain.Controller
	setup
	t     *testing.T
	pool  *pool.Pool
	store *store.Store
	url   string
	stop  func(keepReplicas bool) error
}

func open(s setup) (*muster, error) {
	ctx, cancel := context.WithCancel(context.Background())
	m := &muster{setup: s, pool: pool.New(pool.Options{Name: store.DefaultPool, Settings: pool.Settings{NoContinuation: true}})}
	s.fleet.Dir = s.dir
	replicas, fleetErr := local.New(s.fleet)
	if s.pods.Deployment != "" {
		replicas, fleetErr = kube.New(s.pods)
	}
	guard, guardErr := keys.Open(ctx, keys.Options{})
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	var err error
	m.store, err = store.Open(ctx, cmp.Or(s.store, s.dir))
	if err := errors.Join(fleetErr, guardErr, listenErr, err); err != nil {
		panic(err)
	}
	if s.store != "" {
		m.store.KeepKeysIn(s.dir)
	}
	m.url = "http://" + listener.Addr().String()
	recorder := store.NewRecorder(m.store)
	seat := did(lead.Join(ctx, lead.Options{Store: m.store, Pool: m.pool.Name(), Dir: s.dir, Sole: s.pods.Deployment == ""}))
	m.Controller, err = drain.New(ctx, drain.Options{
		Pool: m.pool, Fleet: replicas, Store: m.store, Recorder: recorder, Seat: seat, Flags: s.flags(), StartTimeout: testkit.Patience,
		Base:    func() int { return s.base },
		Traffic: func() load.Options { return load.Options{URL: m.url, Key: guard.SyntheticKey(), Model: "sim"} },
	})
	if err != nil {
		cancel()
		return nil, errors.Join(err, listener.Close(), m.store.Close())
	}
	var wg sync.WaitGroup
	var runErr error
	front := route.New(route.Options{Backends: []route.Backend{{Pool: m.pool}}, Guard: guard})
	wg.Go(func() { m.pool.Run(ctx) })
	wg.Go(func() { _ = recorder.Run(ctx) })
	wg.Go(func() { _ = front.Serve(ctx, listener) })
	wg.Go(func() { _ = seat.Run(ctx, router{m.Controller}) })
	wg.Go(func() { runErr = m.Run(ctx) })
	m.stop = func(keepReplicas bool) error {
		err := errors.Join(m.Shutdown(ctx, keepReplicas), recorder.Flush(context.Background()))
		cancel()
		wg.Wait()
		return errors.Join(err, runErr)
	}
	return m, nil
}

func begin(t *testing.T, s setup) *muster {
	t.Helper()
	m, err := open(s)
	must(t, err)
	m.t = t
	t.Cleanup(func() {
		must(t, errors.Join(m.stop(false), m.store.Close()))
		if _, err := os.Stat(filepath.Join(s.dir, "shared")); err == nil {
			t.Error("two processes held one GPU")
		}
	})
	return m
}

func start(t *testing.T, s setup) *muster {
	t.Helper()
	m := begin(t, s)
	must(t, m.AwaitReady(t.Context()))
	return m
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// did returns a change's report, and panics if the change failed.
func did[R any](report R, err error) R {
	if err != nil {
		panic(err)
	}
	return report
}

var ada = change.New(store.Actor{Credential: store.Owner, Declared: "ada"}, change.Request{Why: "a test"})

// adaAt calls do at each line of progress that holds text.
func adaAt(text string, do func()) *change.Change {
	return change.New(ada.Actor, ada.Request).Tell(func(line string) {
		if strings.Contains(line, text) {
			do()
		}
	})
}

// deploying tries the engine with these flags, with a short canary.
func (s setup) deploying(flags ...string) change.DeployOptions {
	return change.DeployOptions{Command: engine(s.dir, flags...), Canary: unit.Seconds(2 * time.Second)}
}

func (m *muster) streams(n int) *testkit.Traffic {
	return testkit.KeepStreaming(m.t, n, testkit.Chat{URL: m.url, Tokens: 6})
}

// expect checks every replica's name and state, given as "r1 serving".
func (m *muster) expect(want ...string) {
	m.t.Helper()
	if got := m.states(); !slices.Equal(got, want) {
		m.t.Errorf("the replicas are %q, want %q", got, want)
	}
}

func (m *muster) states() (states []string) {
	for _, r := range m.pool.Status().Replicas {
		states = append(states, r.Name+" "+string(r.State))
	}
	slices.Sort(states)
	return states
}

// expectStrength checks that just n replicas exist, all serving the intended version of command.
func (m *muster) expectStrength(n int, command []string) {
	m.t.Helper()
	status := m.pool.Status()
	if spec := m.Spec(); !slices.Equal(spec.Command, command) {
		m.t.Errorf("the pool's command is %v, want %v", spec.Command, command)
	}
	if len(status.Replicas) != n || status.Serving != n {
		m.t.Errorf("the replicas are %q, want %d serving", m.states(), n)
	}
	for _, r := range status.Replicas {
		if r.Version != m.Spec().Version() || r.Canary {
			m.t.Errorf("%s has version %s and canary %v, in a pool of version %s", r.Name, r.Version, r.Canary, m.Spec().Version())
		}
	}
}

func (m *muster) pids() (pids []int) {
	for _, r := range m.pool.Status().Replicas {
		pids = append(pids, r.PID)
	}
	slices.Sort(pids)
	return pids
}

func (m *muster) entries(kinds ...store.Kind) []store.Entry {
	m.t.Helper()
	entries, err := m.store.List(context.Background(), store.Query{Kinds: kinds, Limit: 1000})
	must(m.t, err)
	return entries
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one holding %q", err, part)
		}
	}
}

func expectInvalid[R any](t *testing.T, part string) func(R, error) {
	return func(_ R, err error) {
		t.Helper()
		if expectError(t, err, part); !invalid.Is(err) {
			t.Errorf("%v is not marked as bad input", err)
		}
	}
}

func expectGone(t *testing.T, pids []int) {
	t.Helper()
	for _, pid := range pids {
		if pid != 0 && syscall.Kill(pid, 0) == nil {
			t.Errorf("pid %d is still there", pid)
		}
	}
}
