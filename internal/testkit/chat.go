package testkit

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// ErrSilentCut is a stream that ended with neither a finish reason nor an error
// event: what a client must never get through muster.
var ErrSilentCut = errors.New("the stream ended silently")

var errEvent = errors.New("error event")

// Chat is one greedy chat request. Its reader shares no code with
// muster's own, so it can judge it.
type Chat struct {
	URL, Key, Model string
	Prompt          string
	Tokens          int
	// Route and Kind, which go together, ask for a stream that may hold more than text.
	Route string
	Kind  Kind
	// Started, if set, is called at the first text.
	Started func()
	// Client, if set, sends it in place of one that keeps its connections.
	Client *http.Client
}

// Answer is what a Chat's client saw.
type Answer struct {
	Text, Finish string
	// Replica is the one that began the answer.
	Replica string
	Status  int
	// IDs and Roles count the distinct ids, and the chunks that name a role.
	IDs, Roles                     int
	PromptTokens, CompletionTokens int
	LongestGap                     time.Duration
	// Err is nil only for a whole answer.
	Err error
}

// Explicit reports whether the client was told of a failure, by a status or an event.
func (a Answer) Explicit() bool {
	return a.Status >= http.StatusBadRequest || errors.Is(a.Err, errEvent)
}

// Equals reports whether a is whole, and says and counts the same as an uninterrupted answer.
func (a Answer) Equals(want Answer) bool {
	return a.Err == nil && a.Text == want.Text && a.Finish == want.Finish && a.IDs == want.IDs && a.Roles == want.Roles &&
		a.PromptTokens == want.PromptTokens && a.CompletionTokens == want.CompletionTokens
}

var chatClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Second}}

// Stream sends the request and reads the answer to its end.
func (c Chat) Stream(ctx context.Context) Answer {
	if c.Kind != "" {
		return c.send(ctx, "", c.hear)
	}
	return c.send(ctx, `,"stream":true,"stream_options":{"include_usage":true}`, c.read)
}

// Call is Stream for an answer that comes in one piece.
func (c Chat) Call(ctx context.Context) Answer { return c.send(ctx, "", readWhole) }

func (c Chat) send(ctx context.Context, fields string, read func(io.Reader, *Answer) error) (a Answer) {
	model, _ := json.Marshal(cmp.Or(c.Model, "sim")) // strings always encode
	prompt, _ := json.Marshal(c.Prompt)
	body := fmt.Appendf(nil, `{"model":%s,"messages":[{"role":"user","content":%s}],"max_tokens":%d,"temperature":0%s}`, model, prompt, c.Tokens, fields)
	if c.Kind != "" {
		body = c.bodyOfKind(model, prompt)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.URL+cmp.Or(c.Route, ChatRoute), bytes.NewReader(body))
	if err != nil {
		return Answer{Err: err}
	}
	request.Header.Set("Content-Type", "application/json")
	if c.Key != "" {
		request.Header.Set("Authorization", "Bearer "+c.Key)
	}
	response, err := cmp.Or(c.Client, chatClient).Do(request)
	if err != nil {
		return Answer{Err: err}
	}
	defer response.Body.Close()
	a.Status, a.Replica = response.StatusCode, response.Header.Get("X-Muster-Replica")
	if a.Status != http.StatusOK {
		text, _ := io.ReadAll(response.Body) // the status alone is enough
		a.Err = fmt.Errorf("%s: %s", response.Status, text)
		return a
	}
	a.Err = read(response.Body, &a)
	return a
}

type chatChunk struct {
	ID      string          `json:"id"`
	Error   json.RawMessage `json:"error"`
	Choices []struct {
		Delta, Message struct{ Role, Content string }
		FinishReason   string `json:"finish_reason"`
	} `json:"choices"`
	Usage *struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
	} `json:"usage"`
}

func readWhole(body io.Reader, a *Answer) error {
	var reply chatChunk
	if err := json.NewDecoder(body).Decode(&reply); err != nil || len(reply.Choices) != 1 || reply.Usage == nil {
		return errors.Join(ErrSilentCut, err)
	}
	a.Text, a.Finish, a.IDs, a.Roles = reply.Choices[0].Message.Content, reply.Choices[0].FinishReason, 1, 1
	a.PromptTokens, a.CompletionTokens = reply.Usage.PromptTokens, reply.Usage.CompletionTokens
	return nil
}

func (c Chat) read(body io.Reader, a *Answer) error {
	var text strings.Builder
	var last time.Time
	ids := map[string]bool{}
	defer func() { a.Text, a.IDs = text.String(), len(ids) }()
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		data, isData := strings.CutPrefix(lines.Text(), "data: ")
		if !isData || data == "[DONE]" {
			continue
		}
		var chunk chatChunk
		if err := json.Unmarshal([]byte(data), &chunk); err != nil {
			// A connection can break inside a line, which is no silent end.
			return cmp.Or(lines.Err(), fmt.Errorf("%w, in the middle of %q", ErrSilentCut, data))
		}
		if chunk.Error != nil {
			return fmt.Errorf("%w: %s", errEvent, chunk.Error)
		}
		ids[chunk.ID] = true
		if chunk.Usage != nil {
			a.PromptTokens, a.CompletionTokens = chunk.Usage.PromptTokens, chunk.Usage.CompletionTokens
		}
		for _, choice := range chunk.Choices {
			if choice.Delta.Role != "" {
				a.Roles++
			}
			a.Finish = cmp.Or(choice.FinishReason, a.Finish)
			if choice.Delta.Content == "" {
				continue
			}
			if !last.IsZero() {
				a.LongestGap = max(a.LongestGap, time.Since(last))
			} else if c.Started != nil {
				c.Started()
			}
			last = time.Now()
			text.WriteString(choice.Delta.Content)
		}
	}
	if err := lines.Err(); err != nil || a.Finish == "" {
		return errors.Join(ErrSilentCut, err)
	}
	return nil
}
