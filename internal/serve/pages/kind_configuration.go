package pages

import "muster/internal/config"

func configurationDetail(listing *config.InForce) detail {
	var diff []difference
	for _, c := range listing.Changes {
		diff = append(diff, difference{c.Key, c.From, c.To})
	}
	chosen := &table{Header: []string{"Setting", "Value", "From"}}
	var defaults []fact
	for _, v := range listing.Settings {
		switch v.Source {
		case config.FromDefault:
			defaults = append(defaults, fact{v.Key, v.Value})
		case config.FromArtifact:
			chosen.Rows = append(chosen.Rows, []string{v.Key, v.Value, v.Where})
		default:
			chosen.Rows = append(chosen.Rows, []string{v.Key, v.Value, v.String()})
		}
	}
	settings, rest := block{Title: "In force", Table: chosen}, facts("Left at their defaults", defaults...)
	// A first configuration has nothing to differ from, or differs in everything.
	if len(diff) == 0 || len(diff) == len(listing.Settings) {
		settings.Title = ""
		return detail{Lead: []block{settings}, Rest: []block{rest}}
	}
	return detail{Lead: []block{{Diff: diff}}, Rest: []block{settings, rest}}
}
