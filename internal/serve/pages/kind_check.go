package pages

import (
	"muster/internal/step/drill/check"
)

func checkDetail(r *check.Report) detail {
	t := &table{Header: []string{"Check", "Result", "Replica", "Finding", "Fix"}}
	var failures []string
	for _, f := range r.Findings {
		if f.Level == check.Failure {
			failures = append(failures, sentence(joined("; ", joined(": ", f.Replica, f.Detail), f.Fix)))
		}
		t.Rows = append(t.Rows, []string{f.Check, string(f.Level), f.Replica, f.Detail, f.Fix})
	}
	blocks := []block{{Table: t.withoutEmptyColumns()}}
	if len(r.Kinds) > 0 {
		blocks = append(blocks, block{Table: kindTable(r.Kinds)})
	}
	return detail{Badges: []badge{verdictBadge(r.Passed)}, Failures: failures, Rest: blocks}
}
