package drain

import (
	"context"
	"errors"

	"muster/internal/record/change"
	"muster/internal/record/store"
)

// actionRemovePool is the action of the change that ends a pool.
const actionRemovePool = "remove pool"

// RemovalEntry records that the configuration no longer names a pool.
func RemovalEntry(by *change.Change, pool, summary string) store.Entry {
	return store.Entry{
		Pool: pool, Kind: store.KindChange, Actor: by.Actor, Why: by.Why, Summary: summary,
		Data: store.Encode(ChangeReport{Action: actionRemovePool}),
	}
}

// RemovedAfter reports whether a pool's last change removed it, later than that entry.
func RemovedAfter(ctx context.Context, thread store.Thread, pool string, entry int64) (bool, error) {
	last, err := thread.Latest(ctx, pool, store.KindChange)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	report, undecoded := store.Decode[ChangeReport](last)
	return undecoded == nil && report.Action == actionRemovePool && last.ID > entry, nil
}
