package resend_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"muster/internal/traffic/h1/resend"
)

func TestALongRequestIsSentAgainOnlyFromAKeptConnection(t *testing.T) {
	body := make([]byte, 16<<20) // more than the sockets hold, so that its write fails
	var drops, whole atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if drops.Add(-1) >= 0 {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				conn.Close()
			}
			return
		}
		if n, _ := io.Copy(io.Discard, r.Body); n == int64(len(body)) {
			whole.Add(1)
		}
	}))
	defer server.Close()
	client := http.Client{Transport: resend.Transport{Transport: &http.Transport{}}}
	defer client.CloseIdleConnections()
	post := func(dropped int32, body []byte) error {
		drops.Store(dropped)
		response, err := client.Post(server.URL, "text/plain", bytes.NewReader(body))
		if err == nil {
			err = response.Body.Close()
		}
		return err
	}

	if post(1, body) == nil {
		t.Error("a request that a new connection lost was sent again")
	}
	if err := post(0, nil); err != nil {
		t.Fatal(err)
	}
	if err := post(1, body); err != nil || whole.Load() != 1 {
		t.Errorf("after a kept connection was closed, the request arrived whole %d times: %v", whole.Load(), err)
	}
}
