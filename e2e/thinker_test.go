package e2e

import (
	"sync"
	"syscall"
	"testing"
	"time"

	"muster/internal/testkit"
)

var everyKind = testkit.SDKs{Script: "clients/kinds.py", Kinds: testkit.EverySDKKind()}

// The thinker's text does not depend on batching, so each answer must be the uninterrupted one to the byte.
func TestEveryKindOutlivesLlamaServer(t *testing.T) {
	t.Run("a cut in reasoning, at its end, and after it", func(t *testing.T) {
		everyKind.CutEach(t, testkit.StartLlamaThinker(t).URL, 6, 43, 60)
	})
	t.Run("SIGKILL of 1 of 3 under 60 streams", func(t *testing.T) {
		o, server, _ := servePool(t, 3, append(testkit.LlamaThinkerCommand(t), "-np", "20", "-c", "10240", "--threads-http", "64"), "--policy", "round-robin")
		o.AwaitKinds()
		everyKind.Outlive(t, server.URL, 60, func() {
			// This engine is quicker than its clients. Slowed down, it is in the middle of many answers.
			testkit.Eventually(t, "a kill to cut a stream", func() bool {
				victim := o.AwaitServing(3)[0]
				throttle(t, victim.PID)
				o.AwaitReplicas("streams to gather on it", func(all []testkit.Replica) bool { return all[0].InFlight >= 20 })
				send(t, syscall.SIGKILL, victim.PID)
				awaitRestart(o, victim)
				return counts(o).Continuations > 0
			})
		})
		t.Logf("%+v", counts(o))
	})
}

// throttle lets a process run a twentieth of the time, until the test ends or it does.
func throttle(t *testing.T, pid int) {
	var running sync.WaitGroup
	running.Go(func() {
		for t.Context().Err() == nil && syscall.Kill(pid, syscall.SIGSTOP) == nil {
			time.Sleep(190 * time.Millisecond)
			_ = syscall.Kill(pid, syscall.SIGCONT) // it may have been killed
			time.Sleep(10 * time.Millisecond)
		}
	})
	t.Cleanup(running.Wait)
}

// Ollama cannot be handed this model's open reasoning, so a greedy answer is asked for again.
func TestOllamasOwnClientOutlivesACut(t *testing.T) {
	sdks := testkit.SDKs{Script: everyKind.Script, MayReplay: true}
	for _, kind := range []string{"reasoning", "call", "object"} { // it ends this model's answer at its first call
		sdks.Kinds = append(sdks.Kinds, testkit.SDKKind{Protocol: "ollama_chat", Kind: kind})
	}
	sdks.CutEach(t, testkit.StartOllamaThinker(t).URL, 6, 60)
}
