package cli

import (
	"bytes"
	"context"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/record/store"
	"muster/internal/replica/pool"
	"muster/internal/serve/admin"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/route/keys"
)

const twoPools = `
pools:
  chat: {command: "engine --api-key planted-secret --port {port}", per-replica: 40/min}
  embed: {replica: "http://127.0.0.1:1", require-why: on}
`

// scriptedServer is a real admin port and state folder in front of a Control
// that does what the test says.
type scriptedServer struct {
	t        *testing.T
	dir, url string
	guard    *keys.Guard
	settings *config.Config
	// asked receives each request that reaches the Control, and script then answers it.
	asked  chan change.Request
	script script
}

type script func(context.Context, *change.Change) (change.Outcome, error)

func startScriptedServer(t *testing.T, script script) *scriptedServer {
	t.Helper()
	t.Setenv("MUSTER_TOKEN", "")
	s := &scriptedServer{t: t, dir: t.TempDir(), asked: make(chan change.Request, 64), script: script}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(os.WriteFile(filepath.Join(s.dir, config.FileName), []byte(twoPools), 0o600))
	thread, err := store.Open(t.Context(), s.dir)
	must(err)
	s.settings, err = new(config.Flags).Resolve(config.Inputs{Dir: s.dir})
	must(err)
	s.guard, err = keys.Open(t.Context(), keys.Options{Store: thread, Dir: s.dir})
	must(err)
	changes := lead.NewDesk(func() []lead.Seat { return nil })
	go func() {
		for c := range changes.Due() {
			go func() { c.End(s.do(c.Context(), c)) }()
		}
	}()
	port := httptest.NewServer(admin.New(admin.Options{Store: thread, Guard: s.guard, Control: s, Changes: changes, Dir: s.dir}))
	s.url = port.URL
	withdraw, err := api.Announce(s.dir, api.Server{AdminURL: s.url})
	must(err)
	t.Cleanup(func() { withdraw(); changes.Close(); port.Close(); must(thread.Close()) })
	return s
}

func (s *scriptedServer) Config() *config.Config { return s.settings }

func (s *scriptedServer) Status() api.Status {
	status := api.Status{ListenURL: "http://127.0.0.1:2"}
	status.Add(api.PoolFacts{
		Settings: &s.settings.Pools[0], Rollout: drain.Status{Desired: 2}, Warnings: []string{"the measurement is stale"},
		Pool: pool.Status{Serving: 1, InFlight: 3, Replicas: []pool.ReplicaStatus{
			{Name: "r1", Pool: "chat", URL: "http://127.0.0.1:3", State: pool.Serving, InFlight: 3, PID: 41},
			{Name: "r2", Pool: "chat", URL: "http://127.0.0.1:4", State: pool.Unhealthy, Reason: "bad\x1b[2J key\nplanted-secret"},
		}},
	})
	status.Add(api.PoolFacts{
		Settings: &s.settings.Pools[1],
		Pool:     pool.Status{Replicas: []pool.ReplicaStatus{{Name: "e1", Pool: "embed", URL: "http://127.0.0.1:1", State: pool.Drained}}},
	})
	return status
}

func (s *scriptedServer) Plan(context.Context, change.Request) (drain.Plan, error) {
	return drain.Plan{Replicas: 2, Lowest: 1, Steps: []string{"drain r1"}}, nil
}

func (s *scriptedServer) do(ctx context.Context, by *change.Change) (change.Outcome, error) {
	s.asked <- by.Request
	if s.script != nil {
		return s.script(ctx, by)
	}
	by.Say("working for " + by.Actor.String())
	return change.OutcomeOf(drain.Outcome{Summary: "Did " + by.String() + "."}, nil)
}

// useToken makes later commands act with a new token.
func (s *scriptedServer) useToken(scope keys.Scope, pool string) {
	s.t.Helper()
	issued, err := s.guard.CreateToken(s.t.Context(), store.Muster, "", keys.Grant{Name: string(scope) + pool + "-token", Scopes: []keys.Scope{scope}, Pool: pool})
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Setenv("MUSTER_TOKEN", issued.Secret)
}

func (s *scriptedServer) run(line string) commandRun {
	return runLine(s.t.Context(), s.t, s.dir, line)
}

type commandRun struct {
	t              *testing.T
	line           string
	code           int
	stdout, stderr string
}

func runLine(ctx context.Context, t *testing.T, dir, line string) commandRun {
	var stdout, stderr bytes.Buffer
	args := append([]string{"--dir", dir, "--as", "ana"}, strings.Fields(line)...)
	code := newApp(strings.NewReader(""), &stdout, &stderr).run(ctx, args)
	return commandRun{t, line, code, stdout.String(), stderr.String()}
}

// want checks the exit code, and that the output says each phrase and nothing unsafe.
func (r commandRun) want(code int, phrases ...string) commandRun {
	r.t.Helper()
	output := r.stdout + r.stderr
	ok := r.code == code && !strings.Contains(output, "planted-secret") && !strings.Contains(output, "\x1b")
	for _, phrase := range phrases {
		ok = ok && strings.Contains(output, phrase)
	}
	if !ok {
		r.t.Errorf("muster %s: want exit %d and %q; got exit %d and:\n%s", r.line, code, phrases, r.code, output)
	}
	return r
}
