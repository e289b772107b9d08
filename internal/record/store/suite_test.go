package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/base/invalid"
	"muster/internal/testkit"
)

var alice = Actor{Credential: Owner, Declared: "alice"}

// place returns the location of a new, empty store.
type place func(*testing.T) string

func folder(t *testing.T) string { return t.TempDir() }

// TestBothDatabases is the one suite that SQLite and PostgreSQL must both pass.
func TestBothDatabases(t *testing.T) {
	suite := func(t *testing.T, newPlace place) {
		for name, test := range map[string]func(*testing.T, place){
			"an entry comes back as it was appended":     testRoundTrip,
			"queries select and page":                    testQueries,
			"search ignores case and accents":            testSearch,
			"minutes and the use of keys are kept":       testHistory,
			"the traffic's shape is kept, within bounds": testShape,
			"several holders make one chain":             testSeveralHolders,
			"bad entries are refused":                    testBadEntries,
			"state and demand":                           testStateAndDemand,
			"tokens change with their entries":           testTokens,
			"migrations run once, whole or not":          testMigrations,
			"any tampering fails verify":                 testTampering,
			"a redacted chain verifies":                  testRedaction,
			"restore loses and revives nothing":          testRestore,
			"a move keeps the chain, there and back":     testMove,
			"a conversation outlives its ancestors":      testConversations,
			"responses stay within their limits":         testResponseLimits,
			"responses move, and stay deleted":           testCopyingResponses,
			"a key's flood costs only itself":            testResponseShares,
			"responses of format 1 are kept":             testResponsesOfFormat1,
			"keys write responses at once":               testResponsesAtOnce,
		} {
			t.Run(name, func(t *testing.T) { test(t, newPlace) })
		}
	}
	t.Run("SQLite", func(t *testing.T) { suite(t, folder) })
	t.Run("PostgreSQL", func(t *testing.T) {
		server := testkit.StartPostgres(t)
		suite(t, func(t *testing.T) string { return server.NewStore(t) })
		t.Run("a store that cannot be opened names the fix", func(t *testing.T) {
			location := server.NewStore(t)
			for fix, location := range map[string]string{
				"create the database": location + "&dbname=absent",
				"create the schema":   location + "_absent",
				"PostgreSQL runs":     fmt.Sprintf("postgres://muster@127.0.0.1:%d/muster", testkit.FreePort(t)),
			} {
				if _, err := Open(t.Context(), location); err == nil || !strings.Contains(err.Error(), fix) {
					t.Errorf("got %v; want it to say %q", err, fix)
				}
			}
		})
		t.Run("a store outlives a restart of the server", func(t *testing.T) {
			s := open(t, server.NewStore(t))
			note(t, s, "before")
			server.Stop()
			if _, err := s.Append(t.Context(), Entry{Kind: KindNote, Actor: alice}); err == nil || invalid.Is(err) {
				t.Fatalf("append to a stopped server: %v, want an error worth a retry", err)
			}
			server.Start(t)
			testkit.Eventually(t, "a write to succeed", func() bool {
				_, err := s.Append(t.Context(), Entry{Kind: KindNote, Actor: alice})
				return err == nil
			})
			wantWhole(t, s, 2)
		})
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, location string) *Store {
	t.Helper()
	s, err := Open(t.Context(), location)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func note(t *testing.T, s *Store, text string) Entry {
	t.Helper()
	return must(s.AddNote(t.Context(), alice, "", Note{Text: text}))
}

func wantWhole(t *testing.T, s *Store, entries int64, known ...Head) Verified {
	t.Helper()
	v, err := s.Verify(t.Context(), known...)
	if err != nil || v.Head.ID != entries {
		t.Fatalf("Verify = %+v, %v; want a whole chain of %d", v, err, entries)
	}
	return v
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testRoundTrip(t *testing.T, newPlace place) {
	type artifact struct {
		Model   string   `json:"model"`
		Seed    uint64   `json:"seed"`
		Command []string `json:"command"`
	}
	location, ctx := newPlace(t), t.Context()
	s := open(t, location)
	first := note(t, s, "first")
	stored := must(s.Append(ctx, Entry{
		Kind: KindMeasurement, Actor: alice, Why: "nul \x00 and bad \xff bytes", Summary: "ran with HF_TOKEN=hunter2hunter2",
		RestsOn: []int64{0, first.ID, first.ID, 99},
		Data:    Encode(artifact{"<模型>\x00", math.MaxUint64, []string{"vllm", "--api-key", "opensesame"}}),
	}))
	check(t, s.Close())

	s = open(t, location)
	got := must(s.Latest(ctx, DefaultPool, KindMeasurement))
	if diff := cmp.Diff(stored, got); diff != "" {
		t.Errorf("after reopening (-appended +read):\n%s", diff)
	}
	if got.Summary != "ran with HF_TOKEN=***" || !slices.Equal(got.RestsOn, []int64{1}) {
		t.Errorf("summary %q, links %v", got.Summary, got.RestsOn)
	}
	want := artifact{"<模型>\uFFFD", math.MaxUint64, []string{"vllm", "--api-key", "***"}}
	if diff := cmp.Diff(want, must(Decode[artifact](got))); diff != "" {
		t.Error(diff)
	}
	if _, err := s.Latest(ctx, "other", KindMeasurement); !errors.Is(err, ErrNotFound) {
		t.Errorf("another pool's measurement: %v", err)
	}
	if _, err := s.Get(ctx, 1<<40); !errors.Is(err, ErrNotFound) {
		t.Errorf("an unknown id: %v", err)
	}
	wantWhole(t, s, 2)
}

func testSearch(t *testing.T, newPlace place) {
	s := open(t, newPlace(t))
	check(t, s.AppendAll(t.Context(), []Entry{
		{Kind: KindNote, Actor: Actor{Credential: Owner, Declared: "Carol Núñez"}, Summary: "ÉCHEC à Łódź,\nStraße 7"},
		{Kind: KindDrill, Actor: Actor{Credential: "on-call"}, Data: json.RawMessage(`{"scenarios":[{"reasons":["the pool is too small"]}]}`)},
		{Kind: KindDeploy, Actor: alice, Data: json.RawMessage(`{"result":"rolled-back","to":{"command":["vllm","serve","b<1>"]}}`)},
	}))
	for _, c := range []struct {
		by, text   string
		all, shown int64
	}{
		{"carol", "", 1, 1}, {"NUNEZ", "", 1, 1}, {"call", "", 2, 2}, {"", "carol", 1, 1}, {"call", "carol", 0, 0},
		{"", "échec", 1, 1}, {"", "e\u0301chec a lodz, strasse", 1, 1}, {"", "Too  Small", 2, 0}, {"", "scenarios", 0, 0},
		{"", "rolled back", 3, 3}, {"", "vllm serve b<1>", 3, 0}, {"", "`", 0, 0},
	} {
		for thread, want := range map[Thread]int64{s.Thread: c.all, s.Public(): c.shown} {
			var got int64
			for _, e := range must(thread.List(t.Context(), Query{Actor: c.by, Text: c.text})) {
				got = 10*got + e.ID
			}
			if got != want {
				t.Errorf("by %q with %q (form %d) finds %d, want %d", c.by, c.text, thread.form, got, want)
			}
		}
	}
}

func testHistory(t *testing.T, newPlace place) {
	s, now := open(t, newPlace(t)), time.Date(2026, 1, 9, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		writer string
		ago    time.Duration
	}{{"a", HistoryRetention + time.Hour}, {"a", time.Hour}, {"a", 0}, {"a", 0}, {"b", 0}} {
		at := now.Add(-c.ago)
		check(t, s.AddHistory(t.Context(), "chat", c.writer, at, []Minute{{at, json.RawMessage(`{}`)}}, []KeyUse{{"app", 1, 10, 5, 2}, {"big", 1, 99, 0, 0}}))
	}
	if minutes := must(s.Minutes(t.Context(), "chat", time.Time{})); len(minutes) != 3 || !minutes[0].Start.Equal(now.Add(-time.Hour)) {
		t.Errorf("the minutes are %v", minutes)
	}
	if use := must(s.UseByKey(t.Context(), "chat", time.Time{})); !slices.Equal(use, []KeyUse{{"big", 4, 396, 0, 0}, {"app", 4, 40, 20, 8}}) {
		t.Errorf("the use is %v", use)
	}
}

func testQueries(t *testing.T, newPlace place) {
	s, ctx, day := open(t, newPlace(t)), t.Context(), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	check(t, s.AppendAll(ctx, []Entry{
		{Time: day, Pool: "a", Kind: KindMeasurement, Actor: alice, Summary: "99% at http://10.1.2.3:8000"},
		{Time: day.AddDate(0, 0, 1), Pool: "a", Kind: KindSizing, Actor: Actor{Credential: "ci"}, Why: "Black Friday", RestsOn: []int64{1}},
		{Time: day.AddDate(0, 0, 2), Pool: "b", Kind: KindSizing, Actor: Muster, Summary: "990"},
	}))
	for _, c := range []struct {
		thread Thread
		query  Query
		want   []int64
	}{
		{s.Thread, Query{}, []int64{3, 2, 1}},
		{s.Thread, Query{Pool: "a", OldestFirst: true}, []int64{1, 2}},
		{s.Thread, Query{Kinds: []Kind{KindSizing, KindNote}, Before: 3}, []int64{2}},
		{s.Thread, Query{Actor: "alice"}, []int64{1}},
		{s.Thread, Query{Actor: "ci"}, []int64{2}},
		{s.Thread, Query{Text: "friDAY"}, []int64{2}},
		{s.Thread, Query{Text: "99%"}, []int64{1}},
		{s.Thread, Query{Text: "\x00\xff"}, nil},
		{s.Thread, Query{Since: day.AddDate(0, 0, 1), After: 2}, []int64{3}},
		{s.Thread, Query{RestsOn: 1}, []int64{2}},
		{s.Thread, Query{Text: "10.1.2"}, []int64{1}},
		{s.Public(), Query{Text: "10.1.2"}, nil},
	} {
		var got []int64
		c.query.Limit = 1 // every entry is a batch of its own
		for e, err := range c.thread.All(ctx, c.query) {
			got = append(got, must(e, err).ID)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%+v (public: %v) selects %v, want %v", c.query, c.thread.form, got, c.want)
		}
	}
	if pools := must(s.Pools(ctx)); !slices.Equal(pools, []string{"a", "b"}) {
		t.Errorf("pools = %v", pools)
	}
}

func testSeveralHolders(t *testing.T, newPlace place) {
	location := newPlace(t)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			s, err := Open(t.Context(), location) // they race to create it, too
			if err != nil {
				t.Error(err)
				return
			}
			defer s.Close()
			for range 5 {
				if _, err := s.Append(t.Context(), Entry{Kind: KindNote, Actor: alice}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	wantWhole(t, open(t, location), 20)
}

func testBadEntries(t *testing.T, newPlace place) {
	s := open(t, newPlace(t))
	for want, e := range map[string]Entry{
		"not a kind":    {Kind: "memo", Actor: alice},
		"no credential": {Kind: KindNote},
		"longer than":   {Kind: KindNote, Actor: alice, Summary: strings.Repeat("x", MaxText+1)},
		"NaN":           {Kind: KindSizing, Actor: alice, Data: Encode(math.NaN())},
	} {
		if _, err := s.Append(t.Context(), e); !invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want bad input that says %q", err, want)
		}
	}
	for want, n := range map[string]Note{"empty": {Text: " \n"}, "no entry 7": {Text: "x", ReplyTo: 7}} {
		if _, err := s.AddNote(t.Context(), alice, "", n); !invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want bad input that says %q", err, want)
		}
	}
	wantWhole(t, s, 0)
}

func testStateAndDemand(t *testing.T, newPlace place) {
	s, ctx := open(t, newPlace(t)), t.Context()
	check(t, s.PutState(ctx, "a", "intent", Encode(1)))
	check(t, s.PutState(ctx, "a", "intent", Encode([]string{"--api-key", "kept"})))
	if got := string(must(s.State(ctx, "a", "intent"))); got != `["--api-key","kept"]` {
		t.Errorf("state = %s", got)
	}
	if _, err := s.State(ctx, "a", "other"); !errors.Is(err, ErrNotFound) {
		t.Errorf("state that was never put: %v", err)
	}

	start := time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)
	check(t, s.AddDemand(ctx, "a", Bucket{start.Add(-DemandRetention - time.Hour), 9}))
	check(t, s.AddDemand(ctx, "a", Bucket{start, 2}, Bucket{start.Add(3 * DemandStep), 0}))
	check(t, s.AddDemand(ctx, "a", Bucket{start.Add(time.Second), 5}))
	check(t, s.AddDemand(ctx, "b", Bucket{start, 100}))
	want := []Bucket{{start, 7}, {start.Add(3 * DemandStep), 0}}
	if diff := cmp.Diff(want, must(s.Demand(ctx, "a", time.Time{}, time.Time{}))); diff != "" {
		t.Error(diff)
	}
	if got := must(s.Demand(ctx, "a", start, start.Add(3*DemandStep))); len(got) != 1 {
		t.Errorf("the end of a range is not exclusive: %v", got)
	}

	hour := start.Add(5 * time.Hour) // the busiest minute straddles it
	check(t, s.AddDemand(ctx, "a", Bucket{hour.Add(-4 * DemandStep), 50}, Bucket{hour.Add(-DemandStep), 30}, Bucket{hour.Add(2 * DemandStep), 90}))
	if perS, at, err := s.PeakDemand(ctx, "a", start, time.Minute); perS != 2 || !at.Equal(hour.Add(3*DemandStep)) || err != nil {
		t.Errorf("PeakDemand = %g/s at %s, %v", perS, at, err)
	}
	if perS, _, err := s.PeakDemand(ctx, "a", hour, time.Minute); perS != 1.5 || err != nil {
		t.Errorf("PeakDemand since the hour = %g/s, %v", perS, err)
	}
}

var tokenRecord = Entry{Kind: KindToken, Actor: alice}

func testTokens(t *testing.T, newPlace place) {
	s, ctx, at := open(t, newPlace(t)), t.Context(), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	token := Token{ID: "1", Name: "ci", Hash: "aa", Scopes: []Scope{"infer", "read"}, Pool: "a", Priority: -1, Concurrency: 2, RatePerS: 0.1, Created: at, Expires: at.Add(time.Hour)}
	twin := Token{ID: "2", Name: "ci", Hash: "bb", Created: at.Add(time.Second)}
	check(t, s.AddToken(ctx, token, tokenRecord))
	if err := s.AddToken(ctx, twin, tokenRecord); !invalid.Is(err) {
		t.Errorf("a name in use: %v", err)
	}
	token.Revoked = at.Add(time.Minute)
	check(t, s.RevokeToken(ctx, token, tokenRecord))
	if err := s.RevokeToken(ctx, token, tokenRecord); !errors.Is(err, ErrNotFound) {
		t.Errorf("a second revocation: %v", err)
	}
	check(t, s.AddToken(ctx, twin, tokenRecord))
	if diff := cmp.Diff([]Token{token, twin}, must(s.Tokens(ctx))); diff != "" {
		t.Error(diff)
	}
	wantWhole(t, s, 3) // the two refusals left no entry
}

func testMigrations(t *testing.T, newPlace place) {
	location, ctx := newPlace(t), t.Context()
	s := open(t, location)
	note(t, s, "from the old format")
	failing := append(slices.Clone(migrations), []string{"CREATE TABLE later (x BIGINT)", "NOT SQL"})
	if err := s.migrate(ctx, failing); err == nil {
		t.Fatal("a bad migration passed")
	}
	next := append(slices.Clone(migrations), []string{"CREATE TABLE later (x BIGINT)"})
	later := append(slices.Clone(next), []string{"CREATE TABLE latest (x BIGINT)"})
	for _, steps := range [][][]string{next, next, later} { // These fail if the bad one left its table, or a step runs twice.
		check(t, s.extend(ctx, steps))
		older := open(t, location)
		wantWhole(t, older, 1)
		check(t, older.Close())
	}
	check(t, s.migrate(ctx, next))
	check(t, s.migrate(ctx, next))
	check(t, s.migrate(ctx, later))
	wantWhole(t, s, 1)
	check(t, s.Close())

	before := filesIn(t, location)
	if _, err := Open(ctx, location); !errors.Is(err, ErrNewer) || !strings.Contains(err.Error(), "upgrade muster") {
		t.Errorf("opening a newer store: %v", err)
	}
	if !cmp.Equal(before, filesIn(t, location)) {
		t.Error("refusing a newer store changed its files")
	}
}

// filesIn reads a SQLite store's folder. A PostgreSQL store has none.
func filesIn(t *testing.T, location string) map[string]string {
	t.Helper()
	files := map[string]string{}
	if !IsPostgres(location) {
		for _, file := range must(os.ReadDir(location)) {
			files[file.Name()] = string(must(os.ReadFile(location + "/" + file.Name())))
		}
	}
	return files
}

func backupOf(t *testing.T, s *Store) *Backup {
	t.Helper()
	var file bytes.Buffer
	check(t, s.Backup(t.Context(), &file, t.TempDir()))
	backup := must(OpenBackup(t.Context(), &file, t.TempDir()))
	t.Cleanup(func() { backup.Close() })
	return backup
}

func testRestore(t *testing.T, newPlace place) {
	s, ctx, dir := open(t, newPlace(t)), t.Context(), t.TempDir()
	leak := note(t, s, "the door code is swordfish")
	token := Token{ID: "1", Name: "ci", Hash: "aa", Created: time.Now()}
	check(t, s.AddToken(ctx, token, tokenRecord))
	check(t, s.PutState(ctx, "a", "intent", Encode("old")))
	backup, backedUp := backupOf(t, s), must(s.Head(ctx))

	must(s.Redact(ctx, alice, "leak", leak.ID))
	token.Revoked = time.Now()
	check(t, s.RevokeToken(ctx, token, tokenRecord))
	check(t, s.PutState(ctx, "a", "intent", Encode("new")))
	replaced := must(s.Head(ctx))

	restored := must(Decode[Restored](must(s.Restore(ctx, backup, dir, alice, "test"))))
	if restored.Backup != backedUp || restored.Replaced != replaced {
		t.Errorf("the restore's entry says %+v", restored)
	}
	wantWhole(t, s, 4, backedUp) // two restored, the restore, the redaction again
	if must(s.Get(ctx, leak.ID)).RedactedBy == 0 || must(s.Tokens(ctx))[0].Revoked.IsZero() {
		t.Error("the restore revived a redacted entry or a revoked token")
	}
	if got := string(must(s.State(ctx, "a", "intent"))); got != `"new"` {
		t.Errorf("the restore changed the intent of a running server to %s", got)
	}
	kept := must(OpenBackup(ctx, bytes.NewReader(must(os.ReadFile(restored.KeptPath))), dir))
	defer kept.Close()
	wantWhole(t, kept.Store, 4, replaced)

	must(backup.db.Exec("UPDATE entries SET why = 'x' WHERE id = 2"))
	if _, err := s.Restore(ctx, backup, dir, alice, ""); !invalid.Is(err) || !strings.Contains(err.Error(), "entry 2") {
		t.Errorf("restoring a tampered backup: %v", err)
	}
	wantWhole(t, s, 4)
}

func testMove(t *testing.T, newPlace place) {
	from, there, back, ctx := open(t, t.TempDir()), open(t, newPlace(t)), open(t, t.TempDir()), t.Context()
	var entries []Entry
	for i := range 30 { // more than one INSERT holds
		entries = append(entries, Entry{Kind: KindNote, Actor: alice, Summary: fmt.Sprint("/srv/", i), Data: json.RawMessage(`{"x": 1.50}`), RestsOn: []int64{int64(i)}})
	}
	check(t, from.AppendAll(ctx, entries))
	must(from.Redact(ctx, alice, "leak", 2))
	check(t, from.AddToken(ctx, Token{ID: "1", Name: "ci", Hash: "aa", RatePerS: 2, Created: time.Now()}, tokenRecord))
	check(t, from.PutState(ctx, "a", "intent", Encode(4)))
	check(t, from.AddDemand(ctx, "a", Bucket{time.Now(), 3}))

	must(Move(ctx, from, there, alice, ""))
	must(Move(ctx, there, back, alice, ""))
	wantWhole(t, back, 34, must(from.Head(ctx)))
	contents := func(ctx context.Context, s *Store) []any {
		return []any{
			must(s.List(ctx, Query{Before: 33})), must(s.List(ctx, Query{RestsOn: 5})), must(s.Tokens(ctx)),
			must(s.State(ctx, "a", "intent")), must(s.Demand(ctx, "a", time.Time{}, time.Time{})),
		}
	}
	if diff := cmp.Diff(contents(ctx, from), contents(ctx, back)); diff != "" {
		t.Error(diff)
	}
	if _, err := Move(ctx, from, there, alice, ""); !invalid.Is(err) {
		t.Errorf("a move into a store in use: %v", err)
	}
	wantWhole(t, there, 33)
}
