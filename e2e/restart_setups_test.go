package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func TestRoutersThatShareAPoolHandOverAndStillDrainAsOne(t *testing.T) {
	t.Parallel()
	settings := fmt.Sprintf("store: %s\nreplica: [%s]", testkit.StartPostgres(t).NewStore(t), strings.Join(startSims(t, 2), ", "))
	leader := install(t, 0, settings, nil)
	follower := install(t, 0, settings, nil)
	roles := func() string { return fmt.Sprint(sharedRouter{Operator: leader.Operator}.routers()) }
	testkit.Eventually(t, "two routers", func() bool { return strings.Contains(roles(), "follower") })
	before, long := roles(), holdStream(t, follower.URL)
	stopLeader, stopFollower := keepAsking(t, leader.URL), keepAsking(t, follower.URL)

	// A reload goes to the leader, whose new process finishes it, and then the follower hands over too.
	leader.configure("max-body: 1MiB")
	follower.configure("max-body: 1MiB")
	expectIn(t, follower.Run("reload"), "changed: max-body.", "Handed over")
	testkit.Eventually(t, "the follower to hand over", func() bool { return follower.processes().PID != follower.PID })
	stopLeader()
	stopFollower()
	if leader.processes().PID == leader.PID || roles() != before {
		t.Errorf("the routers were %s, and are %s", before, roles())
	}

	drain := leader.Start("drain", follower.busyReplica(), "--timeout", "5m")
	awaitText(t, drain, "waiting for router")
	leader.Run("status") // This is time enough for a drain that overlooked the stream to end.
	if long.expectOpen(t); strings.Contains(drain.Output(), "Drained") {
		t.Fatalf("the drain did not wait for the follower's earlier process: %s", drain.Output())
	}
	long.leave()
	if err := drain.Wait(); err != nil {
		t.Fatalf("%v: %s", err, drain.Output())
	}
}

func TestStartAndStopCommandsPassToTheNewProcess(t *testing.T) {
	t.Parallel()
	m := startMachines(t, 2)
	flags := m.flags()
	in := install(t, 0, fmt.Sprintf("replica: [%s]\nstart-command: %s\nstop-command: %s", strings.Join(m.urls, ", "), flags[1], flags[3]), nil)
	in.AwaitServing(2)
	stopAsking := keepAsking(t, in.URL)
	in.restart()
	in.Run(append([]string{"deploy", "--skip-canary", "--"}, m.start("2")...)...)
	in.restart()
	stopAsking()
	m.expectVersion(t, "2", sharedRouter{Operator: in.Operator})
}

func TestAHandoverAddsAPoolAndDropsAnotherOnceItsStreamsHaveEnded(t *testing.T) {
	t.Parallel()
	pool := func(name string) string {
		return fmt.Sprintf("pools:\n  %s:\n    command: %s\n", name, strings.Join(testkit.SimCommand(t), " "))
	}
	in := install(t, 0, pool("old"), nil)
	long := holdStream(t, in.URL)
	in.settings = pool("new")
	in.configure("")
	expectIn(t, in.Run("restart"), "pool new (added), pool old (removed)")
	in.AwaitServing(1)
	if long.expectOpen(t); !alive(in.replicas[0].PID) {
		t.Fatal("the replica was stopped under a stream")
	}
	long.leave()
	testkit.Eventually(t, "the old pool's replica to be stopped", func() bool { return !alive(in.replicas[0].PID) })
}

func TestClientsOverTLSMoveToTheNewProcess(t *testing.T) {
	t.Parallel()
	pair := filepath.Join(t.TempDir(), "pair.pem")
	issue(t, pair, "first")
	in := install(t, 1, fmt.Sprintf("tls-cert: %s\ntls-key: %[1]s\nadmin-tls-cert: %[1]s\nadmin-tls-key: %[1]s", pair), nil)
	var traffic []*testkit.Traffic
	for _, http2 := range []bool{false, true} {
		transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: http2}
		defer transport.CloseIdleConnections()
		traffic = append(traffic, testkit.KeepStreaming(t, 2, testkit.Chat{URL: in.URL, Tokens: 20, Client: &http.Client{Transport: transport}}))
	}
	issue(t, pair, "second") // The command must find the new process under its own certificate.
	if pid := in.restart(); pid == in.PID {
		t.Fatal("the same process serves")
	}
	testkit.Eventually(t, "the old process to lose its clients", func() bool { return len(in.processes().Earlier) == 0 })
	for _, clients := range traffic {
		clients.StopWhole()
	}
}

func TestACommandThatFailsInAHandoverIsRolledBackAndTheServerStays(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	stopAsking := keepAsking(t, in.URL)
	in.settings = strings.TrimSpace(in.settings) + " --no-such-flag\n"
	in.configure("max-body: 1MiB")
	if ran := in.Try("reload"); ran.Code != 1 || !strings.Contains(ran.Stderr, "no-such-flag") {
		t.Errorf("exit %d: %s", ran.Code, ran.Stderr)
	}
	stopAsking()
	if in.expectSameReplicas(); in.processes().PID == in.PID {
		t.Error("nothing was handed over")
	}
	in.Run("stop")
	if _, err := os.Stat(filepath.Join(in.Dir, "server.json")); err == nil || in.Wait() != nil {
		t.Errorf("after the stop, the server is still announced, or failed: %v", in.Wait())
	}
}

func TestAReloadMendsAStartThatIsStuckOnASetting(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := filepath.Join(dir, "muster.yaml")
	putFile(t, file, fmt.Sprintf("replica: http://127.0.0.1:%d\n", testkit.FreePort(t)))
	o := testkit.NewOperator(t)
	server := o.Serve("--config", file)
	putFile(t, file, fmt.Sprintf("replica: %s\nmax-body: 1MiB\n", testkit.StartSim(t).URL))
	expectIn(t, o.Run("reload"), "max-body, replica.", "Handed over")
	if a := ask(t, testkit.Chat{URL: server.URL}); a.Err != nil {
		t.Error(a.Err)
	}
	server.Stop()
}

func TestRequestsThatWaitInTheOldProcessAreNotStarved(t *testing.T) {
	t.Parallel()
	in := install(t, 2, "concurrency: 2", nil)
	traffic := testkit.KeepStreaming(t, 12, testkit.Chat{URL: in.URL, Tokens: 40})
	in.restart()
	testkit.Eventually(t, "the first process to finish", func() bool { return len(in.processes().Earlier) == 0 })
	traffic.StopWhole()
}
