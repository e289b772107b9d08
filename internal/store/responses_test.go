package store

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
)

var roomy = ResponseLimits{Retention: time.Hour, Bytes: 1 << 20}

// turnBytes is the stored size of a turn.
const turnBytes = 1000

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
