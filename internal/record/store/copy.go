package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"muster/internal/base/invalid"
)

// copyBatch is how many values one INSERT carries, at most.
const copyBatch = 240

// Move copies a whole store into an empty one, from either database to either,
// checks that the chain arrived intact, and records the move there. The source
// is left as it was.
func Move(ctx context.Context, from, to *Store, by Actor, why string) (Entry, error) {
	source, err := from.Verify(ctx)
	if err != nil {
		return Entry{}, fmt.Errorf("check %s before the move: %w", from.location, err)
	}
	record, err := newDraft(Entry{
		Kind: KindStore, Actor: by, Why: why,
		Summary: fmt.Sprintf("Moved the store from %s to %s.", from.location, to.location),
	})
	if err != nil {
		return Entry{}, err
	}
	if err := to.keys.add(from.keys.all()...); err != nil {
		return Entry{}, err
	}
	var moved Entry
	err = to.write(ctx, func(tx *sql.Tx) error {
		if there, err := head(ctx, tx); err != nil {
			return err
		} else if there.ID != 0 {
			return invalid.Errorf("it already has a thread, up to entry %d, and two chains cannot be merged; move to an empty folder or database", there.ID)
		}
		if err := from.copyInto(ctx, tx, to.keys); err != nil {
			return err
		}
		moved, err = record.insert(ctx, tx)
		return err
	})
	if err == nil {
		_, err = to.Verify(ctx, source.Head)
	}
	if err != nil {
		return Entry{}, fmt.Errorf("move the store to %s: %w", to.location, err)
	}
	return moved, nil
}

// copyInto writes one consistent reading of s into another store. It replaces
// that store's thread. Of its other rows it adds those that are missing.
// A secret that is not sealed yet arrives sealed by keys.
func (s *Store) copyInto(ctx context.Context, target *sql.Tx, keys *keyring) error {
	snapshot, err := s.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true, Isolation: sql.LevelRepeatableRead})
	if err != nil {
		return err
	}
	defer func() { _ = snapshot.Rollback() }() // it only read
	if err := copyResponses(ctx, snapshot, target); err != nil {
		return err
	}
	for _, table := range threadTables {
		if _, err := target.ExecContext(ctx, "DELETE FROM "+table); err != nil {
			return err
		}
	}
	for _, table := range slices.Concat(threadTables, otherTables) {
		if err := copyRows(ctx, snapshot, target, table, ""); err != nil {
			return fmt.Errorf("copy table %s: %w", table, err)
		}
	}
	_, err = keys.sealState(ctx, target)
	return err
}

func copyRows(ctx context.Context, source, target *sql.Tx, table, where string, args ...any) error {
	rows, err := source.QueryContext(ctx, "SELECT * FROM "+table+" "+where, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	var values []any
	row, into := make([]any, len(columns)), make([]any, len(columns))
	for i := range row {
		into[i] = &row[i]
	}
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		if values = append(values, row...); len(values)+len(row) > copyBatch {
			if err := insertRows(ctx, target, table, len(row), values); err != nil {
				return err
			}
			values = values[:0]
		}
	}
	if err := rows.Err(); err != nil || len(values) == 0 {
		return err
	}
	return insertRows(ctx, target, table, len(row), values)
}

// insertRows relies on both stores having run the same migrations, which
// gives their columns one order.
func insertRows(ctx context.Context, tx *sql.Tx, table string, width int, values []any) error {
	var statement strings.Builder
	statement.WriteString("INSERT INTO " + table + " VALUES ")
	for i := range values {
		separator := ", "
		if i == 0 {
			separator = "("
		} else if i%width == 0 {
			separator = "), ("
		}
		fmt.Fprintf(&statement, "%s$%d", separator, i+1)
	}
	statement.WriteString(") ON CONFLICT DO NOTHING")
	_, err := tx.ExecContext(ctx, statement.String(), values...)
	return err
}
