package store

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"time"
)

const (
	// DemandStep is the length of one bucket of the demand curve.
	DemandStep = 10 * time.Second
	// DemandRetention is how much of the curve is kept.
	DemandRetention = 90 * 24 * time.Hour
)

// Bucket counts the requests that arrived in the DemandStep from Start. A step
// in which no router was watching has no bucket: it is unknown, not zero.
type Bucket struct {
	Start    time.Time `json:"start"`
	Arrivals int64     `json:"arrivals"`
}

// AddDemand adds to a pool's demand curve. Counts for the same step are summed,
// so several routers can each add their own.
func (s *Store) AddDemand(ctx context.Context, pool string, buckets ...Bucket) error {
	if len(buckets) == 0 {
		return nil
	}
	err := s.write(ctx, func(tx *sql.Tx) error {
		for _, b := range buckets {
			_, err := tx.ExecContext(ctx, `INSERT INTO demand (pool, at, arrivals) VALUES ($1, $2, $3)
				ON CONFLICT (pool, at) DO UPDATE SET arrivals = demand.arrivals + excluded.arrivals`,
				pool, b.Start.Truncate(DemandStep).UnixMicro(), b.Arrivals)
			if err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, "DELETE FROM demand WHERE pool = $1 AND at < $2",
			pool, buckets[0].Start.Add(-DemandRetention).UnixMicro())
		return err
	})
	if err != nil {
		return fmt.Errorf("record the demand on pool %s: %w", pool, err)
	}
	return nil
}

// Demand returns a pool's buckets that start in [from, to), oldest first. A
// zero time leaves that end open.
func (t Thread) Demand(ctx context.Context, pool string, from, to time.Time) ([]Bucket, error) {
	end := toMicros(to)
	if to.IsZero() {
		end = math.MaxInt64
	}
	buckets, err := collect(ctx, t.db, scanBucket,
		"SELECT at, arrivals FROM demand WHERE pool = $1 AND at >= $2 AND at < $3 ORDER BY at", pool, toMicros(from), end)
	if err != nil {
		return nil, fmt.Errorf("read the demand on pool %s: %w", pool, err)
	}
	return buckets, nil
}

func scanBucket(rows *sql.Rows) (Bucket, error) {
	var at, arrivals int64
	err := rows.Scan(&at, &arrivals)
	return Bucket{Start: fromMicros(at), Arrivals: arrivals}, err
}
