package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/cookiejar"
	"os"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"muster/internal/testkit"
)

func TestThreeRestartsBehindOneLongStreamRefuseAndBreakNothing(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *installed{
		"SQLite": func(t *testing.T) *installed { return install(t, 2, "", nil) },
		"PostgreSQL": func(t *testing.T) *installed {
			return install(t, 2, "store: "+testkit.StartPostgres(t).NewStore(t), nil)
		},
		"PostgreSQL and shared replicas": func(t *testing.T) *installed {
			return install(t, 0, fmt.Sprintf("store: %s\nreplica: [%s, %s]", testkit.StartPostgres(t).NewStore(t), testkit.StartSim(t).URL, testkit.StartSim(t).URL), nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := start(t)
			long := holdStream(t, in.URL)
			idle, err := dial(in.URL)
			if err != nil {
				t.Fatal(err)
			}
			defer idle.Close()
			if kept, err := idle.ask(); !kept || err != nil {
				t.Fatalf("kept: %v, %v", kept, err)
			}
			traffic := testkit.KeepStreaming(t, 4, testkit.Chat{URL: in.URL, Tokens: 100})
			stopAsking := keepAsking(t, in.URL)

			last := in.PID
			for range 3 {
				pid := in.restart("--why", "an upgrade", "--as", "carol")
				if serves := in.processes().PID; pid == last || serves != pid {
					t.Fatalf("process %d handed over to %d, and %d serves", last, pid, serves)
				}
				last = pid
			}
			stopAsking()
			traffic.StopWhole()
			if kept, err := idle.ask(); kept || err != nil {
				t.Errorf("a connection that was idle throughout should get its answer, and be told to close; kept: %v, %v", kept, err)
			}
			long.expectOpen(t)
			in.expectSameReplicas()
			if totals := counts(in.Operator); totals.Retries+totals.Continuations+totals.Ejections > 0 {
				t.Errorf("the restarts disturbed the pool: %+v", totals)
			}
			awaitLog(t, in.Operator, "--kind change", "carol", "an upgrade", fmt.Sprintf("Handed over to process %d", last))

			// The first process has the stream, and the last one counts it.
			drain := in.Start("drain", in.busyReplica(), "--timeout", "5m", "--json")
			waits := fmt.Sprintf("waiting for muster's earlier process %d (1 in flight)", in.PID)
			testkit.Eventually(t, "the drain to wait for the first process", func() bool { return strings.Contains(drain.Output(), waits) })
			long.expectOpen(t)
			long.leave()
			if err := drain.Wait(); err != nil {
				t.Fatalf("%v: %s", err, drain.Output())
			}
			expectIn(t, drain.Output(), `"in_flight": 1`)

			testkit.Eventually(t, "the earlier processes to finish", func() bool { return len(in.processes().Earlier) == 0 })
			if !alive(in.PID) {
				t.Fatal("the first process has ended, which a shell takes for the end of the server")
			}
			send(t, syscall.SIGTERM, in.PID)
			if err := in.Wait(); err != nil || alive(last) || in.replicas[0].PID != 0 && alive(in.replicas[0].PID) {
				t.Errorf("SIGTERM to the first process should end them all, and the replicas: %v", err)
			}
		})
	}
}

func TestARestartKeepsEachConversationAtItsCacheAndBrowsersSignedIn(t *testing.T) {
	t.Parallel()
	in := install(t, 3, "", nil)
	const conversations = 12
	homes := func() (replicas [conversations]string) {
		var asking sync.WaitGroup
		for i := range replicas {
			asking.Go(func() {
				a := testkit.Chat{URL: in.URL, Prompt: strings.Repeat(fmt.Sprint("conversation ", i, " goes on. "), 1500), Tokens: 20}.Stream(t.Context())
				if replicas[i] = a.Replica; a.Err != nil {
					t.Error(a.Err)
				}
			})
		}
		asking.Wait()
		return replicas
	}
	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}
	read(t, browser, regexp.MustCompile(`http://\S+`).FindString(in.Run("link")))
	before := homes()
	in.restart()
	testkit.Eventually(t, "the first process to finish", func() bool { return len(in.processes().Earlier) == 0 })
	if after := homes(); after != before {
		t.Errorf("the conversations were on %v, and went to %v", before, after)
	}
	read(t, browser, in.AdminURL+"/api/status")
}

func TestTheOldProcessContinuesItsStreamsWhenAReplicaDiesInTheHandover(t *testing.T) {
	t.Parallel()
	in := install(t, 2, "", nil)
	traffic := testkit.KeepStreaming(t, 6, testkit.Chat{URL: in.URL, Tokens: 600})
	traffic.Last()
	stopAsking := keepAsking(t, in.URL)
	restart := in.Start("restart")
	testkit.Eventually(t, "the handover to begin", func() bool { return strings.Contains(restart.Output(), "started process") })
	send(t, syscall.SIGKILL, in.replicas[0].PID)
	if err := restart.Wait(); err != nil {
		t.Fatalf("%v: %s", err, restart.Output())
	}
	awaitRestart(in.Operator, in.replicas[0])
	stopAsking()
	traffic.StopWhole()
}

func TestTheOldProcessContinuesAStreamOnAReplicaThatTheNewOneStarted(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	long := holdStream(t, in.URL)
	in.restart()
	in.Run("scale", "2")
	send(t, syscall.SIGKILL, in.replicas[0].PID)
	awaitRestart(in.Operator, in.replicas[0])
	testkit.Eventually(t, "the stream to move", func() bool {
		long.expectOpen(t)
		replicas := in.Replicas()
		return simStats(t, replicas[0].URL).Held+simStats(t, replicas[1].URL).Held == 1 && replicas[0].InFlight+replicas[1].InFlight == 1
	})
	// The replica was the old process's child, and the new one still learns how it ended.
	if log := awaitLog(t, in.Operator, "--kind health", in.replicas[0].Name+" ended"); runtime.GOOS == "linux" {
		expectIn(t, log, "was killed by SIGKILL")
	}
}

func TestWhicheverProcessIsKilledTheOtherServesOn(t *testing.T) {
	started := regexp.MustCompile(`started process (\d+)`)
	for _, victim := range []string{"old", "new"} {
		for _, when := range []string{"as the new one starts", "after the handover"} {
			t.Run(victim+" "+when, func(t *testing.T) {
				t.Parallel()
				in := install(t, 1, "", nil)
				long := holdStream(t, in.URL)
				restart := in.Start("restart")
				testkit.Eventually(t, "the handover to begin", func() bool { return started.MatchString(restart.Output()) })
				heir, _ := strconv.Atoi(started.FindStringSubmatch(restart.Output())[1])
				if when == "after the handover" {
					if err := restart.Wait(); err != nil {
						t.Fatalf("%v: %s", err, restart.Output())
					}
				}
				killed, left := in.PID, heir
				if victim == "new" {
					killed, left = left, killed
				}
				send(t, syscall.SIGKILL, killed)
				testkit.Eventually(t, "it to die", func() bool { return !alive(killed) })
				stopAsking := keepAsking(t, in.URL)
				in.awaitServer(left)
				_ = restart.Wait() // It ends, one way or the other.
				if victim == "new" {
					long.expectOpen(t)
				}
				long.leave()
				in.expectSameReplicas()

				// It has the children and the lead, and can hand over again.
				in.Run("scale", "2")
				in.restart()
				in.AwaitServing(2)
				stopAsking()
				in.Run("stop")
				if alive(in.replicas[0].PID) {
					t.Error("the stop left a replica running")
				}
			})
		}
	}
}

func TestABrokenBinaryOrABadFileChangesNothing(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	traffic := testkit.KeepStreaming(t, 2, testkit.Chat{URL: in.URL, Tokens: 50})
	stopAsking := keepAsking(t, in.URL)
	refused := func(code int, parts ...string) {
		t.Helper()
		ran := in.Try("restart")
		if expectIn(t, ran.Stderr, append(parts, "nothing was changed")...); ran.Code != code {
			t.Errorf("exit %d; want %d", ran.Code, code)
		}
		if p := in.processes(); p.PID != in.PID || len(p.Earlier) > 0 {
			t.Fatalf("the processes are now %+v", p)
		}
	}
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	in.configure("max-weight: 3s")
	refused(2, "max-weight")
	in.configure("listen: " + taken.Addr().String())
	refused(1, "already in use")
	in.configure("model: another")
	refused(2, "no replica of pool default would serve", "another")
	in.configure("")
	in.replace("\x7fELF, cut short")
	refused(1, in.binary, "cannot be run")
	in.replace("#!/bin/sh\necho libc is too old >&2\nsleep 5 >/dev/null 2>&1 &\nexit 3\n")
	refused(1, "exited with status 3", "libc is too old")
	awaitLog(t, in.Operator, "--kind change", "Could not hand over")

	// A reload never upgrades, so the broken file does not concern it.
	in.configure("max-body: 1KiB")
	expectIn(t, in.Run("reload"), "changed: max-body.", "Handed over to process")
	if status, _ := call(t, "POST", in.URL+"/v1/chat/completions", "", strings.Repeat(" ", 2000)); status != 413 {
		t.Errorf("a long body got %d after the reload", status)
	}
	if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", in.processes().PID)); err == nil && string(name) != "muster\n" {
		t.Errorf("ps shows the new process as %q", name)
	}
	stopAsking()
	traffic.StopWhole()
	in.expectSameReplicas()
}

func TestAReloadMovesBothPortsAndSIGHUPReachesTheProcessThatServes(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	long := holdStream(t, in.URL)
	listen, admin := fmt.Sprint("127.0.0.1:", testkit.FreePort(t)), fmt.Sprint("127.0.0.1:", testkit.FreePort(t))
	in.configure("listen: " + listen + "\nadmin: " + admin)
	expectIn(t, in.Run("reload"), "changed: admin, listen.")
	if a := ask(t, testkit.Chat{URL: "http://" + listen}); a.Err != nil {
		t.Fatal(a.Err)
	}
	testkit.Eventually(t, "the old address to be free", func() bool {
		w, err := dial(in.URL)
		return err != nil || w.Close() != nil
	})
	long.expectOpen(t)

	// The same socket's address, written another way.
	before := in.processes().PID
	in.configure("listen: " + strings.Replace(listen, "127.0.0.1", "localhost", 1) + "\nadmin: " + admin)
	send(t, syscall.SIGHUP, in.PID)
	testkit.Eventually(t, "the reload", func() bool { return strings.Contains(in.Output(), "Reloaded; changed: listen.") })
	if a := ask(t, testkit.Chat{URL: "http://" + listen}); a.Err != nil || in.processes().PID == before {
		t.Fatalf("process %d still serves, or nothing does: %v", before, a.Err)
	}
	in.expectSameReplicas()
}

func TestARestartWaitsForAChangeAndNeedsAnAdmin(t *testing.T) {
	t.Parallel()
	in := install(t, 2, "", nil)
	var issued struct {
		Secret string `json:"token"`
	}
	in.JSON(&issued, "token", "create", "pager", "--scope", "operate")
	for _, action := range []string{"restart", "stop"} {
		if status, reply := call(t, "POST", in.AdminURL+"/api/changes", issued.Secret, `{"action":"`+action+`"}`); status != 403 {
			t.Errorf("an operator's token asked for a %s, and got %d %s", action, status, reply)
		}
	}
	long := holdStream(t, in.URL)
	busy := in.busyReplica()
	in.Run("drain", busy, "--timeout", "5m", "--detach")
	restart := in.Start("restart")
	testkit.Eventually(t, "the restart to wait", func() bool {
		return strings.Contains(restart.Output(), `waiting for "drain `+busy+`" to end`)
	})
	long.leave()
	if err := restart.Wait(); err != nil {
		t.Fatalf("%v: %s", err, restart.Output())
	}
	in.AwaitServing(1)
	in.Run("resume", busy)
	in.expectSameReplicas()
}

func TestTheDrillOfARestartPassesAndChangesNoSetting(t *testing.T) {
	t.Parallel()
	in := install(t, 2, "", nil)
	in.configure("max-wait: 3s")
	if ran := in.Try("drill", "restart", "--yes"); ran.Code != 2 || !strings.Contains(ran.Stderr, "max-wait") {
		t.Errorf("with a changed file: exit %d, %s", ran.Code, ran.Stderr)
	}
	in.configure("")
	in.replace("not a binary")
	var report struct {
		Passed    bool
		Scenarios []struct {
			Status string
			Hit    int
		}
	}
	in.JSON(&report, "drill", "restart", "--yes", "--phase", "2s")
	if !report.Passed || len(report.Scenarios) != 1 || report.Scenarios[0].Status != "passed" || in.processes().PID == in.PID {
		t.Errorf("%+v, and process %d serves", report, in.processes().PID)
	}
	in.expectSameReplicas()
	awaitLog(t, in.Operator, "--kind drill", "restart")
}
