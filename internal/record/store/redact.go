package store

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"muster/internal/base/invalid"
)

// Redact removes an entry's content for good, and appends the entry that says
// who did so and why. The header and the digests stay, so the chain and every
// head noted earlier still verify.
func (s *Store) Redact(ctx context.Context, by Actor, why string, id int64) (Entry, error) {
	if strings.TrimSpace(why) == "" {
		return Entry{}, invalid.Errorf("a redaction needs its reason; add --why, without repeating the secret")
	}
	target, err := s.Existing(ctx, id)
	if err != nil {
		return Entry{}, err
	}
	record, err := s.appendWith(ctx, redactionOf(target, by, why), func(tx *sql.Tx, record Entry) error {
		return erase(ctx, tx, id, record.ID)
	})
	if err != nil {
		return Entry{}, fmt.Errorf("redact entry %d: %w", id, err)
	}
	if err := s.dialect.purge(ctx, s.db); err != nil {
		return record, fmt.Errorf("entry %d is redacted, but its text may stay in the database's files until they are next rewritten: %w", id, err)
	}
	return record, nil
}

func redactionOf(target Entry, by Actor, why string) Entry {
	return Entry{
		Pool: target.Pool, Kind: KindRedaction, Actor: by, Why: why, RestsOn: []int64{target.ID},
		Summary: fmt.Sprintf("Redacted entry %d (%s).", target.ID, target.Kind),
	}
}

func erase(ctx context.Context, tx *sql.Tx, id, redaction int64) error {
	erased, err := collect(ctx, tx, scanOne[int64], `UPDATE entries SET redacted_by = $1, salt = '',
		declared = '', why = '', summary = '', data = '',
		public_declared = NULL, public_why = NULL, public_summary = NULL, public_data = NULL
		WHERE id = $2 AND redacted_by = 0 RETURNING id`, redaction, id)
	if err == nil && len(erased) == 0 {
		return invalid.Errorf("it is already redacted")
	}
	if err == nil { // A change's words repeat those of its entries, and nothing says which those are.
		_, err = tx.ExecContext(ctx, `UPDATE changes SET `+makeBare+` WHERE done <> 0`)
	}
	return err
}
