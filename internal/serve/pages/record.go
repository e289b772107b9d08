package pages

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/record/store"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
)

const (
	// plottedSpan is how far back the dashboard's plots go, and usedSpan its count of tokens.
	plottedSpan = 6 * time.Hour
	usedSpan    = 24 * time.Hour
	// failureMemory is how long the dashboard shows a failed change, unless another of its kind follows.
	failureMemory = 24 * time.Hour
	maxMarks      = 40
)

// Record is what the store adds to a pool's status on the dashboard.
type Record struct {
	Pool string
	// Failures have not been mended yet.
	Failures []Step
	// TokenUse covers the last 24 hours, and the rest of the hour in which they began.
	TokenUse []store.KeyUse

	Minutes []telemetry.Point
	// Changes are the latest ones, newest first.
	Changes []store.Entry
	// Drains has the entry of each drained replica.
	Drains map[string]store.Entry
}

// Record reads the record of a pool in r.Status. With an error, it has what could be read.
func (r Reader) Record(ctx context.Context, name string, now time.Time) (Record, error) {
	v := r.survey(ctx, name)
	record := Record{Pool: name, Drains: map[string]store.Entry{}}
	record.Failures = slices.DeleteFunc(r.steps(v), func(s Step) bool { return s.State != Failed })
	for _, kind := range []store.Kind{store.KindDeploy, store.KindChange, store.KindCheck} {
		if last := newest[struct{}](v, kind, nil); now.Sub(last.Time) < failureMemory {
			record.Failures = append(record.Failures, failureIn(newCard(last.Entry, nil))...)
		}
	}
	slices.SortFunc(record.Failures, func(a, b Step) int { return cmp.Compare(b.Entry, a.Entry) })

	for _, replica := range v.now.replicas {
		if replica.State == pool.Drained {
			record.Drains[replica.Name] = newest(v, store.KindDrain, func(d *drain.DrainReport) bool { return d.Replica == replica.Name }).Entry
		}
	}
	minutes, minutesErr := r.Store.Minutes(ctx, name, now.Add(-plottedSpan))
	record.Minutes = telemetry.Points(minutes)
	var useErr, changesErr error
	record.TokenUse, useErr = r.Store.UseByKey(ctx, name, now.Add(-usedSpan))
	record.Changes, changesErr = r.changesSince(ctx, name, now.Add(-plottedSpan))
	return record, errors.Join(v.err, minutesErr, useErr, changesErr)
}

func failureIn(c card) []Step {
	data := gjson.ParseBytes(c.Data)
	if data.Get("error").Str == "" && data.Get("passed").Type != gjson.False {
		return nil
	}
	reason := c.Summary
	if len(c.Detail.Failures) > 0 {
		reason += " " + sentence(c.Detail.Failures[0])
	}
	return []Step{{Name: string(c.Kind), State: Failed, Entry: c.ID, Time: c.Time, Reason: reason}}
}

// changesSince leaves out the drains inside a deploy or a scale, which have that entry's mark.
func (r Reader) changesSince(ctx context.Context, name string, since time.Time) (changes []store.Entry, _ error) {
	kinds := []store.Kind{store.KindConfiguration, store.KindChange, store.KindDeploy, store.KindDrain, store.KindDrill, store.KindAutoscale}
	read := 0
	for e, err := range r.thread().All(ctx, store.Query{Pool: name, Kinds: kinds, Unredacted: true, Limit: maxMarks}) {
		if read++; err != nil || e.Time.Before(since) || len(changes) == maxMarks || read > lookBack {
			return changes, err
		}
		if e.Kind != store.KindDrain || gjson.GetBytes(e.Data, "cause").Str == "drain" {
			changes = append(changes, e)
		}
	}
	return changes, nil
}
