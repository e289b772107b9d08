package pool

import (
	"cmp"
	"strconv"

	"muster/internal/replica/engine"
	"muster/internal/traffic/wire"
)

// KindCounts counts clients' whole streamed answers by what they held. One answer
// may count under several kinds. A call that does not stream is left out, since it
// is retried whole whatever it holds.
type KindCounts struct {
	Text       int64 `json:"text"`
	Reasoning  int64 `json:"reasoning"`
	ToolCalls  int64 `json:"tool_calls"`
	Structured int64 `json:"structured"`
	Choices    int64 `json:"choices"`
}

func (c *KindCounts) of(kind wire.Kinds) *int64 {
	switch kind {
	case wire.Reasoning:
		return &c.Reasoning
	case wire.ToolCalls:
		return &c.ToolCalls
	case wire.Structured:
		return &c.Structured
	case wire.Choices:
		return &c.Choices
	}
	return &c.Text
}

func (c *KindCounts) add(kinds wire.Kinds) {
	if kinds == 0 {
		c.Text++
	}
	for kind := range kinds.Each() {
		*c.of(kind)++
	}
}

// Served is the set of kinds that were counted.
func (c KindCounts) Served() (kinds wire.Kinds) {
	for kind := range wire.AllKinds.Each() {
		if *c.of(kind) > 0 {
			kinds |= kind
		}
	}
	return kinds
}

// KindStatus says whether one kind of answer outlives its replica in a pool.
type KindStatus struct {
	Kind      string `json:"kind"`
	Continued bool   `json:"continued"`
	// Lost is set if it is not continued, and the pool gives such answers or could.
	Lost   bool  `json:"lost"`
	Served int64 `json:"served"`
	// Reason says why it is not continued, or what its probe could not try. Fix is
	// what the operator can change to gain it.
	Reason string `json:"reason,omitempty"`
	Fix    string `json:"fix,omitempty"`
}

// KindTable has a row for plain text, and then one for each other kind, unless
// the model writes no answers.
func KindTable(proof wire.Continuation, served KindCounts) []KindStatus {
	if proof.Reason == engine.NoText {
		return nil
	}
	text := KindStatus{Kind: wire.Kinds(0).String(), Continued: proof.Chat, Lost: !proof.Chat, Served: served.Text}
	if !proof.Chat {
		text.Reason, text.Fix = cmp.Or(proof.Reason, "it is not proved"), proof.Fix
	}
	table := []KindStatus{text}
	for kind := range wire.AllKinds.Each() {
		found := proof.Proof(kind)
		row := KindStatus{Kind: kind.String(), Continued: proof.Chat && found.Proved, Served: *served.of(kind), Reason: found.Reason, Fix: found.Fix}
		switch {
		case !proof.Chat:
			row.Reason, row.Fix = "it needs plain text", ""
		case *found == wire.Proof{}:
			row.Reason = "it is still being tested"
		}
		// Only a model that does not reason has a reason, and nothing to mend.
		row.Lost = !row.Continued && (!proof.Chat || found.Reason == "" || found.Fix != "" || row.Served > 0)
		table = append(table, row)
	}
	return table
}

// KindRows gives the kind, the verdict, the count and a note for an operator. A fix has a row of its own.
func KindRows(table []KindStatus) (rows [][]string) {
	for _, k := range table {
		verdict := "-"
		if k.Continued {
			verdict = "yes"
		} else if k.Lost {
			verdict = "no"
		}
		if rows = append(rows, []string{k.Kind, verdict, strconv.FormatInt(k.Served, 10), k.Reason}); k.Fix != "" {
			rows = append(rows, []string{"", "", "", "fix: " + k.Fix})
		}
	}
	return rows
}
