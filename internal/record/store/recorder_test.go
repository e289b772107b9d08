package store

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/invalid"
)

func TestRecorderOutlastsAFullDiskAndSaysWhatItLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errFull, began := errors.New("disk full"), time.Now()
		var full atomic.Bool
		var written []Entry
		r := NewRecorder(&Store{})
		r.append = func(_ context.Context, e Entry) (Entry, error) {
			if full.Load() {
				return e, errFull
			}
			if e.Summary == "1" {
				return e, invalid.Errorf("never storable")
			}
			written = append(written, e)
			return e, nil
		}
		full.Store(true)
		ctx, stop := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- r.Run(ctx) }()

		for i := range recorderBound + 3 {
			r.Record(Entry{Summary: strconv.Itoa(i)})
		}
		time.Sleep(time.Minute)
		if !errors.Is(r.Err(), errFull) {
			t.Errorf("Err = %v while the disk is full", r.Err())
		}
		full.Store(false)
		time.Sleep(2 * recorderRetry)
		check(t, r.Err())
		r.Record(Entry{Summary: "as it stops"})
		stop()
		check(t, <-done)

		if len(written) != recorderBound+1 || written[0].Summary != "0" || written[1].Summary != "2" || !written[0].Time.Equal(began) {
			t.Fatalf("wrote %d entries, from %+v", len(written), written[:2])
		}
		if last := written[recorderBound-1:]; !strings.HasPrefix(last[0].Summary, "3 entries were lost") || last[1].Summary != "as it stops" {
			t.Errorf("the last entries are %+v", last)
		}
	})
}

func TestRecorderStopsThoughTheStoreHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := NewRecorder(&Store{})
		r.append = func(ctx context.Context, e Entry) (Entry, error) {
			<-ctx.Done()
			return e, ctx.Err()
		}
		r.Record(Entry{})
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		began := time.Now()
		if err := r.Run(ctx); !strings.Contains(fmt.Sprint(err), "1 entries were never written") || time.Since(began) != time.Second+recorderGrace {
			t.Errorf("Run returned %v after %s", err, time.Since(began))
		}
	})
}
