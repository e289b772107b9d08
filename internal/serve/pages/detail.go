package pages

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"muster/internal/record/store"
)

// renderers turns each kind's data into a detail. A kind that is not here, or
// data that its renderer cannot read, is shown as plain facts.
var renderers = map[store.Kind]func(store.Entry) (detail, error){
	store.KindMeasurement:   decoded(measurementDetail),
	store.KindSizing:        decoded(sizingDetail),
	store.KindConfiguration: decoded(configurationDetail),
	store.KindChange:        decoded(changeDetail),
	store.KindDrain:         decoded(drainDetail),
	store.KindDeploy:        decoded(deployDetail),
	store.KindDrill:         decoded(drillDetail),
	store.KindCheck:         decoded(checkDetail),
	store.KindAutoscale:     decoded(autoscaleDetail),
	store.KindHealth:        decoded(healthDetail),
}

func decoded[T any](render func(*T) detail) func(store.Entry) (detail, error) {
	return func(e store.Entry) (detail, error) {
		artifact, err := store.Decode[T](e)
		if err != nil {
			return detail{}, err
		}
		return render(&artifact), nil
	}
}

// tone colours a word. The word itself always says the same as its colour.
type tone string

const (
	plain tone = "plain"
	good  tone = "good"
	warn  tone = "warn"
	bad   tone = "bad"
)

type badge struct {
	Text string
	Tone tone
}

// detail is what an entry shows below its summary. Renderers give only text
// and numbers, never markup: HTML, Markdown and the terminal each escape them.
type detail struct {
	Badges []badge
	// Failures give the cause and the mend, where the summary does not. Log is the end of an engine's.
	Failures []string
	Log      string
	Warnings []string
	// Lead is shown wherever the entry is, and Rest only on its own page.
	Lead, Rest []block
}

// block has one of its fields set, beside an optional Title.
type block struct {
	Title string
	Facts []fact
	Table *table
	Sum   []term
	Diff  []difference
	Plots []plot
}

type fact struct{ Name, Value string }

// facts makes a block of the facts that have a value.
func facts(title string, all ...fact) block {
	return block{Title: title, Facts: slices.DeleteFunc(all, func(f fact) bool { return f.Value == "" })}
}

type table struct {
	Header []string
	Rows   [][]string
}

// withoutEmptyColumns keeps a column that says nothing from pushing the others off a phone's screen.
func (t *table) withoutEmptyColumns() *table {
	kept := &table{Rows: make([][]string, len(t.Rows))}
	for column, name := range t.Header {
		if !slices.ContainsFunc(t.Rows, func(row []string) bool { return row[column] != "" }) {
			continue
		}
		kept.Header = append(kept.Header, name)
		for i, row := range t.Rows {
			kept.Rows[i] = append(kept.Rows[i], row[column])
		}
	}
	return kept
}

// term is one line of a sum that is written out, such as "÷", "40/min", "one replica".
type term struct {
	Sign, Value, Meaning string
}

// change is one line of a diff. An empty side means that the setting was not there.
type difference struct{ Name, From, To string }

func (b block) isEmpty() bool {
	return len(b.Facts)+len(b.Sum)+len(b.Diff)+len(b.Plots) == 0 && (b.Table == nil || len(b.Table.Rows) == 0)
}

func detailOf(e store.Entry) detail {
	if len(e.Data) == 0 {
		return detail{}
	}
	d := detail{Rest: []block{facts("", plainFacts(e.Data)...)}}
	if render := renderers[e.Kind]; render != nil {
		if rendered, err := render(e); err == nil {
			d = rendered
		}
	}
	// A notice whose words the public form withholds would say nothing.
	withheld := func(notice string) bool { return strings.Contains(notice, "[hidden]") }
	d.Warnings, d.Failures = slices.DeleteFunc(d.Warnings, withheld), slices.DeleteFunc(d.Failures, withheld)
	d.Lead, d.Rest = slices.DeleteFunc(d.Lead, block.isEmpty), slices.DeleteFunc(d.Rest, block.isEmpty)
	return d
}

// maxFacts bounds what is shown of unknown data. The entry's JSON has it all.
const maxFacts = 100

func plainFacts(data json.RawMessage) []fact {
	var all []fact
	var walk func(name string, value gjson.Result)
	walk = func(name string, value gjson.Result) {
		if !value.IsObject() && !value.IsArray() {
			all = append(all, fact{name, value.String()})
			return
		}
		for key, inner := range value.ForEach {
			if len(all) >= maxFacts {
				return
			}
			walk(joined(" ", name, plainName(key.String())), inner)
		}
	}
	walk("", gjson.ParseBytes(data))
	return all
}

// plainName turns a key such as "rate_per_s" into "rate (per second)".
func plainName(key string) string {
	if name, ok := strings.CutSuffix(key, "_per_s"); ok {
		key = name + " (per second)"
	} else if name, ok := strings.CutSuffix(key, "_s"); ok {
		key = name + " (seconds)"
	}
	return strings.ReplaceAll(key, "_", " ")
}
