package api

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/step/route/keys"
)

// By says who a caller claims to be, and why it acts.
type By struct {
	As  string `json:"as,omitempty"`
	Why string `json:"why,omitempty"`
}

// NoteRequest adds a note to the thread.
type NoteRequest struct {
	By
	store.Note
}

// Add appends the note. Its pool may be any that is configured or has entries,
// and need not be named for a reply, or where only one is configured.
func (r NoteRequest) Add(ctx context.Context, s *store.Store, cfg *config.Config, by store.Actor) (store.Entry, error) {
	recorded, err := s.Pools(ctx)
	if err != nil {
		return store.Entry{}, err
	}
	if r.ReplyTo == 0 && !slices.Contains(recorded, r.Pool) {
		p, err := cfg.Pool(r.Pool)
		if err != nil {
			return store.Entry{}, err
		}
		r.Pool = p.Name
	}
	return s.AddNote(ctx, by, r.Why, r.Note)
}

// TokenRequest creates a token.
type TokenRequest struct {
	By
	keys.Grant
}

// TokenList is the reply of /api/tokens, oldest first.
type TokenList struct {
	Tokens []store.Token `json:"tokens"`
}

// Link signs one browser in, once. Path follows the admin port's URL.
type Link struct {
	Path string `json:"path"`
}

// AddNote appends a note and returns its entry.
func (c *Client) AddNote(ctx context.Context, req NoteRequest) (store.Entry, error) {
	return Call[store.Entry](ctx, c, http.MethodPost, "/api/notes", req)
}

// Redact empties an entry, and returns the entry that records it.
func (c *Client) Redact(ctx context.Context, by By, id int64) (store.Entry, error) {
	return Call[store.Entry](ctx, c, http.MethodPost, fmt.Sprintf("/api/thread/%d/redact", id), by)
}

// Tokens lists every token, the expired and revoked too.
func (c *Client) Tokens(ctx context.Context) ([]store.Token, error) {
	list, err := Call[TokenList](ctx, c, http.MethodGet, "/api/tokens", nil)
	return list.Tokens, err
}

// CreateToken returns a token that is already in force.
func (c *Client) CreateToken(ctx context.Context, req TokenRequest) (keys.Issued, error) {
	return Call[keys.Issued](ctx, c, http.MethodPost, "/api/tokens", req)
}

// RevokeToken returns once the token is refused.
func (c *Client) RevokeToken(ctx context.Context, by By, name string) (store.Token, error) {
	return Call[store.Token](ctx, c, http.MethodPost, "/api/tokens/"+url.PathEscape(name)+"/revoke", by)
}

// SignInLink returns a link that signs a browser in with the client's credential.
func (c *Client) SignInLink(ctx context.Context, by By) (string, error) {
	link, err := Call[Link](ctx, c, http.MethodPost, "/api/links", by)
	return c.base + link.Path, err
}

// Backup copies a backup of the store to w.
func (c *Client) Backup(ctx context.Context, w io.Writer) error {
	file, err := c.Open(ctx, http.MethodGet, "/api/backup", nil)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(w, file); err != nil {
		return fmt.Errorf("copy the backup: %w", err)
	}
	return nil
}

// Restore sends a backup to be restored, and returns the entry that records it.
func (c *Client) Restore(ctx context.Context, by By, backup io.Reader) (store.Entry, error) {
	query := url.Values{"as": {by.As}, "why": {by.Why}}
	return Call[store.Entry](ctx, c, http.MethodPost, "/api/restore?"+query.Encode(), backup)
}
