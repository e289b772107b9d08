package e2e

import (
	"syscall"
	"testing"

	"muster/internal/testkit"
)

var everyKind = testkit.SDKs{Script: "clients/kinds.py", Kinds: testkit.EverySDKKind()}

// The thinker's text does not depend on batching, so each answer must be the uninterrupted one to the byte.
func TestEveryKindOutlivesLlamaServer(t *testing.T) {
	t.Run("a cut in reasoning, at its end, and after it", func(t *testing.T) {
		everyKind.CutEach(t, testkit.StartLlamaThinker(t).URL, 6, 43, 60)
	})
	t.Run("SIGKILL of 1 of 3 under 60 streams", func(t *testing.T) {
		o, server, _ := servePool(t, 3, append(testkit.LlamaThinkerCommand(t), "-np", "40", "-c", "20480", "--threads-http", "64"))
		o.AwaitKinds()
		everyKind.Outlive(t, server.URL, 60, func() {
			// A quick engine may have written all its answers before the router has
			// read them, and then a kill cuts none.
			testkit.Eventually(t, "a kill to cut a stream", func() bool {
				victim := o.AwaitReplicas("the streams to flow", func(all []testkit.Replica) bool {
					return len(all) == 3 && all[0].InFlight >= 5 && all[0].State == "serving"
				})[0]
				send(t, syscall.SIGKILL, victim.PID)
				awaitRestart(o, victim)
				return counts(o).Continuations > 0
			})
		})
		t.Logf("%+v", counts(o))
	})
}
