package pages

import (
	"slices"
	"strconv"
	"strings"

	"muster/internal/step/drain"
)

func changeDetail(r *drain.ChangeReport) detail {
	d := outcomeDetail(r.Outcome)
	if slices.ContainsFunc(r.Drains, func(r drain.DrainReport) bool { return r.TimedOut }) {
		d.Badges = append(d.Badges, badge{"a drain timed out", warn})
	}
	if r.From != r.To {
		d.Lead = []block{{Diff: []difference{{"replicas", strconv.Itoa(r.From), strconv.Itoa(r.To)}}}}
	}
	d.Rest = []block{facts("", fact{"Action", r.Action}, fact{"Took", ifSet(r.Took)}), startsBlock(r.Started), drainsBlock(r.Drains)}
	return d
}

func outcomeDetail(o drain.Outcome) detail {
	if o.Error == "" {
		return detail{Warnings: o.Warnings}
	}
	d := detail{Badges: []badge{{"failed", bad}}, Warnings: o.Warnings}
	cause, log := splitLog(o.Error)
	if d.Log = log; !strings.Contains(o.Summary, strings.TrimPrefix(cause, drain.ErrRolledBack.Error()+": ")) {
		d.Failures = []string{cause}
	}
	return d
}

// splitLog undoes fleet.WithLog.
func splitLog(message string) (cause, log string) {
	cause, log, _ = strings.Cut(message, "; its log ends:\n    ")
	return cause, strings.ReplaceAll(log, "\n    ", "\n")
}

func startsBlock(starts []drain.StartReport) block {
	t := &table{Header: []string{"Replica", "Serving after"}}
	for _, s := range starts {
		t.Rows = append(t.Rows, []string{s.Replica, s.Took.String()})
	}
	return block{Title: "Started", Table: t}
}
