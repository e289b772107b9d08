package store

import (
	"context"
	"errors"
	"strings"

	"muster/internal/base/invalid"
)

// Note is a remark, or a reply to an entry.
type Note struct {
	// Pool defaults to that of the entry replied to.
	Pool    string `json:"pool,omitempty"`
	Text    string `json:"text"`
	ReplyTo int64  `json:"reply_to,omitempty"`
}

// AddNote appends a note. Nothing in the thread is edited, so this is also how
// an entry is corrected.
func (s *Store) AddNote(ctx context.Context, by Actor, why string, note Note) (Entry, error) {
	text := strings.TrimSpace(strings.ReplaceAll(note.Text, "\r\n", "\n"))
	if text == "" {
		return Entry{}, invalid.Errorf("the note is empty; say what the next operator should know")
	}
	if note.ReplyTo != 0 {
		answered, err := s.Existing(ctx, note.ReplyTo)
		if err != nil {
			return Entry{}, err
		}
		if note.Pool != "" && note.Pool != answered.Pool {
			return Entry{}, invalid.Errorf("entry %d is not in pool %s, and a reply goes in the pool of its entry", answered.ID, note.Pool)
		}
		note.Pool = answered.Pool
	}
	return s.Append(ctx, Entry{Pool: note.Pool, Kind: KindNote, Actor: by, Why: why, Summary: text, RestsOn: []int64{note.ReplyTo}})
}

// Existing is Get for an id that a person gave, where a wrong one is bad input.
func (t Thread) Existing(ctx context.Context, id int64) (Entry, error) {
	e, err := t.Get(ctx, id)
	if errors.Is(err, ErrNotFound) {
		return Entry{}, invalid.Errorf("the thread has no entry %d; `muster log` lists them", id)
	}
	return e, err
}
