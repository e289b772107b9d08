package pages

import (
	"cmp"
	"strconv"
	"strings"

	"muster/internal/base/printable"
	"muster/internal/step/drain"
)

func deployDetail(r *drain.DeployReport) detail {
	d := outcomeDetail(r.Outcome)
	if r.Result != "" {
		tones := map[drain.Result]tone{drain.Deployed: good, drain.RolledBack: warn, drain.Superseded: warn, drain.Unfinished: bad}
		d.Badges = []badge{{strings.ReplaceAll(string(r.Result), "-", " "), tones[r.Result]}}
	}
	switch {
	case r.From.ID == r.To.ID:
	case r.Result != drain.Deployed: // A diff would show it as done.
		d.Lead = []block{facts("", fact{"Tried", versionText(r.To)}, fact{"Kept", when(r.Result == drain.RolledBack, versionText(r.From))})}
	default:
		d.Lead = []block{{Diff: []difference{{"version", versionText(r.From), versionText(r.To)}}}}
	}
	d.Rest = []block{facts("",
		fact{"Version", when(r.From.ID == r.To.ID, versionText(r.To))},
		fact{"Replicas", ifSet(r.Replicas)},
		fact{"Took", ifSet(r.Took)},
		fact{"Resumed", when(r.Resumed, "after a restart of muster")})}
	if c := r.Canary; c != nil {
		verdict := joined(": ", string(c.Verdict), c.Reason) + when(c.Forced, " (accepted with --force)")
		d.Rest = append(d.Rest,
			facts("Canary", fact{"Replica", c.Replica}, fact{"Verdict", verdict}, fact{"Decided in", ifSet(c.Took)}),
			block{Table: &table{
				Header: []string{"Version", "Requests", "Of them generated", "Errors", "Median TTFT", "Median TPOT", "Median E2E"},
				Rows:   [][]string{sideRow("old", c.Old), sideRow("new", c.New)},
			}})
	}
	d.Rest = append(d.Rest, startsBlock(r.Started), drainsBlock(r.Drains))
	return d
}

func versionText(v drain.Version) string {
	return cmp.Or(v.Image, printable.Command(v.Command), v.ID)
}

func sideRow(name string, s drain.SideReport) []string {
	return []string{name, strconv.Itoa(s.Requests), strconv.Itoa(s.Generated), strconv.Itoa(s.Errors),
		cmp.Or(ifSet(s.TTFT), "-"), cmp.Or(ifSet(s.TPOT), "-"), cmp.Or(ifSet(s.E2E), "-")}
}
