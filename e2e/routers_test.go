package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"

	"muster/internal/testkit"
)

// sharedRouter is one of several routers on a store, with the operator at its machine.
type sharedRouter struct {
	*testkit.Operator
	server *testkit.Server
}

type routerRow struct {
	Name, Role string
	Self       bool
}

func (r sharedRouter) routers() []routerRow {
	var status struct {
		Pools []struct{ Routers []routerRow }
	}
	r.JSON(&status, "status")
	return status.Pools[0].Routers
}

func (r sharedRouter) self() routerRow {
	rows := r.routers()
	return rows[slices.IndexFunc(rows, func(row routerRow) bool { return row.Self })]
}

func (r sharedRouter) keepStreaming(t *testing.T, clients int) *testkit.Traffic {
	t.Helper()
	return testkit.KeepStreaming(t, clients, testkit.Chat{URL: r.server.URL, Tokens: 8})
}

func operatorOn(t *testing.T, store string) *testkit.Operator {
	t.Helper()
	o := testkit.NewOperator(t)
	o.Env = []string{"MUSTER_STORE=" + store}
	return o
}

// serveRouters starts routers one after another, so that the first leads. With
// continuation off, a stream that loses its replica breaks.
func serveRouters(t *testing.T, store string, count int, urls []string, flags ...string) (routers []sharedRouter) {
	t.Helper()
	flags = append(flags, "--continuation", "off")
	for _, url := range urls {
		flags = append(flags, "--replica", url)
	}
	for range count {
		o := operatorOn(t, store)
		routers = append(routers, sharedRouter{o, o.Serve(flags...)})
		o.AwaitServing(len(urls))
	}
	return routers
}

func startSims(t *testing.T, count int, flags ...string) (urls []string) {
	t.Helper()
	for range count {
		urls = append(urls, testkit.StartSim(t, flags...).URL)
	}
	return urls
}

// The machines of a pool with start and stop commands. A supervisor runs the
// version named in PORT.want, so that every process ends with the test.
const (
	superviseScript = `while :; do
		if [ -s "$2.want" ]; then
			"$1" sim --port "${2##*/}" --service-time 300ms --engine-version $(cat "$2.want") & echo $! >"$2.pid"
			wait; rm -f "$2.pid"
		else sleep 0.1; fi
	done`
	startScript = `echo "$2" >"${0%/*}/$1.want"; while [ ! -s "${0%/*}/$1.pid" ]; do sleep 0.1; done`
	stopScript  = `at="${0%/*}/$1"; rm -f "$at.want"; while [ -e "$at.pid" ]; do kill -s KILL "$(cat "$at.pid")"; sleep 0.1; done`
)

type machines struct {
	dir  string
	urls []string
}

func startMachines(t *testing.T, count int) *machines {
	t.Helper()
	m := &machines{dir: t.TempDir()}
	files := map[string]string{"start": startScript, "stop": stopScript}
	for range count {
		port := strconv.Itoa(testkit.FreePort(t))
		files[port+".want"], m.urls = "1\n", append(m.urls, "http://127.0.0.1:"+port)
		testkit.Start(t, []string{"/bin/sh", "-c", superviseScript, "sh", testkit.Binary(t), filepath.Join(m.dir, port)})
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(m.dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return m
}

func (m *machines) start(version string) []string {
	return []string{"/bin/sh", filepath.Join(m.dir, "start"), "{port}", version}
}

func (m *machines) flags() []string {
	return []string{"--start-command", strings.Join(m.start("1"), " "), "--stop-command", "/bin/sh " + filepath.Join(m.dir, "stop") + " {port}"}
}

// expectVersion asks the engines, as well as the routers, what they run.
func (m *machines) expectVersion(t *testing.T, version string, routers ...sharedRouter) {
	t.Helper()
	versions := map[string]bool{}
	for _, r := range routers {
		for _, replica := range r.AwaitServing(len(m.urls)) {
			versions[replica.Version] = true
		}
		var status struct {
			Replicas []struct{ Identity struct{ Version string } }
		}
		r.JSON(&status, "status")
		for i, replica := range status.Replicas {
			if replica.Identity.Version != version {
				t.Errorf("engine %d says that it is version %s, want %s", i, replica.Identity.Version, version)
			}
		}
	}
	if len(versions) != 1 {
		t.Errorf("the routers list the versions %v, want one", versions)
	}
}

func awaitText(t *testing.T, p *testkit.Process, text string) {
	t.Helper()
	testkit.Eventually(t, "the command to write "+text, func() bool { return strings.Contains(p.Output(), text) })
}

func TestSeveralRouters(t *testing.T) {
	t.Parallel()
	postgres := testkit.StartPostgres(t)
	for name, test := range map[string]func(*testing.T, string){
		"act as one":           routersActAsOne,
		"share their sessions": routersShareTheirSessions,
		"wait for a silent one, and not one that left": routersWaitForTheSilent,
		"finish the deploy of a killed leader":         routersFinishADeploy,
		"take the lead from a frozen leader":           routersDeposeTheFrozen,
		"all reload, accept, measure and drill":        routersReloadAcceptAndMeasure,
		"stop a drill for a follower's users":          routersStopADrill,
		"judge a canary on a follower's users":         routersJudgeACanary,
		"follow a DNS name":                            routersFollowDNS,
		"share a conversation":                         routersShareAConversation,
		"do not share children":                        routersDoNotShareChildren,
	} {
		store := postgres.NewStore(t)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, store)
		})
	}
}

func routersActAsOne(t *testing.T, store string) {
	urls := startSims(t, 3, "--service-time", "2s")
	routers := serveRouters(t, store, 2, urls[:2])
	leader, follower := routers[0], routers[1]
	testkit.Eventually(t, "each router to list both", func() bool { return len(leader.routers()) == 2 && len(follower.routers()) == 2 })
	expectIn(t, lineOf(follower.Run("status"), leader.self().Name), "leader")
	expectIn(t, lineOf(leader.Run("status"), follower.self().Name), "follower")

	// The leader has no request, so only the follower's can hold the drain up.
	traffic := follower.keepStreaming(t, 12)
	var drain struct {
		InFlight    int `json:"in_flight"`
		Interrupted int
	}
	follower.JSON(&drain, "drain", "u1", "--as", "alice", "--why", "a bad fan")
	drained := simStats(t, urls[0])
	if drain.InFlight == 0 || drain.Interrupted != 0 || drained.Held != 0 {
		t.Errorf("the drain reports %+v, and returned with %d on the replica", drain, drained.Held)
	}
	follower.Run("add", urls[2])
	follower.AwaitServing(2)
	leader.Run("remove", "u2")
	if held, seen := simStats(t, urls[1]).Held, simStats(t, urls[0]).Seen; held != 0 || seen != drained.Seen {
		t.Errorf("the removed replica holds %d, and the drained one has got %d more", held, seen-drained.Seen)
	}
	leader.Run("resume", "u1")
	if replicas := follower.Replicas(); len(replicas) != 2 || replicas[0].State == "drained" || replicas[1].Name != "u3" {
		t.Errorf("after the changes the follower lists %+v", replicas)
	}
	traffic.StopWhole()

	if ran := follower.Try("drain", "u9"); ran.Code != 2 {
		t.Errorf("bad input to a follower: exit %d, %s", ran.Code, ran.Stderr)
	}
	expectIn(t, leader.Run("log", "--kind", "drain"), "alice", "a bad fan")
	for kind, most := range map[string]int{"configuration": 1, "drain": 2} {
		var log struct{ Entries []struct{} }
		if leader.JSON(&log, "log", "--kind", kind); len(log.Entries) != most {
			t.Errorf("the thread has %d %s entries, want %d", len(log.Entries), kind, most)
		}
	}
	if log := awaitLog(t, leader.Operator, "--kind health", "u3 is serving"); strings.Count(log, "u3 is serving") != 1 {
		t.Errorf("u3's start should have one entry:\n%s", log)
	}

	// Neither the router that ran a change nor any other repeats its words after a redaction.
	var drains struct{ Entries []struct{ ID int } }
	var begun struct{ ID string }
	leader.JSON(&begun, "resume", "u1", "--detach", "--why", "hunter2")
	leader.Run("watch", begun.ID)
	leader.JSON(&drains, "log", "--kind", "drain")
	follower.Run("redact", strconv.Itoa(drains.Entries[0].ID), "--why", "a password")
	for _, r := range routers {
		testkit.Eventually(t, "the change to lose its words", func() bool { return strings.Contains(r.Run("watch", begun.ID), "has been redacted") })
	}

	leader.server.Stop()
	follower.Run("drain", "u3")
	awaitLog(t, follower.Operator, "", "gave up the lead")
}

func routersWaitForTheSilent(t *testing.T, store string) {
	routers := serveRouters(t, store, 3, startSims(t, 2))
	leader, silent := routers[0], routers[2]
	name := silent.self().Name
	routers[1].server.Stop()
	send(t, syscall.SIGSTOP, silent.server.PID)

	var drain struct {
		Drain   float64  `json:"drain_s"`
		Unknown []string `json:"unknown_routers"`
	}
	leader.JSON(&drain, "drain", "u1", "--timeout", "6s")
	if drain.Drain < 6 || !slices.Equal(drain.Unknown, []string{name}) {
		t.Errorf("the drain reports %+v; it should have waited 6 s, and for %s alone", drain, name)
	}
	expectIn(t, leader.Run("status"), "router "+name+" has been silent")

	// The next drain waits for it too, and is still waiting when its leader is deposed.
	deposed := leader.self().Name
	draining := leader.Start("drain", "u2", "--timeout", "1h")
	awaitText(t, draining, "muster forget "+name)
	send(t, syscall.SIGSTOP, leader.server.PID)
	send(t, syscall.SIGCONT, silent.server.PID)
	silent.server.AwaitOutput("this router leads now")
	watching := silent.Start("watch")
	awaitText(t, watching, "muster forget "+deposed)
	if ran := silent.Try("forget", name); ran.Code != 2 {
		t.Errorf("forgetting a router that reports: exit %d, %s", ran.Code, ran.Stderr)
	}
	silent.Run("forget", deposed, "--as", "alice")
	if err := watching.Wait(); err != nil {
		t.Errorf("the drain: %v\n%s", err, watching.Output())
	}

	send(t, syscall.SIGCONT, leader.server.PID)
	leader.server.AwaitOutput("lost the lead")
	testkit.Eventually(t, "the forgotten router to be listed again", func() bool { return len(silent.routers()) == 2 })
	leader.server.Stop()
	if log := silent.Run("log"); !strings.Contains(log, "Forgot router "+deposed) || strings.Contains(log, "did not end well") {
		t.Errorf("the thread should tell of the forgetting, and have nothing from the deposed leader:\n%s", log)
	}
}

func routersFinishADeploy(t *testing.T, store string) {
	m := startMachines(t, 3)
	routers := serveRouters(t, store, 2, m.urls, append(m.flags(), "--drain-timeout", "1h")...)
	leader, follower := routers[0], routers[1]
	traffic := follower.keepStreaming(t, 6)
	deploy := follower.Start(append([]string{"deploy", "--as", "alice", "--canary", "3s", "--force", "--"}, m.start("2")...)...)
	awaitText(t, deploy, "draining u2")
	leader.server.Kill()

	if err := deploy.Wait(); err != nil {
		t.Fatalf("the deploy: %v\n%s", err, deploy.Output())
	}
	traffic.StopWhole()
	expectIn(t, deploy.Output(), "has taken the lead", "Deployed version")
	m.expectVersion(t, "2", follower)
	expectIn(t, follower.Run("log", "--kind", "deploy"), "alice", "Deployed version")
	// That is why no drain waited for its timeout.
	expectIn(t, follower.Run("log"), "its process has ended")
	follower.Run("verify")
}

func routersDeposeTheFrozen(t *testing.T, store string) {
	m := startMachines(t, 2)
	routers := serveRouters(t, store, 2, m.urls, append(m.flags(), "--drain-timeout", "1s")...)
	frozen, successor := routers[0], routers[1]
	deploy := frozen.Start(append([]string{"deploy", "--canary", "10m", "--"}, m.start("2")...)...)
	awaitText(t, deploy, "comparing")
	testkit.Eventually(t, "the canary to have its share on the follower", func() bool { return strings.Contains(successor.Run("--json", "status"), `"canary"`) })
	send(t, syscall.SIGSTOP, frozen.server.PID)

	// The abort waits in the store until there is a leader to act on it.
	expectIn(t, successor.Run("abort", "--as", "bob"), "was not kept", "bob")
	send(t, syscall.SIGCONT, frozen.server.PID)
	if deploy.Wait() == nil {
		t.Errorf("the aborted deploy succeeded:\n%s", deploy.Output())
	}
	frozen.server.AwaitOutput("lost the lead")
	frozen.Run("drain", "u1")
	frozen.Run("resume", "u1")
	m.expectVersion(t, "1", routers...)
	if role, log := frozen.self().Role, successor.Run("log", "--kind", "deploy"); role != "follower" || strings.Count(log, "ersion") != 1 {
		t.Errorf("the thawed router is the %s, and the deploy's entries are:\n%s", role, log)
	}
}

func routersReloadAcceptAndMeasure(t *testing.T, store string) {
	// A short context keeps the drill's long streams short.
	routers := serveRouters(t, store, 2, startSims(t, 2, "--context-length", "320"))
	leader, follower := routers[0], routers[1]
	for _, r := range routers {
		if err := os.WriteFile(filepath.Join(r.Dir, "muster.yaml"), []byte("max-queue: 77\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	expectIn(t, follower.Run("reload"), "max-queue")
	follower.server.AwaitOutput("Reloaded; changed: max-queue")

	if ran := follower.Try("add", testkit.StartSim(t, "--weights", "other", "--context-length", "320").URL); ran.Code != 1 {
		t.Errorf("adding a replica that differs: exit %d, %s", ran.Code, ran.Stderr)
	}
	follower.Run("accept", "u3", "--why", "the same weights under another label")
	follower.AwaitServing(3)

	// A drain that is in no intent, since it ends with the measurement, binds every router too.
	measuring := follower.Start("measure", "--replica", "u1", "--target", "ttft=20s", "--input-tokens", "16", "--output-tokens", "2")
	follower.AwaitReplicas("u1 to be drained here too", func(replicas []testkit.Replica) bool { return replicas[0].State == "drained" })
	leader.Try("abort") // What it reports depends on how far the measurement got.
	_ = measuring.Wait()
	follower.AwaitServing(3)

	leader.AwaitServing(3)
	traffic := follower.keepStreaming(t, 3)
	expectAllPassed(t, runDrill(t, follower.Operator, "drain"), []string{"drain"})
	traffic.StopWhole()
}

func routersStopADrill(t *testing.T, store string) {
	urls := startSims(t, 2, "--service-time", "300ms")
	leader := serveRouters(t, store, 1, urls)[0]
	// Only the follower turns requests away, and nothing else ends a phase this long.
	follower := serveRouters(t, store, 1, urls, "--concurrency", "1", "--max-queue", "1")[0]
	drilling := leader.Start("drill", "drain", "--yes", "--phase", "10m")
	awaitText(t, drilling, "drilling")
	traffic := follower.keepStreaming(t, 6)
	awaitText(t, drilling, "real traffic suffered")
	traffic.Stop()
	if err := drilling.Wait(); err == nil {
		t.Errorf("a stopped drill passed:\n%s", drilling.Output())
	}
}

func routersFollowDNS(t *testing.T, store string) {
	url := startSims(t, 1, "--service-time", "1s")[0]
	var routers []sharedRouter
	for range 2 {
		o := operatorOn(t, store)
		routers = append(routers, sharedRouter{o, o.Serve("--continuation", "off", "--dns", strings.Replace(url, "127.0.0.1", "localhost", 1))})
		o.AwaitServing(1)
	}
	leader, follower := routers[0], routers[1]
	expectIn(t, follower.Run("status"), "1 serving (1 wanted)")
	traffic := follower.keepStreaming(t, 2)
	traffic.Last()
	leader.Run("drain", leader.Replicas()[0].Name)
	if state, held := follower.Replicas()[0].State, simStats(t, url).Held; state != "drained" || held != 0 {
		t.Errorf("after the leader's drain, the follower's replica is %s, and holds %d", state, held)
	}
	traffic.StopWhole()
}

func routersShareAConversation(t *testing.T, store string) {
	llama := testkit.StartLlama(t)
	routers := serveRouters(t, store, 2, []string{llama.URL})
	var whole responses.ResponseInputParam
	var last *responses.Response
	for n := range 3 {
		question := fmt.Sprintf("turn %d", n)
		turn := turnOf(responses.ResponseNewParamsInputUnion{OfString: openai.String(question)})
		if last != nil {
			turn.PreviousResponseID = openai.String(last.ID)
		}
		last = respond(t, responsesClient(routers[n%2].server.URL, "none"), turn, n == 1)

		whole = append(whole, responses.ResponseInputItemParamOfMessage(question, responses.EasyInputMessageRoleUser))
		want := respond(t, responsesClient(llama.URL, "none"), turnOf(responses.ResponseNewParamsInputUnion{OfInputItemList: whole}), false)
		if last.OutputText() == "" || last.OutputText() != want.OutputText() || last.Usage.InputTokens != want.Usage.InputTokens {
			t.Fatalf("turn %d is %s,\nwant %s", n, last.RawJSON(), want.RawJSON())
		}
		whole = append(whole, responses.ResponseInputItemUnionParam{OfOutputMessage: new(want.Output[0].AsMessage().ToParam())})
	}
}

func routersDoNotShareChildren(t *testing.T, store string) {
	children := append([]string{"--"}, testkit.SimCommand(t)...)
	first, second := operatorOn(t, store), operatorOn(t, store)
	server := first.Serve(children...)
	child := first.AwaitServing(1)[0]
	for _, replicas := range [][]string{children, {"--replica", child.URL}} {
		ran := second.Try(slices.Concat([]string{"serve"}, testkit.AnyPorts, replicas)...)
		if expectIn(t, ran.Stderr, "child processes of one machine"); ran.Code != 2 {
			t.Errorf("a second router: exit %d", ran.Code)
		}
	}
	// Its own successor is no second router, and waits for nobody.
	server.Kill()
	first.Serve(children...)
	if adopted := first.AwaitServing(1)[0]; adopted.PID != child.PID {
		t.Errorf("the child is now process %d, and was %d", adopted.PID, child.PID)
	}
	first.Run("scale", "2")
}

func TestRestartingPostgreSQLUnderLoadFailsNoChatRequest(t *testing.T) {
	t.Parallel()
	postgres := testkit.StartPostgres(t)
	routers := serveRouters(t, postgres.NewStore(t), 2, startSims(t, 3, "--service-time", "300ms"))
	routers[1].Run("drain", "u3")
	traffic := []*testkit.Traffic{routers[0].keepStreaming(t, 4), routers[1].keepStreaming(t, 4)}

	postgres.Stop()
	for _, r := range routers {
		ran := r.Try("resume", "u3")
		if expectIn(t, ran.Stderr, "nothing was changed", "does not answer"); ran.Code != 1 {
			t.Errorf("a change with no store: exit %d", ran.Code)
		}
	}
	// A drain needs no store: not on a leader, nor on one that has lost the lead, nor on a follower.
	routers[0].Run("drain", "u2")
	routers[0].server.AwaitOutput("lost the lead")
	routers[0].Run("resume", "u2")
	routers[0].AwaitServing(2)
	testkit.Eventually(t, "the follower to warn of it", func() bool { return strings.Contains(routers[1].Run("status"), "changes are refused") })
	ran := routers[1].Try("drain", "u1", "--as", "alice", "--why", "a bad fan")
	expectIn(t, ran.Stdout+ran.Stderr, "Drained u1", "on this router only")
	if expectIn(t, routers[1].Run("status"), "u1 is drained on this router only"); ran.Code != 0 || routers[1].Replicas()[0].State != "drained" {
		t.Errorf("a drain with no store: exit %d, and then %+v", ran.Code, routers[1].Replicas())
	}
	postgres.Start(t)

	testkit.Eventually(t, "the leader to hear of the drain", func() bool { return strings.Contains(routers[0].Try("log", "--kind", "drain").Stdout, "a bad fan") })
	routers[0].AwaitServing(1)
	for i, r := range routers {
		if replicas := r.Replicas(); replicas[0].State != "drained" || replicas[2].State != "drained" {
			t.Errorf("router %d lists %+v", i, replicas)
		}
		traffic[i].StopWhole()
	}
	routers[0].Run("resume", "u1")
	routers[1].AwaitServing(2)
	routers[0].Run("verify")
}
