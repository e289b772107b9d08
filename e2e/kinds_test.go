package e2e

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"muster/internal/replica/pool"
	"muster/internal/step/drill/check"
	"muster/internal/testkit"
)

// agentSim takes about 16 ms for a token.
func agentSim(flags ...string) []string {
	return slices.Concat(testkit.AgentSim, []string{"--speed", "0.45"}, flags)
}

// askAll streams the chats at once. It calls meanwhile once half of them have output.
func askAll(t *testing.T, chats []testkit.Chat, meanwhile func()) []testkit.Answer {
	answers := make([]testkit.Answer, len(chats))
	var asking sync.WaitGroup
	var begun atomic.Int64
	for i, chat := range chats {
		started := sync.OnceFunc(func() { begun.Add(1) })
		chat.Started = started
		asking.Go(func() {
			defer started()
			answers[i] = chat.Stream(t.Context())
		})
	}
	testkit.Eventually(t, "the answers to begin", func() bool { return 2*int(begun.Load()) >= len(chats) })
	meanwhile()
	asking.Wait()
	return answers
}

// killUnderEveryKind has kill end one of three replicas under 60 streams of each
// kind. Kill returns a wait for its replacement.
func killUnderEveryKind(t *testing.T, o *testkit.Operator, router, route string, kill func(turn int) (awaitReplacement func())) {
	turn := 0
	for _, kind := range testkit.KindsOn(route) {
		chats := make([]testkit.Chat, 60)
		for i := range chats {
			chats[i] = testkit.AgentChat(route, kind, i)
			chats[i].URL = router
		}
		want, before := askAll(t, chats, func() {}), counts(o).Continuations
		// On a busy machine the victim's answers may all have ended.
		testkit.Eventually(t, "a kill to cut "+string(kind), func() bool {
			var awaitReplacement func()
			for i, got := range askAll(t, chats, func() {
				if kind != testkit.HiddenReasoning { // whose first output is past its reasoning
					time.Sleep(250 * time.Millisecond)
				}
				awaitReplacement = kill(turn)
			}) {
				if !got.Equals(want[i]) || want[i].Err != nil || want[i].CompletionTokens == 0 {
					t.Fatalf("%s, %q:\n got %+v\nwant %+v", kind, chats[i].Prompt, got, want[i])
				}
			}
			turn++
			awaitReplacement()
			return counts(o).Continuations > before
		})
		t.Logf("%s: 60 of 60 equal the uninterrupted answer, and %d were continued", kind, counts(o).Continuations-before)
	}
}

func TestKillingAReplicaBreaksNoKindOfAnswer(t *testing.T) {
	for _, route := range []string{testkit.ChatRoute, testkit.ResponsesRoute, testkit.MessagesRoute} {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			o, server, _ := servePool(t, 3, testkit.SimCommand(t, agentSim()...))
			replicas := o.AwaitServing(3)
			killUnderEveryKind(t, o, server.URL, route, func(turn int) func() {
				send(t, syscall.SIGKILL, replicas[turn%3].PID)
				return func() {
					awaitRestart(o, replicas[turn%3])
					replicas = o.AwaitServing(3)
				}
			})
		})
	}
	t.Run(testkit.OllamaRoute, func(t *testing.T) {
		t.Parallel()
		var sims [3]atomic.Pointer[testkit.Process]
		flags := []string{"--concurrency", "60"}
		for i := range sims {
			sims[i].Store(testkit.StartSim(t, agentSim("--no-token-ids", "--open-reasoning")...))
			flags = append(flags, "--replica", asOllama(t, &sims[i]))
		}
		o := testkit.NewOperator(t)
		server := o.Serve(flags...)
		o.AwaitServing(3)
		killUnderEveryKind(t, o, server.URL, testkit.OllamaRoute, func(turn int) func() {
			sims[turn%3].Load().Kill()
			return func() {
				sims[turn%3].Store(testkit.StartSim(t, agentSim("--no-token-ids", "--open-reasoning")...))
				o.AwaitServing(3)
			}
		})
	})
}

func serveKinds(t *testing.T, router string, kinds ...testkit.Kind) {
	t.Helper()
	for _, kind := range kinds {
		chat := testkit.AgentChat(testkit.ChatRoute, kind, 0)
		if chat.URL = router; chat.Stream(t.Context()).Err != nil {
			t.Fatalf("%s was not served", kind)
		}
	}
}

func TestADrillHasTheKindsThatThePoolServes(t *testing.T) {
	t.Parallel()
	o, server, _ := servePool(t, 2, testkit.SimCommand(t, "--reasoning-tokens", "8", "--context-length", "640", "--slots", "8"))
	serveKinds(t, server.URL, testkit.ToolCalls, testkit.Structured, testkit.Choices)
	report := runDrill(t, o, "kill")
	if s := report.Scenarios[0]; !report.Passed || s.Broken() > 0 || s.Continued < 4 || report.Loss() != "" {
		t.Errorf("%s\n%+v", report.Summary, s)
	}
	expectIn(t, report.Summary, "The load had reasoning, tool calls, structured output, several choices.")
}

func TestAPoolNamesTheKindThatItWouldLose(t *testing.T) {
	t.Parallel()
	o, server, _ := servePool(t, 2, testkit.SimCommand(t, "--reasoning-tokens", "5000", "--no-token-ids", "--context-length", "640", "--speed", "2"))
	serveKinds(t, server.URL, testkit.PlainText, testkit.ToolCalls)
	for _, command := range []string{"status", "check"} {
		table := strings.Join(strings.Fields(o.Run(command)), " ")
		expectIn(t, table, "KIND CONTINUED SERVED NOTE plain text yes 1 reasoning no 1 the engine gives no token ids", "fix: start the simulator without --no-token-ids tool calls yes 1")
	}
	var status struct {
		Pools []struct{ Kinds []pool.KindStatus }
	}
	var checked check.Report
	o.JSON(&status, "status")
	if o.JSON(&checked, "check"); len(checked.Kinds) != 5 || !checked.Kinds[1].Lost || !slices.Equal(checked.Kinds, status.Pools[0].Kinds) {
		t.Errorf("check has %+v, and status %+v", checked.Kinds, status.Pools[0].Kinds)
	}
	report := runDrill(t, o, "kill")
	if s := report.Scenarios[0]; !report.Passed || s.Ended == 0 || s.Failed > 0 {
		t.Errorf("%s\n%+v", report.Summary, s)
	}
	expectIn(t, report.Summary, "but streams with reasoning on a failed replica are lost")
}
