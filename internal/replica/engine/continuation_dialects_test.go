package engine

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	"muster/internal/testkit"
)

func TestMessagesNeedsAProofOfItsOwn(t *testing.T) {
	llama, err := url.Parse(testkit.StartLlama(t).URL)
	if err != nil {
		t.Fatal(err)
	}
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(llama) }, Transport: &http.Transport{DisableKeepAlives: true}}
	for _, route := range []string{"sound", "starts a new turn", "turned away"} {
		front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			switch {
			case r.URL.Path != messagesRoute.path:
			case route == "turned away":
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			case route == "starts a new turn":
				body = bytes.ReplaceAll(body, []byte(`"assistant"`), []byte(`"user"`))
			}
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			proxy.ServeHTTP(w, r)
		}))
		t.Cleanup(front.Close)
		if got, err := proveOn(t, front.URL); err != nil || !got.Chat || got.Messages != (route == "sound") || got.OllamaChat {
			t.Errorf("%s: got %#v, %v", route, got, err)
		}
	}
}
