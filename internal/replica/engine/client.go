package engine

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
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/replica/sim"
	"muster/internal/traffic/h1/resend"
	"muster/internal/traffic/wire"
)

// Errors that waiting does not mend. ErrKey and ErrModel come wrapped with
// their cause and fix, and count as bad input (invalid.Is).
var (
	ErrKey         = errors.New("the engine refused muster's key")
	ErrModel       = errors.New("cannot choose a model")
	ErrNoMetrics   = errors.New("the engine shows no load metrics")
	ErrNoTokenizer = errors.New("the engine has no tokenizer route")
)

// maxReplyBytes bounds what is read of any one reply.
const maxReplyBytes = 32 << 20

// Options says how to reach an engine.
type Options struct {
	Key   string // sent as a bearer token
	Model string // needed only when the engine lists several
	TLS   *tls.Config
	// Command, if set, returns the command that started the engine, or nil.
	Command func() []string
	// Renewed, once it holds credentials, replaces Key and TLS, also in clients that exist.
	Renewed *atomic.Pointer[Credentials]
}

// Credentials are the parts of Options that can be renewed.
type Credentials struct {
	Key string
	TLS *tls.Config
}

// Now returns the options with the credentials of this moment, which they then keep.
func (o Options) Now() Options {
	if o.Renewed != nil {
		if renewed := o.Renewed.Load(); renewed != nil {
			o.Key, o.TLS = renewed.Key, renewed.TLS
		}
	}
	o.Renewed = nil
	return o
}

// Client asks one replica about itself. It is safe for concurrent use. Calls
// have no deadline but their context's. A refusal by the engine wraps a
// *wire.Error, and a failed connection wraps the error from the network.
type Client struct {
	base    string
	options Options
	http    *http.Client

	mu         sync.Mutex
	identity   Identity
	generation *route   // what Generate has found to work
	loading    *loading // Ollama's, while under way
	slots      slotWatch
}

// NewClient returns a client for the engine at baseURL, with or without /v1.
func NewClient(baseURL string, options Options) *Client {
	return &Client{
		base:    strings.TrimSuffix(strings.TrimRight(baseURL, "/"), "/v1"),
		options: options,
		http: &http.Client{
			Transport: resend.Transport{Transport: &http.Transport{
				DialContext: (&net.Dialer{}).DialContext,
				DialTLSContext: func(ctx context.Context, network, address string) (net.Conn, error) {
					return (&tls.Dialer{Config: options.Now().TLS}).DialContext(ctx, network, address)
				},
				IdleConnTimeout: 3 * time.Second, // engines close theirs at 5 s
			}},
			// The key goes to the replica and nowhere else.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// Close releases the client's connections. Call it after the other calls return.
func (c *Client) Close() {
	c.mu.Lock()
	l := c.loading
	c.mu.Unlock()
	if l != nil {
		l.cancel()
		<-l.done
	}
	c.http.CloseIdleConnections()
}

// Identity is the result of the last Identify that succeeded, or zero.
func (c *Client) Identity() Identity {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.identity
}

// identified is Identity, asking the engine first if nobody has yet.
func (c *Client) identified(ctx context.Context) (Identity, error) {
	if id := c.Identity(); id.Kind != "" {
		return id, nil
	}
	return c.Identify(ctx)
}

// send makes one request and returns a 2xx response, whose body the caller
// closes. Any other status is an error; see statusOf.
func (c *Client) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, invalid.Errorf("%q is not a replica's URL; write it like http://127.0.0.1:8000", secret.MaskURL(c.base))
	}
	request.Header.Set("User-Agent", sim.ProbeAgent)
	if body != nil {
		request.Header.Set("Content-Type", contentType(body))
	}
	if key := c.options.Now().Key; key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // without the URL, which may hold a password
	}
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	}
	if response.StatusCode/100 == 2 {
		return response, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10)) // the status alone is enough
	return nil, c.refusal(method+" "+path, wire.ReadError(response.StatusCode, text))
}

func (c *Client) refusal(call string, reply *wire.Error) error {
	if key := c.options.Now().Key; key != "" {
		reply.Message = strings.ReplaceAll(reply.Message, key, "***")
	}
	reply.Message = printable.Line(reply.Message)
	err := fmt.Errorf("%s answered %d: %w", call, reply.Status, reply)
	if reply.Status != http.StatusUnauthorized && reply.Status != http.StatusForbidden {
		return err
	}
	fix := "check that --engine-key-env or --engine-key-file holds the key that the engine was started with"
	if c.options.Key == "" {
		fix = "none was given, so name it with --engine-key-env or --engine-key-file"
	}
	if reply.Status == http.StatusForbidden {
		fix += " (Ollama also answers 403 to a host name that OLLAMA_HOST does not cover)"
	}
	return invalid.Errorf("%w (%w); %s", ErrKey, err, fix)
}

// fetch is send with the reply read whole.
func (c *Client) fetch(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	response, err := c.send(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes+1))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s %s: read the reply: %w", method, path, err)
	case len(reply) > maxReplyBytes:
		return nil, fmt.Errorf("%s %s: the reply is over %d MB", method, path, maxReplyBytes>>20)
	}
	return reply, nil
}

// get fetches a JSON document. A reply that is not JSON has no fields.
func (c *Client) get(ctx context.Context, path string) (gjson.Result, error) {
	reply, err := c.fetch(ctx, http.MethodGet, path, nil)
	return parse(reply), err
}

// post sends body, a value that encodes as JSON, and fetches the reply.
func (c *Client) post(ctx context.Context, path string, body any) (gjson.Result, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return gjson.Result{}, fmt.Errorf("encode the request for %s: %w", path, err)
	}
	reply, err := c.fetch(ctx, http.MethodPost, path, encoded)
	return parse(reply), err
}

func parse(reply []byte) gjson.Result {
	if !json.Valid(reply) { // unlike gjson's, this check bounds nesting
		return gjson.Result{}
	}
	return gjson.ParseBytes(reply)
}

// statusOf is the HTTP status with which the engine refused, or 0.
func statusOf(err error) int {
	if reply, ok := errors.AsType[*wire.Error](err); ok {
		return reply.Status
	}
	return 0
}

// refused reports whether err is an answer that asking again would not change.
func refused(err error) bool {
	status := statusOf(err)
	return absent(err) || status > 0 && status < 500 && status != http.StatusRequestTimeout && status != http.StatusTooManyRequests
}

// quoted is text as a JSON string.
func quoted(text string) []byte {
	encoded, _ := json.Marshal(text) // a string always encodes
	return encoded
}

// absent reports whether err means that the engine has no such route.
func absent(err error) bool {
	status := statusOf(err)
	return status == http.StatusNotFound || status == http.StatusMethodNotAllowed || status == http.StatusNotImplemented
}
