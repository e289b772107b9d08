package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// ErrNoRoom reports a response that does not fit its pool's limit, even with
// every other response gone that may go for it.
var ErrNoRoom = errors.New("there is no room for it")

// Response is one turn of a client's conversation. It holds only what that turn
// added, so a conversation's size is linear in its length.
//
// A response that is deleted, expired or pushed out can no longer be read or
// followed. Its items stay for as long as a later response follows from it, and
// go with the last of those.
type Response struct {
	ID, Pool string
	// Owner is the id of the key that made it. No other finds it.
	Owner string
	// Previous is the response that it follows, if any.
	Previous string
	// Input and Output are its items, and Rest all else that the client got.
	Input, Output, Rest string
	// ContextBytes is the size of its items and of all before them. The store sets it.
	ContextBytes int64
}

// ResponseLimits bounds a pool's stored responses.
type ResponseLimits struct {
	Retention time.Duration
	Bytes     int64
}

// SQLite keeps the start of a row in a page with others, and leaves stray copies
// there when it moves rows about. A page of blanks before a response's text puts all
// of that on pages of its own, which are overwritten with zeros when it is deleted.
const blankBytes = 4096

var blanks = strings.Repeat(" ", blankBytes)

// padResponses rewrites format 1's responses with those blanks, which also clears their
// stray copies. It leaves a store so large that this would hold up the start, or fill the disk.
func padResponses(ctx context.Context, tx *sql.Tx) error {
	const mostBytes = 256 << 20
	var size int64
	if err := tx.QueryRowContext(ctx, "SELECT COALESCE(SUM(bytes + $1), 0) FROM responses", blankBytes).Scan(&size); err != nil || size > mostBytes {
		return err
	}
	_, err := tx.ExecContext(ctx, `CREATE TABLE unpadded AS SELECT * FROM responses;
		DELETE FROM responses;
		INSERT INTO responses SELECT id, pool, owner, previous, created, expires, bytes, context_bytes, '`+blanks+`' || rest, input, output FROM unpadded;
		DROP TABLE unpadded`)
	return err
}

// rowBytes stands for those, and a response's ids, times and index entries.
const rowBytes = blankBytes + 400

// writeResponses runs change in one transaction that no other writer of owner's
// responses overlaps. A conversation has one owner, so on PostgreSQL neither other
// keys nor the thread and the routers' leases wait for it.
func (s *Store) writeResponses(ctx context.Context, owner string, change func(*sql.Tx) error) error {
	select {
	case s.responseTurns <- struct{}{}:
		defer func() { <-s.responseTurns }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if !IsPostgres(s.location) { // SQLite has one writer at a time
		return s.write(ctx, change)
	}
	return s.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO response_owners VALUES ($1) "+lockOwners, owner); err != nil {
			return err
		}
		return change(tx)
	})
}

const lockOwners = "ON CONFLICT (owner) DO UPDATE SET owner = excluded.owner"

// PutResponse stores a response. Room is made from the oldest responses of the
// key that holds most of the pool's, so no key loses any while another holds more.
// It returns ErrNotFound if Previous has gone, and ErrNoRoom.
func (s *Store) PutResponse(ctx context.Context, r Response, limits ResponseLimits) error {
	var used, allowed int64
	err := s.writeResponses(ctx, r.Owner, func(tx *sql.Tx) error {
		var earlier int64
		if r.Previous != "" {
			row := tx.QueryRowContext(ctx, "SELECT context_bytes FROM responses WHERE id = $1 AND owner = $2", r.Previous, r.Owner)
			if err := orNotFound(row.Scan(&earlier)); err != nil {
				return err
			}
		}
		r.ContextBytes = earlier + int64(len(r.Input)+len(r.Output))
		if r.ContextBytes+int64(len(r.Rest))+rowBytes > limits.Bytes {
			return ErrNoRoom
		}
		before, err := responseBytes(ctx, tx, r.Pool)
		if err == nil {
			err = insertResponse(ctx, tx, r, limits.Retention)
		}
		if err == nil {
			allowed = max(limits.Bytes, before) // what is over a limit that was lowered is left to SweepResponses
			used, err = giveWay(ctx, tx, r.Pool, r.Owner, r.ID, allowed)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("store a response: %w", err)
	}
	if used > allowed {
		_ = s.shrink(ctx, r.Pool, r.ID, allowed) // the response is stored, and the next sweep tries again
	}
	return nil
}

func insertResponse(ctx context.Context, tx *sql.Tx, r Response, retention time.Duration) error {
	now, size := time.Now(), int64(len(r.Input)+len(r.Output)+len(r.Rest)+rowBytes)
	_, err := tx.ExecContext(ctx, "INSERT INTO responses VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)", r.ID, r.Pool, r.Owner, r.Previous,
		now.UnixMicro(), now.Add(retention).UnixMicro(), size, r.ContextBytes, blanks+r.Rest, r.Input, r.Output)
	if err != nil {
		return err
	}
	return addToShare(ctx, tx, r.Pool, r.Owner, size)
}

// readable selects the response $1 if the key $2 may read it at the time $3.
const readable = "FROM responses WHERE id = $1 AND owner = $2 AND expires > $3"

// Response returns one of owner's responses, or ErrNotFound.
func (s *Store) Response(ctx context.Context, owner, id string) (Response, error) {
	r := Response{ID: id, Owner: owner}
	row := s.db.QueryRowContext(ctx, "SELECT pool, previous, context_bytes, rest, input, output "+readable, id, owner, time.Now().UnixMicro())
	if err := orNotFound(row.Scan(&r.Pool, &r.Previous, &r.ContextBytes, &r.Rest, &r.Input, &r.Output)); err != nil {
		return Response{}, fmt.Errorf("read a response: %w", err)
	}
	r.Rest = strings.TrimPrefix(r.Rest, blanks)
	return r, nil
}

// Conversation returns the ids and items of the turns up to one of owner's
// responses, oldest first, or ErrNotFound.
func (s *Store) Conversation(ctx context.Context, owner, id string) ([]Response, error) {
	scan := func(rows *sql.Rows) (r Response, err error) {
		err = rows.Scan(&r.ID, &r.Input, &r.Output)
		return r, err
	}
	turns, err := collect(ctx, s.db, scan, `WITH RECURSIVE chain (id, previous, depth) AS (
			SELECT id, previous, 0 `+readable+`
			UNION ALL SELECT r.id, r.previous, chain.depth + 1 FROM chain JOIN responses r ON r.id = chain.previous)
		SELECT r.id, r.input, r.output FROM chain JOIN responses r ON r.id = chain.id ORDER BY chain.depth DESC`, id, owner, time.Now().UnixMicro())
	if err == nil && len(turns) == 0 {
		err = ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("read a conversation: %w", err)
	}
	return turns, nil
}

// DeleteResponse deletes one of owner's responses, or returns ErrNotFound.
func (s *Store) DeleteResponse(ctx context.Context, owner, id string) error {
	err := s.writeResponses(ctx, owner, func(tx *sql.Tx) error {
		if err := orNotFound(tx.QueryRowContext(ctx, "SELECT id "+readable, id, owner, time.Now().UnixMicro()).Scan(&id)); err != nil {
			return err
		}
		return retire(ctx, tx, id)
	})
	if err != nil {
		return fmt.Errorf("delete a response: %w", err)
	}
	_ = s.emptyLog(ctx) // the response is deleted, and the next sweep tries again
	return nil
}

func orNotFound(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return ErrNotFound
	}
	return err
}

// copyResponses adds the responses made before the target's thread began. It
// has known any later one, so if it lacks that, it was deleted.
func copyResponses(ctx context.Context, source, target *sql.Tx) error {
	var began int64
	if err := target.QueryRowContext(ctx, "SELECT COALESCE(MIN(at), 9223372036854775807) FROM entries").Scan(&began); err != nil {
		return err
	}
	if _, err := target.ExecContext(ctx, "INSERT INTO response_owners SELECT DISTINCT owner FROM response_shares WHERE TRUE "+lockOwners); err != nil {
		return err
	}
	if err := copyRows(ctx, source, target, "responses", "WHERE created < $1", began); err != nil {
		return fmt.Errorf("copy table responses: %w", err)
	}
	_, err := target.ExecContext(ctx, `INSERT INTO response_shares SELECT pool, owner, SUM(bytes) FROM responses WHERE TRUE GROUP BY pool, owner
		ON CONFLICT (pool, owner) DO UPDATE SET bytes = excluded.bytes`)
	return err
}
