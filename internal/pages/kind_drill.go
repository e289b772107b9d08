package pages

// drillVerdict is the part of a drill's report that its JSON always has.
type drillVerdict struct {
	Passed    bool `json:"passed"`
	Scenarios []struct {
		Name    string `json:"name"`
		Passed  bool   `json:"passed"`
		Skipped bool   `json:"skipped"`
	} `json:"scenarios"`
}

func verdictBadge(passed, skipped bool) badge {
	switch {
	case skipped:
		return badge{"skipped", plain}
	case passed:
		return badge{"passed", good}
	}
	return badge{"failed", bad}
}

func drillDetail(r *drillVerdict) detail {
	t := &table{Header: []string{"Scenario", "Verdict"}}
	for _, s := range r.Scenarios {
		t.Rows = append(t.Rows, []string{s.Name, verdictBadge(s.Passed, s.Skipped).Text})
	}
	return detail{Badges: []badge{verdictBadge(r.Passed, false)}, Lead: []block{{Table: t}}}
}
