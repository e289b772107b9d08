package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"time"
)

// keptChanges is how many of a pool's changes stay for `muster watch`.
const keptChanges = 64

// Change is a change on its way from the router that was asked to the leader,
// and its progress on the way back.
type Change struct {
	ID, Pool string
	// Term is the one in which a leader last claimed it, or zero.
	Term int64
	// Age is the time since it was asked for.
	Age time.Duration
	// Request is stored with its secrets sealed, and is dropped once the change is done or has expired.
	Request json.RawMessage
	// View is what those who follow it are shown.
	View View
	// Abort says who has asked for its end, if anyone.
	Abort string
}

// View is a change as JSON. A redaction replaces Full with Bare, which must
// hold none of the operator's words; Bare is not read back.
type View struct{ Full, Bare json.RawMessage }

// AddChange files a change from its ID, Pool, Request and View.
func (s *Store) AddChange(ctx context.Context, c Change) error {
	// This comes first so that a frozen database is never sent the change, which
	// it would file on waking, after the asker was told that nothing was changed.
	_, err := s.touch(ctx, `DELETE FROM changes WHERE id IN
		(SELECT id FROM changes WHERE pool = $1 AND (done <> 0 OR term = 0) ORDER BY asked DESC OFFSET $2)`, c.Pool, keptChanges)
	var request string
	if err == nil {
		request, err = s.seal(ctx, c.Request)
	}
	if err == nil {
		_, err = s.touch(ctx, `INSERT INTO changes VALUES ($1, $2, 0, `+clock+`, 0, $3, $4, $5, '')`,
			c.ID, c.Pool, request, string(c.View.Full), string(c.View.Bare))
	}
	if err != nil {
		return fmt.Errorf("file the change: %w", err)
	}
	return nil
}

// ClaimChange makes a change the term's to carry out. One that no leader has
// claimed within patience can never be claimed.
func (s *Store) ClaimChange(ctx context.Context, term Term, id string, patience time.Duration) (bool, error) {
	claimed, err := s.touch(ctx, `UPDATE changes SET term = $2 WHERE id = $3 AND pool = $1 AND done = 0
		AND (term <> 0 OR asked > `+clock+` - $4) AND EXISTS (SELECT 1 FROM leaders WHERE `+inTerm+`)`,
		term.Pool, term.Number, id, patience.Microseconds())
	if err != nil {
		return false, fmt.Errorf("claim change %s: %w", id, err)
	}
	return claimed, nil
}

// ShowChange replaces the view of a change that the term has claimed.
func (s *Store) ShowChange(ctx context.Context, term Term, id string, view View, done bool) error {
	return s.fenced(ctx, term, "show a change", `UPDATE changes SET shown = $4, bare = $6, done = $5::boolean::int,
		request = CASE WHEN $5 THEN '{}' ELSE request END WHERE pool = $1 AND term = $2 AND id = $3`, id, string(view.Full), done, string(view.Bare))
}

// ExpireChanges ends the changes, of all pools, that no leader has claimed
// within patience, and keeps only their bare views.
func (s *Store) ExpireChanges(ctx context.Context, patience time.Duration) error {
	_, err := s.touch(ctx, `UPDATE changes SET done = 1, request = '{}', `+makeBare+` WHERE term = 0 AND done = 0 AND asked < `+clock+` - $1`,
		patience.Microseconds())
	if err != nil {
		return fmt.Errorf("drop the changes that no leader took: %w", err)
	}
	return nil
}

// makeBare assigns to a change what may outlast a redaction.
const makeBare = `shown = bare, aborted = ''`

// AbortChange asks for a change's end. The first reason given stands.
func (s *Store) AbortChange(ctx context.Context, id, reason string) error {
	if _, err := s.touch(ctx, `UPDATE changes SET aborted = $2 WHERE id = $1 AND aborted = '' AND done = 0`, id, reason); err != nil {
		return fmt.Errorf("abort change %s: %w", id, err)
	}
	return nil
}

// Change returns one change, or ErrNotFound.
func (s *Store) Change(ctx context.Context, id string) (Change, error) {
	found, err := s.changes(ctx, "id = $1", id)
	if err != nil {
		return Change{}, err
	} else if len(found) == 0 {
		return Change{}, ErrNotFound
	}
	return found[0], nil
}

// Changes returns the changes that are kept, of all pools, oldest first.
func (s *Store) Changes(ctx context.Context) ([]Change, error) { return s.changes(ctx, "true") }

// OpenChanges returns a pool's changes that are not done and can still be claimed, oldest first.
func (s *Store) OpenChanges(ctx context.Context, pool string, patience time.Duration) ([]Change, error) {
	return s.changes(ctx, "pool = $1 AND done = 0 AND (term <> 0 OR asked > "+clock+" - $2)", pool, patience.Microseconds())
}

func (s *Store) changes(ctx context.Context, where string, args ...any) ([]Change, error) {
	found, err := collect(ctx, s.db, func(rows *sql.Rows) (c Change, err error) {
		var micros int64
		var request, view string
		err = rows.Scan(&c.ID, &c.Pool, &c.Term, &micros, &request, &view, &c.Abort)
		c.Age, c.Request, c.View.Full = time.Duration(micros)*time.Microsecond, json.RawMessage(request), json.RawMessage(view)
		return c, err
	}, `SELECT id, pool, term, `+clock+` - asked, request, shown, aborted FROM changes WHERE `+where+` ORDER BY asked`, args...)
	if err != nil {
		return nil, fmt.Errorf("read the changes: %w", err)
	}
	for i, c := range found {
		found[i].Request = s.unseal(ctx, string(c.Request))
	}
	return found, nil
}
