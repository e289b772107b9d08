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
			if err := addBucket(ctx, tx, pool, b); err != nil {
				return err
			}
		}
		for _, table := range []string{"demand", "busiest"} {
			oldest := buckets[0].Start.Add(-DemandRetention).UnixMicro()
			if _, err := tx.ExecContext(ctx, "DELETE FROM "+table+" WHERE pool = $1 AND at < $2", pool, oldest); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("record the demand on pool %s: %w", pool, err)
	}
	return nil
}

func addBucket(ctx context.Context, tx *sql.Tx, pool string, b Bucket) error {
	start := b.Start.Truncate(DemandStep)
	_, err := tx.ExecContext(ctx, `INSERT INTO demand (pool, at, arrivals) VALUES ($1, $2, $3)
		ON CONFLICT (pool, at) DO UPDATE SET arrivals = demand.arrivals + excluded.arrivals`,
		pool, start.UnixMicro(), b.Arrivals)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO busiest (pool, at, arrivals)
		VALUES ($1, $2, (SELECT SUM(arrivals) FROM demand WHERE pool = $1 AND at > $3 AND at <= $4))
		ON CONFLICT (pool, at) DO UPDATE SET arrivals = excluded.arrivals WHERE excluded.arrivals > busiest.arrivals`,
		pool, start.Truncate(time.Hour).UnixMicro(), start.Add(-time.Minute).UnixMicro(), start.UnixMicro())
	return err
}

// PeakDemand returns a pool's highest rate since a time, in requests a second
// over a sliding window, and when that window ended. To stay quick on months of
// demand, it looks only around the three hours with the busiest minutes.
func (t Thread) PeakDemand(ctx context.Context, pool string, since time.Time, window time.Duration) (perS float64, at time.Time, err error) {
	hours, err := collect(ctx, t.db, scanBucket, "SELECT at, arrivals FROM busiest WHERE pool = $1 AND at >= $2 ORDER BY arrivals DESC LIMIT 3",
		pool, toMicros(since.Truncate(time.Hour)))
	if err != nil {
		return 0, time.Time{}, fmt.Errorf("read the demand on pool %s: %w", pool, err)
	}
	window = max(window.Round(DemandStep), DemandStep)
	for _, hour := range hours {
		from := fromMicros(max(toMicros(since), toMicros(hour.Start.Add(-window))))
		buckets, err := t.Demand(ctx, pool, from, hour.Start.Add(time.Hour+window))
		if err != nil {
			return 0, time.Time{}, err
		}
		var sum int64
		first := 0
		for _, b := range buckets {
			for sum += b.Arrivals; b.Start.Sub(buckets[first].Start) >= window; first++ {
				sum -= buckets[first].Arrivals
			}
			if rate := float64(sum) / window.Seconds(); rate > perS {
				perS, at = rate, b.Start.Add(DemandStep)
			}
		}
	}
	return perS, at, nil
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
