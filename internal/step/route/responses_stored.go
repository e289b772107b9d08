package route

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"muster/internal/record/store"
	"muster/internal/traffic/wire"
)

const (
	responsePath   = responsesPath + "/{id}"
	inputItemsPath = responsePath + "/input_items"
	// storeTimeout is how long a request waits for the store, to read or to write.
	storeTimeout = 15 * time.Second
)

// responseRoute finds the route of a path that holds a response's id. The id is
// left in the request as the path value "id".
func responseRoute(request *http.Request) (r route, known bool) {
	rest, ok := strings.CutPrefix(request.URL.Path, responsesPath+"/")
	id, _, _ := strings.Cut(rest, "/")
	if !ok || id == "" || id == "compact" || id == "input_tokens" { // OpenAI's other routes
		return r, false
	}
	request.SetPathValue("id", id)
	path := responsePath + rest[len(id):]
	if r, known = routes[path]; path == responsePath && request.Method == http.MethodDelete {
		r.method, r.local = http.MethodDelete, (*exchange).deleteResponse
	}
	return r, known
}

// A responseReader reads one request's stored responses. What it loads of a
// conversation counts against the router's memory until it is closed.
type responseReader struct {
	*exchange
	ctx      context.Context
	cancel   context.CancelFunc
	reserved int64
}

func (x *exchange) newResponseReader() *responseReader {
	r := &responseReader{exchange: x}
	r.ctx, r.cancel = context.WithTimeout(x.request.Context(), storeTimeout)
	return r
}

func (r *responseReader) close() {
	r.cancel()
	r.router.memory.used.Add(-r.reserved)
}

func (r *responseReader) reserve(size int64) error {
	memory := &r.router.memory
	if r.reserved += size; memory.used.Add(size) > memory.limit {
		return failure(http.StatusServiceUnavailable, "out_of_memory", "the router holds as many conversations as it may; try again shortly")
	}
	return nil
}

func (r *responseReader) couldExist(id string) bool {
	return r.router.options.Store != nil && wire.IsResponseID(id)
}

func (r *responseReader) response(id string) (store.Response, error) {
	if !r.couldExist(id) {
		return store.Response{}, store.ErrNotFound
	}
	return r.router.options.Store.Response(r.ctx, r.caller.ID, id)
}

func (r *responseReader) conversation(id string) ([]wire.Turn, error) {
	last, err := r.response(id)
	if err == nil {
		err = r.reserve(last.ContextBytes)
	}
	stored := []store.Response{last}
	if err == nil && last.Previous != "" {
		stored, err = r.router.options.Store.Conversation(r.ctx, r.caller.ID, id)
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
	return failure(http.StatusNotFound, "response_not_found", "this key has no response %.100q: it was not stored, was deleted, or has expired", id)
}

// storeFailed tells the operator the cause, which can name the store's address.
func (x *exchange) storeFailed(err error, what string) *wire.Error {
	if e, ok := errors.AsType[*wire.Error](err); ok {
		return e
	}
	if !errors.Is(err, context.Canceled) {
		slog.Warn("the store failed a Responses request", "request_id", x.record.ID, "error", err)
	}
	return failure(http.StatusServiceUnavailable, "store_failed", "muster's store failed, and %s; try again shortly", what)
}

// answerFromStore serves a request about the response that the path names.
func (x *exchange) answerFromStore(answer func(reader *responseReader, id string) (string, error)) {
	if guard := x.router.options.Guard; guard != nil {
		caller, release, err := guard.Admit(clientKey(x.request.Header))
		defer release()
		if x.caller = caller; err != nil {
			x.refuse(x.denied(err))
			return
		}
	}
	reader, id := x.newResponseReader(), x.request.PathValue("id")
	defer reader.close()
	switch body, err := answer(reader, id); {
	case errors.Is(err, store.ErrNotFound):
		x.refuse(noResponse(id))
	case err != nil:
		x.refuse(x.storeFailed(err, "the response could not be reached"))
	default:
		x.sendJSON(http.StatusOK, []byte(body))
	}
}

func (x *exchange) showResponse() {
	x.answerFromStore(func(reader *responseReader, id string) (string, error) {
		if x.request.URL.Query().Get("stream") == "true" {
			return "", failure(http.StatusBadRequest, "pins_replica", "only a background response can be streamed again, and muster makes none: leave stream out")
		}
		r, err := reader.response(id)
		return turnOf(r).Response(r.Rest), err
	})
}

func (x *exchange) listInputItems() {
	x.answerFromStore(func(reader *responseReader, id string) (string, error) {
		turns, err := reader.conversation(id)
		if err != nil {
			return "", err
		}
		page, refusal := wire.ListInput(turns, x.request.URL.Query())
		if refusal != nil {
			return "", refusal
		}
		return page, nil
	})
}

func (x *exchange) deleteResponse() {
	x.answerFromStore(func(reader *responseReader, id string) (string, error) {
		if !reader.couldExist(id) {
			return "", store.ErrNotFound
		}
		return fmt.Sprintf(`{"id":%q,"object":"response","deleted":true}`, id), x.router.options.Store.DeleteResponse(reader.ctx, x.caller.ID, id)
	})
}
