package route

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/replica/pool"
)

func TestEveryRouteThatReachesAReplicaIsCounted(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := newRig(t, stage.urls...)
	inFlight := make(chan int, 1)
	stage.always(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		inFlight <- g.pool.Status().InFlight
		engine.ServeHTTP(w, r)
	})
	for _, c := range []struct{ path, body string }{
		{chatPath, chatBody(short)},
		{chatPath, chatBody(streamed)},
		{"/v1/completions", `{"prompt":"the river",` + short + `}`},
		{"/v1/completions", `{"prompt":"the river",` + streamed + `}`},
		{"/v1/embeddings", `{"input":"the river"}`},
	} {
		if got := g.post(c.path, c.body); got.status != http.StatusOK {
			t.Fatalf("%s: %d %s", c.path, got.status, got.body)
		}
		if n := <-inFlight; n != 1 {
			t.Errorf("%s %s: %d in flight while the engine had it", c.path, c.body, n)
		}
		g.wantEndings(pool.Whole)
	}
}

func TestALargeImagePassesTheDefaultLimits(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := newRig(t, stage.urls...)
	heard := stage.listen()
	const before, after = `{"messages":[{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,`, `"}}]}]}`
	body := before + strings.Repeat("A", 64<<20-len(before)-len(after)) + after
	if got := g.post(chatPath, body); got.status != http.StatusOK {
		t.Fatalf("a body of 64 MB got %d %s", got.status, got.body)
	}
	if r := <-heard; r.body != body {
		t.Errorf("the engine got %d bytes of %d, or other ones", len(r.body), len(body))
	}
}
