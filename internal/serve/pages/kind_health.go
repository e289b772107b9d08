package pages

import "muster/internal/replica/pool"

func healthDetail(e *pool.Event) detail {
	d := detail{Rest: []block{facts("", fact{"Replica", e.Replica}, fact{"Evidence", e.Evidence})}}
	switch e.Kind {
	case "":
	case pool.EventWarmed, pool.EventReturned:
		d.Badges = []badge{{string(e.Kind), good}}
	default:
		d.Badges = []badge{{string(e.Kind), bad}}
	}
	return d
}
