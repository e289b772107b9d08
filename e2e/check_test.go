package e2e

import (
	"testing"

	"muster/internal/testkit"
)

func TestCheckPassesOnAHealthyRealPool(t *testing.T) {
	o, _, _ := servePool(t, 2, testkit.LlamaCommand(t))
	expectIn(t, o.Run("check"), "same 2 greedy answers", "muster keeps clients from them", "The check passed on 2 of 2")
	awaitLog(t, o, "", "The check passed")
}

func TestCheckSaysWhichReplicasAnswerAlike(t *testing.T) {
	t.Parallel()
	o := testkit.NewOperator(t)
	o.Serve("--replica", testkit.StartSim(t).URL, "--replica", testkit.StartSim(t).URL, "--replica", testkit.StartSim(t, "--weights", "other").URL)
	o.AwaitReplicas("the odd one to be judged", func(r []testkit.Replica) bool { return len(r) == 3 && r[2].State == "unhealthy" })
	o.AwaitServing(2)
	o.Run("accept", "u3", "--why", "a trial")
	expectIn(t, o.Run("check"), "greedy answers differ: u1, u2 against u3")
}

func TestCheckNamesTheReplicaThatBreaksTheRule(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags   []string
		serving int
		says    string
	}{
		"another model":          {[]string{"--model", "other"}, 2, "u2 differs from its pool, and gets no traffic: model is other"},
		"another context length": {[]string{"--context-length", "999"}, 2, "context length is 999"},
		"secret state":           {[]string{"--keep-state"}, 3, "u2 keeps state"},
	} {
		t.Run(name, func(t *testing.T) {
			o := testkit.NewOperator(t)
			o.Serve("--replica", testkit.StartSim(t).URL, "--replica", testkit.StartSim(t, c.flags...).URL, "--replica", testkit.StartSim(t).URL)
			o.AwaitReplicas("the odd one to be judged", func(r []testkit.Replica) bool { return len(r) == 3 && r[1].State != "warming" })
			o.AwaitServing(c.serving)
			ran := o.Try("check")
			if ran.Code != 1 {
				t.Errorf("exit %d", ran.Code)
			}
			expectIn(t, ran.Stdout, c.says, "fix: ")
		})
	}
}
