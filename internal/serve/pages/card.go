package pages

import (
	"slices"

	"muster/internal/base/printable"
	"muster/internal/record/store"
)

// Reference names an entry from another.
type Reference struct {
	ID   int64      `json:"id"`
	Kind store.Kind `json:"kind"`
}

// card is an entry ready to be shown.
type card struct {
	store.Entry
	Detail detail
	Rests  []Reference
	// Whole shows all of the detail, not only its lead.
	Whole    bool
	ShowPool bool
}

func newCard(e store.Entry, kinds map[int64]store.Kind) card {
	c := card{Entry: e, Detail: detailOf(e)}
	for _, id := range e.RestsOn {
		c.Rests = append(c.Rests, Reference{id, kinds[id]})
	}
	if e.Pool != store.DefaultPool {
		c.namePool()
	}
	return c
}

// reword edits muster's sentences about the entry, and never a person's.
func (c *card) reword(edit func(string) string) {
	if c.IsNote() {
		return
	}
	c.Why, c.Summary = c.Reason(), edit(c.Summary)
	c.Detail.Warnings = slices.Clone(c.Detail.Warnings)
	for i, warning := range c.Detail.Warnings {
		c.Detail.Warnings[i] = edit(warning)
	}
	for i, f := range c.Detail.Failures {
		c.Detail.Failures[i] = edit(f)
	}
}

// namePool adds the entry's pool to the commands that it offers.
func (c *card) namePool() {
	c.reword(func(text string) string { return printable.WithFlag(text, "--pool", c.Pool) })
}

// restated gives the entry's rates in the page's unit. Settings stay as they were typed.
func (c card) restated(u *rateUnit) card {
	if c.Kind == store.KindConfiguration || c.IsNote() {
		return c
	}
	c.reword(u.restate)
	for _, blocks := range [][]block{c.Detail.Lead, c.Detail.Rest} {
		for i := range blocks {
			u.restateBlock(&blocks[i])
		}
	}
	return c
}

// IsNote reports whether the summary is a person's own text.
func (c card) IsNote() bool { return c.Kind == store.KindNote }

// ByMuster reports whether muster made the entry by itself.
func (c card) ByMuster() bool { return c.Actor.Credential == store.Muster.Credential }

// Relation says how the entry stands to those that it links to.
func (c card) Relation() string {
	switch c.Kind {
	case store.KindNote:
		return "In reply to"
	case store.KindRedaction:
		return "Redacts"
	}
	return "Rests on"
}

// Failures says why an entry tells of a failure, and what mends it, where its summary does not.
func Failures(e store.Entry) []string { return detailOf(e).Failures }
