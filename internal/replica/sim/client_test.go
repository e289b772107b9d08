package sim_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const (
	chatPath        = "/v1/chat/completions"
	completionsPath = "/v1/completions"
	fast            = 1000 // a Speed at which nothing is waited for
)

type fields = map[string]any

func with(base, more fields) fields {
	merged := maps.Clone(base)
	maps.Copy(merged, more)
	return merged
}

// turns makes messages that alternate between user and assistant.
func turns(texts ...string) (messages []fields) {
	for i, text := range texts {
		messages = append(messages, fields{"role": []string{"user", "assistant"}[i%2], "content": text})
	}
	return messages
}

func newRequest(ctx context.Context, url string, body fields, header ...string) *http.Request {
	method := http.MethodPost
	if body == nil {
		method = http.MethodGet
	}
	encoded, _ := json.Marshal(body)
	request, _ := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(encoded))
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	return request
}

// call posts body, or gets if it is nil.
func call(t *testing.T, url string, body fields, header ...string) (int, gjson.Result) {
	t.Helper()
	response, err := http.DefaultClient.Do(newRequest(t.Context(), url, body, header...))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, gjson.Result{Type: gjson.JSON, Raw: string(reply)}
}

func ask(t *testing.T, url string, body fields) gjson.Result {
	t.Helper()
	status, reply := call(t, url, body)
	if status != http.StatusOK {
		t.Fatalf("status %d: %s", status, reply.Raw)
	}
	return reply
}

// textOf is the text of the first choice in a reply or a chunk of either route.
func textOf(reply gjson.Result) string {
	return reply.Get("choices.0.message.content").Str + reply.Get("choices.0.delta.content").Str + reply.Get("choices.0.text").Str
}

// chunks streams a whole answer and requires [DONE] after it.
func chunks(t *testing.T, url string, body fields) (list []gjson.Result) {
	t.Helper()
	stream, done := strings.CutSuffix(ask(t, url, with(body, fields{"stream": true})).Raw, "\n\ndata: [DONE]\n\n")
	if !done {
		t.Fatalf("no [DONE] after %q", stream)
	}
	for event := range strings.SplitSeq(stream, "\n\n") {
		list = append(list, gjson.Parse(strings.TrimPrefix(event, "data: ")))
	}
	return list
}

func joined(list []gjson.Result) (text string) {
	for _, chunk := range list {
		text += textOf(chunk)
	}
	return text
}

// open starts a chat stream and returns its lines, and how to leave it.
func open(t *testing.T, url string, tokens int) (*bufio.Scanner, func()) {
	t.Helper()
	body := fields{"messages": turns("go on"), "stream": true, "max_tokens": tokens}
	response, err := http.DefaultClient.Do(newRequest(t.Context(), url+chatPath, body))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { response.Body.Close() })
	return bufio.NewScanner(response.Body), func() { response.Body.Close() }
}

// reaches reads up to the first line that contains want.
func reaches(lines *bufio.Scanner, want string) bool {
	for lines.Scan() {
		if strings.Contains(lines.Text(), want) {
			return true
		}
	}
	return false
}
