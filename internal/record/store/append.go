package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
)

// Limits on one entry, in bytes.
const (
	MaxName = 200      // the declared name
	MaxText = 64 << 10 // why, and summary
	MaxData = 32 << 20
)

// Append adds an entry to the thread and returns it as stored. It is on disk
// when Append returns. Secrets are masked as a last guard, an empty Pool means
// the default one, and ids in RestsOn that name no entry are dropped. An entry
// that can never be stored gives an error for which invalid.Is holds.
func (s *Store) Append(ctx context.Context, e Entry) (Entry, error) {
	stored, err := s.appendWith(ctx, e, nil)
	if err != nil {
		return Entry{}, fmt.Errorf("write a %s entry to the thread: %w", e.Kind, err)
	}
	return stored, nil
}

// appendWith appends e and makes the change that it records, both or neither.
func (s *Store) appendWith(ctx context.Context, e Entry, change func(*sql.Tx, Entry) error) (Entry, error) {
	d, err := newDraft(e)
	if err != nil {
		return Entry{}, err
	}
	err = s.write(ctx, func(tx *sql.Tx) error {
		if err := checkTerm(ctx, tx); err != nil {
			return err
		}
		if e, err = d.insert(ctx, tx); err != nil || change == nil {
			return err
		}
		return change(tx, e)
	})
	return e, err
}

// AppendAll adds several entries in one transaction, all or none.
func (s *Store) AppendAll(ctx context.Context, entries []Entry) error {
	return s.write(ctx, func(tx *sql.Tx) (err error) {
		for i := 0; i < len(entries) && err == nil; i++ {
			_, err = appendIn(ctx, tx, entries[i])
		}
		return err
	})
}

// draft is an entry in both forms, lacking only its place in the chain. It is
// made before the write lock is taken.
type draft struct{ full, public Entry }

func newDraft(e Entry) (draft, error) {
	if err := e.check(); err != nil {
		return draft{}, err
	}
	e.Pool = cmp.Or(storable(e.Pool), DefaultPool)
	e.Actor.Credential = storable(e.Actor.Credential)
	e.RestsOn = distinct(e.RestsOn)
	e.RedactedBy = 0
	e = e.filtered(secrets)
	e.Seal = Seal{Salt: narrowSalt + rand.Text()}
	public := e.published()
	public.Seal.Salt = publicSalt(e.Seal.Salt)
	e.Seal.Digest, e.Seal.PublicDigest = e.contentDigest(), public.contentDigest()
	return draft{full: e, public: public}, nil
}

func (e Entry) check() error {
	switch {
	case !slices.Contains(Kinds(), e.Kind):
		return invalid.Errorf("%q is not a kind of entry", e.Kind)
	case e.Actor.Credential == "":
		return invalid.Errorf("it names no credential")
	case len(e.Actor.Declared) > MaxName:
		return invalid.Errorf("the declared name is longer than %d bytes; give a shorter one with --as", MaxName)
	case max(len(e.Why), len(e.Summary)) > MaxText:
		return invalid.Errorf("its text is longer than %d KB; shorten it", MaxText>>10)
	case len(e.Data) > MaxData:
		return invalid.Errorf("its data is larger than %d MB", MaxData>>20)
	case len(e.Data) > 0 && !json.Valid(e.Data):
		return invalid.Errorf("its data is not JSON: %.200s", secret.MaskText(string(e.Data)))
	}
	return nil
}

func distinct(ids []int64) []int64 {
	var kept []int64
	for _, id := range ids {
		if id > 0 && !slices.Contains(kept, id) {
			kept = append(kept, id)
		}
	}
	return kept
}

// storable returns text that PostgreSQL and JSON both keep byte for byte.
func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

func (d draft) insert(ctx context.Context, tx *sql.Tx) (Entry, error) {
	last, err := head(ctx, tx)
	if err != nil {
		return Entry{}, err
	}
	e, public := d.full, d.public
	e.ID = last.ID + 1
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	e.Time = fromMicros(e.Time.UnixMicro())
	// After a restore, a running server can remember entries that are gone.
	// The record of what it did matters more than the link.
	e.RestsOn = slices.DeleteFunc(e.RestsOn, func(id int64) bool { return id > last.ID })
	e.Seal.Hash = e.chainHash(last.Hash)
	if _, err := tx.ExecContext(ctx, "UPDATE head SET id = $1, hash = $2", e.ID, e.Seal.Hash); err != nil {
		return Entry{}, err
	}
	for _, id := range e.RestsOn {
		if _, err := tx.ExecContext(ctx, "INSERT INTO links (target, source) VALUES ($1, $2)", id, e.ID); err != nil {
			return Entry{}, err
		}
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO entries (id, at, pool, kind, credential, rests_on, redacted_by,
		salt, digest, public_digest, hash, declared, why, summary, data,
		public_declared, public_why, public_summary, public_data)
		VALUES ($1, $2, $3, $4, $5, $6, 0, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18)`,
		e.ID, e.Time.UnixMicro(), e.Pool, string(e.Kind), e.Actor.Credential, joinIDs(e.RestsOn),
		e.Seal.Salt, e.Seal.Digest, e.Seal.PublicDigest, e.Seal.Hash,
		e.Actor.Declared, e.Why, e.Summary, string(e.Data),
		ifDifferent(public.Actor.Declared, e.Actor.Declared), ifDifferent(public.Why, e.Why),
		ifDifferent(public.Summary, e.Summary), ifDifferent(string(public.Data), string(e.Data)))
	return e, err
}

func ifDifferent(public, full string) sql.NullString {
	return sql.NullString{String: public, Valid: public != full}
}

// toMicros and fromMicros map the zero time to 0.
func toMicros(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}

func fromMicros(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros).UTC()
}
