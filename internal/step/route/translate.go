package route

import (
	"net/http"
	"strings"

	"muster/internal/replica/pool"
	"muster/internal/traffic/wire"
)

// askEitherWay is do for a call that can go over chat, as it must if the engine
// turns out to lack the route.
func (a *attempt) askEitherWay() outcome {
	if a.resumed {
		return a.do()
	}
	routes := a.lease.Identity().Kind.Routes()
	for {
		if refusal := a.translatable.Choose(routes, a.engine(a.lease).Continuation); refusal != nil {
			return outcome{ending: pool.Rejected, failure: refusal}
		}
		a.head = head{}
		o := a.do()
		absent := a.head.status == http.StatusNotFound || a.head.status == http.StatusMethodNotAllowed || a.head.status == http.StatusNotImplemented
		if !absent || a.translatable.OverChat() {
			return o
		}
		routes = routes.ChatOnly()
	}
}

// enginePath is the path and query that the replica is asked at.
func (a *attempt) enginePath() string {
	switch query := a.request.URL.RawQuery; {
	case a.overPath != "":
		return a.overPath
	case a.translatable != nil && a.translatable.OverChat():
		return wire.ChatPath
	case query != "":
		return a.record.Route + "?" + query
	}
	return a.record.Route
}

// reword replaces an engine's error that the route's clients could not read, or
// that says "not found" without saying what.
func (a *attempt) reword(o outcome, e *wire.Error) outcome {
	absent := e.Status == http.StatusNotFound || e.Status == http.StatusMethodNotAllowed
	if a.route.Optional && absent && !a.resumed && !strings.Contains(strings.ToLower(e.Message), "model") {
		return outcome{ending: pool.Rejected, failure: notServed(a.backend, a.record.Route)}
	}
	if checker, ok := a.route.Protocol.(wire.ErrorChecker); ok && !checker.ReadsError(a.reply.bytes) {
		o.held = false
	}
	return o
}

// tooLongToEdit ends an attempt whose reply cannot be held whole. That is no
// fault of the replica, and another would send the same.
func (a *attempt) tooLongToEdit(size int) outcome {
	e := wire.Errorf(http.StatusServiceUnavailable, "out_of_memory", "the router holds as many replies as it may; try again shortly")
	if limit := a.router.options.Limits.Reply; int64(size) > limit {
		e = wire.Errorf(http.StatusBadGateway, "reply_too_large", "the engine's reply is over the limit of %d bytes; ask for fewer tokens", limit)
		a.client.Header().Set("X-Should-Retry", "false")
	}
	return outcome{ending: pool.Rejected, failure: e}
}

// deliverTranslatable is deliver for a reply that muster may have written itself.
func (x *exchange) deliverTranslatable(o outcome) {
	if x.beforeEnd != nil {
		if o.held {
			x.noteUsage(o.usage)
		} else if x.streaming { // the last of the text need not wait
			_ = x.client.send(x.out) // the answer of a client that has left is whole all the same
			x.out = x.out[:0]
		}
		if refusal := x.beforeEnd(); refusal != nil {
			x.refuse(refusal)
			return
		}
	}
	if !o.held && !x.streaming { // an answer with no output
		x.streaming = true
		x.commit(x.head.status, x.head.fields)
	}
	x.deliver(o)
}
