package lead

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/record/change"
	"muster/internal/record/store"
)

func untilStopped(c *change.Change) (change.Outcome, error) {
	<-c.Context().Done()
	time.Sleep(time.Minute) // undoing takes a while
	return change.Outcome{}, c.Context().Err()
}

func loneDesk() *Desk {
	seat := newLone(Options{})
	return NewDesk(func() []Seat { return []Seat{seat} })
}

func mustBegin(t *testing.T, desk *Desk, do func(*change.Change) (change.Outcome, error)) string {
	t.Helper()
	view, err := desk.Begin(change.New(store.Muster, change.Request{Action: change.Deploy}))
	if err != nil {
		t.Fatal(err)
	}
	c := <-desk.Due()
	go func() { c.End(do(c)) }()
	return view.ID
}

func refusedAs(err error, reason change.Reason) bool {
	refusal, refused := errors.AsType[change.Refusal](err)
	return refused && refusal.Reason == reason
}

func TestFollowerHearsEachLineOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		desk := loneDesk()
		defer desk.Close()
		id := mustBegin(t, desk, func(c *change.Change) (change.Outcome, error) {
			for i := range 3 {
				time.Sleep(time.Minute)
				c.Say(fmt.Sprintf("%d HF_TOKEN=abc", i))
			}
			return change.Outcome{Summary: "done", Result: json.RawMessage(`{"command":["--api-key","abc"]}`)}, nil
		})
		var heard []string
		var view change.View
		for !view.Done {
			poll, cancel := context.WithTimeout(t.Context(), 25*time.Second)
			view, _ = desk.Follow(poll, id, view.Next)
			cancel()
			heard = append(heard, view.Progress...)
		}
		if got := strings.Join(heard, ","); got != "0 HF_TOKEN=***,1 HF_TOKEN=***,2 HF_TOKEN=***" || strings.Contains(string(view.Result), "abc") {
			t.Errorf("heard %s, then %s", got, view.Result)
		}
		if _, err := desk.Follow(t.Context(), "other", 0); !refusedAs(err, change.Unknown) {
			t.Errorf("following a change that never was: %v", err)
		}
	})
}

func TestAbortAndShutdownTellAChangeWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		desk := loneDesk()
		aborted, stopped := mustBegin(t, desk, untilStopped), mustBegin(t, desk, untilStopped)
		if _, err := desk.Abort(aborted, "by ana"); err != nil {
			t.Fatal(err)
		}
		desk.Close()
		for id, cause := range map[string]string{aborted: "aborted by ana", stopped: "the server is stopping"} {
			if view, _ := desk.Get(id); !view.Done || !strings.Contains(view.Error, cause) || view.Aborted != (id == aborted) {
				t.Errorf("after Close: %+v; want the cause %q", view, cause)
			}
		}
		if _, err := desk.Begin(change.Own("")); !errors.Is(err, change.ErrStopping) {
			t.Errorf("Begin after Close: %v", err)
		}
		if _, err := desk.Abort(stopped, ""); !refusedAs(err, change.Ended) {
			t.Errorf("Abort after the end: %v", err)
		}
	})
}

func TestChangesAreBounded(t *testing.T) {
	const lines, running, ended = 1000, 64, 64
	synctest.Test(t, func(t *testing.T) {
		desk := loneDesk()
		defer desk.Close()
		talkative := mustBegin(t, desk, func(c *change.Change) (change.Outcome, error) {
			for i := range lines + 5 {
				c.Say(strconv.Itoa(i))
			}
			return untilStopped(c)
		})
		for range 2 * ended {
			mustBegin(t, desk, func(*change.Change) (change.Outcome, error) { return change.Outcome{}, nil })
			synctest.Wait()
		}
		for range running - 1 {
			mustBegin(t, desk, untilStopped)
		}
		if _, err := desk.Begin(change.Own("")); !refusedAs(err, change.TooMany) {
			t.Errorf("one too many: %v", err)
		}
		view, err := desk.Get(talkative)
		if err != nil || len(view.Progress) != lines || view.Progress[0] != "5" || len(desk.List()) != running+ended {
			t.Errorf("kept %d lines and %d changes, %v", len(view.Progress), len(desk.List()), err)
		}
	})
}
