package store

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

var roomy = ResponseLimits{Retention: time.Hour, Bytes: 1 << 20}

// turnBytes is the stored size of a turn.
const turnBytes = 600 + rowBytes

func turn(id, previous string) Response {
	return Response{ID: id, Pool: "p", Owner: "key", Previous: previous, Input: strings.Repeat("é", 250), Output: strings.Repeat("o", 99), Rest: "r"}
}

// wantResponses checks which rows the store has, with "-" after those that cannot be read.
func wantResponses(t *testing.T, s *Store, want string) {
	t.Helper()
	ids := must(collect(t.Context(), s.db, scanOne[string], "SELECT id FROM responses ORDER BY id"))
	for i, id := range ids {
		if _, err := s.Response(t.Context(), "key", id); errors.Is(err, ErrNotFound) {
			ids[i] += "-"
		}
	}
	if got, used := strings.Join(ids, " "), must(responseBytes(t.Context(), s.db, "p")); got != want || used != int64(len(ids))*turnBytes {
		t.Fatalf("the store has %q in %d bytes, want %q in %d each", got, used, want, turnBytes)
	}
}

func testConversations(t *testing.T, newPlace place) {
	s, ctx := open(t, newPlace(t)), t.Context()
	for _, r := range []Response{turn("a", ""), turn("b", "a"), turn("c", "b"), turn("fork", "a")} {
		check(t, s.PutResponse(ctx, r, roomy))
	}
	stolen := turn("x", "a")
	stolen.Owner = "other"
	_, readErr := s.Response(ctx, "other", "a")
	_, chainErr := s.Conversation(ctx, "other", "c")
	for _, err := range []error{readErr, chainErr, s.DeleteResponse(ctx, "other", "a"), s.PutResponse(ctx, stolen, roomy)} {
		if !errors.Is(err, ErrNotFound) {
			t.Errorf("with another key: %v", err)
		}
	}
	check(t, errors.Join(s.DeleteResponse(ctx, "key", "a"), s.DeleteResponse(ctx, "key", "b")))
	wantResponses(t, s, "a- b- c fork")
	if turns := must(s.Conversation(ctx, "key", "c")); len(turns) != 3 || turns[0].ID != "a" || turns[0].Input != turn("", "").Input || turns[2].ID != "c" {
		t.Errorf("the conversation is %+v", turns)
	}
	if _, err := s.Conversation(ctx, "key", "b"); !errors.Is(err, ErrNotFound) {
		t.Errorf("following a deleted response: %v", err)
	}
	check(t, s.DeleteResponse(ctx, "key", "c"))
	wantResponses(t, s, "a- fork")
	check(t, s.DeleteResponse(ctx, "key", "fork"))
	wantResponses(t, s, "")
}

func testResponseLimits(t *testing.T, newPlace place) {
	s, ctx := open(t, newPlace(t)), t.Context()
	limits := ResponseLimits{Retention: time.Hour, Bytes: 3 * turnBytes}
	for _, r := range []Response{turn("a", ""), turn("b", ""), turn("c", "a"), turn("d", "c")} {
		check(t, s.PutResponse(ctx, r, limits))
	}
	wantResponses(t, s, "a- c d")
	if err := s.PutResponse(ctx, turn("e", "d"), limits); !errors.Is(err, ErrNoRoom) {
		t.Errorf("a conversation over the limit: %v", err)
	}
	wantResponses(t, s, "a- c d")

	for i := range 3 {
		check(t, s.PutResponse(ctx, turn(fmt.Sprint("n", i), ""), roomy))
	}
	check(t, s.SweepResponses(ctx, time.Now(), map[string]ResponseLimits{"p": {Retention: time.Hour, Bytes: 2 * turnBytes}}))
	wantResponses(t, s, "n1 n2")
	check(t, s.SweepResponses(ctx, time.Now().Add(time.Minute), map[string]ResponseLimits{"p": {Retention: time.Second, Bytes: 1 << 20}}))
	wantResponses(t, s, "")

	check(t, s.PutResponse(ctx, turn("brief", ""), ResponseLimits{Retention: time.Nanosecond, Bytes: 1 << 20}))
	check(t, s.PutResponse(ctx, turn("lasting", ""), roomy))
	wantResponses(t, s, "brief- lasting")
	check(t, s.SweepResponses(ctx, time.Now(), nil))
	wantResponses(t, s, "lasting")
	check(t, s.SweepResponses(ctx, time.Now().Add(2*time.Hour), nil))
	wantResponses(t, s, "")
}

func testCopyingResponses(t *testing.T, newPlace place) {
	s, ctx := open(t, newPlace(t)), t.Context()
	note(t, s, "first")
	check(t, errors.Join(s.PutResponse(ctx, turn("a", ""), roomy), s.PutResponse(ctx, turn("b", "a"), roomy)))
	var saved bytes.Buffer
	check(t, s.Backup(ctx, &saved, t.TempDir()))
	backup := must(OpenBackup(ctx, &saved, t.TempDir()))
	defer backup.Close()

	check(t, s.DeleteResponse(ctx, "key", "b"))
	must(s.Restore(ctx, backup, t.TempDir(), alice, ""))
	wantResponses(t, s, "a")

	fresh := open(t, newPlace(t))
	note(t, fresh, "after the loss of the store")
	must(fresh.Restore(ctx, backup, t.TempDir(), alice, ""))
	wantResponses(t, fresh, "a b")

	moved := open(t, newPlace(t))
	must(Move(ctx, fresh, moved, alice, ""))
	wantResponses(t, moved, "a b")
}

func turnOf(owner, id string) Response {
	r := turn(id, "")
	r.Owner = owner
	return r
}

func wantRows(t *testing.T, s *Store, want string) {
	t.Helper()
	if got := strings.Join(must(collect(t.Context(), s.db, scanOne[string], "SELECT id FROM responses ORDER BY id")), " "); got != want {
		t.Fatalf("the store has %q, want %q", got, want)
	}
}

func testResponseShares(t *testing.T, newPlace place) {
	s, ctx := open(t, newPlace(t)), t.Context()
	limits := ResponseLimits{Retention: time.Hour, Bytes: 5 * turnBytes}
	check(t, s.PutResponse(ctx, turnOf("quiet", "q"), limits))
	for i := range 9 {
		check(t, s.PutResponse(ctx, turnOf("loud", fmt.Sprint("l", i)), limits))
	}
	wantRows(t, s, "l5 l6 l7 l8 q")
	check(t, s.PutResponse(ctx, turnOf("new", "n"), limits)) // nor does the flood lock anyone out
	wantRows(t, s, "l6 l7 l8 n q")
	huge := turnOf("loud", "h")
	huge.Input = strings.Repeat("x", 3*turnBytes)
	if err := s.PutResponse(ctx, huge, limits); !errors.Is(err, ErrNoRoom) {
		t.Errorf("a response that fits only in the others' place: %v", err)
	}
	wantRows(t, s, "l6 l7 l8 n q")
}

func testResponsesOfFormat1(t *testing.T, newPlace place) {
	location, ctx, openOld := newPlace(t), t.Context(), openFolder
	if IsPostgres(location) {
		openOld = openPostgres
	}
	old := must(openOld(location))
	check(t, old.migrate(ctx, migrations[:1]))
	for i, r := range []Response{turnOf("other", "o"), turn("a", ""), turn("b", "a"), turn("c", "")} {
		check(t, old.exec(ctx, "INSERT INTO responses VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
			r.ID, r.Pool, r.Owner, r.Previous, i, time.Now().Add(time.Hour).UnixMicro(), turnBytes, 599, r.Rest, r.Input, r.Output))
	}
	check(t, errors.Join(old.exec(ctx, "INSERT INTO response_bytes VALUES ('p', $1)", 4*turnBytes), old.Close()))

	s := open(t, location)
	if turns := must(s.Conversation(ctx, "key", "b")); len(turns) != 2 || must(responseBytes(ctx, s.db, "p")) != 4*turnBytes {
		t.Fatalf("the conversation is %+v", turns)
	}
	check(t, s.PutResponse(ctx, turn("d", ""), ResponseLimits{Retention: time.Hour, Bytes: 4 * turnBytes}))
	wantRows(t, s, "c d o")
}

func testResponsesAtOnce(t *testing.T, newPlace place) {
	location, ctx := newPlace(t), t.Context()
	routers, limits := []*Store{open(t, location), open(t, location)}, ResponseLimits{Retention: time.Hour, Bytes: 12 * turnBytes}
	var writers sync.WaitGroup
	for w := range 6 {
		writers.Go(func() {
			for i := range 6 {
				if err := routers[w%2].PutResponse(ctx, turnOf(fmt.Sprint("key", w%3), fmt.Sprint(w, "-", i)), limits); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	s := routers[0]
	check(t, s.SweepResponses(ctx, time.Now(), map[string]ResponseLimits{"p": limits}))
	rows := must(collect(ctx, s.db, scanOne[int64], "SELECT COUNT(*) FROM responses"))[0]
	if used := must(responseBytes(ctx, s.db, "p")); used != rows*turnBytes || rows > 12 || rows < 6 {
		t.Errorf("%d responses are counted as %d bytes", rows, used)
	}
	if !IsPostgres(location) {
		return
	}
	check(t, s.writeResponses(ctx, "key0", func(*sql.Tx) error {
		note(t, s, "neither the thread nor another key waits")
		return s.PutResponse(ctx, turnOf("key1", "meanwhile"), roomy)
	}))
	check(t, s.write(ctx, func(*sql.Tx) error { return s.PutResponse(ctx, turnOf("key1", "during an entry"), roomy) }))
}

func TestARemovedResponseIsInNoFile(t *testing.T) {
	// These sizes put some inside a shared page, and some on pages of their own.
	t.Run("new", func(t *testing.T) {
		testRemovedResponses(t, len(migrations), 120, func(i int) int { return 1 + i*i%7*i%11*i })
	})
	// These make SQLite move rows about, unless they are padded.
	t.Run("stored in format 1", func(t *testing.T) { testRemovedResponses(t, 1, 240, func(i int) int { return 1 + i*7%60 }) })
}

func testRemovedResponses(t *testing.T, format, count int, words func(i int) int) {
	dir, ctx := t.TempDir(), t.Context()
	s := must(openFolder(dir))
	check(t, s.migrate(ctx, migrations[:format]))
	word := func(i int) string { return fmt.Sprintf("<secret %d>", i) }
	for i := range count {
		r := turn(fmt.Sprint(i), "")
		r.Input, r.Output, r.Rest = strings.Repeat(word(i), words(i)), word(i), word(i)
		if format > 1 {
			check(t, s.PutResponse(ctx, r, roomy))
			continue
		}
		check(t, s.exec(ctx, "INSERT INTO responses VALUES ($1, $2, $3, '', $4, $5, $6, $6, $7, $8, $9)",
			r.ID, r.Pool, r.Owner, i, time.Now().Add(time.Hour).UnixMicro(), len(r.Input), r.Rest, r.Input, r.Output))
	}
	check(t, s.Close())
	if s = open(t, dir); must(s.Response(ctx, "key", "3")).Rest != word(3) {
		t.Fatal("a response has changed")
	}
	onDisk := func(i int) bool {
		return bytes.Contains(append(must(os.ReadFile(s.location+"-wal")), must(os.ReadFile(s.location))...), []byte(word(i)))
	}
	for n := range count - 5 {
		i := n * 7 % count
		if !onDisk(i) {
			t.Fatalf("response %d cannot be seen even before it is deleted", i)
		}
		if check(t, s.DeleteResponse(ctx, "key", fmt.Sprint(i))); onDisk(i) {
			t.Errorf("response %d is still on disk", i)
		}
	}
	check(t, s.SweepResponses(ctx, time.Now().Add(2*time.Hour), nil))
	for i := range count {
		if onDisk(i) {
			t.Errorf("response %d is on disk after it expired", i)
		}
	}
	if waits := must(collect(ctx, s.db, scanOne[int64], "PRAGMA busy_timeout"))[0]; waits != lockWait.Milliseconds() {
		t.Errorf("a writer now waits %d ms for a lock", waits)
	}
}
