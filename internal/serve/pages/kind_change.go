package pages

import (
	"strconv"

	"muster/internal/step/drain"
)

func changeDetail(r *drain.ChangeReport) detail {
	d := outcomeDetail(r.Outcome)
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
	return detail{Badges: []badge{{"failed", bad}}, Warnings: append([]string{o.Error}, o.Warnings...)}
}

func startsBlock(starts []drain.StartReport) block {
	t := &table{Header: []string{"Replica", "Serving after"}}
	for _, s := range starts {
		t.Rows = append(t.Rows, []string{s.Replica, s.Took.String()})
	}
	return block{Title: "Started", Table: t}
}
