package rules

import "testing"

func TestPeersFollowTheirPublishedRules(t *testing.T) {
	for _, c := range []struct {
		why      string
		rule     rule
		replicas []peerReplica
		cached   []int
		want     int
	}{
		{"SGLang follows a match over 30%", sglang, []peerReplica{{}, {inFlight: 60}}, []int{0, 31}, 1},
		{"SGLang ignores a smaller one", sglang, []peerReplica{{}, {inFlight: 60}}, []int{0, 30}, 0},
		{"SGLang ignores it out of balance", sglang, []peerReplica{{}, {inFlight: 65}}, []int{0, 90}, 0},
		{"LMetric takes 20×4 over 100×1", lmetric, []peerReplica{{}, {inFlight: 3}}, []int{0, 80}, 1},
		{"LMetric counts queued prefill", lmetric, []peerReplica{{}, {inFlight: 3, queuedBytes: 10}}, []int{0, 80}, 0},
	} {
		if got := c.rule(c.replicas, c.cached, 100, 0); got != c.want {
			t.Errorf("%s: it picked %d", c.why, got)
		}
	}
}
