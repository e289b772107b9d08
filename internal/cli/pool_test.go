package cli

import (
	"context"
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
	"muster/internal/step/route/keys"
)

func TestBadUsageExitsWithTwoAndTheFix(t *testing.T) {
	t.Setenv("MUSTER_TOKEN", "")
	for line, phrase := range map[string]string{
		"stauts":                             "Did you mean",
		"status --wach":                      "muster status --help",
		"completion fsh":                     "unknown command",
		"drain":                              "NAME-OR-URL is missing",
		"drain r1 r2":                        `"r2"`,
		"drain r1 --timeout 5":               "with its unit",
		"scale many":                         "muster scale 4",
		"scale +1":                           "the total",
		"scale 1000000":                      "from 0 to 4096",
		"add gpu1":                           "http://",
		"accept r1":                          "--why",
		"deploy":                             "--restart",
		"deploy engine":                      "goes after --",
		"rollback --canary 1s --skip-canary": "canary",
		"status --admin http://127.0.0.1:1":  "MUSTER_TOKEN",
		"config --check":                     "no muster.yaml",
		"logs r1":                            "no replica has a log",
	} {
		runLine(t.Context(), t, t.TempDir(), line).want(exitInvalid, phrase)
		if out := runLine(t.Context(), t, t.TempDir(), line+" --json").stdout; !gjson.Valid(out) || !strings.Contains(gjson.Get(out, "error").Str, phrase) {
			t.Errorf("muster %s --json printed %q", line, out)
		}
	}
	runLine(t.Context(), t, t.TempDir(), "status").want(exitFailed, "no server is running", "muster serve")
	runLine(t.Context(), t, t.TempDir(), "version").want(0, "muster ")
}

func TestEachSignalIsSeenInTurn(t *testing.T) {
	first, second, stop := watchSignals()
	defer stop()
	for _, ctx := range []context.Context{first, second} {
		if ctx.Err() != nil {
			t.Fatal("it ended before its signal")
		}
		if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		<-ctx.Done()
	}
}

func TestStatusShowsEveryPoolOrOne(t *testing.T) {
	s := startScriptedServer(t, nil)
	s.run("status").want(0, "Pool chat at http://127.0.0.1:2: 1 serving (2 wanted), 3 in flight", "capacity of 40/min", "could not lose",
		"bad key ***", "warning: the measurement is stale", "Pool embed")
	out := s.run("status --json").want(0).stdout
	if got := gjson.Get(out, "replicas.0.[name,url,state,in_flight,pid,pool]").Raw; got != `["r1","http://127.0.0.1:3","serving",3,41,"chat"]` {
		t.Errorf("the first replica is %s", got)
	}
	if out := s.run("status --json --pool embed").stdout; gjson.Get(out, "replicas.#.name").Raw != `["e1"]` {
		t.Errorf("pool embed has %s", out)
	}
	s.run("status --pool chta").want(exitInvalid, "chat, embed")
	s.run("config").want(0, "--api-key ***", "muster.yaml line 3")
	s.run("__complete drain r").want(0, "r2\tunhealthy")
}

// cancelAtWrite ends a command once it has written some times.
type cancelAtWrite struct {
	strings.Builder
	writes int
	cancel func()
}

func (w *cancelAtWrite) Write(p []byte) (int, error) {
	if w.writes--; w.writes == 0 {
		w.cancel()
	}
	return w.Builder.Write(p)
}

func TestStatusWatchRepeatsUntilInterrupted(t *testing.T) {
	s := startScriptedServer(t, nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	out := &cancelAtWrite{writes: 2, cancel: cancel}
	code := newApp(nil, out, out).run(ctx, []string{"status", "--watch", "--interval", "100ms", "--dir", s.dir})
	if code != 0 || strings.Count(out.String(), "Pool chat") != 2 {
		t.Errorf("exit %d after:\n%s", code, out)
	}
}

func TestCommandsAskForTheirChange(t *testing.T) {
	s := startScriptedServer(t, nil)
	const minute = unit.Seconds(time.Minute)
	for line, want := range map[string]change.Request{
		"drain r1 --timeout 1m":                    {Action: change.Drain, Pool: "chat", Replica: "r1", Drain: change.DrainOptions{Timeout: minute}},
		"resume http://127.0.0.1:1/v1/ --why back": {Action: change.Resume, Pool: "embed", Replica: "http://127.0.0.1:1", Why: "back"},
		"add 127.0.0.1:5 --pool chat":              {Action: change.Add, Pool: "chat", Replica: "http://127.0.0.1:5"},
		"scale 0 --pool chat":                      {Action: change.Scale, Pool: "chat", Count: new(0)},
		"reload --why edit":                        {Action: change.Reload, Why: "edit"},
		"deploy --pool chat --force --timeout 1m -- engine --json {port}": {Action: change.Deploy, Pool: "chat",
			Deploy: change.DeployOptions{Command: []string{"engine", "--json", "{port}"}, Force: true, Timeout: minute}},
	} {
		want.As = "ana"
		if run := s.run(line).want(0, "working for ana (declared) as owner"); run.stdout != "Did "+want.String()+".\n" {
			t.Fatalf("muster %s printed %q", line, run.stdout)
		}
		if diff := cmp.Diff(want, <-s.asked); diff != "" {
			t.Errorf("muster %s:\n%s", line, diff)
		}
	}
	s.run("scale 2").want(exitInvalid, "--pool")
	s.run("drain e1").want(exitInvalid, "pool embed requires a reason")
	s.run("rollback --pool chat --dry-run").want(0, "1. drain r1", "Nothing was changed")
	if len(s.asked) > 0 {
		t.Errorf("%s was made, though refused or a dry run", <-s.asked)
	}
}

func TestFailedChangeStillPrintsItsReport(t *testing.T) {
	s := startScriptedServer(t, func(_ context.Context, req *change.Change) (change.Outcome, error) {
		if req.Action == change.Drain {
			return change.Outcome{}, invalid.Errorf("no such replica")
		}
		return change.OutcomeOf(drain.DeployReport{Outcome: drain.Outcome{Summary: "Undone."}, Result: drain.RolledBack}, errors.New("too slow"))
	})
	if out := s.run("rollback --pool chat --json").want(exitFailed, "too slow").stdout; !gjson.Valid(out) || gjson.Get(out, "result").Str != "rolled-back" {
		t.Errorf("printed %s", out)
	}
	s.run("watch").want(exitFailed, "Undone.", "too slow")
	s.run("drain r9 --pool chat").want(exitInvalid, "no such replica")
}

func TestDeployOutlivesItsCommandUntilAborted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	s := startScriptedServer(t, func(ctx context.Context, _ *change.Change) (change.Outcome, error) {
		interrupt()
		<-ctx.Done()
		return change.Outcome{Summary: "Rolled back."}, context.Cause(ctx)
	})
	runLine(ctx, t, s.dir, "deploy --pool chat --restart").want(exitFailed, "goes on in the server", "muster abort ")
	s.run("status").want(0, "follows deploy")
	s.run("abort --why wrong").want(0, "aborted by ana (declared) as owner: wrong", "Rolled back.")
	s.run("abort").want(exitFailed, "already ended")

	s.run("scale 3 --pool chat --detach").want(0, "has begun")
	s.run("drain r1 --detach").want(0, "has begun")
	s.run("abort").want(exitInvalid, "scale 3", "drain r1")
}

func TestTokensDoOnlyWhatTheirScopeAndPoolAllow(t *testing.T) {
	s := startScriptedServer(t, nil)
	other := gjson.Get(s.run("drain e1 --why x --detach --json").want(0).stdout, "id").Str
	remote := "--admin " + s.url + " "
	run := func(line string) commandRun { return runLine(t.Context(), t, t.TempDir(), remote+line) }

	s.useToken(keys.Read, "")
	run("status").want(0, "Pool embed")
	run("drain r1").want(exitFailed, "needs the scope operate")
	run("logs r1").want(exitFailed, "needs the scope operate")

	s.useToken(keys.Operate, "chat")
	for _, line := range []string{"scale 2", "drain r1", "rollback", "deploy --restart"} {
		run(line).want(0, "as operatechat-token")
	}
	for _, line := range []string{"add 127.0.0.1:5", "deploy -- engine {port}", "deploy --dry-run -- engine {port}", "reload --why x"} {
		run(line).want(exitFailed, "needs the scope admin")
	}
	run("drain e1 --pool embed --why x").want(exitFailed, "only for pool chat")
	for _, line := range []string{"status", "config"} {
		if out := run(line).want(0, "chat").stdout; strings.Contains(out, "embed") {
			t.Errorf("muster %s shows another pool:\n%s", line, out)
		}
	}
	client := api.NewClient(s.url, os.Getenv("MUSTER_TOKEN"), nil)
	_, followErr := client.Follow(t.Context(), change.View{ID: other}, func(string) {})
	_, abortErr := client.Abort(t.Context(), other, api.AbortRequest{})
	for _, err := range []error{followErr, abortErr} {
		if err == nil || !strings.Contains(err.Error(), "only for pool chat") {
			t.Errorf("another pool's change: %v", err)
		}
	}

	s.useToken(keys.Admin, "chat")
	run("reload --why x").want(exitFailed, "concerns every pool")
}
