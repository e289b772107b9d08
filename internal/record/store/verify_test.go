package store

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"muster/internal/base/invalid"
)

func fiveEntries(t *testing.T, s *Store) {
	t.Helper()
	for i := range int64(5) {
		must(s.Append(t.Context(), Entry{
			Kind: KindChange, Actor: alice, Why: "why", Summary: fmt.Sprintf("added http://10.0.0.%d", i),
			Data: Encode(map[string]int64{"to": i}), RestsOn: []int64{i},
		}))
	}
}

func wantBrokenAt(t *testing.T, what string, err error, id int64) {
	t.Helper()
	if broken, ok := errors.AsType[*BrokenError](err); !ok || broken.ID != id {
		t.Errorf("%s: got %v, want the chain broken at entry %d", what, err, id)
	}
}

func testTampering(t *testing.T, newPlace place) {
	s := open(t, newPlace(t))
	fiveEntries(t, s)
	must(s.db.Exec("CREATE TABLE pristine AS SELECT * FROM entries"))
	tamper := func(id int64, statement string) {
		t.Helper()
		must(s.db.Exec(statement))
		_, err := s.Verify(t.Context())
		wantBrokenAt(t, statement, err, id)
		must(s.db.Exec("DELETE FROM entries; INSERT INTO entries SELECT * FROM pristine"))
	}
	// The columns come from the table, so that one added later cannot go unsealed.
	rows := must(s.db.Query("SELECT * FROM entries"))
	columns := must(rows.Columns())
	check(t, rows.Close())
	for _, column := range columns {
		tamper(3, fmt.Sprintf("UPDATE entries SET %s = '77' WHERE id = 3", column))
	}
	for id := int64(1); id <= 5; id++ {
		tamper(id, fmt.Sprintf("DELETE FROM entries WHERE id = %d", id))
	}
	tamper(1, "DELETE FROM entries")
	tamper(2, "UPDATE entries SET id = 9 WHERE id = 2; UPDATE entries SET id = 2 WHERE id = 4; UPDATE entries SET id = 4 WHERE id = 9")
	blank := "UPDATE entries SET declared = '', why = '', summary = '', data = '', public_summary = NULL, redacted_by = %d WHERE id = 3"
	for _, by := range []int{2, 4, 9} {
		tamper(3, fmt.Sprintf(blank, by))
	}
	wantWhole(t, s, 5)
}

func testRedaction(t *testing.T, newPlace place) {
	location, ctx := newPlace(t), t.Context()
	s := open(t, location)
	older := must(s.Append(ctx, Entry{Kind: KindSizing, Actor: alice}))
	leak := must(s.Append(ctx, Entry{
		Kind: KindSizing, Actor: Actor{Credential: Owner, Declared: "swordfish"}, Why: "swordfish in /etc/x",
		Summary: "swordfish", Data: Encode(strings.Repeat("swordfish ", 600)),
	}))
	noted := must(s.Head(ctx))
	if _, err := s.Redact(ctx, alice, "", leak.ID); !invalid.Is(err) {
		t.Errorf("a redaction without a reason: %v", err)
	}
	record := must(s.Redact(ctx, alice, "it held a password", leak.ID))
	if _, err := s.Redact(ctx, alice, "again", leak.ID); !invalid.Is(err) {
		t.Errorf("a second redaction: %v", err)
	}

	if v := wantWhole(t, s, 3, noted); v.Redacted != 1 {
		t.Errorf("Verify counts %d redacted entries", v.Redacted)
	}
	for _, thread := range []Thread{s.Thread, s.Public()} {
		e := must(thread.Get(ctx, leak.ID))
		if _, err := Decode[string](e); !errors.Is(err, ErrRedacted) || e.RedactedBy != record.ID || e.Seal.Salt != "" {
			t.Errorf("redacted entry %+v decodes with %v", e, err)
		}
	}
	if latest := must(s.Latest(ctx, DefaultPool, KindSizing)); latest.ID != older.ID {
		t.Errorf("Latest returned entry %d", latest.ID)
	}
	for name, content := range filesIn(t, location) {
		if strings.Contains(content, "swordfish") {
			t.Errorf("%s still holds the secret", name)
		}
	}
}

func each(entries []Entry) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		for _, e := range entries {
			if !yield(e, nil) {
				return
			}
		}
	}
}

func TestOnlyAKnownHeadCatchesARewrittenOrShortenedChain(t *testing.T) {
	s := open(t, t.TempDir())
	fiveEntries(t, s)
	noted, entries := must(s.Head(t.Context())), must(s.List(t.Context(), Query{OldestFirst: true}))
	forged, previous := slices.Clone(entries), ""
	forged[1].Why = "a better story"
	for i := range forged {
		forged[i].Seal.Digest = forged[i].contentDigest()
		forged[i].Seal.Hash = forged[i].chainHash(previous)
		previous = forged[i].Seal.Hash
	}
	for name, c := range map[string]struct {
		chain  []Entry
		broken int64
	}{"rewritten": {forged, 5}, "shortened": {entries[:3], 4}} {
		if _, err := Verify(each(c.chain), false); err != nil {
			t.Errorf("%s, on its own: %v", name, err)
		}
		_, err := Verify(each(c.chain), false, must(ParseHead(noted.String())))
		wantBrokenAt(t, name, err, c.broken)
		_, err = Verify(each(c.chain), false, must(ParseHead(noted.Hash[:16])))
		wantBrokenAt(t, name+", by hash alone", err, 0)
	}
	note(t, s, "a chain may grow past a known head")
	wantWhole(t, s, 6, noted, must(ParseHead(strings.ToUpper(noted.Hash[:16]))))
	if _, err := ParseHead("5:abc"); !invalid.Is(err) {
		t.Errorf("a hash too short to trust: %v", err)
	}
}

func TestThePublicSealCannotTestAGuess(t *testing.T) {
	s := open(t, t.TempDir())
	full := note(t, s, "moved to 10.0.0.7")
	guess := must(s.Public().Get(t.Context(), full.ID))
	guess.Summary = full.Summary
	if guess.contentDigest() == guess.Seal.Digest {
		t.Error("the public salt confirms a right guess at the address")
	}
}

// Stores and exports already written must verify for ever.
func TestTheSealNeverChanges(t *testing.T) {
	e := Entry{
		ID: 2, Time: fromMicros(1_700_000_000_000_000), Pool: "default", Kind: KindNote, Actor: alice, Why: "w", Summary: "s",
		Data: []byte(`{ "a": "<" }`), RestsOn: []int64{1}, Seal: Seal{Salt: "salt", PublicDigest: publicSalt("salt")},
	}
	e.Seal.Digest = e.contentDigest()
	if got, want := e.chainHash("previous"), "b309b464e13857e2577867c49b40588f52c475f96ebba54d68097723e731d69b"; got != want {
		t.Errorf("hash = %s, want %s", got, want)
	}
}
