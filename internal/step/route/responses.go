package route

import (
	"context"
	"errors"
	"net/http"

	"muster/internal/record/store"
	"muster/internal/traffic/wire"
)

const responsesPath = "/v1/responses"

// respond serves one turn of a conversation. It holds no replica while it waits
// for the store, before the answer or after it.
func (x *exchange) respond() {
	call, limits := x.call.(*wire.ResponsesCall), x.backend.Responses
	call.Store = call.Store && x.router.options.Store != nil && limits.Retention > 0 && limits.Bytes > 0
	reader := x.newResponseReader()
	defer reader.close()
	if refusal := x.recall(call, reader); refusal != nil {
		x.refuse(refusal)
		return
	}
	request := x.poolRequest()
	request.BodyBytes += int(reader.reserved)
	if call.Store && call.MustStore && int64(request.Prompt.Bytes) > limits.Bytes {
		x.refuse(noRoom(limits))
		return
	}
	if call.Store {
		x.beforeEnd = func() *wire.Error {
			refusal := x.keep(call)
			if refusal == nil || call.MustStore {
				return refusal
			}
			call.NotStored() // storage was only the default, and the answer is worth more
			return nil
		}
	}
	x.run(request)
}

// recall gives a call what it names of earlier responses.
func (x *exchange) recall(call *wire.ResponsesCall, reader *responseReader) *wire.Error {
	var history, referred []wire.Turn
	if call.Previous != "" {
		var err error
		if history, err = reader.conversation(call.Previous); errors.Is(err, store.ErrNotFound) {
			e := noResponse(call.Previous)
			e.Status, e.Code, e.Param = http.StatusBadRequest, "previous_response_not_found", "previous_response_id"
			e.Message += "; send the whole conversation as input instead"
			return e
		} else if err != nil {
			return x.storeFailed(err, "the conversation could not be read")
		}
	}
	for _, id := range call.References() {
		r, err := reader.response(id)
		if err == nil {
			referred, err = append(referred, turnOf(r)), reader.reserve(int64(len(r.Output)))
		}
		if errors.Is(err, store.ErrNotFound) {
			break // SetContext names the item
		} else if err != nil {
			return x.storeFailed(err, "the items that the input refers to could not be read")
		}
	}
	return call.SetContext(history, referred, x.router.options.Limits.Body)
}

func (x *exchange) keep(call *wire.ResponsesCall) *wire.Error {
	// The client has the id and the text by now, and may use them even if it hangs up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(x.request.Context()), storeTimeout)
	defer cancel()
	put := func(previous string) error {
		turn, rest := call.Record(previous == "")
		return x.router.options.Store.PutResponse(ctx, store.Response{
			ID: turn.ID, Pool: x.record.Pool, Owner: x.caller.ID, Previous: previous, Input: turn.Input, Output: turn.Output, Rest: rest,
		}, x.backend.Responses)
	}
	err := put(call.Previous)
	if errors.Is(err, store.ErrNotFound) { // the earlier turns went while this one was being answered
		err = put("")
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNoRoom):
		return noRoom(x.backend.Responses)
	}
	return x.storeFailed(err, `the response could not be stored, so it is not complete ("store": false needs no store)`)
}

func noRoom(limits store.ResponseLimits) *wire.Error {
	e := wire.ConversationTooLarge(limits.Bytes, "responses-bytes")
	e.Message += `; "store": false is not limited`
	return e
}
