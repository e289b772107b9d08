package route

import (
	"net/http"
	"strings"

	"muster/internal/replica/pool"
	"muster/internal/traffic/wire"
)

// optionalPost is a route that only some engines serve. Versions and builds
// differ, so the engine is asked, and no table decides for it.
func optionalPost(protocol wire.Protocol) route {
	return route{method: http.MethodPost, protocol: protocol, optional: true}
}

// likelyProtocol shapes the error for a path that muster does not serve.
func likelyProtocol(path string) wire.Protocol {
	switch {
	case strings.HasPrefix(path, "/api/"):
		return wire.OllamaShow
	case strings.HasPrefix(path, "/v1/messages/"):
		return wire.Messages
	}
	return wire.Chat
}

// reword replaces an engine's error that the route's clients could not read, or
// that says "not found" without saying what.
func (a *attempt) reword(o outcome, e *wire.Error) outcome {
	absent := e.Status == http.StatusNotFound || e.Status == http.StatusMethodNotAllowed
	if a.route.optional && absent && !a.resumed && !strings.Contains(strings.ToLower(e.Message), "model") {
		return outcome{ending: pool.Rejected, failure: notServed(a.backend, a.record.Route)}
	}
	if checker, ok := a.route.protocol.(wire.ErrorChecker); ok && !checker.ReadsError(a.reply.bytes) {
		o.held = false
	}
	return o
}

// notServed is a 404 and not a 501, which the SDKs would send again.
func notServed(b *backend, path string) *wire.Error {
	id, _ := b.Pool.Identity()
	return failure(http.StatusNotFound, "route_not_served",
		"the engine of pool %s (%s) does not serve %s for this model, and muster does not translate it; use a route that the engine has, such as /v1/chat/completions",
		b.Pool.Name(), id.Kind, path)
}
