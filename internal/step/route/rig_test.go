package route

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"muster/internal/record/telemetry"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/replica/sim"
	"muster/internal/testkit"
	"muster/internal/traffic/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const chatPath = "/v1/chat/completions"

// fast is a simulated replica that takes next to no time.
var fast = sim.Options{Speed: 1000}

func chatBody(fields string) string {
	return `{"model":"sim","temperature":0,"messages":[{"role":"user","content":"tell me about the river"}],` + fields + `}`
}

// A script stands in for an engine's answer to a client's request. Probes go
// around it.
type script func(w http.ResponseWriter, r *http.Request, engine http.Handler)

// A stage is replicas that follow one script, which a test can change.
type stage struct {
	urls   []string
	script atomic.Pointer[script]
	calls  atomic.Int32
}

// newStage puts n scripted replicas before one simulated engine.
func newStage(t testing.TB, n int, options sim.Options) *stage {
	simulated := sim.Start(t, options)
	return stageBefore(t, n, simulated.Server)
}

func stageBefore(t testing.TB, n int, engine http.Handler) *stage {
	s := new(stage)
	for range n {
		server := httptest.NewServer(s.handler(engine))
		t.Cleanup(func() { server.CloseClientConnections(); server.Close() })
		s.urls = append(s.urls, server.URL)
	}
	return s
}

func (s *stage) handler(engine http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		play := s.script.Load()
		if r.UserAgent() == sim.ProbeAgent || r.Method != http.MethodPost {
			play = nil
		} else {
			s.calls.Add(1)
		}
		if play == nil {
			engine.ServeHTTP(w, r)
			return
		}
		(*play)(w, r, engine)
	})
}

func (s *stage) always(play script) { s.script.Store(&play) }

// next plays each script for one request, and then lets the engine answer.
func (s *stage) next(scripts ...script) {
	var played atomic.Int32
	s.always(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		if i := int(played.Add(1)) - 1; i < len(scripts) {
			scripts[i](w, r, engine)
			return
		}
		engine.ServeHTTP(w, r)
	})
}

func recordReply(r *http.Request, engine http.Handler) (http.Header, []byte) {
	recorder := httptest.NewRecorder()
	engine.ServeHTTP(recorder, r)
	return recorder.Header(), recorder.Body.Bytes()
}

// cutAfter sends some of the engine's events and some bytes of the next, then
// breaks the connection.
func cutAfter(events, extra int) script {
	return func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		header, body := recordReply(r, engine)
		at := 0
		for range events {
			if n := bytes.Index(body[at:], []byte("\n\n")); n >= 0 {
				at += n + 2
			}
		}
		w.Header().Set("Content-Type", header.Get("Content-Type"))
		send(w, string(body[:min(at+extra, len(body))]))
		panic(http.ErrAbortHandler)
	}
}

func send(w http.ResponseWriter, text string) bool {
	_, err := io.WriteString(w, text)
	return err == nil && http.NewResponseController(w).Flush() == nil
}

// answerWith replies with a status and a body, and with headers given in pairs.
func answerWith(status int, body string, headers ...string) script {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		if strings.HasPrefix(body, "data:") {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		send(w, body)
	}
}

func textEvent(text string) string {
	return fmt.Sprintf(`data: {"id":"x","choices":[{"index":0,"delta":{"content":%q},"finish_reason":null}]}`+"\n\n", text)
}

const finishEvent = `data: {"id":"x","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}` + "\n\n"

// A testPool is a running pool that remembers how each attempt ended.
type testPool struct {
	*pool.Pool
	mu      sync.Mutex
	endings []pool.Ending
}

func startPool(t testing.TB, options pool.Options, urls ...string) *testPool {
	t.Helper()
	if options.Name == "" {
		options.Name = "default"
	}
	p := &testPool{Pool: pool.New(options)}
	p.Watch(func(o pool.Observation) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.endings = append(p.endings, o.Ending)
	})
	for i, url := range urls {
		if err := p.Add(pool.Member{Name: fmt.Sprint("r", i), URL: url}); err != nil {
			t.Fatal(err)
		}
	}
	var running sync.WaitGroup
	running.Go(func() { p.Run(t.Context()) })
	t.Cleanup(running.Wait)
	testkit.Eventually(t, "every replica serves", func() bool { return p.Serving() == len(urls) })
	return p
}

func connectWith(options engine.Options) func(string) pool.Engine {
	return func(url string) pool.Engine { return engine.NewClient(url, options) }
}

// A rig is a router on a real socket.
type rig struct {
	*Router
	t       testing.TB
	pool    *testPool
	url     string
	client  *http.Client
	records chan telemetry.Request
}

func newRig(t testing.TB, urls ...string) *rig {
	t.Helper()
	return startRouter(t, startPool(t, pool.Options{}, urls...), Options{})
}

// startRouter serves p, unless the options name their own backends. When the
// test ends, nothing may be left counted.
func startRouter(t testing.TB, p *testPool, options Options) *rig {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := &rig{t: t, pool: p, url: "http://" + listener.Addr().String(), records: make(chan telemetry.Request, 1000)}
	g.client = &http.Client{Transport: &http.Transport{}, Timeout: testkit.Patience}
	if options.Backends == nil {
		options.Backends = []Backend{{Pool: p.Pool}}
	}
	options.Observe = func(r *telemetry.Request) { own := *r; own.Blocks = slices.Clone(r.Blocks); g.records <- own }
	g.Router = New(options)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- g.Serve(ctx, listener) }()
	t.Cleanup(func() {
		g.client.CloseIdleConnections()
		g.awaitIdle()
		stop()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return g
}

func (g *rig) awaitIdle() {
	g.t.Helper()
	testkit.Eventually(g.t, "nothing is in flight or in memory", func() bool {
		status := g.pool.Status()
		return status.InFlight == 0 && status.Waiting == 0 && g.memory.used.Load() == 0
	})
}

// wantEndings checks how the attempts since the last check ended.
func (g *rig) wantEndings(want ...pool.Ending) {
	g.t.Helper()
	g.awaitIdle()
	// An attempt is counted out before it is reported.
	testkit.Eventually(g.t, fmt.Sprint("the endings ", want), func() bool {
		g.pool.mu.Lock()
		defer g.pool.mu.Unlock()
		return len(g.pool.endings) >= len(want)
	})
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	if fmt.Sprint(g.pool.endings) != fmt.Sprint(want) {
		g.t.Errorf("the attempts ended %v, want %v", g.pool.endings, want)
	}
	g.pool.endings = nil
}

func (g *rig) record() telemetry.Request {
	g.t.Helper()
	testkit.Eventually(g.t, "a request is recorded", func() bool { return len(g.records) > 0 })
	return <-g.records
}

// open sends a request with headers given in pairs. The caller closes the body.
func (g *rig) open(method, url, body string, headers ...string) *http.Response {
	g.t.Helper()
	if strings.HasPrefix(url, "/") {
		url = g.url + url
	}
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		g.t.Fatal(err)
	}
	request.Close = !strings.HasPrefix(url, g.url+"/") // llama.cpp drops a kept connection after a stream
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := g.client.Do(request)
	if err != nil {
		g.t.Fatal(err)
	}
	return response
}

// A reply is a response as a client has it.
type reply struct {
	wire.Answer
	status  int
	header  http.Header
	body    string
	readErr error
}

func (g *rig) do(method, url, body string, headers ...string) *reply {
	g.t.Helper()
	response := g.open(method, url, body, headers...)
	defer response.Body.Close()
	return readReply(response, "")
}

func (g *rig) post(url, body string, headers ...string) *reply {
	g.t.Helper()
	return g.do(http.MethodPost, url, body, headers...)
}

// readReply reads the rest of a response that starts with begun.
func readReply(response *http.Response, begun string) *reply {
	rest, err := io.ReadAll(response.Body)
	r := &reply{Answer: wire.Answer{KeepText: true}, status: response.StatusCode, header: response.Header, body: begun + string(rest), readErr: err}
	if !strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		r.ReadBody([]byte(r.body))
		return r
	}
	for event := range wire.Events(strings.NewReader(r.body), wire.SSE) {
		r.Read(event)
	}
	return r
}

// readUntil reads a stream until it holds text, and returns what it has read.
func readUntil(t testing.TB, response *http.Response, text string) string {
	t.Helper()
	var got []byte
	for buf := make([]byte, 4096); !bytes.Contains(got, []byte(text)); {
		n, err := response.Body.Read(buf)
		if got = append(got, buf[:n]...); err != nil && !bytes.Contains(got, []byte(text)) {
			t.Fatalf("the stream ended (%v) without %q:\n%s", err, text, got)
		}
	}
	return string(got)
}

func (r *reply) wantError(t testing.TB, status int, code, saying string) {
	t.Helper()
	failure := gjson.Get(r.body, "error")
	if r.status != status || failure.Get("code").Str != code || !strings.Contains(failure.Get("message").Str, saying) {
		t.Errorf("got %d %s, want %d %s saying %q", r.status, r.body, status, code, saying)
	}
}

// wantErrorEvent checks that a stream ends as the SDKs need in order to raise.
func (r *reply) wantErrorEvent(t testing.TB, saying string) {
	t.Helper()
	last := r.body[strings.LastIndex(r.body, "data: ")+1:]
	if !strings.Contains(gjson.Get(last, "error.message").Str, saying) || r.Done || r.readErr != nil {
		t.Errorf("want an error event saying %q, and no [DONE]; got (%v)\n%s", saying, r.readErr, r.body)
	}
}

// wantSameAnswer checks that a stream reads as the uninterrupted one did.
func (r *reply) wantSameAnswer(t testing.TB, want *reply) {
	t.Helper()
	ids, roles := map[string]bool{}, 0
	for event := range wire.Events(strings.NewReader(r.body), wire.SSE) {
		if id := gjson.GetBytes(event.Data, "id"); id.Exists() {
			ids[id.Str] = true
		}
		if gjson.GetBytes(event.Data, "choices.0.delta.role").Exists() {
			roles++
		}
	}
	got := r.Usage
	got.CachedTokens = want.Usage.CachedTokens
	if !r.Whole() || !r.Done || r.Text() != want.Text() || r.FinishReason != want.FinishReason || got != want.Usage ||
		len(ids) != 1 || roles > strings.Count(want.body, `"role"`) {
		t.Errorf("got %q (%s, %v) with %d ids and %d roles\nwant %q (%s, %v)\n%s",
			r.Text(), r.FinishReason, r.Usage, len(ids), roles, want.Text(), want.FinishReason, want.Usage, r.body)
	}
}
