package engine

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/base/invalid"
)

func TestBuiltInWarmUpsAreJSON(t *testing.T) {
	for _, request := range BuiltInWarmUps(VLLM) {
		if !json.Valid(request.Body) {
			t.Errorf("%s: %s", request.Name, request.Body)
		}
	}
}

func TestReadWarmUps(t *testing.T) {
	file := filepath.Join(t.TempDir(), "warm.jsonl")
	for text, want := range map[string]string{
		"{\"messages\":[]}\n\n{\n\"prompt\":\"a\"}\n" + `{"url":"/v1/embeddings","body":{"input":"a"}}`: "/v1/chat/completions /v1/completions /v1/embeddings",
		"{\"messages\":[]}\n{oops":           "request 2 of warm.jsonl is not JSON",
		"{\"messages\":[]}}\n{\"prompt\":1}": "request 2 of warm.jsonl is not JSON",
		`{"input":"a"}`:                      "route of request 1",
		`{"url":"@elsewhere/","body":{}}`:    "route of request 1",
		"":                                   "holds no request",
		strings.Repeat(`{"prompt":""}`, 101): "over 100",
	} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		requests, err := ReadWarmUps(file)
		var got []string
		for _, request := range requests {
			got = append(got, request.Path)
		}
		if invalid.Is(err) {
			got = []string{err.Error()}
		}
		if !strings.Contains(strings.Join(got, " "), want) {
			t.Errorf("%.40q gave %q and %v, want %q", text, got, err, want)
		}
	}
}
