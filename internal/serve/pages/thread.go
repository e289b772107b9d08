package pages

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/record/store"
	"muster/internal/serve/api"
)

// Reader is the thread as one viewer may read it.
type Reader struct {
	Store *store.Store
	// Public selects the form without addresses, paths and environment.
	Public bool
	// Pool, if set, is the only pool that the viewer may see.
	Pool string
	// Reach, if set, is the most entries that one page reads for a filter by name,
	// text or time, which no index serves. Such a page can be short, and still lead on.
	Reach int64
	// Status, if set, lets the steps be held against the pools as they are now.
	Status *api.Status
}

// PageReach is the Reach that keeps a page quick on a thread of any length.
const PageReach = 25_000

func (r Reader) thread() store.Thread {
	if r.Public {
		return r.Store.Public()
	}
	return r.Store.Thread
}

// Thread is a page of entries, newest first, under each pool's five steps.
type Thread struct {
	// Overviews is left out of a page that is filtered or is not the newest.
	Overviews []Overview    `json:"pools,omitempty"`
	Entries   []store.Entry `json:"entries"`
	Head      store.Head    `json:"head"`
	Public    bool          `json:"public"`
	// Pool is set if the viewer may see only that one.
	Pool string `json:"only_pool,omitempty"`
	// Older and Newer lead to the pages beside this one, as relative URLs.
	Older string `json:"older,omitempty"`
	Newer string `json:"newer,omitempty"`
	// Searched is set if a filter stopped at the reader's Reach before it filled the page.
	Searched *Span `json:"searched,omitempty"`

	Query store.Query `json:"-"`
	// Pools is what the filter offers.
	Pools []string `json:"-"`
	// Exported is set on an export's first page.
	Exported time.Time `json:"-"`
	kinds    map[int64]store.Kind
}

// Span is the entries from one id to another, both included.
type Span struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

func (Thread) heading() (string, string) { return "thread", "The thread" }

// Thread reads the page that q selects.
func (r Reader) Thread(ctx context.Context, q store.Query) (Thread, error) {
	page := Thread{Public: r.Public, Pool: r.Pool, Entries: []store.Entry{}, Query: q}
	if r.Pool != "" {
		page.Query.Pool = r.Pool
	}
	var err error
	if page.Head, err = r.Store.Head(ctx); err != nil {
		return Thread{}, err
	}
	if page.Pools, err = r.pools(ctx); err != nil {
		return Thread{}, err
	}
	if err := page.fill(ctx, r.thread(), r.Reach); err != nil {
		return Thread{}, err
	}
	if page.kinds, err = r.kindsUnder(ctx, page.Entries...); err != nil {
		return Thread{}, err
	}
	if !page.Filtered() && page.Newer == "" {
		page.Overviews, err = r.Overviews(ctx, page.Query.Pool)
	}
	return page, err
}

func (r Reader) pools(ctx context.Context) ([]string, error) {
	if r.Pool != "" {
		return []string{r.Pool}, nil
	}
	return r.Store.Pools(ctx)
}

func (r Reader) kindsUnder(ctx context.Context, entries ...store.Entry) (map[int64]store.Kind, error) {
	var ids []int64
	for _, e := range entries {
		ids = append(ids, e.RestsOn...)
	}
	return r.Store.KindsOf(ctx, ids)
}

// fill reads the entries. Pages are marked by ids rather than numbered, so
// that each costs the same and its link shows the same entries tomorrow.
func (t *Thread) fill(ctx context.Context, thread store.Thread, reach int64) error {
	q := t.Query
	q.Limit++ // one more tells whether another page follows
	span := t.within(reach)
	if span != nil {
		q.After, q.Before = span.From-1, span.To+1
	}
	entries, err := thread.List(ctx, q)
	if err != nil || len(entries) == 0 && span == nil {
		return err
	}
	more := len(entries) == q.Limit
	t.Entries = append(t.Entries, entries[:min(len(entries), t.Query.Limit)]...)
	if q.OldestFirst {
		slices.Reverse(t.Entries)
	}
	if span != nil && !more {
		t.Searched = span
		t.lead(*span, span.From > 1, span.To < t.Head.ID)
		return nil
	}
	hasOlder, hasNewer := more, t.Query.Before != 0 && t.Query.Before <= t.Head.ID
	if q.OldestFirst {
		hasOlder, hasNewer = t.Query.After != 0, more
	}
	t.lead(Span{t.Entries[len(t.Entries)-1].ID, t.Entries[0].ID}, hasOlder, hasNewer)
	return nil
}

// within returns the entries that the page may read, or nil if it may read all.
func (t *Thread) within(reach int64) *Span {
	q := t.Query
	if reach == 0 || t.Head.ID <= reach || q.Actor == "" && q.Text == "" && q.Since.IsZero() || q.After >= t.Head.ID {
		return nil
	}
	span := Span{q.After + 1, t.Head.ID}
	if q.Before != 0 {
		span.To = min(span.To, q.Before-1)
	}
	switch {
	case span.From > span.To:
		return nil
	case q.OldestFirst:
		span.To = min(span.To, span.From+reach-1)
	default:
		span.From = max(span.From, span.To-reach+1)
	}
	return &span
}

// lead links to the pages on either side of those entries.
func (t *Thread) lead(covered Span, older, newer bool) {
	link := func(before, after int64) string {
		beside := t.Query
		beside.Before, beside.After, beside.OldestFirst = before, after, after != 0
		return "?" + joined("&", QueryValues(beside).Encode(), when(t.Public, "form=public"))
	}
	t.Older, t.Newer = when(older, link(covered.From, 0)), when(newer, link(0, covered.To))
}

// Filtered reports whether the page leaves out some of its pool's entries.
func (t Thread) Filtered() bool {
	q := t.Query
	return len(q.Kinds) > 0 || q.Actor != "" || q.Text != "" || !q.Since.IsZero()
}

// JSONLink leads to the same page as JSON.
func (t Thread) JSONLink() string {
	return strings.TrimSuffix("/thread.json?"+QueryValues(t.Query).Encode(), "?")
}

// option is one choice in a form's list.
type option struct {
	Value    string
	Selected bool
}

// KindOptions is what the filter offers.
func (t Thread) KindOptions() (options []option) {
	for _, kind := range store.Kinds() {
		options = append(options, option{string(kind), slices.Contains(t.Query.Kinds, kind)})
	}
	return options
}

// rateUnit is that of the first pool's measurement, or else of the first rate on the page.
func (t Thread) rateUnit() *rateUnit {
	u := new(rateUnit)
	for _, o := range t.Overviews {
		for _, s := range o.Steps {
			s.restated(u)
		}
	}
	return u
}

// Surveyed prepares the overviews for the template.
func (t Thread) Surveyed() []Overview {
	all, u := slices.Clone(t.Overviews), t.rateUnit()
	for i := range all {
		all[i].Steps = slices.Clone(all[i].Steps)
		for j, s := range all[i].Steps {
			all[i].Steps[j] = s.restated(u)
		}
	}
	return all
}

// Cards prepares the entries for the template.
func (t Thread) Cards() []card {
	cards, u := make([]card, len(t.Entries)), t.rateUnit()
	for i, e := range t.Entries {
		cards[i] = newCard(e, t.kinds).restated(u)
		if cards[i].ShowPool = len(t.Pools) > 1; cards[i].ShowPool {
			cards[i].namePool()
		}
	}
	return cards
}

// maxCiters bounds the later entries that an entry's page lists.
const maxCiters = 50

// Entry is one entry's own page.
type Entry struct {
	Entry store.Entry `json:"entry"`
	// CitedBy is the first entries that rest on this one, replies included.
	CitedBy []store.Entry `json:"cited_by"`
	Public  bool          `json:"public"`

	kinds map[int64]store.Kind
}

func (p Entry) heading() (string, string) {
	return "entry", fmt.Sprintf("Entry %d: %s", p.Entry.ID, p.Entry.Kind)
}

// Entry reads an entry's page. Another pool's entry is not found.
func (r Reader) Entry(ctx context.Context, id int64) (Entry, error) {
	e, err := r.thread().Get(ctx, id)
	if err != nil {
		return Entry{}, err
	}
	if r.Pool != "" && e.Pool != r.Pool {
		return Entry{}, fmt.Errorf("entry %d: %w", id, store.ErrNotFound)
	}
	citers, err := r.thread().List(ctx, store.Query{Pool: r.Pool, RestsOn: id, OldestFirst: true, Limit: maxCiters})
	if err != nil {
		return Entry{}, err
	}
	page := Entry{Entry: e, CitedBy: append([]store.Entry{}, citers...), Public: r.Public}
	page.kinds, err = r.kindsUnder(ctx, e)
	return page, err
}

// Cards prepares the entry for the template, and after it CitedBy, as summaries alone.
func (p Entry) Cards() []card {
	u := new(rateUnit)
	cards := []card{newCard(p.Entry, p.kinds).restated(u)}
	cards[0].Whole, cards[0].ShowPool = true, true
	for _, e := range p.CitedBy {
		cards = append(cards, card{Entry: e}.restated(u))
	}
	return cards
}
