package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"
)

// HistoryRetention is how long minutes and the use of keys are kept.
const HistoryRetention = 48 * time.Hour

// Minute is what one router saw of a pool in the minute from Start.
type Minute struct {
	Start time.Time
	// Figures are in the type of the package that wrote them.
	Figures json.RawMessage
}

// KeyUse counts what a key's requests took, in tokens. Input includes Cached.
type KeyUse struct {
	Key      string `json:"key"`
	Requests int64  `json:"requests"`
	Input    int64  `json:"input_tokens"`
	Cached   int64  `json:"cached_tokens"`
	Output   int64  `json:"output_tokens"`
}

// AddHistory keeps a pool's minutes, and adds use to the hour of now. writer tells
// one process's minutes from another's; a minute that it has given before is ignored.
func (s *Store) AddHistory(ctx context.Context, pool, writer string, now time.Time, minutes []Minute, use []KeyUse) error {
	err := s.write(ctx, func(tx *sql.Tx) (err error) {
		exec := func(statement string, args ...any) {
			if err == nil {
				_, err = tx.ExecContext(ctx, statement, append([]any{pool}, args...)...)
			}
		}
		for _, m := range minutes {
			exec(`INSERT INTO minutes VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, m.Start.UnixMicro(), writer, string(m.Figures))
		}
		for _, u := range use {
			exec(`INSERT INTO key_use VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (pool, at, name) DO UPDATE SET
				requests = key_use.requests + excluded.requests, input = key_use.input + excluded.input,
				cached = key_use.cached + excluded.cached, output = key_use.output + excluded.output`,
				now.Truncate(time.Hour).UnixMicro(), storable(u.Key), u.Requests, u.Input, u.Cached, u.Output)
		}
		for _, table := range []string{"minutes", "key_use"} {
			exec("DELETE FROM "+table+" WHERE pool = $1 AND at < $2", now.Add(-HistoryRetention).UnixMicro())
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("record the history of pool %s: %w", pool, err)
	}
	return nil
}

// Minutes returns a pool's minutes since a time, oldest first. Each router has its own.
func (s *Store) Minutes(ctx context.Context, pool string, since time.Time) ([]Minute, error) {
	minutes, err := collect(ctx, s.db, func(rows *sql.Rows) (Minute, error) {
		var at int64
		var figures string
		err := rows.Scan(&at, &figures)
		return Minute{fromMicros(at), json.RawMessage(figures)}, err
	}, "SELECT at, figures FROM minutes WHERE pool = $1 AND at >= $2 ORDER BY at", pool, toMicros(since))
	if err != nil {
		return nil, fmt.Errorf("read the history of pool %s: %w", pool, err)
	}
	return minutes, nil
}

// UseByKey sums each key's use of a pool from the hour of since on, with the most tokens first.
func (s *Store) UseByKey(ctx context.Context, pool string, since time.Time) ([]KeyUse, error) {
	use, err := collect(ctx, s.db, func(rows *sql.Rows) (u KeyUse, err error) {
		err = rows.Scan(&u.Key, &u.Requests, &u.Input, &u.Cached, &u.Output)
		return u, err
	}, `SELECT name, SUM(requests), SUM(input), SUM(cached), SUM(output) FROM key_use WHERE pool = $1 AND at >= $2
		GROUP BY name ORDER BY SUM(input + output) DESC, name`, pool, toMicros(since.Truncate(time.Hour)))
	if err != nil {
		return nil, fmt.Errorf("read the use of pool %s: %w", pool, err)
	}
	return use, nil
}
