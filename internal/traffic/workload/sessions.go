package workload

import "time"

// Sessions is a trace of conversations in which each turn waits for the answer
// to the last, as an agent's do. Sessions share no clock.
type Sessions struct {
	// Name is the base name of the file or folder.
	Name     string
	Sessions []Session
	// Notes are sentences for the operator on what was assumed or left out.
	Notes []string
}

// Session is one conversation, with at least one turn.
type Session struct {
	ID string
	// BlockTokens is the length of the blocks that its turns name.
	BlockTokens int
	// SystemTokens is the length of the tools and system prompt that open it.
	SystemTokens int
	Turns        []Turn
}

// Turn is one request of a session.
type Turn struct {
	// Pause is the time from the end of the previous answer to this request.
	Pause                     time.Duration
	InputTokens, OutputTokens int
	Stream                    bool
	// CalledTool says that the answer ended in a tool call.
	CalledTool bool
	// Blocks names the prompt's leading blocks. Two prompts of one session, its
	// subagents' included, share a prefix as far as their ids agree.
	Blocks []BlockRun
	// Subagents ran side by side during Pause, and took SubagentTime of it.
	Subagents    [][]Turn
	SubagentTime time.Duration
}

// BlockRun is Count blocks whose ids count up from First.
type BlockRun struct {
	First uint64
	Count int
}

// Within returns the sessions as a model with this context would see them: each
// ends before its first longer prompt, and one with no turn left is dropped.
// Pauses are cut to longestPause. A limit of zero is no limit.
func Within(sessions []Session, contextTokens int, longestPause time.Duration) []Session {
	var kept []Session
	for _, s := range sessions {
		if s.Turns = turnsWithin(s.Turns, contextTokens, longestPause); len(s.Turns) > 0 {
			kept = append(kept, s)
		}
	}
	return kept
}

func turnsWithin(turns []Turn, contextTokens int, longestPause time.Duration) (kept []Turn) {
	for _, t := range turns {
		if contextTokens > 0 && t.InputTokens > contextTokens {
			break
		}
		if longestPause > 0 && t.Pause > longestPause {
			own := min(t.Pause-t.SubagentTime, longestPause)
			t.Pause, t.SubagentTime = longestPause, longestPause-own
		}
		subagents := t.Subagents
		t.Subagents = nil
		for _, sub := range subagents {
			if sub = turnsWithin(sub, contextTokens, longestPause); len(sub) > 0 {
				t.Subagents = append(t.Subagents, sub)
			}
		}
		kept = append(kept, t)
	}
	return kept
}

// AppendBlocks appends one id for each whole block of blockTokens in a turn's
// prompt. An id stands for its block and all before it. Each playing of a
// session takes its own salt, so that it shares nothing with another but the
// first sharedTokens, which are the same in all.
func (s *Session) AppendBlocks(dst []uint64, t *Turn, blockTokens int, salt uint64, sharedTokens int) []uint64 {
	var chain uint64
	runs, used, named := t.Blocks, 0, 0 // named counts the tokens whose ids are in chain
	for end := blockTokens; end <= t.InputTokens; end += blockTokens {
		for ; named < end && len(runs) > 0; named += s.BlockTokens {
			chain = stir(chain ^ (runs[0].First + uint64(used)))
			if used++; used == runs[0].Count {
				runs, used = runs[1:], 0
			}
		}
		switch {
		case end <= sharedTokens:
			dst = append(dst, stir(uint64(end)))
		case named < end: // the trace does not name this block, so it matches only in a prompt of equal length
			dst = append(dst, stir(stir(chain^salt)+uint64(end)<<32+uint64(t.InputTokens)))
		default:
			dst = append(dst, stir(stir(chain^salt)+uint64(end)))
		}
	}
	return dst
}

func stir(x uint64) uint64 {
	x = (x + 1) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}
