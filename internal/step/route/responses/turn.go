// Package responses keeps the conversations of the Responses API, so that any
// replica can serve any turn. It holds no replica while it waits for the store.
package responses

import (
	"context"
	"errors"
	"net/http"

	"muster/internal/record/store"
	"muster/internal/traffic/wire"
)

// Limits is what a turn may take: the pool's room for stored responses, and the largest body.
type Limits struct {
	Stored store.ResponseLimits
	Body   int64
}

// Begin gives a call to wire.ResponsesPath its conversation. Unless keep is nil, call it
// with a whole answer before the client has its end; it may refuse the answer.
func (v *Visit) Begin(ctx context.Context, turn wire.Call, pool string, limits Limits) (keep func() *wire.Error, refusal *wire.Error) {
	call, room := turn.(*wire.ResponsesCall), limits.Stored
	call.Store = call.Store && v.Store != nil && room.Retention > 0 && room.Bytes > 0
	if refusal = v.recall(ctx, call, limits.Body); refusal != nil || !call.Store {
		return nil, refusal
	}
	size := 0
	for _, part := range call.Request().Prompt {
		size += len(part)
	}
	if call.MustStore && int64(size) > room.Bytes {
		return nil, noRoom(room)
	}
	return func() *wire.Error {
		refusal := v.keep(ctx, call, pool, room)
		if refusal == nil || call.MustStore {
			return refusal
		}
		call.NotStored() // storage was only the default, and the answer is worth more
		return nil
	}, nil
}

// recall gives a call what it names of earlier responses.
func (v *Visit) recall(ctx context.Context, call *wire.ResponsesCall, maxBody int64) *wire.Error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var history, referred []wire.Turn
	if call.Previous != "" {
		var err error
		if history, err = v.conversation(ctx, call.Previous); errors.Is(err, store.ErrNotFound) {
			e := noResponse(call.Previous)
			e.Status, e.Code, e.Param = http.StatusBadRequest, "previous_response_not_found", "previous_response_id"
			e.Message += "; send the whole conversation as input instead"
			return e
		} else if err != nil {
			return v.storeFailed(err, "the conversation could not be read")
		}
	}
	for _, id := range call.References() {
		r, err := v.response(ctx, id)
		if err == nil {
			referred, err = append(referred, turnOf(r)), v.reserve(int64(len(r.Output)))
		}
		if errors.Is(err, store.ErrNotFound) {
			break // SetContext names the item
		} else if err != nil {
			return v.storeFailed(err, "the items that the input refers to could not be read")
		}
	}
	return call.SetContext(history, referred, maxBody)
}

func (v *Visit) keep(ctx context.Context, call *wire.ResponsesCall, pool string, room store.ResponseLimits) *wire.Error {
	// The client has the id and the text by now, and may use them even if it hangs up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	put := func(previous string) error {
		turn, rest := call.Record(previous == "")
		return v.Store.PutResponse(ctx, store.Response{
			ID: turn.ID, Pool: pool, Owner: v.Owner, Previous: previous, Input: turn.Input, Output: turn.Output, Rest: rest,
		}, room)
	}
	err := put(call.Previous)
	if errors.Is(err, store.ErrNotFound) { // the earlier turns went while this one was being answered
		err = put("")
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrNoRoom):
		return noRoom(room)
	}
	return v.storeFailed(err, `the response could not be stored, so it is not complete ("store": false needs no store)`)
}

func noRoom(limits store.ResponseLimits) *wire.Error {
	e := wire.ConversationTooLarge(limits.Bytes, "responses-bytes")
	e.Message += `; "store": false is not limited`
	return e
}
