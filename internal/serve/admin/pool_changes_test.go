package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/step/drain"
)

func untilStopped(ctx context.Context, _ drain.By, _ api.ChangeRequest) (api.Outcome, error) {
	<-ctx.Done()
	time.Sleep(time.Minute) // undoing takes a while
	return api.Outcome{}, ctx.Err()
}

func mustBegin(t *testing.T, changes *Changes, run ChangeFunc) string {
	t.Helper()
	change, err := changes.Begin(store.Muster, api.ChangeRequest{Action: api.Deploy}, run)
	if err != nil {
		t.Fatal(err)
	}
	return change.ID
}

func TestFollowerHearsEachLineOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes Changes
		defer changes.Close()
		id := mustBegin(t, &changes, func(_ context.Context, by drain.By, _ api.ChangeRequest) (api.Outcome, error) {
			for i := range 3 {
				time.Sleep(time.Minute)
				by.Progress(fmt.Sprintf("%d HF_TOKEN=abc", i))
			}
			return api.Outcome{Summary: "done", Result: json.RawMessage(`{"command":["--api-key","abc"]}`)}, nil
		})
		var heard []string
		var change api.Change
		for !change.Done {
			poll, cancel := context.WithTimeout(t.Context(), api.LongPoll)
			change, _ = changes.Follow(poll, id, change.Next)
			cancel()
			heard = append(heard, change.Progress...)
		}
		if got := strings.Join(heard, ","); got != "0 HF_TOKEN=***,1 HF_TOKEN=***,2 HF_TOKEN=***" || strings.Contains(string(change.Result), "abc") {
			t.Errorf("heard %s, then %s", got, change.Result)
		}
	})
}

func TestAbortAndShutdownTellAChangeWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes Changes
		aborted, stopped := mustBegin(t, &changes, untilStopped), mustBegin(t, &changes, untilStopped)
		if _, err := changes.Abort(aborted, "by ana"); err != nil {
			t.Fatal(err)
		}
		changes.Close()
		for id, cause := range map[string]string{aborted: "aborted by ana", stopped: "the server is stopping"} {
			if change, _ := changes.Get(id); !change.Done || !strings.Contains(change.Error, cause) || change.Aborted != (id == aborted) {
				t.Errorf("after Close: %+v; want the cause %q", change, cause)
			}
		}
		if _, err := changes.Begin(store.Muster, api.ChangeRequest{}, untilStopped); !errors.Is(err, ErrStopping) {
			t.Errorf("Begin after Close: %v", err)
		}
		if _, err := changes.Abort(stopped, ""); statusOf(err) != http.StatusConflict {
			t.Errorf("Abort after the end: %v", err)
		}
	})
}

func TestChangesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes Changes
		defer changes.Close()
		talkative := mustBegin(t, &changes, func(ctx context.Context, by drain.By, req api.ChangeRequest) (api.Outcome, error) {
			for i := range maxProgressLines + 5 {
				by.Progress(strconv.Itoa(i))
			}
			return untilStopped(ctx, by, req)
		})
		for range 2 * maxEndedChanges {
			mustBegin(t, &changes, func(context.Context, drain.By, api.ChangeRequest) (api.Outcome, error) { return api.Outcome{}, nil })
			synctest.Wait()
		}
		for range maxRunningChanges - 1 {
			mustBegin(t, &changes, untilStopped)
		}
		if _, err := changes.Begin(store.Muster, api.ChangeRequest{}, untilStopped); statusOf(err) != http.StatusTooManyRequests {
			t.Errorf("one too many: %v", err)
		}
		change, err := changes.Get(talkative)
		if err != nil || len(change.Progress) != maxProgressLines || change.Progress[0] != "5" || len(changes.List()) != maxRunningChanges+maxEndedChanges {
			t.Errorf("kept %d lines and %d changes, %v", len(change.Progress), len(changes.List()), err)
		}
	})
}
