package workload

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"time"

	"muster/internal/base/slo"
)

type turnShape struct {
	input, output, reused, subagents int
	pause                            time.Duration
	tool                             bool
}

func shapesOf(sessions []Session) (shapes []turnShape) {
	for i := range sessions {
		for t, reused := range sessions[i].Reused() {
			shapes = append(shapes, turnShape{t.InputTokens, t.OutputTokens, reused, len(t.Subagents), t.Pause.Round(packedTick), t.CalledTool})
		}
	}
	return shapes
}

func TestAStoredMixKeepsItsSessions(t *testing.T) {
	trace := AgentSessions(0)
	all := trace.Sessions
	trace.Sessions = slices.Clone(all[:20])
	trace.Sessions[0].Turns[1].Subagents = [][]Turn{all[20].Turns, all[21].Turns}
	stored := func() (back Mix, size int) {
		text, err := json.Marshal(SessionMix(trace))
		if err == nil {
			err = json.Unmarshal(text, &back)
		}
		if err != nil {
			t.Fatal(err)
		}
		return back, len(text)
	}
	if back, _ := stored(); !slices.Equal(shapesOf(back.Sessions), shapesOf(trace.Sessions)) {
		t.Error("the turns came back with other lengths, pauses or sharing")
	}
	trace.Sessions = all
	if back, size := stored(); size > 150_000 || math.Abs(float64(CountTurns(back.Sessions...))/packedTurns-1) > 0.25 {
		t.Errorf("%d turns were stored as %d, in %d bytes", CountTurns(all...), CountTurns(back.Sessions...), size)
	}
	text, _ := Packed(all[:5]).MarshalText()
	for _, damaged := range [][]byte{text[:len(text)/2], []byte("sessions"), nil} {
		if err := new(Packed).UnmarshalText(damaged); err == nil {
			t.Errorf("%.20q was read", damaged)
		}
	}
}

func TestBuiltInAgentsHaveThePublicSessionsShape(t *testing.T) {
	var inputs, outputs, pauses []float64
	trace := AgentSessions(0)
	for _, s := range shapesOf(trace.Sessions) {
		inputs, outputs, pauses = append(inputs, float64(s.input)), append(outputs, float64(s.output)), append(pauses, s.pause.Seconds())
	}
	for name, c := range map[string]struct{ got, want float64 }{
		"prompt": {slo.Percentile(inputs, 50), 104_873}, "answer": {slo.Percentile(outputs, 50), 219}, "long answer": {slo.Percentile(outputs, 90), 909},
		"pause": {slo.Percentile(pauses, 50), 10}, "long pause": {slo.Percentile(pauses, 90), 159}, "new share": {1 - SessionMix(trace).PrefixShare, 0.035},
	} {
		if math.Abs(math.Log(c.got/c.want)) > math.Log(1.4) {
			t.Errorf("%s: got %g, want about %g", name, c.got, c.want)
		}
	}
	for _, context := range []int{512, 8192, 131_072} {
		fitted := FitSessions(AgentSessions(context).Sessions, context)
		if len(fitted) < 200 || slices.ContainsFunc(shapesOf(fitted), func(s turnShape) bool { return s.input+s.output > context || s.pause > LongestPause }) {
			t.Errorf("in a context of %d, %d sessions are left, or one does not fit", context, len(fitted))
		}
	}
}
