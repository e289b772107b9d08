package pages

import "muster/internal/replica/pool"

// KindTable says which kinds of answer the pool continues after a cut.
func (v poolView) KindTable() *table { return kindTable(v.Kinds) }

func kindTable(kinds []pool.KindStatus) *table {
	return &table{Header: []string{"Kind of answer", "Continued", "Served", "Note"}, Rows: pool.KindRows(kinds)}
}
