package check

import (
	"context"
	"fmt"
)

// longestConversation bounds the turns that are sent again, so that a large
// pool's conversation still fits a small context.
const longestConversation = 4

func (r *run) carryConversation(ctx context.Context) {
	if r.skippedText() {
		return
	}
	r.carryChat(ctx)
	r.passUnlessFound("each replica took the next turn of one conversation")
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
