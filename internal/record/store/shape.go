package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"muster/internal/traffic/shape"
)

const (
	// TurnRetention is how long single turns are kept. Their totals last as long as demand does.
	TurnRetention = 7 * 24 * time.Hour
	// mostTurnsRead bounds what Shape returns.
	mostTurnsRead = 50_000
)

// AddShape implements shape.Keeper. There must be a minute.
func (s *Store) AddShape(ctx context.Context, pool string, minutes []shape.Minute, run shape.Run) error {
	turns, err := json.Marshal(run.Turns)
	if err != nil {
		return err
	}
	latest := minutes[len(minutes)-1].Start
	err = s.write(ctx, func(tx *sql.Tx) (err error) {
		exec := func(statement string, args ...any) {
			if err == nil {
				_, err = tx.ExecContext(ctx, statement, append([]any{pool}, args...)...)
			}
		}
		for _, m := range minutes {
			exec(`INSERT INTO work VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (pool, at) DO UPDATE SET
				requests = work.requests + excluded.requests, input = work.input + excluded.input, shared = work.shared + excluded.shared,
				output = work.output + excluded.output, session_time = work.session_time + excluded.session_time`,
				m.Start.UnixMicro(), m.Requests, m.InputTokens, m.SharedTokens, m.OutputTokens, m.SessionTime.Microseconds())
		}
		if len(run.Turns) > 0 {
			exec(`INSERT INTO turns VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`, latest.UnixMicro(), run.Writer, run.First, len(run.Turns), string(turns))
		}
		exec("DELETE FROM work WHERE pool = $1 AND at < $2", latest.Add(-DemandRetention).UnixMicro())
		exec("DELETE FROM turns WHERE pool = $1 AND at < $2", latest.Add(-TurnRetention).UnixMicro())
		return err
	})
	if err != nil {
		return fmt.Errorf("record the traffic of pool %s: %w", pool, err)
	}
	return nil
}

// Shape returns a pool's traffic in the minutes that start in [from, to): the totals
// of them all, and about the latest 50,000 of their turns.
func (t Thread) Shape(ctx context.Context, pool string, from, to time.Time) (shape.Record, error) {
	record := shape.Record{Pool: pool}
	var err error
	record.Minutes, err = t.Work(ctx, pool, from, to)
	if err == nil {
		record.Runs, err = collect(ctx, t.db, scanRun, `SELECT writer, place, turns FROM (
			SELECT at, writer, place, turns, SUM(size) OVER (ORDER BY at DESC, place DESC, writer) - size AS later
			FROM turns WHERE pool = $1 AND at >= $2 AND at < $3) AS runs WHERE later < $4 ORDER BY later`, pool, toMicros(from), toMicros(to), mostTurnsRead)
	}
	if err != nil {
		return shape.Record{}, fmt.Errorf("read the traffic of pool %s: %w", pool, err)
	}
	slices.Reverse(record.Runs)
	return record, nil
}

// Work returns only the totals that Shape does.
func (t Thread) Work(ctx context.Context, pool string, from, to time.Time) ([]shape.Minute, error) {
	return collect(ctx, t.db, func(rows *sql.Rows) (m shape.Minute, err error) {
		var at, open int64
		err = rows.Scan(&at, &m.Requests, &m.InputTokens, &m.SharedTokens, &m.OutputTokens, &open)
		m.Start, m.SessionTime = fromMicros(at), time.Duration(open)*time.Microsecond
		return m, err
	}, "SELECT at, requests, input, shared, output, session_time FROM work WHERE pool = $1 AND at >= $2 AND at < $3 ORDER BY at", pool, toMicros(from), toMicros(to))
}

func scanRun(rows *sql.Rows) (run shape.Run, err error) {
	var turns string
	if err = rows.Scan(&run.Writer, &run.First, &turns); err == nil {
		err = json.Unmarshal([]byte(turns), &run.Turns)
	}
	return run, err
}
