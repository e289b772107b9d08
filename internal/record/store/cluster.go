package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// This file and cluster_changes.go hold what the routers of a pool tell each
// other. Only PostgreSQL is shared, so the SQL is its own. Every age is taken
// on the database's clock, so the routers' clocks need not agree.

const (
	clock = `(extract(epoch FROM clock_timestamp()) * 1000000)::bigint`
	// unflushed spares a statement the wait for the disk. What it writes is
	// written again within a second.
	unflushed = `set_config('synchronous_commit', 'off', true)`
)

// ErrDeposed refuses a write made in a term that is over.
var ErrDeposed = errors.New("another router has taken the lead")

// Term is one router's time as a pool's leader. Each has a higher Number than the last.
type Term struct {
	Pool   string
	Number int64
}

// Lead is who leads a pool, or did last. It is zero if no router ever has.
type Lead struct {
	Term   int64
	Router string
	// Age is the time since the leader last renewed its term.
	Age      time.Duration
	Resigned bool
	// Renewals counts the renewals of all terms, and Revision their writes of state.
	Renewals, Revision int64
	// Orders came with the last renewal.
	Orders json.RawMessage
}

// Router is one router's last report on a pool.
type Router struct {
	Name   string
	Age    time.Duration
	Report json.RawMessage
}

// IsShared reports whether several routers can use the store.
func (s *Store) IsShared() bool {
	_, shared := s.dialect.(postgresDialect)
	return shared
}

// PutRouter replaces a router's report.
func (s *Store) PutRouter(ctx context.Context, pool, name string, report json.RawMessage) error {
	_, err := s.db.ExecContext(ctx, `INSERT INTO routers VALUES ($1, $2, `+clock+`, $3)
		ON CONFLICT (pool, name) DO UPDATE SET heard = excluded.heard, report = excluded.report RETURNING `+unflushed,
		pool, name, string(report))
	if err != nil {
		return fmt.Errorf("report to the other routers: %w", err)
	}
	return nil
}

// DeleteRouter takes a router off a pool's list, unless it has reported within
// silence, and reports whether it did.
func (s *Store) DeleteRouter(ctx context.Context, pool, name string, silence time.Duration) (bool, error) {
	deleted, err := s.touch(ctx, `DELETE FROM routers WHERE pool = $1 AND name = $2 AND ($3 = 0::bigint OR heard < `+clock+` - $3)`,
		pool, storable(name), silence.Microseconds())
	if err != nil {
		return false, fmt.Errorf("take router %s off the list: %w", name, err)
	}
	return deleted, nil
}

// Routers returns, from one moment, a pool's lead and its routers other than
// the one named, in order of name.
func (s *Store) Routers(ctx context.Context, pool, except string) (lead Lead, routers []Router, err error) {
	type row struct {
		Lead
		isLead bool
	}
	rows, err := collect(ctx, s.db, func(rows *sql.Rows) (r row, err error) {
		var micros int64
		var body string
		err = rows.Scan(&r.isLead, &r.Router, &micros, &body, &r.Term, &r.Resigned, &r.Renewals, &r.Revision)
		r.Age, r.Orders = time.Duration(max(micros, 0))*time.Microsecond, json.RawMessage(body)
		return r, err
	}, `SELECT true, router, `+clock+` - renewed, orders, term, resigned <> 0, renewals, revision FROM leaders WHERE pool = $1
		UNION ALL SELECT false, name, `+clock+` - heard, report, 0, false, 0, 0 FROM routers WHERE pool = $1 AND name <> $2
		ORDER BY 2`, pool, except)
	if err != nil {
		return Lead{}, nil, fmt.Errorf("read the routers of pool %s: %w", pool, err)
	}
	for _, r := range rows {
		if r.isLead {
			lead = r.Lead
		} else {
			routers = append(routers, Router{Name: r.Router, Age: r.Age, Report: r.Orders})
		}
	}
	return lead, routers, nil
}

// TakeLead begins a new term under the store's advisory lock, if the last one
// was resigned, was this router's own, or has not been renewed for lease.
func (s *Store) TakeLead(ctx context.Context, pool, router string, lease time.Duration) (term Term, taken bool, err error) {
	term.Pool = pool
	err = s.write(ctx, func(tx *sql.Tx) error {
		return tx.QueryRowContext(ctx, `INSERT INTO leaders VALUES ($1, 1, $2, `+clock+`, 0, 0, 0, '{}')
			ON CONFLICT (pool) DO UPDATE SET term = leaders.term + 1, router = $2, renewed = excluded.renewed, resigned = 0
			WHERE leaders.resigned <> 0 OR leaders.router = $2 OR leaders.renewed < excluded.renewed - $3
			RETURNING term`, pool, router, lease.Microseconds()).Scan(&term.Number)
	})
	if errors.Is(err, sql.ErrNoRows) {
		return Term{}, false, nil
	} else if err != nil {
		return Term{}, false, fmt.Errorf("take the lead of pool %s: %w", pool, err)
	}
	return term, true, nil
}

// inTerm selects the lead's row for as long as the term in $1 and $2 lasts.
const inTerm = `pool = $1 AND term = $2 AND resigned = 0`

// Renew extends a term and replaces its orders.
func (s *Store) Renew(ctx context.Context, term Term, orders json.RawMessage) error {
	return s.fenced(ctx, term, "renew the lead",
		`UPDATE leaders SET renewed = `+clock+`, renewals = renewals + 1, orders = $3 WHERE `+inTerm+` RETURNING `+unflushed, string(orders))
}

// Resign ends a term, so that another router may lead at once.
func (s *Store) Resign(ctx context.Context, term Term) error {
	return s.fenced(ctx, term, "give up the lead", `UPDATE leaders SET resigned = 1 WHERE `+inTerm)
}

// PutStateIn is PutState for a leader. It holds the lead's row while it
// writes, so it comes wholly before the next term or fails with ErrDeposed.
func (s *Store) PutStateIn(ctx context.Context, term Term, key string, value json.RawMessage) error {
	sealed, err := s.seal(ctx, value)
	if err != nil {
		return fmt.Errorf("save %s of pool %s: %w", key, term.Pool, err)
	}
	return s.fenced(ctx, term, "save "+key, `WITH fence AS (UPDATE leaders SET revision = revision + 1 WHERE `+inTerm+` RETURNING pool)
		INSERT INTO state SELECT pool, $3, $4 FROM fence ON CONFLICT (pool, name) DO UPDATE SET value = excluded.value
		RETURNING CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END`, key, sealed)
}

type termKey struct{}

// InTerm returns a context under which Append fails with ErrDeposed once the term is over.
func InTerm(ctx context.Context, term Term) context.Context {
	return context.WithValue(ctx, termKey{}, term)
}

// checkTerm runs under the writers' lock, which TakeLead needs too.
func checkTerm(ctx context.Context, tx *sql.Tx) error {
	term, fenced := ctx.Value(termKey{}).(Term)
	if !fenced {
		return nil
	}
	found, err := collect(ctx, tx, scanOne[int64], `SELECT term FROM leaders WHERE `+inTerm, term.Pool, term.Number)
	if err == nil && len(found) == 0 {
		return ErrDeposed
	}
	return err
}

// fenced runs a statement that touches a row only in the term that is its $1 and $2.
func (s *Store) fenced(ctx context.Context, term Term, what, statement string, args ...any) error {
	touched, err := s.touch(ctx, statement, append([]any{term.Pool, term.Number}, args...)...)
	if err == nil && !touched {
		err = ErrDeposed
	}
	if err != nil {
		return fmt.Errorf("%s of pool %s: %w", what, term.Pool, err)
	}
	return nil
}

// touch runs one statement outside the writers' lock, and reports whether it wrote a row.
func (s *Store) touch(ctx context.Context, statement string, args ...any) (bool, error) {
	result, err := s.db.ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows > 0, err
}
