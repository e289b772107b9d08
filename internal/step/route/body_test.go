package route

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/klauspost/compress/zstd"

	"muster/internal/base/slo"
	"muster/internal/replica/pool"
	"muster/internal/testkit"
)

func TestCompressedBodiesAreReadWithinTheLimit(t *testing.T) {
	stage := newStage(t, 1, fast)
	g, heard := startRouter(t, startPool(t, pool.Options{}, stage.urls...), Options{Limits: Limits{Body: 100 << 10}}), stage.listen()
	for _, encoding := range []string{"gzip", "zstd"} {
		pack := func(text string) string {
			var packed bytes.Buffer
			var w io.WriteCloser = gzip.NewWriter(&packed)
			if encoding == "zstd" {
				w, _ = zstd.NewWriter(&packed, zstd.WithEncoderConcurrency(1))
			}
			if _, err := io.WriteString(w, text); err != nil || w.Close() != nil {
				t.Fatal(err)
			}
			return packed.String()
		}
		body := chatBody(`"user":"` + words(1, 9000) + `"`)
		if got := g.post(chatPath, pack(body), "Content-Encoding", encoding); got.status != 200 {
			t.Fatalf("%s: %d %s", encoding, got.status, got.body)
		}
		if got := <-heard; got.body != body || got.Header.Get("Content-Encoding") != "" {
			t.Errorf("%s: the engine got %d bytes, with %v", encoding, len(got.body), got.Header)
		}
		g.post(chatPath, pack(strings.Repeat(" ", 4<<20)), "Content-Encoding", encoding).wantError(t, 413, "body_too_large", "--max-body")
		g.post(chatPath, pack(body)[:200], "Content-Encoding", encoding).wantError(t, 400, "broken_body", encoding)
		g.post(chatPath, body, "Content-Encoding", encoding).wantError(t, 400, "broken_body", encoding)
	}
}

// stall opens uploads that send some bytes of a body and then nothing.
func (g *rig) stall(n, length, sent int) (conns []net.Conn) {
	for range n {
		conn := g.dial(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s", chatPath, length, strings.Repeat(" ", sent)))
		g.t.Cleanup(func() { conn.Close() })
		conns = append(conns, conn)
	}
	return conns
}

func TestClaimedLengthsShutNobodyOut(t *testing.T) {
	g := startRouter(t, startPool(t, pool.Options{}, newStage(t, 1, fast).urls...), Options{Limits: Limits{Memory: 8 << 20}})
	g.stall(50, 1<<20, 1)
	testkit.Eventually(t, "the uploads have begun", func() bool {
		g.uploads.mu.Lock()
		defer g.uploads.mu.Unlock()
		return g.uploads.open.Len() == 50
	})
	if used := g.memory.used.Load(); used > 4<<20 {
		t.Errorf("50 bytes hold %d", used)
	}
	if got := g.post(chatPath, chatBody(short)); !got.Whole() {
		t.Errorf("%d %s", got.status, got.body)
	}
}

func TestAStalledUploadGivesItsMemoryToOthers(t *testing.T) {
	g := startRouter(t, startPool(t, pool.Options{}, newStage(t, 1, fast).urls...), Options{Limits: Limits{Memory: 100 << 10}})
	stalled := g.stall(1, 60000, 59000)[0]
	testkit.Eventually(t, "the upload is slow", func() bool {
		g.uploads.mu.Lock()
		defer g.uploads.mu.Unlock()
		return g.uploads.slowestLocked() != nil && g.memory.used.Load() == 64<<10
	})
	if got := g.post(chatPath, chatBody(short+`,"user":"`+strings.Repeat("a", 60000)+`"`)); !got.Whole() {
		t.Fatalf("%d %s", got.status, got.body)
	}
	response, err := http.ReadResponse(bufio.NewReader(stalled), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	readReply(response, "").wantError(t, 408, "slow_sender", "short of memory")
}

func TestAFullRouterSaysSoAndCountsIt(t *testing.T) {
	for code, c := range map[string]struct {
		limits   Limits
		requests int
	}{
		"out_of_memory":        {Limits{Memory: 100 << 10}, 1},
		"too_many_connections": {Limits{Connections: 4}, 3},
	} {
		t.Run(code, func(t *testing.T) {
			stage, release := newStage(t, 1, fast), make(chan struct{})
			stage.always(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
				<-release
				engine.ServeHTTP(w, r)
			})
			g := startRouter(t, startPool(t, pool.Options{}, stage.urls...), Options{Limits: c.limits})
			body := chatBody(short + `,"user":"` + strings.Repeat("a", 60000) + `"`)
			var open sync.WaitGroup
			for range c.requests {
				open.Go(func() {
					if got := g.post(chatPath, body); !got.Whole() {
						t.Errorf("an earlier request: %d %s", got.status, got.body)
					}
				})
			}
			testkit.Eventually(t, "the router is full", func() bool { return int(stage.calls.Load()) == c.requests })
			g.post(chatPath, body).wantError(t, 503, code, "try again")
			if record := g.record(); record.Pool != "default" || record.Sample.Outcome != slo.Refused || record.ClientFault {
				t.Errorf("it is recorded as %+v", record)
			}
			g.do(http.MethodGet, "/health", "").wantError(t, 503, code, "try again")
			close(release)
			open.Wait()
			testkit.Eventually(t, "it is healthy again", func() bool { return g.do(http.MethodGet, "/health", "").status == 200 })
		})
	}
}

func TestIdleAndSlowConnectionsLockNobodyOut(t *testing.T) {
	const head = "POST " + chatPath + " HTTP/1.1\r\nHost: x\r\n"
	for name, sent := range map[string]string{
		"silent": "", "idle": "GET /health HTTP/1.1\r\nHost: x\r\n\r\n", "a slow head": head,
		"a slow body": head + "Content-Length: 9\r\n\r\n{", "a slow chunked body": head + "Transfer-Encoding: chunked\r\n\r\n1\r\n{\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			stage, release := newStage(t, 1, fast), make(chan struct{})
			stage.next(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
				answerWith(200, textEvent("a"))(w, r, engine)
				<-release
				send(w, finishEvent)
			})
			g := startRouter(t, startPool(t, pool.Options{}, stage.urls...), Options{Limits: Limits{Connections: 16}})
			stream := g.open(http.MethodPost, chatPath, chatBody(streamed))
			defer stream.Body.Close()
			closed := make(chan struct{}, 40)
			for range 40 {
				conn := g.dial(sent)
				defer conn.Close()
				go func() {
					_, _ = io.Copy(io.Discard, conn)
					closed <- struct{}{}
				}()
			}
			testkit.Eventually(t, "all over the cap are closed", func() bool { return len(closed) >= 40-15 })
			if len(closed) == 40 {
				t.Error("every connection was closed, as only a timeout would")
			}
			if got := g.post(chatPath, chatBody(short)); !got.Whole() {
				t.Errorf("a new client: %d %s", got.status, got.body)
			}
			close(release)
			if got := readReply(stream, ""); !got.Whole() {
				t.Errorf("the open stream: (%v) %s", got.readErr, got.body)
			}
		})
	}
}
