package kubetest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"muster/internal/testkit"
)

// StatusError is a refusal by the API server.
type StatusError struct {
	Code int
	Body string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Code, e.Body) }

// Call is Try, and fails the test if the call does.
func (c *Cluster) Call(t testing.TB, method, path, body string, reply any) {
	t.Helper()
	if err := c.Try(method, path, body, reply); err != nil {
		t.Fatalf("%s %s: %v", method, path, err)
	}
}

// Try makes one call with a JSON body, and decodes the reply unless that is nil.
// A PATCH is a strategic merge patch, as with kubectl. It shares no code with
// muster's own client.
func (c *Cluster) Try(method, path, body string, reply any) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), testkit.Patience)
	defer cancel()
	stream, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer stream.Close()
	if reply == nil {
		return nil
	}
	return json.NewDecoder(stream).Decode(reply)
}

func (c *Cluster) open(ctx context.Context, method, path, body string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body) // The code says enough without it.
		return nil, &StatusError{Code: response.StatusCode, Body: string(text)}
	}
	return response.Body, nil
}
