package e2e

import (
	"strings"
	"testing"

	"muster/internal/testkit"
)

func TestAutoscalingFollowsDemandUpAndDownWithNoBrokenStream(t *testing.T) {
	t.Parallel()
	// A client asks once in 3 s, so 6 of them fit one replica and 36 need all three.
	o, server, _ := servePool(t, 1, testkit.SimCommand(t, "--service-time", "3s"),
		"--autoscale", "1:3", "--autoscale-hold", "5s", "--per-replica", "3/s", "--spare", "0", "--continuation", "off")
	chat := testkit.Chat{URL: server.URL, Tokens: 6}
	steady, rush := testkit.KeepStreaming(t, 6, chat), testkit.KeepStreaming(t, 30, chat)
	o.AwaitServing(3)
	rush.StopWhole()
	o.AwaitReplicas("the pool to shrink", func(replicas []testkit.Replica) bool { return len(replicas) == 1 })
	steady.StopWhole()

	testkit.Eventually(t, "both drains' entries", func() bool { return strings.Count(o.Run("log", "--kind", "drain"), "Drained") == 2 })
	awaitLog(t, o, "--kind autoscale", "Scaling from 1 to", "to 1:", "÷ 180/min a replica")
}
