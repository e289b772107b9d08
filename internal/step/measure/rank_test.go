package measure

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/step/measure/model"
	"muster/internal/step/measure/sessions"
	"muster/internal/traffic/workload"
)

func TestVarySetsAFlagHoweverItIsSpelt(t *testing.T) {
	for _, c := range []struct{ command, list, want, differs string }{
		{"e --port {port}", "seqs=1,2", "e --port {port} --seqs 2", "--seqs 2"},
		{"e --seqs 9 x", "--seqs=1, 2", "e --seqs 2 x", "--seqs 2"},
		{"e --seqs=9 x", "seqs=1,2", "e --seqs=2 x", "--seqs=2"},
		{"e -np 9", "np=1,2", "e -np 2", "-np 2"},
	} {
		got, err := Vary([][]string{strings.Fields(c.command)}, c.list)
		if err != nil || len(got) != 2 || strings.Join(got[1], " ") != c.want || differences(got)[1] != c.differs {
			t.Errorf("%s with %s: got %q, %v", c.command, c.list, got, err)
		}
	}
	for _, list := range []string{"seqs", "seqs=1", "=1,2", "seqs=1,,2", "eager=1,2"} {
		if _, err := Vary([][]string{{"e", "--eager", "--port", "{port}"}}, list); !invalid.Is(err) {
			t.Errorf("%s: got %v", list, err)
		}
	}
}

func TestRankingIsForEachGPUAndKnowsItsError(t *testing.T) {
	var r Ranking
	for command, rate := range map[string]unit.Rate{"e -tp 2 --pp-size=2": 24, "e --tensor-parallel-size 2": 19, "e": 10, "broken": 0} {
		c := Candidate{Command: strings.Fields(command), Differs: command, GPUs: max(gpusOf(strings.Fields(command)), 1)}
		if rate > 0 {
			c.Measurement = &Measurement{Fitted: rate, FitError: 0.04, Binding: "ttft"}
		}
		r.Candidates = append(r.Candidates, c)
	}
	r.rank()
	var perGPU []unit.Rate
	var tied []bool
	for _, c := range r.Candidates {
		perGPU, tied = append(perGPU, c.PerGPU), append(tied, c.Tied)
	}
	if !slices.Equal(perGPU, []unit.Rate{10, 9.5, 6, 0}) || !slices.Equal(tied, []bool{false, true, false, false}) ||
		r.Deploy != "muster deploy -- e" || !strings.Contains(r.Verdict, "within the error of e --tensor-parallel-size 2;") {
		t.Errorf("got %v, %v, %q and %q", perGPU, tied, r.Verdict, r.Deploy)
	}
}

func TestAnEasierJobDoesNotWinARanking(t *testing.T) {
	agents := func(count, context, input int, hopeless float64) *Measurement {
		m := &Measurement{
			Rate: unit.Rate(max(count, 1)), Sessions: count, Model: &model.Replica{}, Mix: workload.FixedMix(input, 100),
			SessionLimit: &SessionLimit{Idle: sessions.Idle{Share: hopeless, Breaks: hopeless > 0}},
		}
		m.Engine.ContextLength = context
		return m
	}
	for cause, easier := range map[string]*Measurement{
		"shorter context":  agents(40, 8192, 4000, 0),
		"20% of turns":     agents(9, 131_072, 70_000, 0.2),
		"even one session": agents(0, 131_072, 70_000, 0),
	} {
		r := Ranking{Candidates: []Candidate{
			{Command: []string{"easier"}, GPUs: 1, Measurement: easier},
			{Command: []string{"whole"}, GPUs: 2, Measurement: agents(1, 131_072, 70_000, 0)},
		}}
		if r.rank(); r.Deploy != "muster deploy -- whole" || !strings.Contains(r.Verdict, cause) {
			t.Errorf("%s: got %q and %q", cause, r.Verdict, r.Deploy)
		}
	}
	r := Ranking{Candidates: []Candidate{{GPUs: 1, Measurement: agents(0, 8192, 4000, 0)}}}
	if r.rank(); r.Deploy != "" {
		t.Errorf("a command that carries no session is offered: %q", r.Verdict)
	}
}
