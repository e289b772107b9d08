package route

import (
	"net/http"

	"muster/internal/step/route/responses"
)

// visit opens the store to the request. What it loads counts against the router's
// memory until unload.
func (x *exchange) visit() *responses.Visit {
	memory := &x.router.memory
	return &responses.Visit{Store: x.router.options.Store, Owner: x.caller.ID, RequestID: x.record.ID, Reserve: func(bytes int64) bool {
		x.loaded += bytes
		return memory.used.Add(bytes) <= memory.limit
	}}
}

func (x *exchange) unload() { x.router.memory.used.Add(-x.loaded) }

// runStored serves one turn of a conversation that the store holds.
func (x *exchange) runStored() {
	defer x.unload()
	limits := responses.Limits{Stored: x.backend.Responses, Body: x.router.options.Limits.Body}
	keep, refusal := x.visit().Begin(x.request.Context(), x.call, x.record.Pool, limits)
	if refusal != nil {
		x.refuse(refusal)
		return
	}
	x.beforeEnd = keep
	x.run(x.poolRequest())
}

func (x *exchange) answerFromStore() {
	release, admitted := x.admit()
	defer release()
	if !admitted {
		return
	}
	defer x.unload()
	if body, refusal := x.visit().Answer(x.request); refusal != nil {
		x.refuse(refusal)
	} else {
		x.sendJSON(http.StatusOK, []byte(body))
	}
}
