package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

// maxBody bounds the body of an API call or a form.
const maxBody = 1 << 20

// request is a request that has passed its route's checks.
type request struct {
	*http.Request
	// visitor is zero for a reader of the public thread.
	visitor keys.Visitor
	// pool is the ?pool= parameter, else the pool that the token is confined to,
	// else empty. The credential is good for it.
	pool string
}

// actor signs a change. declared is the name that the call gave, if any.
func (r *request) actor(declared string) store.Actor {
	return store.Actor{Credential: r.visitor.Name, Declared: cmp.Or(declared, r.visitor.Declared)}
}

// allow checks a further scope or pool that only the handler can know of.
func (r *request) allow(scope keys.Scope, pool string) error { return r.visitor.Allow(scope, pool) }

func (r *request) signedIn() bool { return r.visitor.ID != "" }

// wantsJSON reports whether a page was asked for as JSON.
func (r *request) wantsJSON() bool {
	return strings.HasPrefix(r.URL.Path, "/api/") || strings.HasSuffix(r.URL.Path, ".json") ||
		strings.HasPrefix(r.Header.Get("Accept"), "application/json")
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return fmt.Errorf("write the reply as JSON: %w", err)
	}
	send(w, status, "application/json", append(body, '\n'))
	return nil
}

func send(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has left cannot be told
}

// problem is the body of every error.
type problem struct {
	Error string `json:"error"`
}

// failure is an error with its own HTTP status.
type failure struct {
	error
	status int
}

func (f failure) Unwrap() error { return f.error }

func failf(status int, format string, args ...any) error {
	return failure{fmt.Errorf(format, args...), status}
}

var refusals = map[change.Reason]int{
	change.Unknown: http.StatusNotFound, change.Ended: http.StatusConflict,
	change.TooMany: http.StatusTooManyRequests, change.Unavailable: http.StatusServiceUnavailable,
}

func statusOf(err error) int {
	if f, ok := errors.AsType[failure](err); ok {
		return f.status
	}
	if refusal, ok := errors.AsType[change.Refusal](err); ok {
		return refusals[refusal.Reason]
	}
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return http.StatusRequestEntityTooLarge
	}
	switch {
	case errors.Is(err, keys.ErrUnauthorized):
		return http.StatusUnauthorized
	case errors.Is(err, keys.ErrForbidden):
		return http.StatusForbidden
	case errors.Is(err, store.ErrNotFound):
		return http.StatusNotFound
	case invalid.Is(err):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

// fail answers with an error: a page for a browser, else {"error": "..."}.
func (s *server) fail(w http.ResponseWriter, r *request, page bool, err error) {
	status, message := statusOf(err), secret.MaskText(err.Error())
	if status == http.StatusInternalServerError && !r.signedIn() {
		message = "the thread cannot be read now" // the cause could name a path or an address
	}
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="muster"`)
	}
	if page && !r.wantsJSON() {
		var shown pages.Page = pages.Problem{Status: status, Message: message}
		if status == http.StatusUnauthorized {
			shown = signInPage(r, err)
		}
		if s.show(w, r, status, shown) == nil {
			return
		}
	}
	_ = writeJSON(w, status, problem{message}) // a string always encodes
}

// show answers with a page, or with its JSON if that was asked for.
func (s *server) show(w http.ResponseWriter, r *request, status int, page pages.Page) error {
	if r.wantsJSON() {
		return writeJSON(w, status, page)
	}
	html, err := pages.Render(page, pages.Viewer{Visitor: r.visitor, PublicThread: s.PublicThread})
	if err != nil {
		return err
	}
	send(w, status, "text/html; charset=utf-8", html)
	return nil
}
