package check

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"time"
)

// longestConversation bounds the turns that are sent again, so that a large
// pool's conversation still fits a small context.
const longestConversation = 4

func (r *run) carryConversation(ctx context.Context) {
	if r.skippedText() {
		return
	}
	r.carryChat(ctx)
	r.carryResponses(ctx)
	r.passUnlessFound("each replica took the next turn of one conversation, as chat and by previous_response_id")
}

// carryChat gives each replica one turn. Each must count more of a prompt than
// the one before, or it has dropped what was said elsewhere.
func (r *run) carryChat(ctx context.Context) {
	var said []message
	var before int64
	for turn, s := range r.serving {
		if turn%longestConversation == 0 {
			said, before = said[max(len(said)-2, 0):], 0
		}
		said = append(said, user(fmt.Sprintf("This is turn %d. Go on.", turn+1)))
		a, _, err := r.ask(ctx, s.Name, said...)
		if err != nil {
			r.findNoAnswer(s.Name, err)
			return
		}
		if a.promptTokens > 0 && a.promptTokens <= before {
			r.find(Failure, s.Name, fmt.Sprintf("read %d tokens of a conversation that had %d a turn earlier", a.promptTokens, before),
				"compare its chat template and context length with the others'")
		}
		said, before = append(said, message{Role: "assistant", Content: a.text}), a.promptTokens
	}
}

const (
	responsesPath = "/v1/responses"
	storeFix      = "see muster's own output for the store's error, and check --responses-bytes"
	// tidyTimeout is how long the check's responses have to be deleted, even once it is aborted.
	tidyTimeout = 20 * time.Second
)

// A response is a stored turn, and how many tokens it was made from.
type response struct {
	id     string
	tokens int64
}

// carryResponses is carryChat with only previous_response_id to go by. The first
// replica also takes the last turn, so that each has followed a stored one.
func (r *run) carryResponses(ctx context.Context) {
	var made []response
	defer func() { r.deleteResponses(ctx, made) }()
	for turn := range len(r.serving) + 1 {
		var previous response
		if turn%longestConversation != 0 {
			previous = made[turn-1]
		} else if turn > 0 {
			previous = made[0]
		}
		next, ok := r.follow(ctx, r.serving[turn%len(r.serving)].Name, previous, turn)
		if !ok {
			return
		}
		made = append(made, next)
	}
}

// follow asks a replica for the turn after previous, and reports whether one was stored.
func (r *run) follow(ctx context.Context, replica string, previous response, turn int) (response, bool) {
	body, _ := json.Marshal(struct { // strings and numbers always encode
		Model       string  `json:"model"`
		Input       string  `json:"input"`
		Previous    string  `json:"previous_response_id,omitempty"`
		MaxTokens   int     `json:"max_output_tokens"`
		Temperature float64 `json:"temperature"`
	}{Model: r.Model, Input: fmt.Sprintf("This is turn %d. Go on.", turn+1), Previous: previous.id, MaxTokens: answerTokens})
	got, err := r.through(http.MethodPost, responsesPath, replica, body).do(ctx, r.router)
	next := response{id: got.json.Get("id").Str, tokens: got.json.Get("usage.input_tokens").Int()}
	switch code := got.json.Get("error.code").Str; {
	case code == "store_failed" || code == "conversation_too_large" || code == "previous_response_not_found":
		r.find(Warning, "", "a Responses conversation could not be kept: "+err.Error(), storeFix)
	case err != nil:
		r.findNoAnswer(replica, fmt.Errorf("%s: %w", responsesPath, err))
	case !got.json.Get("store").Bool():
		r.find(Warning, "", "the router stores no Responses, so previous_response_id cannot be used", storeFix)
	case next.tokens > 0 && next.tokens <= previous.tokens:
		r.find(Failure, replica, fmt.Sprintf("read %d tokens of a Responses conversation that had %d a turn earlier", next.tokens, previous.tokens),
			"compare its chat template and context length with the others'")
		return next, true
	default:
		return next, true
	}
	return next, false
}

func (r *run) deleteResponses(ctx context.Context, made []response) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
	defer cancel()
	for _, m := range made {
		got, err := r.through(http.MethodDelete, responsesPath+"/"+url.PathEscape(m.id), "", nil).do(ctx, r.router)
		if err != nil && got.status != http.StatusNotFound {
			r.find(Warning, "", "the check's own responses could not be deleted, and will expire: "+err.Error(), storeFix)
			return
		}
	}
}
