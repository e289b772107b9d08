package pages

import "muster/internal/step/drill/check"

func checkDetail(r *check.Report) detail {
	t := &table{Header: []string{"Check", "Result", "Replica", "Finding", "Fix"}}
	for _, f := range r.Findings {
		t.Rows = append(t.Rows, []string{f.Check, string(f.Level), f.Replica, f.Detail, f.Fix})
	}
	return detail{Badges: []badge{verdictBadge(r.Passed)}, Rest: []block{{Table: t}}}
}
