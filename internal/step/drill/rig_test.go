package drill

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/replica/sim"
	"muster/internal/step/drain"
	"muster/internal/step/route"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is the real pool and router over simulated replicas in this process. It
// is the drill's Hold too, so that a test can take any one protection away.
type rig struct {
	t        *testing.T
	count    int
	engine   sim.Options
	settings pool.Settings
	job      Job
	// front, if set, gives the address at which the pool reaches a replica.
	front func(*sim.Replica) string

	// Each of these takes a protection away.
	noRestart, noDrain, noDrainTimeout, noRollback, noWarmUp, noSpeedCheck bool

	pool     *pool.Pool
	mu       sync.Mutex
	replicas map[string]*sim.Replica
	// probeAt sends the probes for one address to another.
	probeAt  map[string]string
	frozen   sync.Map // of URLs
	started  int
	faults   []string
	released bool
}

func newRig(t *testing.T, scenarios ...string) *rig {
	return &rig{
		t: t, count: 2, engine: sim.Options{Slots: 4, Speed: 0.25, ContextLength: 256},
		replicas: map[string]*sim.Replica{}, probeAt: map[string]string{},
		job: Job{
			Options:      Options{Scenarios: scenarios, Phase: unit.Seconds(300 * time.Millisecond)},
			StartTimeout: testkit.Patience, Real: &RealTraffic{Rate: func() float64 { return 0 }},
			Traffic: load.Options{Model: "sim", Mix: workload.FixedMix(16, 8)}, Progress: func(string) {},
		},
	}
}

func (g *rig) start() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		g.t.Fatal(err)
	}
	g.pool = pool.New(pool.Options{Name: "test", Settings: g.settings, Connect: func(url string) pool.Engine {
		g.mu.Lock()
		defer g.mu.Unlock()
		return stoppable{engine.NewClient(cmp.Or(g.probeAt[url], url), engine.Options{}), g, url}
	}})
	ctx, stop := context.WithCancel(context.Background())
	var parts sync.WaitGroup
	parts.Go(func() { g.pool.Run(ctx) })
	parts.Go(func() {
		_ = route.New(route.Options{Backends: []route.Backend{{Pool: g.pool}}}).Serve(ctx, listener)
	})
	g.t.Cleanup(func() { stop(); parts.Wait() })
	g.job.Pool, g.job.Hold, g.job.Traffic.URL = g.pool, g, "http://"+listener.Addr().String()
	g.job.Fleet = drain.Status{Desired: g.count, Count: g.count}
	for range g.count {
		g.job.Fleet.Replicas = append(g.job.Fleet.Replicas, drain.ReplicaStatus{Name: g.add("", g.engine), Managed: true, Owned: true})
	}
}

func (g *rig) run(ctx context.Context) *Report {
	g.t.Helper()
	if g.pool == nil {
		g.start()
	}
	report, err := Run(ctx, g.job)
	if err != nil || !g.released {
		g.t.Fatalf("the drill was refused (%v), or kept its hold", err)
	}
	return report
}

// want runs the drill, and checks its one scenario's status and words.
func (g *rig) want(status Status, parts ...string) Scenario {
	g.t.Helper()
	report := g.run(g.t.Context())
	s := report.Scenarios[0]
	said := strings.Join(slices.Concat(s.Reasons, s.Notes), "\n")
	if s.Status != status || s.Passed != (status == Passed) || report.Passed != s.Passed || (report.Err() == nil) != s.Passed ||
		slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(said, part) }) {
		g.t.Errorf("want %s with %q, got %s\n%s\n%v\n%v", status, parts, report.Summary, said, s.Row(), s.Problems)
	}
	if lost := strings.Contains(report.Summary, "are lost"); lost != (s.Ended > 0) {
		g.t.Errorf("%d streams were lost, and the verdict is: %s", s.Ended, report.Summary)
	}
	return s
}

// add starts a replica, under a new name if none is given, and waits for it to serve.
func (g *rig) add(name string, options sim.Options) string {
	replica := sim.Start(g.t, options)
	g.mu.Lock()
	g.started++
	member := pool.Member{Name: cmp.Or(name, fmt.Sprint("r", g.started)), URL: replica.URL}
	if g.front != nil {
		member.URL = g.front(replica)
	}
	if g.noWarmUp && options.StartupDelay > 0 {
		g.probeAt[member.URL] = g.replicas["r1"].URL
	}
	if g.noSpeedCheck { // Speeds are compared only within a version.
		member.Version = member.Name
	}
	g.replicas[member.Name] = replica
	g.mu.Unlock()
	if err := g.pool.Add(member); err != nil {
		g.t.Error(err)
	}
	testkit.Eventually(g.t, member.Name+" to serve", func() bool {
		r, _ := g.pool.Status().Replica(member.Name)
		return r.State == pool.Serving
	})
	return member.Name
}

func (g *rig) injure(fault, name string) *sim.Replica {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.faults = append(g.faults, fault)
	return g.replicas[name]
}

func (g *rig) Kill(_ context.Context, name string) error {
	g.injure("kill", name).Kill()
	g.pool.Gone(name, "killed")
	return nil
}

func (g *rig) AwaitStrength(context.Context) error {
	for _, r := range g.pool.Status().Replicas {
		if r.Gone && !g.noRestart {
			g.add(r.Name, g.engine)
		}
	}
	return nil
}

// stoppable answers no probe while its replica is frozen, as after SIGSTOP.
type stoppable struct {
	*engine.Client
	rig *rig
	url string
}

func (s stoppable) Probe(ctx context.Context) error {
	for {
		if _, frozen := s.rig.frozen.Load(s.url); !frozen || !pause.For(ctx, 10*time.Millisecond) {
			return s.Client.Probe(ctx)
		}
	}
}

func (g *rig) Freeze(_ context.Context, name string) error {
	replica := g.injure("freeze", name)
	replica.Freeze()
	g.frozen.Store(replica.URL, true)
	return nil
}

func (g *rig) Slow(_ context.Context, name string, factor float64) error {
	g.injure("slow", name).SetFaults(sim.Faults{Slowdown: factor})
	return nil
}

func (g *rig) Thaw(_ context.Context, name string) error {
	replica := g.injure("thaw", name)
	replica.Thaw()
	g.frozen.Delete(replica.URL)
	return nil
}

func (g *rig) Drain(ctx context.Context, name string, opt change.DrainOptions) (drain.DrainReport, error) {
	if g.noDrain {
		r, _ := g.pool.Status().Replica(name)
		return drain.DrainReport{Replica: name, InFlight: r.InFlight}, nil
	}
	if g.noDrainTimeout {
		opt.Timeout = 0
	}
	r, err := g.pool.DrainWithin(ctx, name, opt.Timeout.Duration(), nil)
	return drain.DrainReport{Replica: name, InFlight: r.InFlight, Interrupted: r.Moved, Timeout: r.Timeout, Drain: r.Took}, err
}

func (g *rig) Resume(_ context.Context, name string) (drain.ChangeReport, error) {
	return drain.ChangeReport{}, g.pool.Resume(name)
}

func (g *rig) retire(ctx context.Context, name string) drain.DrainReport {
	report, _ := g.Drain(ctx, name, change.DrainOptions{})
	g.injure("stop", name).Kill()
	_ = g.pool.Remove(name)
	return report
}

func (g *rig) Scale(ctx context.Context, replicas int) (drain.ChangeReport, error) {
	if all := g.pool.Status().Replicas; replicas < len(all) {
		return drain.ChangeReport{Drains: []drain.DrainReport{g.retire(ctx, all[replicas].Name)}}, nil
	}
	loading := g.engine
	if loading.StartupDelay = 300 * time.Millisecond; g.noWarmUp {
		loading.StartupDelay = time.Hour
	}
	return drain.ChangeReport{Started: []drain.StartReport{{Replica: g.add("", loading)}}}, nil
}

func (g *rig) Plan(change.DeployOptions) (drain.Plan, error) {
	return drain.Plan{Lowest: g.count}, nil
}

func (g *rig) Deploy(ctx context.Context, _ change.DeployOptions) (report drain.DeployReport, _ error) {
	for _, old := range g.pool.Status().Replicas {
		g.add("", g.engine)
		report.Drains = append(report.Drains, g.retire(ctx, old.Name))
	}
	return report, nil
}

func (g *rig) DeployBad(ctx context.Context, _ change.DeployOptions) (drain.DeployReport, error) {
	failing := g.engine
	failing.Faults.FailRequests = true
	name := g.add("", failing)
	if g.noRollback {
		return drain.DeployReport{}, nil
	}
	replica := g.injure("spoil", name)
	testkit.Eventually(g.t, "the canary to fail a request", func() bool { return replica.Stats().Seen > 0 })
	canary := &drain.CanaryReport{Replica: name, New: drain.SideReport{Errors: replica.Stats().Seen}}
	return drain.DeployReport{Canary: canary, Drains: []drain.DrainReport{g.retire(ctx, name)}}, drain.ErrRolledBack
}

func (g *rig) Release() error {
	g.released = true
	return nil
}
