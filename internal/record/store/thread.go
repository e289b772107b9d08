package store

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"strings"
	"time"
)

// Thread reads entries, in their full form or in their public one.
type Thread struct {
	db      *sql.DB
	dialect dialect
	form    form
}

type form int

const (
	fullForm form = iota
	// sealedPublic is the public form as it was sealed, which only Verify reads.
	sealedPublic
	publicForm
)

// Public returns the same thread with only what is safe to publish.
func (t Thread) Public() Thread { return Thread{db: t.db, dialect: t.dialect, form: publicForm} }

// Query selects entries. A zero field selects all.
type Query struct {
	Pool  string
	Kinds []Kind
	// Actor is looked for in the credential and the declared name, and Text in all
	// of an entry's words, its data's too. Letter case and accents do not count.
	Actor string
	Text  string
	Since time.Time
	// After and Before bound the ids, both exclusive.
	After, Before int64
	// RestsOn selects the entries that rest on this one.
	RestsOn int64
	// Unredacted leaves out entries whose content was removed.
	Unredacted bool
	// OldestFirst reverses the order, which is otherwise newest first.
	OldestFirst bool
	// Limit is the most entries returned.
	Limit int
}

// Get returns one entry, or ErrNotFound.
func (t Thread) Get(ctx context.Context, id int64) (Entry, error) {
	entries, err := collect(ctx, t.db, t.scan, t.selection()+" WHERE id = $1", id)
	if err == nil && len(entries) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return Entry{}, fmt.Errorf("entry %d: %w", id, err)
	}
	return entries[0], nil
}

// Latest returns a pool's newest entry of a kind that is not redacted, or ErrNotFound.
func (t Thread) Latest(ctx context.Context, pool string, kind Kind) (Entry, error) {
	entries, err := t.List(ctx, Query{Pool: pool, Kinds: []Kind{kind}, Unredacted: true, Limit: 1})
	if err != nil {
		return Entry{}, err
	}
	if len(entries) == 0 {
		return Entry{}, fmt.Errorf("%s of pool %s: %w", kind, pool, ErrNotFound)
	}
	return entries[0], nil
}

// List returns the entries that q selects.
func (t Thread) List(ctx context.Context, q Query) ([]Entry, error) {
	if q.Actor != "" || q.Text != "" {
		return t.search(ctx, q)
	}
	return t.list(ctx, q)
}

// list ignores q.Actor and q.Text.
func (t Thread) list(ctx context.Context, q Query) ([]Entry, error) {
	where := t.conditions(q)
	query := t.selection() + " WHERE " + strings.Join(where.terms, " AND ") + " ORDER BY id"
	if !q.OldestFirst {
		query += " DESC"
	}
	if q.Limit > 0 {
		query += " LIMIT " + where.arg(q.Limit)
	}
	entries, err := collect(ctx, t.db, t.scan, query, where.args...)
	if err != nil {
		return nil, fmt.Errorf("read the thread: %w", err)
	}
	return entries, nil
}

// All yields every entry that q selects, holding only a batch in memory.
// q.Limit is the size of that batch. An error is the last thing yielded.
func (t Thread) All(ctx context.Context, q Query) iter.Seq2[Entry, error] {
	return Batches(ctx, q, t.List)
}

// Batches is All over any way to list entries.
func Batches(ctx context.Context, q Query, list func(context.Context, Query) ([]Entry, error)) iter.Seq2[Entry, error] {
	if q.Limit == 0 {
		q.Limit = 256
	}
	return func(yield func(Entry, error) bool) {
		for q := q; ; {
			entries, err := list(ctx, q)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			for _, e := range entries {
				if !yield(e, nil) {
					return
				}
			}
			if len(entries) < q.Limit {
				return
			}
			if last := entries[len(entries)-1].ID; q.OldestFirst {
				q.After = last
			} else {
				q.Before = last
			}
		}
	}
}

// KindsOf returns the kind of each of the entries that exist.
func (t Thread) KindsOf(ctx context.Context, ids []int64) (map[int64]Kind, error) {
	kinds := map[int64]Kind{}
	for _, id := range ids {
		if _, known := kinds[id]; known {
			continue
		}
		found, err := collect(ctx, t.db, scanOne[Kind], "SELECT kind FROM entries WHERE id = $1", id)
		if err != nil {
			return nil, fmt.Errorf("read entry %d: %w", id, err)
		}
		for _, kind := range found {
			kinds[id] = kind
		}
	}
	return kinds, nil
}

// Pools lists the pools that have entries, by name.
func (t Thread) Pools(ctx context.Context) ([]string, error) {
	// One index seek a pool, where SELECT DISTINCT would read every entry.
	pools, err := collect(ctx, t.db, scanOne[string], `WITH RECURSIVE pools (name) AS (
		SELECT MIN(pool) FROM entries UNION ALL
		SELECT (SELECT MIN(pool) FROM entries WHERE pool > name) FROM pools WHERE name IS NOT NULL)
		SELECT name FROM pools WHERE name IS NOT NULL`)
	if err != nil {
		return nil, fmt.Errorf("list the thread's pools: %w", err)
	}
	return pools, nil
}

// Head is the last entry of a chain. Whoever has noted it can later tell that
// nothing up to it has changed.
type Head struct {
	ID   int64  `json:"id"`
	Hash string `json:"hash"`
}

// String gives the form that ParseHead reads.
func (h Head) String() string {
	if h.ID == 0 {
		return h.Hash
	}
	return fmt.Sprintf("%d:%s", h.ID, h.Hash)
}

// Head returns the thread's head, which is zero while the thread is empty.
func (t Thread) Head(ctx context.Context) (Head, error) { return head(ctx, t.db) }

func head(ctx context.Context, q querier) (Head, error) {
	var h Head
	err := q.QueryRowContext(ctx, "SELECT id, hash FROM head").Scan(&h.ID, &h.Hash)
	if err != nil {
		return Head{}, fmt.Errorf("read the thread's head: %w", err)
	}
	return h, nil
}

// column names a content column in t's form.
func (t Thread) column(name string) string {
	if t.form != fullForm {
		return "COALESCE(public_" + name + ", " + name + ")"
	}
	return name
}

func (t Thread) selection() string {
	return "SELECT id, at, pool, kind, credential, rests_on, redacted_by, salt, digest, public_digest, hash, " +
		t.column("declared") + ", " + t.column("why") + ", " + t.column("summary") + ", " + t.column("data") + " FROM entries"
}

func (t Thread) scan(rows *sql.Rows) (Entry, error) {
	var e Entry
	var at int64
	var restsOn, data string
	err := rows.Scan(&e.ID, &at, &e.Pool, &e.Kind, &e.Actor.Credential, &restsOn, &e.RedactedBy, &e.Seal.Salt,
		&e.Seal.Digest, &e.Seal.PublicDigest, &e.Seal.Hash, &e.Actor.Declared, &e.Why, &e.Summary, &data)
	e.Time, e.RestsOn = fromMicros(at), splitIDs(restsOn)
	if data != "" {
		e.Data = []byte(data)
	}
	if t.form == fullForm {
		return e, err
	}
	wide := e.RedactedBy == 0 && !strings.HasPrefix(e.Seal.Salt, narrowSalt)
	if e.Seal.Salt = publicSalt(e.Seal.Salt); wide && t.form == publicForm {
		e = e.narrowed()
	}
	return e, err
}

// conditions is a WHERE clause under construction.
type conditions struct {
	terms []string
	args  []any
}

// arg binds a value and returns its placeholder.
func (c *conditions) arg(value any) string {
	c.args = append(c.args, value)
	return fmt.Sprintf("$%d", len(c.args))
}

func (c *conditions) add(term string) { c.terms = append(c.terms, term) }

func (t Thread) conditions(q Query) *conditions {
	c := &conditions{terms: []string{"1 = 1"}}
	if q.Pool != "" {
		c.add("pool = " + c.arg(storable(q.Pool)))
	}
	if len(q.Kinds) > 0 {
		places := make([]string, len(q.Kinds))
		for i, kind := range q.Kinds {
			places[i] = c.arg(storable(string(kind)))
		}
		c.add("kind IN (" + strings.Join(places, ", ") + ")")
	}
	if !q.Since.IsZero() {
		c.add("at >= " + c.arg(q.Since.UnixMicro()))
	}
	if q.After != 0 {
		c.add("id > " + c.arg(q.After))
	}
	if q.Before != 0 {
		c.add("id < " + c.arg(q.Before))
	}
	if q.RestsOn != 0 {
		c.add("id IN (SELECT source FROM links WHERE target = " + c.arg(q.RestsOn) + ")")
	}
	if q.Unredacted {
		c.add("redacted_by = 0")
	}
	return c
}
