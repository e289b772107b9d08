package drain_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/hook"
	"muster/internal/replica/fleet/local"
	"muster/internal/step/drain"
	"muster/internal/testkit"
)

func TestAnIdlePoolIsJudgedOnGeneratedTraffic(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 1))
	slow := m.deploying("--slow=4")
	slow.Force = true
	report := did(m.Deploy(t.Context(), ada, slow))
	if c := report.Canary; c.Verdict != drain.Slower || !c.Forced || c.New.Generated == 0 || c.Old.Generated == 0 {
		t.Errorf("the canary gave %+v", c)
	}
	m.expectStrength(1, slow.Command)
	failing := m.deploying("--fail")
	failing.Force = true
	if _, err := m.Deploy(t.Context(), ada, failing); !errors.Is(err, drain.ErrRolledBack) {
		t.Errorf("forcing a version that fails gave %v", err)
	}
}

func TestAVersionThatNeverServesIsRolledBack(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), start(t, newSetup(t, 1))
	_, err := m.Deploy(ctx, ada, m.deploying("--room=0"))
	expectError(t, err, "rolled back", "CUDA error: out of memory")
	loading := m.deploying("--load=1h")
	loading.Timeout = unit.Seconds(time.Second)
	_, err = m.Deploy(ctx, ada, loading)
	expectError(t, err, "rolled back", "after 1s")
	m.expect("r1 serving")

	expectInvalid[drain.DeployReport](t, "{port}")(m.Deploy(ctx, ada, change.DeployOptions{Command: []string{"sleep", "1"}}))
	expectInvalid[drain.DeployReport](t, "only one version")(m.Rollback(ctx, ada, change.DeployOptions{}))
}

func TestASecondChangeIsToldWhoHoldsThePoolAndAnAbortRollsBack(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 2))
	ctx, abort := context.WithCancelCause(t.Context())
	opt := m.deploying("--weights=v2")
	opt.SkipCanary = true
	report, err := m.Deploy(ctx, adaAt("Drained r1", sync.OnceFunc(func() {
		_, err := m.Scale(t.Context(), change.Own(""), 5)
		expectError(t, err, "ada", `"deploy"`, "a test")
		abort(errors.New("aborted by bob"))
	})), opt)
	if expectError(t, err, "aborted by bob"); report.Result != drain.RolledBack {
		t.Errorf("the deploy gave %+v", report)
	}
	m.expectStrength(2, m.command)
}

func TestWithNoGPUFreeADeployDrainsFirstAndSharesNone(t *testing.T) {
	t.Parallel()
	s := newSetup(t, 3).withGPUs("0", "1", "2")
	s.base = 2
	ctx, m := t.Context(), start(t, s)
	traffic, opt := m.streams(6), m.deploying("--weights=v2")
	if plan := did(m.Plan(change.Deploy, opt)); !plan.DrainFirst || plan.Lowest != 2 || len(plan.Steps) != 7 || plan.Steps[0] != "drain r1 and stop it (2 serving)" {
		t.Errorf("the plan is %+v", plan)
	}
	watch := adaAt("", func() {
		if m.pool.Serving() < s.base {
			t.Errorf("the pool dropped to %q", m.states())
		}
	})
	if _, err := m.Deploy(ctx, watch, m.deploying("--fail")); !errors.Is(err, drain.ErrRolledBack) {
		t.Errorf("a bad version gave %v", err)
	}
	m.expectStrength(3, s.command)
	did(m.Deploy(ctx, watch, opt))
	m.expectStrength(3, opt.Command)
	traffic.StopWhole()

	did(m.Scale(ctx, ada, 2))
	if plan := did(m.Plan(change.Deploy, opt)); plan.DrainFirst || plan.Lowest != 2 {
		t.Errorf("with a device free the plan is %+v", plan)
	}
	expectInvalid[drain.ChangeReport](t, "room for 3")(m.Scale(ctx, ada, 4))
}

func TestThePoolDropsToZeroOnlyWhenTold(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 1).withGPUs("0"))
	opt, pids := change.DeployOptions{SkipCanary: true}, m.pids()
	expectInvalid[drain.DeployReport](t, "leave no replica serving")(m.Deploy(t.Context(), ada, opt))
	opt.AllowBelowBase = true
	did(m.Deploy(t.Context(), ada, opt))
	m.expectStrength(1, m.command)
	expectGone(t, pids)
}

func TestAdoptedReplicasAreMovedOntoAChangedListOfGPUs(t *testing.T) {
	t.Parallel()
	s := newSetup(t, 2).withGPUs("0", "1")
	must(t, start(t, s).stop(true))
	m := start(t, s.withGPUs("1", "2"))
	var used []string
	for _, r := range m.Status().Replicas {
		used = append(used, r.GPUs...)
	}
	if m.expectStrength(2, s.command); !slices.Equal(used, []string{"1", "2"}) {
		t.Errorf("the devices in use are %v", used)
	}
}

// doomedSetup has as many replicas as GPU slots.
func doomedSetup(dir string) setup {
	return setup{dir: dir, command: engine(dir), replicas: 2}.withGPUs("0", "1")
}

// runDoomedMuster deploys, and kills its own process at the nth line of progress.
func runDoomedMuster(args []string) {
	ctx, version := context.Background(), args[1]
	step, _ := strconv.Atoi(args[2])
	m := did(open(doomedSetup(args[0])))
	did(0, m.AwaitReady(ctx))
	var lines atomic.Int64
	die := func() { did(0, syscall.Kill(os.Getpid(), syscall.SIGKILL)); time.Sleep(time.Hour) }
	by := adaAt("", func() {
		if lines.Add(1) == int64(step) {
			die()
		}
	})
	opt := m.deploying(version)
	if opt.Force = true; version == "--weights=v2" {
		opt.Canary = unit.Seconds(500 * time.Millisecond)
	}
	if version == "drill" {
		hold := did(m.Hold(ctx, by, "drill"))
		_, _ = hold.DeployBad(ctx, opt)
	} else {
		_, _ = m.Deploy(ctx, by, opt)
	}
	fmt.Println("outlived the deploy")
	die()
}

var everyStep = flag.Bool("every-step", false, "kill muster at every line of a deploy's progress; each costs several processes")

func TestSIGKILLAtAnyStepOfADeployEndsOnOneVersionAtFullStrength(t *testing.T) {
	t.Parallel()
	for version, stride := range map[string]int{"--weights=v2": 2, "--fail": 7, "drill": 7} {
		if *everyStep {
			stride = 1
		}
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			for step, last := stride, false; !last && !t.Failed(); step += stride {
				t.Run(strconv.Itoa(step), func(t *testing.T) {
					s := doomedSetup(t.TempDir())
					doomed := testkit.Start(t, []string{os.Args[0], "as-doomed-muster", s.dir, version, strconv.Itoa(step)})
					if err := doomed.Wait(); !strings.Contains(err.Error(), "killed") {
						t.Fatalf("muster ended with %v:\n%s", err, doomed.Output())
					}
					last = strings.Contains(doomed.Output(), "outlived")
					m, want := start(t, s), s.command
					if version == "--weights=v2" {
						want = engine(s.dir, version)
					}
					m.expectStrength(2, want)
					deploys := m.entries(store.KindDeploy)
					if version == "drill" && (len(deploys) != 0 || m.Status().Previous != nil) || version != "drill" && (len(deploys) != 1 || deploys[0].Actor != ada.Actor) {
						t.Errorf("the deploy entries are %+v", deploys)
					}
				})
			}
		})
	}
}

func TestAHoldsChangesLeaveTheIntentAsItWas(t *testing.T) {
	t.Parallel()
	ctx, m := t.Context(), start(t, newSetup(t, 2))
	traffic, pids, before := m.streams(6), m.pids(), m.Status()
	hold := did(m.Hold(ctx, ada, "drill"))
	_, err := m.Scale(ctx, ada, 3)
	if busy, ok := errors.AsType[*drain.BusyError](err); !ok || busy.Holder.What != "drill" {
		t.Errorf("a change beside the hold gave %v", err)
	}
	short := change.DeployOptions{Canary: unit.Seconds(time.Second), Force: true}
	if bad, err := hold.DeployBad(ctx, short); !errors.Is(err, drain.ErrRolledBack) || bad.Canary.Verdict != drain.Failing {
		t.Errorf("the bad deploy gave %v, with %+v", err, bad.Canary)
	}
	did(hold.Deploy(ctx, short))
	expectGone(t, pids)
	traffic.StopWhole()

	names := m.pool.Status().Replicas
	did(hold.Scale(ctx, 3))
	did(hold.Drain(ctx, names[0].Name, change.DrainOptions{}))
	must(t, hold.Freeze(ctx, names[1].Name))
	must(t, hold.Release())
	m.expectStrength(2, m.command)
	m.streams(4).StopWhole()
	if after := m.Status(); after.Version.ID != before.Version.ID || after.Previous != nil || after.Count != 2 || after.Change != nil {
		t.Errorf("the status is %+v", after)
	}
	if entries := m.entries(store.KindChange, store.KindDeploy); len(entries) != 0 {
		t.Errorf("the hold left %+v", entries)
	}
	expectError(t, hold.Kill(ctx, names[0].Name), "released")
}

func TestTheOperatorsCommandsRollAndDrillReplicasGivenByURL(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	starting := func(flags string) []string {
		return []string{"sh", "-c", `$0 as-engine --port={port} ` + flags + ` & echo $! >$1/{port}`, os.Args[0], dir}
	}
	// Like systemctl, it returns once the process has ended.
	stopping := []string{"sh", "-c", `p=$(cat $0/{port}); kill -9 $p; while ps -o stat= -p $p | grep -qv Z; do sleep 0.05; done`, dir}
	testkit.Need(t, "ps")
	s := setup{dir: dir, command: starting(""), fleet: local.Options{Hooks: hook.Hooks{Stop: stopping, Kill: stopping}}}
	for range 2 {
		port := strconv.Itoa(testkit.FreePort(t))
		s.urls = append(s.urls, "http://127.0.0.1:"+port)
		first := testkit.Start(t, []string{os.Args[0], "as-engine", "--port=" + port})
		must(t, os.WriteFile(filepath.Join(dir, port), []byte(strconv.Itoa(first.PID)), 0o600))
		t.Cleanup(func() { _ = testkit.Start(t, fleet.Expand(stopping, "{port}", port)).Wait() })
	}
	ctx, m := t.Context(), start(t, s)
	testkit.Eventually(t, "both to serve", func() bool { return m.pool.Serving() == 2 })
	traffic, opt := m.streams(6), s.deploying()
	for _, opt.Command = range [][]string{starting("--fail"), {"sh", "-c", "exit 1", "{port}"}} {
		if _, err := m.Deploy(ctx, ada, opt); !errors.Is(err, drain.ErrRolledBack) {
			t.Errorf("%v gave %v", opt.Command, err)
		}
		m.expectStrength(2, s.command)
	}
	opt.Command = starting("--weights=v2")
	did(m.Deploy(ctx, ada, opt))
	m.expectStrength(2, opt.Command)
	traffic.StopWhole()

	hold := did(m.Hold(ctx, ada, "drill"))
	if err := hold.Freeze(ctx, "u1"); !errors.Is(err, fleet.ErrUnsupported) {
		t.Errorf("freezing gave %v", err)
	}
	must(t, errors.Join(hold.Kill(ctx, "u1"), hold.AwaitStrength(ctx), hold.Release()))
	m.expectStrength(2, opt.Command)
}

func TestASlowerVersionIsUndoneAndOneAsFastIsKept(t *testing.T) {
	t.Parallel()
	m := start(t, newSetup(t, 2))
	traffic, opt := m.streams(12), m.deploying("--slow=5", "--hf-token=planted-secret")
	if report, err := m.Deploy(t.Context(), ada, opt); !errors.Is(err, drain.ErrRolledBack) || report.Canary.Verdict != drain.Slower {
		t.Fatalf("got %v, with %+v", err, report.Canary)
	}
	m.expect("r1 serving", "r2 serving")
	opt = m.deploying("--hf-token=planted-secret")
	if report := did(m.Deploy(t.Context(), ada, opt)); report.Canary.Verdict != drain.Good || len(report.Started) != 2 || len(report.Drains) != 2 {
		t.Errorf("a version that is as fast gave %+v", report)
	}
	traffic.StopWhole()
	if shown := fmt.Sprintf("%s %s", store.Encode(m.Status()), store.Encode(m.entries())); strings.Contains(shown, "planted-secret") {
		t.Errorf("the secret is in %s", shown)
	}
}
