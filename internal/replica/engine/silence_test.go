package engine

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestAModelThatOnlyRanksOrTranscribesWarmsUp(t *testing.T) {
	for path, handler := range map[string]http.HandlerFunc{
		"/v1/rerank": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"results":[{"index":0}]}`) },
		transcriptionsPath: func(w http.ResponseWriter, r *http.Request) {
			if _, file, err := r.FormFile("file"); err == nil && file.Size == 44+3200 && r.FormValue("model") == "m" {
				_, _ = io.WriteString(w, `{"text":""}`)
			}
		},
	} {
		mux := http.NewServeMux()
		mux.Handle(path, handler)
		mux.HandleFunc("/v1/models", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"data":[{"id":"m"}]}`) })
		server := httptest.NewServer(mux)
		client := NewClient(server.URL, Options{})
		if err := client.Generate(t.Context()); err != nil || !client.EmbeddingsOnly() {
			t.Errorf("%s: %v", path, err)
		}
		client.Close()
		server.Close()
	}
}
