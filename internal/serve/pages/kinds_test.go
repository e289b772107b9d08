package pages

import (
	"reflect"
	"strings"
	"testing"

	"muster/internal/replica/pool"
)

func TestTheDashboardSaysWhichKindsOfAnswerAreContinued(t *testing.T) {
	d := dashboard(4, 1.6)
	d.Pools[0].Kinds = nil
	if page := words(string(must(Render(d, operator)))); strings.Contains(page, "Kind of answer") {
		t.Errorf("a pool with no kinds shows their table: %s", page)
	}
	d.Pools[0].Kinds = []pool.KindStatus{
		{Kind: "plain text", Continued: true, Served: 12},
		{Kind: "reasoning", Lost: true, Served: 40, Reason: "the engine gives no token ids", Fix: "upgrade it"},
	}
	wantAll(t, words(string(must(Render(d, operator)))), "plain text yes 12", "reasoning no 40 the engine gives no token ids", "fix: upgrade it")
}

func TestATableLeavesOutItsEmptyColumns(t *testing.T) {
	full := &table{Header: []string{"Check", "Replica", "Fix"}, Rows: [][]string{{"state", "", ""}, {"routes", "", "close it"}}}
	want := &table{Header: []string{"Check", "Fix"}, Rows: [][]string{{"state", ""}, {"routes", "close it"}}}
	if got := full.withoutEmptyColumns(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
