package responses

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"muster/internal/record/store"
	"muster/internal/traffic/wire"
)

// The paths of a stored response.
const (
	Path      = wire.ResponsesPath + "/{id}"
	InputPath = Path + "/input_items"
)

// storeTimeout is how long a request waits for the store, to read or to write.
const storeTimeout = 15 * time.Second

// Match returns the id in a path, and the path with "{id}" in its place.
func Match(path string) (pattern, id string) {
	rest, ok := strings.CutPrefix(path, wire.ResponsesPath+"/")
	id, _, _ = strings.Cut(rest, "/")
	if !ok || id == "" || id == "compact" || id == "input_tokens" { // OpenAI's other routes
		return "", ""
	}
	return Path + rest[len(id):], id
}

// A Visit is one request's use of the store.
type Visit struct {
	// Store may be nil, and then keeps nothing.
	Store *store.Store
	// Owner is the caller's key, which sees no other's responses.
	Owner, RequestID string
	// Reserve is told of the bytes that are loaded, and reports whether they fit in memory.
	Reserve func(bytes int64) bool
}

func (v *Visit) reserve(bytes int64) error {
	if !v.Reserve(bytes) {
		return wire.Errorf(http.StatusServiceUnavailable, "out_of_memory", "the router holds as many conversations as it may; try again shortly")
	}
	return nil
}

func (v *Visit) couldExist(id string) bool {
	return v.Store != nil && wire.IsResponseID(id)
}

func (v *Visit) response(ctx context.Context, id string) (store.Response, error) {
	if !v.couldExist(id) {
		return store.Response{}, store.ErrNotFound
	}
	return v.Store.Response(ctx, v.Owner, id)
}

func (v *Visit) conversation(ctx context.Context, id string) ([]wire.Turn, error) {
	last, err := v.response(ctx, id)
	if err == nil {
		err = v.reserve(last.ContextBytes)
	}
	stored := []store.Response{last}
	if err == nil && last.Previous != "" {
		stored, err = v.Store.Conversation(ctx, v.Owner, id)
	}
	turns := make([]wire.Turn, len(stored))
	for i, response := range stored {
		turns[i] = turnOf(response)
	}
	return turns, err
}

func turnOf(r store.Response) wire.Turn { return wire.Turn{ID: r.ID, Input: r.Input, Output: r.Output} }

// noResponse reads the same whether or not another key has that response.
func noResponse(id string) *wire.Error {
	return wire.Errorf(http.StatusNotFound, "response_not_found", "this key has no response %.100q: it was not stored, was deleted, or has expired", id)
}

// storeFailed tells the operator the cause, which can name the store's address.
func (v *Visit) storeFailed(err error, what string) *wire.Error {
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e
	}
	if !errors.Is(err, context.Canceled) {
		slog.Warn("the store failed a Responses request", "request_id", v.RequestID, "error", err)
	}
	return wire.Errorf(http.StatusServiceUnavailable, "store_failed", "muster's store failed, and %s; try again shortly", what)
}

// Answer shows or deletes the response that a request's path names, or lists its input.
func (v *Visit) Answer(request *http.Request) (string, *wire.Error) {
	ctx, cancel := context.WithTimeout(request.Context(), storeTimeout)
	defer cancel()
	pattern, id := Match(request.URL.Path)
	var body string
	var err error
	switch query := request.URL.Query(); {
	case pattern == InputPath:
		body, err = v.listInput(ctx, id, query)
	case request.Method == http.MethodDelete:
		if body, err = fmt.Sprintf(`{"id":%q,"object":"response","deleted":true}`, id), store.ErrNotFound; v.couldExist(id) {
			err = v.Store.DeleteResponse(ctx, v.Owner, id)
		}
	case query.Get("stream") == "true":
		return "", wire.Errorf(http.StatusBadRequest, "pins_replica", "only a background response can be streamed again, and muster makes none: leave stream out")
	default:
		var r store.Response
		r, err = v.response(ctx, id)
		body = turnOf(r).Response(r.Rest)
	}
	if errors.Is(err, store.ErrNotFound) {
		return "", noResponse(id)
	} else if err != nil {
		return "", v.storeFailed(err, "the response could not be reached")
	}
	return body, nil
}

func (v *Visit) listInput(ctx context.Context, id string, query url.Values) (string, error) {
	turns, err := v.conversation(ctx, id)
	if err != nil {
		return "", err
	}
	page, refusal := wire.ListInput(turns, query)
	if refusal != nil {
		return "", refusal
	}
	return page, nil
}
