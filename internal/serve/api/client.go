package api

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/step/drain"
)

const (
	// LongPoll is the longest that the server holds a call that follows a change.
	LongPoll = 20 * time.Second

	maxReply = 256 << 20
	// A follower outlasts this many failed calls in a row, retryPause apart.
	followRetries = 5
	retryPause    = 400 * time.Millisecond
)

// Client calls one server's admin API.
type Client struct {
	base, token string
	http        *http.Client
	// dir is the state folder in which the server was found, if it was.
	dir string
}

// NewClient returns a client of the admin port at baseURL. trust may be nil.
func NewClient(baseURL, token string, trust *tls.Config) *Client {
	return &Client{base: strings.TrimRight(baseURL, "/"), token: token, http: &http.Client{
		Transport: &http.Transport{
			Proxy:                 http.ProxyFromEnvironment, // never for loopback
			DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
			TLSClientConfig:       trust,
			TLSHandshakeTimeout:   10 * time.Second,
			ResponseHeaderTimeout: 2 * time.Minute,
			DisableKeepAlives:     true, // calls are few, and this leaves nothing to close
		},
		// The API has no redirects, and the token goes nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Client returns a client of an announced server.
func (s Server) Client(token string) *Client {
	c := NewClient(s.AdminURL, token, Trusting(s.Certificate))
	c.dir = s.dir
	return c
}

// PinnedName asks a port for the certificate that it started with, so that a
// renewal does not lock out those who trust exactly that one.
const PinnedName = "pinned.muster.invalid"

// Trusting accepts these certificates, given in DER, and no other.
func Trusting(certificates ...[]byte) *tls.Config {
	return &tls.Config{
		ServerName:         PinnedName,
		InsecureSkipVerify: true, // the check below is stricter than the one skipped
		VerifyConnection: func(state tls.ConnectionState) error {
			if !slices.ContainsFunc(certificates, func(der []byte) bool { return bytes.Equal(state.PeerCertificates[0].Raw, der) }) {
				return errors.New("its certificate is not the one that the server announced")
			}
			return nil
		},
	}
}

// URL is the admin port's.
func (c *Client) URL() string { return c.base }

// Error is the server's refusal of a call. With status 400 it is also invalid.Errorf.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Open makes a call and returns the reply's body, which the caller closes.
// path may hold a query, and body is sent as JSON unless it is nil or an io.Reader.
func (c *Client) Open(ctx context.Context, method, path string, body any) (io.ReadCloser, error) {
	var encoded bytes.Buffer
	content, isRaw := body.(io.Reader)
	if !isRaw {
		content = &encoded
	}
	if body != nil && !isRaw {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, fmt.Errorf("write the request as JSON: %w", err)
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+path, content)
	if err != nil {
		return nil, invalid.Errorf("cannot call the admin port: %w", err)
	}
	req.Header.Set("Authorization", "Bearer "+c.token)
	req.Header.Set("Accept", "application/json")
	req.Header.Set("Content-Type", "application/json")
	resp, err := c.http.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err // without the method and the URL
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case untrusted:
		return nil, fmt.Errorf("cannot trust the admin port at %s: %w; use a name that its certificate holds, and name its authority's PEM file in MUSTER_CA", c.base, err)
	case err != nil:
		return nil, fmt.Errorf("cannot reach the admin port at %s: %w; check that the server is running", c.base, err)
	case resp.StatusCode/100 == 2:
		return resp.Body, nil
	}
	defer resp.Body.Close()
	refusal := &Error{Status: resp.StatusCode}
	if json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %s, and not as muster's admin port does; check the scheme, and that it is not the listen port", c.base, resp.Status)
	}
	if resp.StatusCode == http.StatusBadRequest {
		return nil, invalid.Errorf("%w", refusal)
	}
	return nil, refusal
}

// Call is Open for a route that answers with JSON.
func Call[Reply any](ctx context.Context, c *Client, method, path string, body any) (Reply, error) {
	var reply Reply
	stream, err := c.Open(ctx, method, path, body)
	if err != nil {
		return reply, err
	}
	defer stream.Close()
	if err := json.NewDecoder(io.LimitReader(stream, maxReply)).Decode(&reply); err != nil {
		return reply, fmt.Errorf("read the reply of %s, which should be muster's admin port: %w", c.base, err)
	}
	return reply, nil
}

func inPool(path, pool string) string { return path + "?pool=" + url.QueryEscape(pool) }

// Status returns one pool's status, or with no name that of every pool that
// the token may see.
func (c *Client) Status(ctx context.Context, pool string) (Status, error) {
	return Call[Status](ctx, c, http.MethodGet, inPool("/api/status", pool), nil)
}

// Config returns the settings in force.
func (c *Client) Config(ctx context.Context, pool string) (config.InForce, error) {
	return Call[config.InForce](ctx, c, http.MethodGet, inPool("/api/config", pool), nil)
}

// Plan says what a deploy or a rollback would do, and does nothing.
func (c *Client) Plan(ctx context.Context, req change.Request) (drain.Plan, error) {
	return Call[drain.Plan](ctx, c, http.MethodPost, "/api/plan", req)
}

// Begin starts a change and returns at once.
func (c *Client) Begin(ctx context.Context, req change.Request) (change.View, error) {
	return Call[change.View](ctx, c, http.MethodPost, "/api/changes", req)
}

// Changes lists the changes under way and the last that ended, oldest first.
func (c *Client) Changes(ctx context.Context, pool string) ([]change.View, error) {
	list, err := Call[ChangeList](ctx, c, http.MethodGet, inPool("/api/changes", pool), nil)
	return list.Changes, err
}

// Abort asks a change to stop. It may take a while to undo itself; Follow it.
func (c *Client) Abort(ctx context.Context, id string, req AbortRequest) (change.View, error) {
	return Call[change.View](ctx, c, http.MethodPost, "/api/changes/"+url.PathEscape(id)+"/abort", req)
}

// Follow passes on a change's progress from line change.Next, and returns the
// change when it is done. Its error is about following, not about the change;
// with one, the change returned is the last seen, and can be followed again.
func (c *Client) Follow(ctx context.Context, view change.View, progress func(line string)) (change.View, error) {
	for failures := 0; ; {
		path := fmt.Sprintf("/api/changes/%s?after=%d", url.PathEscape(view.ID), view.Next)
		latest, err := Call[change.View](ctx, c, http.MethodGet, path, nil)
		if err == nil {
			for _, line := range latest.Progress {
				progress(line)
			}
			if view, failures = latest, 0; view.Done {
				return view, nil
			}
			continue
		}
		if refusal, ok := errors.AsType[*Error](err); ok && refusal.Status < 500 || failures == followRetries {
			return view, err
		}
		failures++
		if !pause.For(ctx, retryPause) {
			return view, ctx.Err()
		}
		if c.dir == "" {
			continue
		}
		// A restart may have moved the admin port, or renewed its certificate.
		if moved, err := Find(c.dir); err == nil {
			c = moved.Client(c.token)
		}
	}
}

// Logs copies the last lines of a replica's log to w (all that are kept, for
// 0), and with follow goes on until ctx ends.
func (c *Client) Logs(ctx context.Context, w io.Writer, pool, replica string, lines int, follow bool) error {
	path := inPool("/api/logs/"+url.PathEscape(replica), pool) + "&lines=" + strconv.Itoa(lines) + "&follow=" + strconv.FormatBool(follow)
	stream, err := c.Open(ctx, http.MethodGet, path, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	if _, err = io.Copy(w, stream); err != nil && ctx.Err() == nil {
		return fmt.Errorf("read the log of %s: %w", replica, err)
	}
	return nil
}
