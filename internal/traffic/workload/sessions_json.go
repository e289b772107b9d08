package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The block lengths of the two formats, where a file does not say.
const (
	sessionBlockTokens = 64
	chatBlockTokens    = 16
)

// sessionJSON is a session, or one row of a Bailian trace.
type sessionJSON struct {
	ID           json.RawMessage `json:"id"`
	BlockSize    float64         `json:"block_size"`
	ToolTokens   float64         `json:"tool_tokens"`
	SystemTokens float64         `json:"system_tokens"`
	Requests     []turnJSON      `json:"requests"`

	ChatID       json.RawMessage `json:"chat_id"`
	ParentChatID json.RawMessage `json:"parent_chat_id"`
	Timestamp    float64         `json:"timestamp"`
	InputLength  *float64        `json:"input_length"`
	OutputLength *float64        `json:"output_length"`
	HashIDs      []hashID        `json:"hash_ids"`
}

// turnJSON is a request, or a subagent with requests of its own. Times are in seconds.
type turnJSON struct {
	At        float64    `json:"t"`
	Type      string     `json:"type"`
	Stop      string     `json:"stop"`
	In        *float64   `json:"in"`
	Out       *float64   `json:"out"`
	ThinkTime *float64   `json:"think_time"`
	APITime   float64    `json:"api_time"`
	HashIDs   []hashID   `json:"hash_ids"`
	HashRuns  [][]hashID `json:"hash_runs"`

	DurationMs float64    `json:"duration_ms"`
	Requests   []turnJSON `json:"requests"`
}

// hashID also reads 12.0, which is how a data frame saves 12.
type hashID uint64

func (id *hashID) UnmarshalJSON(text []byte) error {
	n, err := strconv.ParseUint(strings.TrimSuffix(string(text), ".0"), 10, 64)
	if *id = hashID(n); err != nil {
		return fmt.Errorf("%.24s in its hash_ids or hash_runs is not a whole number", text)
	}
	return nil
}

func (r *sessionReader) add(object *sessionJSON) error {
	if object.Requests == nil && object.ParentChatID != nil {
		return r.addChat(object)
	} else if object.Requests == nil {
		return errors.New("it has no list of requests, so it is not a session")
	}
	if !isCount(object.BlockSize) || !isCount(object.ToolTokens+object.SystemTokens) {
		return errors.New("its block_size, tool_tokens or system_tokens is not a count of tokens")
	}
	turns, err := r.turns(object.Requests)
	if len(turns) > 0 {
		r.sessions = append(r.sessions, Session{
			ID: jsonName(object.ID), BlockTokens: cmp.Or(int(object.BlockSize), sessionBlockTokens),
			SystemTokens: int(object.ToolTokens + object.SystemTokens), Turns: turns,
		})
	}
	return err
}

// turns gives each subagent to the turn that follows it, which waited for it.
func (r *sessionReader) turns(requests []turnJSON) (turns []Turn, err error) {
	var next Turn
	var lastEnd float64
	for i, request := range requests {
		if request.Type == "subagent" {
			var own []Turn
			if own, err = r.turns(request.Requests); len(own) > 0 {
				next.Subagents = append(next.Subagents, own)
				next.SubagentTime = max(next.SubagentTime, pauseOf(request.DurationMs/1000))
			}
		} else if err = r.fill(&next, &request); err == nil && next.InputTokens > 0 {
			if request.ThinkTime != nil {
				next.Pause = pauseOf(*request.ThinkTime)
			} else if len(turns) > 0 {
				next.Pause = pauseOf(request.At - lastEnd)
			}
			next.SubagentTime = min(next.SubagentTime, next.Pause)
			turns, next, lastEnd = append(turns, next), Turn{}, request.At+request.APITime
		}
		if err != nil {
			return nil, fmt.Errorf("request %d: %w", i+1, err)
		}
	}
	return turns, nil
}

// fill sets a turn's lengths and blocks.
func (r *sessionReader) fill(t *Turn, request *turnJSON) error {
	const turnBytes, runBytes = 96, 16
	if request.In == nil || request.Out == nil {
		return errors.New("it lacks the tokens of its prompt or of its answer")
	}
	if !isCount(*request.In) || !isCount(*request.Out) {
		return fmt.Errorf("%v and %v are not both counts of tokens", *request.In, *request.Out)
	}
	t.InputTokens, t.OutputTokens, t.Stream, t.Blocks = int(*request.In), int(*request.Out), request.Type != "n", nil
	if t.CalledTool = request.Stop == "tool_use"; t.InputTokens == 0 {
		r.empty++
		return nil
	}
	if request.HashIDs == nil && request.HashRuns == nil {
		return errors.New("it has neither hash_ids nor hash_runs, which say what a prompt shares with the others")
	}
	for _, run := range request.HashRuns {
		if len(run) != 2 || run[1] == 0 || run[1] > MaxTokens {
			return fmt.Errorf("%v in its hash_runs is not a first id and a count", run)
		}
		t.Blocks = append(t.Blocks, BlockRun{First: uint64(run[0]), Count: int(run[1])})
	}
	for i := 0; i < len(request.HashIDs) && request.HashRuns == nil; i++ {
		if i == 0 || request.HashIDs[i] != request.HashIDs[i-1]+1 {
			t.Blocks = append(t.Blocks, BlockRun{First: uint64(request.HashIDs[i])})
		}
		t.Blocks[len(t.Blocks)-1].Count++
	}
	r.size += turnBytes + runBytes*len(t.Blocks)
	return nil
}

// chatEnd is where a Bailian row stands: its session, its turn and its time.
type chatEnd struct {
	session, turns int
	at             float64
}

// addChat appends a row to its parent's session. A row whose parent is unknown,
// or has been followed already, opens a new one.
func (r *sessionReader) addChat(row *sessionJSON) error {
	var turn Turn
	if err := r.fill(&turn, &turnJSON{In: row.InputLength, Out: row.OutputLength, HashIDs: row.HashIDs}); err != nil || turn.InputTokens == 0 {
		return err
	}
	if r.chats == nil {
		r.chats = map[string]chatEnd{}
	}
	end, known := r.chats[jsonName(row.ParentChatID)]
	if known && end.turns == len(r.sessions[end.session].Turns) {
		turn.Pause = pauseOf(row.Timestamp - end.at)
	} else {
		end = chatEnd{session: len(r.sessions)}
		r.sessions = append(r.sessions, Session{ID: jsonName(row.ChatID), BlockTokens: chatBlockTokens})
	}
	turn.Blocks = slices.Clip(turn.Blocks)
	r.sessions[end.session].Turns = append(r.sessions[end.session].Turns, turn)
	r.chats[jsonName(row.ChatID)] = chatEnd{end.session, end.turns + 1, row.Timestamp}
	return nil
}

func jsonName(id json.RawMessage) string { return strings.Trim(string(id), `"`) }

func isCount(v float64) bool { return v >= 0 && v <= MaxTokens && v == math.Trunc(v) }

// pauseOf takes a request that overlapped the one before it as following at once.
func pauseOf(seconds float64) time.Duration {
	return time.Duration(min(max(seconds, 0), MaxSpan.Seconds()) * float64(time.Second))
}
