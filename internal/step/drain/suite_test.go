package drain_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet/kube"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
	"muster/internal/testkit"
	"muster/internal/testkit/kubetest"
)

// suite is what holds of every pool, whoever replaces its replicas and wherever its intent is kept.
// Each step finds two serving replicas, and leaves two.
var suite = []struct {
	name string
	run  func(*muster)
}{
	{"scale, drain and remove", (*muster).scalesDrainsAndRemoves},
	{"a failed canary", (*muster).undoesAFailedCanary},
	{"deploy and roll back", (*muster).deploysAndRollsBack},
	{"a drain and a rollback during a deploy", (*muster).isOverruled},
	{"a deploy over a drained replica", (*muster).tellsOfADrainedReplica},
}

func TestEveryChangeOnEitherRollerAndEitherStore(t *testing.T) {
	t.Parallel()
	stores := map[string]func(*testing.T) string{
		"SQLite":     func(*testing.T) string { return "" },
		"PostgreSQL": func(t *testing.T) string { return testkit.StartPostgres(t).NewStore(t) },
	}
	for roller, rig := range map[string]func(*testing.T) func(*testing.T) setup{"stepwise": children, "declared": pods} {
		t.Run(roller, func(t *testing.T) {
			t.Parallel()
			newPool := rig(t)
			var running sync.WaitGroup // They mostly wait, which t.Parallel would not allow on few cores.
			defer running.Wait()
			for name, newStore := range stores {
				running.Go(func() {
					t.Run(name, func(t *testing.T) {
						s := newPool(t)
						s.store = newStore(t)
						runSuite(t, s)
					})
				})
			}
		})
	}
}

func runSuite(t *testing.T, s setup) {
	m := start(t, s)
	m.awaitOnly(2)
	traffic := m.streams(6)
	for _, step := range suite {
		t.Log(step.name)
		step.run(m)
		m.awaitOnly(2)
	}
	traffic.StopWhole()
	deploys := len(m.entries(store.KindDeploy))
	must(t, m.stop(true))

	t.Log("a crash half-way")
	m = s.crash(t, "is serving after")
	testkit.Eventually(t, "the deploy to be finished", func() bool { return m.Status().Change == nil })
	m.awaitOnly(2)
	m.expectVersion("crash")
	if entries := m.entries(store.KindDeploy); len(entries) != deploys+1 || entries[0].Actor != ada.Actor {
		t.Errorf("the deploy entries are %+v, and were %d", entries, deploys)
	}
}

// versions are the engine's flags in each version that the suite deploys.
var versions = map[string]string{"1": "", "2": "--weights=2", "3": "--weights=3", "crash": "--weights=crash", "fails": "--fail"}

func children(*testing.T) func(*testing.T) setup {
	return func(t *testing.T) setup { return newSetup(t, 2) }
}

// deployment lets streams end by a preStop sleep, in place of `muster gate`.
const deployment = `{"metadata":{"name":%[1]q},"spec":{"replicas":2,"selector":{"matchLabels":{"app":%[1]q}},"template":{
	"metadata":{"labels":{"app":%[1]q}},"spec":{"containers":[{
		"name":"engine","image":"engine:1","args":["--host=0.0.0.0","--port=%[2]d"],"env":[{"name":"TEST_PID","value":"%[3]d"}],
		"ports":[{"name":"http","containerPort":%[2]d}],"readinessProbe":{"httpGet":{"path":"/health","port":"http"}},
		"lifecycle":{"preStop":{"sleep":{"seconds":2}}}}]}}}}`

func pods(t *testing.T) func(*testing.T) setup {
	images := map[string]kubetest.Image{}
	for name, flag := range versions {
		images["engine:"+name] = kubetest.Image{Program: "engine", Script: fmt.Sprintf(`exec %q as-engine "$@" %s`, os.Args[0], flag)}
	}
	cluster := kubetest.Start(t, images)
	return func(t *testing.T) setup {
		port := testkit.FreePort(t)
		name := "engine-" + strconv.Itoa(port)
		cluster.Call(t, http.MethodPost, "/apis/apps/v1/namespaces/default/deployments", fmt.Sprintf(deployment, name, port, os.Getpid()), nil)
		return setup{dir: t.TempDir(), pods: kube.Options{Deployment: name, Kubeconfig: cluster.Kubeconfig}}
	}
}

// version asks for one of versions. It accepts a slower one, since noise would decide on a loaded machine.
func (s setup) version(name string) change.DeployOptions {
	opt := s.deploying(strings.Fields(versions[name])...)
	if opt.Force = true; s.pods.Deployment != "" {
		opt.Command, opt.Image = nil, "engine:"+name
	}
	return opt
}

func (m *muster) expectVersion(name string) {
	m.t.Helper()
	if got, want := m.Spec(), m.version(name); got.Image != want.Image || !slices.Equal(got.Command, want.Command) {
		m.t.Errorf("the pool runs %s, want version %s", got, name)
	}
}

// awaitOnly waits for there to be just n replicas, all serving the pool's version, and names them.
func (m *muster) awaitOnly(n int) (names []string) {
	m.t.Helper()
	testkit.Eventually(m.t, fmt.Sprint(n, " replicas to serve"), func() bool {
		replicas := m.pool.Status().Replicas
		names = nil
		for _, r := range replicas {
			if r.State == pool.Serving && r.Version == m.Spec().Version() && !r.Canary {
				names = append(names, r.Name)
			}
		}
		return len(replicas) == n && len(names) == n
	})
	return names
}

// crash has another process deploy and die at the first line that holds text, and starts the next muster.
func (s setup) crash(t *testing.T, text string) *muster {
	t.Helper()
	doomed := testkit.Start(t, []string{
		os.Args[0], "as-crashing-muster", text, s.dir, s.store, s.pods.Deployment, s.pods.Kubeconfig, strings.Join(s.fleet.GPUs.Devices, " "),
	})
	if err := doomed.Wait(); err == nil || !strings.Contains(err.Error(), "killed") {
		t.Fatalf("muster ended with %v:\n%s", err, doomed.Output())
	}
	return start(t, s)
}

func runCrashingMuster(args []string) {
	s := setup{dir: args[1], command: engine(args[1]), replicas: 2, store: args[2], pods: kube.Options{Deployment: args[3], Kubeconfig: args[4]}}
	ctx, m := context.Background(), did(open(s.withGPUs(strings.Fields(args[5])...)))
	did(0, m.AwaitReady(ctx))
	opt := m.version("crash")
	opt.SkipCanary, opt.AllowBelowBase = true, true
	did(m.Deploy(ctx, adaAt(args[0], func() { did(0, syscall.Kill(os.Getpid(), syscall.SIGKILL)); time.Sleep(time.Hour) }), opt))
	os.Exit(0)
}

func (m *muster) state(name string) pool.State {
	r, _ := m.pool.Status().Replica(name)
	return r.State
}

func (m *muster) scalesDrainsAndRemoves() {
	t, ctx := m.t, m.t.Context()
	if grown := did(m.Scale(ctx, ada, 4)); grown.From != 2 || grown.To != 4 || m.pool.Serving() != 4 {
		t.Errorf("scaling up gave %+v", grown)
	}
	names := m.awaitOnly(4)
	drained := did(m.Drain(ctx, ada, names[0], change.DrainOptions{}))
	if r, _ := m.pool.Status().Replica(names[0]); r.State != pool.Drained || r.InFlight != 0 || drained.Stopped || m.pool.Serving() != 3 {
		t.Errorf("after %+v, it is %+v", drained, r)
	}
	did(m.Resume(ctx, ada, names[0]))
	did(m.Remove(ctx, ada, names[1], change.DrainOptions{}))
	if left := m.awaitOnly(3); slices.Contains(left, names[1]) {
		t.Errorf("after the removal of %s there are %v", names[1], left)
	}
	did(m.Drain(ctx, ada, names[2], change.DrainOptions{}))
	shrunk := did(m.Scale(ctx, ada, 2))
	if len(shrunk.Drains) != 1 || shrunk.Drains[0].Replica != names[2] || !shrunk.Drains[0].Stopped {
		t.Errorf("scaling down should stop %s, which was drained, and gave %+v", names[2], shrunk)
	}
	entry := m.entries(store.KindChange)[0]
	if entry.ID != shrunk.Entry || entry.Actor != ada.Actor || entry.Why != ada.Why || len(entry.RestsOn) != 1 || !strings.HasPrefix(entry.Summary, "Scaled from 3 to 2 replicas in") {
		t.Errorf("the last change's entry is %+v", entry)
	}
}

func (m *muster) undoesAFailedCanary() {
	before := m.awaitOnly(2)
	report, err := m.Deploy(m.t.Context(), ada, m.version("fails"))
	if !errors.Is(err, drain.ErrRolledBack) || report.Result != drain.RolledBack || report.Canary.Verdict != drain.Failing {
		m.t.Fatalf("got %v, with %+v", err, report.Canary)
	}
	if after := m.awaitOnly(2); !slices.Equal(after, before) {
		m.t.Errorf("it cost the pool a good replica: %v became %v", before, after)
	}
}

func (m *muster) deploysAndRollsBack() {
	if report := did(m.Deploy(m.t.Context(), ada, m.version("2"))); report.Result != drain.Deployed || report.Canary.New.Requests == 0 || len(report.Drains) < 2 {
		m.t.Errorf("the deploy gave %+v", report)
	}
	m.awaitOnly(2)
	m.expectVersion("2")
	did(m.Rollback(m.t.Context(), ada, change.DeployOptions{SkipCanary: true}))
	m.expectVersion("1")
}

// comparing begins a deploy whose canary is never judged, and returns when it is on trial.
func (m *muster) comparing() (ended <-chan error) {
	opt := m.version("3")
	opt.Canary = unit.Seconds(time.Hour)
	onTrial, done := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := m.Deploy(m.t.Context(), once("comparing", func() { close(onTrial) }), opt)
		done <- err
	}()
	select {
	case <-onTrial:
	case err := <-done:
		m.t.Fatal(err)
	}
	return done
}

func (m *muster) isOverruled() {
	t, ctx, before := m.t, m.t.Context(), m.awaitOnly(2)
	deployed := m.comparing()
	did(m.Drain(ctx, bob, before[0], change.DrainOptions{}))
	if under := m.Status().Change; under == nil || under.What != "deploy" {
		t.Errorf("the change under way is %+v", under)
	}
	did(m.Rollback(ctx, bob, change.DeployOptions{}))
	expectError(t, <-deployed, "rolled back", "asked to roll back")
	if m.expectVersion("1"); m.state(before[0]) != pool.Drained {
		t.Errorf("the rollback undid the drain of %s: %q", before[0], m.states())
	}
	did(m.Resume(ctx, bob, before[0]))
	m.awaitOnly(2)

	deployed = m.comparing()
	replicas := m.pool.Status().Replicas
	canary := replicas[slices.IndexFunc(replicas, func(r pool.ReplicaStatus) bool { return r.Canary })].Name
	did(m.Drain(ctx, bob, canary, change.DrainOptions{}))
	expectError(t, <-deployed, "rolled back", "drain "+canary+", its canary")
	if after := m.awaitOnly(2); !slices.Equal(after, before) {
		t.Errorf("%v became %v", before, after)
	}
}

func (m *muster) tellsOfADrainedReplica() {
	t, name, opt := m.t, m.awaitOnly(2)[0], m.version("3")
	opt.SkipCanary = true
	did(m.Drain(t.Context(), bob, name, change.DrainOptions{}))
	notice, told := "replace "+name+" too, which is drained", false
	if steps := did(m.Plan(change.Deploy, opt)).Steps; !strings.Contains(steps[len(steps)-1], notice) {
		t.Errorf("the plan is %q", steps)
	}
	report := did(m.Deploy(t.Context(), adaAt(notice, func() { told = m.state(name) == pool.Drained }), opt))
	if !told || !strings.Contains(strings.Join(report.Warnings, "\n"), name+" was drained and is now gone") {
		t.Errorf("told beforehand: %v; the warnings are %q", told, report.Warnings)
	}
}
