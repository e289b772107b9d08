package check

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/step/route"
	"muster/internal/traffic/wire"
)

const (
	// callTimeout allows for a short answer that waits its turn on a busy replica.
	callTimeout   = 2 * time.Minute
	maxReplyBytes = 1 << 20
	answerTokens  = 24
)

func newClient(trust *tls.Config) *http.Client {
	return &http.Client{
		Timeout: callTimeout, Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true},
		// A key goes where it was meant to, and nowhere else.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// call is one HTTP request.
type call struct {
	method, url, key string
	body             []byte
	header           map[string]string
}

type reply struct {
	status int
	// replica is the one that the router passed the request to, if any.
	replica string
	json    gjson.Result
}

// do returns an error for every status but 2xx, together with the reply.
func (c call) do(ctx context.Context, client *http.Client) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, c.method, c.url, bytes.NewReader(c.body))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	for name, value := range c.header {
		request.Header.Set(name, value)
	}
	response, err := client.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	got := reply{status: response.StatusCode, replica: response.Header.Get(route.ReplicaHeader), json: gjson.ParseBytes(text)}
	if err == nil && got.status/100 != 2 {
		err = fmt.Errorf("%d: %w", got.status, wire.ReadError(got.status, text))
	}
	return got, err
}

// through is a call to the router, for one replica if it is named.
func (r *run) through(method, path, replica string, body []byte) call {
	c := call{method: method, url: r.RouterURL + path, key: r.Key, body: body, header: map[string]string{}}
	if replica != "" {
		c.header[route.ReplicaHeader] = replica
	}
	return c
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

func user(text string) message { return message{Role: "user", Content: text} }

type answer struct {
	// text has any reasoning first.
	text         string
	promptTokens int64
}

const chatPath = "/v1/chat/completions"

func (r *run) chatBody(messages ...message) []byte {
	body, _ := json.Marshal(struct { // strings and numbers always encode
		Model       string    `json:"model"`
		Messages    []message `json:"messages"`
		MaxTokens   int       `json:"max_tokens"`
		Temperature float64   `json:"temperature"`
	}{Model: r.Model, Messages: messages, MaxTokens: answerTokens})
	return body
}

// ask gets one replica's greedy answer through the router.
func (r *run) ask(ctx context.Context, replica string, messages ...message) (answer, reply, error) {
	got, err := r.through(http.MethodPost, chatPath, replica, r.chatBody(messages...)).do(ctx, r.router)
	said := got.json.Get("choices.0.message")
	return answer{
		text:         said.Get("reasoning").Str + said.Get("reasoning_content").Str + said.Get("content").Str,
		promptTokens: got.json.Get("usage.prompt_tokens").Int(),
	}, got, err
}

func (r *run) findNoAnswer(replica string, err error) {
	r.find(Failure, replica, "did not answer: "+err.Error(), fmt.Sprintf("see `muster status` and `muster logs %s`, then check again", replica))
}

// skippedText reports whether there is no text to check, and says so.
func (r *run) skippedText() bool {
	if r.noText != "" {
		r.find(Skipped, "", r.noText, "")
	}
	return r.noText != ""
}
