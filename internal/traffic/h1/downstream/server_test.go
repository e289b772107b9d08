package downstream

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"muster/internal/testkit"
)

func TestMain(m *testing.M) {
	// After some refusals net/http sleeps for half a second before it closes.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("net/http.(*conn).closeWriteAndWait"))
}

// patience bounds what must happen; no test waits it out.
const patience = time.Minute

type rig struct {
	*Server
	t       *testing.T
	address string
}

func start(t *testing.T, handler http.HandlerFunc, edits ...func(*Options)) *rig {
	t.Helper()
	options := Options{Handler: handler, Base: t.Context(), HeaderTimeout: 2 * patience, ReadTimeout: 2 * patience, IdleTimeout: 2 * patience}
	for _, edit := range edits {
		edit(&options)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	g := &rig{Server: New(options), t: t, address: listener.Addr().String()}
	served := make(chan error)
	go func() { served <- g.Serve(listener) }()
	t.Cleanup(func() {
		g.Close()
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	return g
}

type client struct {
	*net.TCPConn
	t      *testing.T
	reader *bufio.Reader
}

func (g *rig) dial(text string) *client {
	g.t.Helper()
	conn, err := net.Dial("tcp", g.address)
	if err != nil {
		g.t.Fatal(err)
	}
	g.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	c := &client{TCPConn: conn.(*net.TCPConn), t: g.t, reader: bufio.NewReader(conn)}
	c.send(text)
	return c
}

func (c *client) send(text string) {
	c.t.Helper()
	if _, err := io.WriteString(c, text); err != nil {
		c.t.Fatal(err)
	}
}

type reply struct {
	status int
	header http.Header
	closes bool
	body   string
	err    error
}

func (c *client) reply() reply {
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, response.Close, string(body), err}
}

func (c *client) expect(body string) reply {
	c.t.Helper()
	r := c.reply()
	if r.err != nil || r.body != body {
		c.t.Fatalf("got %d %.100q, %v; want %.100q", r.status, r.body, r.err, body)
	}
	return r
}

func (c *client) expectEnd() {
	c.t.Helper()
	if rest, err := io.ReadAll(c.reader); len(rest) > 0 || err != nil {
		c.t.Fatalf("the connection went on with %.100q, %v", rest, err)
	}
}

func post(path, body string, fields ...string) string {
	return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n%s\r\n%s", path, len(body), strings.Join(append(fields, ""), "\r\n"), body)
}

const chunkedPost = "POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nin\r\n7\r\n chunks\r\n0\r\n\r\n"

func echo(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if _, plain := w.(*response); plain {
		w.Header().Set("Plain", "yes")
	}
	w.Header()["Mark"] = r.Header["Mark"]
	if err != nil {
		body = []byte(err.Error())
	}
	if r.URL.Path == "/counted" {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	_, _ = w.Write(body)
}

func TestOneConnectionCarriesManyRequestsAndLosesNoByteAtTheHandOver(t *testing.T) {
	g := start(t, echo)
	c := g.dial("")
	for _, size := range []int{0, 1, bufferBytes - 60, mostHeld, 1 << 20} {
		for _, path := range []string{"/", "/counted"} {
			body := strings.Repeat("ab\r\n", size)[:size]
			c.send(post(path, body))
			if r := c.expect(body); watchesHangUps && r.header.Get("Plain") == "" || r.header.Get("Date") == "" {
				t.Errorf("the header is %v", r.header)
			}
		}
	}
	c.send(post("/", "one", "Mark: first") + post("/", "two") + chunkedPost + post("/", "four"))
	if first, second := c.expect("one"), c.expect("two"); first.header.Get("Mark") != "first" || second.header.Get("Mark") != "" {
		t.Errorf("the headers are %v, then %v", first.header, second.header)
	}
	if r := c.expect("in chunks"); r.header.Get("Plain") != "" {
		t.Error("a chunked request was served as plain")
	}
	c.expect("four")

	c = g.dial("")
	for _, b := range []byte(post("/", "slowly", "Connection: close")) {
		c.send(string(b))
	}
	if r := c.expect("slowly"); !r.closes {
		t.Error("the answer does not say that the connection closes")
	}
	c.expectEnd()
}

func TestALineEndAfterABodyIsIgnored(t *testing.T) {
	c := start(t, echo).dial(post("/", "one") + "\r\n")
	c.expect("one")
	c.send(post("/", "two"))
	c.expect("two")
	c.send("\r\n" + post("/", "three") + "\r\n\r\n" + chunkedPost)
	c.expect("three")
	c.expect("in chunks")
}

func TestAConnectionKeepsNothingOfEarlierHeads(t *testing.T) {
	c := &conn{request: &http.Request{Header: http.Header{}}}
	for _, head := range []string{post("/", "", "Authorization: secret"), post("/", "")} {
		if err := c.parseHead(head); err != nil {
			t.Fatal(err)
		}
	}
	if kept := c.values[:cap(c.values)]; slices.Contains(kept, "secret") {
		t.Errorf("it keeps %q", kept)
	}
}

func TestNetHTTPAnswersWhatIsNotPlain(t *testing.T) {
	g := start(t, echo)
	for request, want := range map[string]int{
		"hello\r\n":                                                     http.StatusBadRequest,
		"POST / HTTP/1.1\r\n\r\n":                                       http.StatusBadRequest,
		"GET / HTTP/1.0\r\n\r\n":                                        http.StatusOK,
		post("/", "abc", "Content-Length: 4"):                           http.StatusBadRequest,
		post("/", "", "Mark: "+strings.Repeat("m", 30<<10)):             http.StatusOK,
		post("/", "", "Mark: "+strings.Repeat("m", 70<<10)):             http.StatusRequestHeaderFieldsTooLarge,
		strings.TrimSuffix(post("/", "x", "Expect: 100-continue"), "x"): http.StatusContinue,
	} {
		if r := g.dial(request).reply(); r.status != want {
			t.Errorf("%.60q got %d, %v; want %d", request, r.status, r.err, want)
		}
	}
}

func TestAnUnreadBodyIsNeverTakenForARequest(t *testing.T) {
	g := start(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.URL.Path) })
	c := g.dial(post("/outer", strings.Repeat(post("/inner", ""), 400)) + post("/next", ""))
	c.expect("/outer")
	c.expect("/next")

	c.send(post("/long", strings.Repeat("x", 4*mostDiscarded))[:1000])
	if r := c.expect("/long"); !r.closes {
		t.Error("a connection with a long unread body is kept")
	}
	c.expectEnd()
}

func TestABodyThatBreaksOffIsAnError(t *testing.T) {
	c := start(t, echo).dial(strings.TrimSuffix(post("/", "half of it"), "of it"))
	_ = c.CloseWrite()
	c.expect(io.ErrUnexpectedEOF.Error())
}

func TestAResponseThatIsCutDoesNotLookWhole(t *testing.T) {
	g := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/short" {
			w.Header().Set("Content-Length", "10")
		}
		_, _ = io.WriteString(w, "half")
		if r.URL.Path == "/abort" {
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}
	})
	for _, path := range []string{"/short", "/abort"} {
		if r := g.dial(post(path, "")).reply(); r.body != "half" || !errors.Is(r.err, io.ErrUnexpectedEOF) {
			t.Errorf("%s gave %q, %v", path, r.body, r.err)
		}
	}
}

func TestAHandlerCannotBreakTheFraming(t *testing.T) {
	c := start(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Bad Name"], w.Header()["Mark"] = []string{"x"}, []string{"a\r\nAdded: b"}
		w.Header().Set("Content-Length", "2")
		if r.URL.Path == "/empty" {
			w.WriteHeader(http.StatusNoContent)
		}
		_, _ = io.WriteString(w, "ok")
		_, _ = io.WriteString(w, "too much")
	}).dial(post("/", "") + post("/empty", "") + post("/", ""))
	for _, body := range []string{"ok", "", "ok"} {
		if r := c.expect(body); r.header.Get("Added") != "" || r.header["Bad Name"] != nil {
			t.Errorf("the header is %v", r.header)
		}
	}
}

func TestAHangUpEndsOnlyThatClientsContext(t *testing.T) {
	began, ended := make(chan struct{}), make(chan string, 3)
	g := start(t, func(_ http.ResponseWriter, r *http.Request) {
		began <- struct{}{}
		<-r.Context().Done()
		ended <- r.URL.Path
	})
	clients := map[string]*client{}
	for _, path := range []string{"/closes", "/resets", "/stays"} {
		clients[path] = g.dial(post(path, ""))
		<-began
	}
	_ = clients["/resets"].SetLinger(0)
	for _, path := range []string{"/closes", "/resets"} {
		_ = clients[path].Close()
		if got := <-ended; got != path {
			t.Errorf("the client of %s left, and %s ended", path, got)
		}
	}
}

func TestSilentClientsAreTimedOut(t *testing.T) {
	const soon = 20 * time.Millisecond
	g := start(t, echo, func(o *Options) { o.HeaderTimeout = soon })
	g.dial("").expectEnd()

	c := start(t, echo, func(o *Options) { o.IdleTimeout = soon }).dial(post("/", "once"))
	c.expect("once")
	c.expectEnd()

	c = start(t, echo, func(o *Options) { o.ReadTimeout = soon }).dial(strings.TrimSuffix(post("/", "never"), "never"))
	if r := c.reply(); !strings.Contains(r.body, "timeout") || !r.closes {
		t.Errorf("a body that never came gave %+v", r)
	}
	c.expectEnd()

	// net/http, which serves other systems, answers 400 to a head that stops.
	if r := g.dial("POST / HTTP/1.1\r\nHo").reply(); r.status == http.StatusOK || errors.Is(r.err, os.ErrDeadlineExceeded) {
		t.Errorf("a head that stopped gave %d, %v", r.status, r.err)
	}
}

func TestShutdownFinishesOpenRequestsAndClosesTheRest(t *testing.T) {
	began, finish := make(chan struct{}), make(chan struct{})
	g := start(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Mark") != "" {
			began <- struct{}{}
			<-finish
		}
		echo(w, r)
	})
	idle := []*client{g.dial(post("/", "in chunks")), g.dial(chunkedPost)}
	open := []*client{g.dial(post("/", "in chunks", "Mark: slow")), g.dial(strings.Replace(chunkedPost, "Host", "Mark: slow\r\nHost", 1))}
	for _, c := range idle {
		c.expect("in chunks")
		<-began
	}
	past, cancel := context.WithCancel(t.Context())
	cancel()
	if err := g.Shutdown(past); !errors.Is(err, context.Canceled) {
		t.Errorf("with requests open, Shutdown gave %v", err)
	}
	for _, c := range idle {
		c.expectEnd()
	}
	close(finish)
	for _, c := range open {
		if r := c.expect("in chunks"); !r.closes {
			t.Error("the answer does not say that the connection closes")
		}
		c.expectEnd()
	}
	if err := g.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestShutdownWaitsBrieflyForANewConnectionsRequest(t *testing.T) {
	if !watchesHangUps {
		t.Skip("net/http serves every connection here")
	}
	g := start(t, echo)
	late := g.dial("")
	testkit.Eventually(t, "the connection to be accepted", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return len(g.conns) == 1
	})
	g.halt((*conn).dismiss)
	late.send(post("/", "late"))
	late.expect("late")
	if err := g.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
}
